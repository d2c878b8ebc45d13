//! Receiving request bodies, within the limits on size, time and shared memory.
//!
//! A large body waits unread for a turn in the [`Lane`] of its kind. Its memory is then set aside,
//! and stays its own for as long as it arrives fast enough to end in time.

use std::{mem, sync::Arc, time::Duration};

use axum::{
    body::{Body, Bytes, HttpBody},
    http::StatusCode,
};
use futures_util::FutureExt;
use http_body_util::BodyExt;
use hyper::body::Frame;
use tokio::time::{Instant, sleep, timeout, timeout_at};
use tokio_util::sync::CancellationToken;

use super::{
    buffer::{self, Buffer, Charge, Name},
    lane::{Lane, Turn},
    peer::Peer,
    reply::Refusal,
    sending,
};
use crate::limits;

/// How long a body that has its turn goes without looking again for room.
const PAUSE: Duration = Duration::from_millis(50);

/// Each has a lane, so that a slow shipper holds up no result, and a slow database no log.
#[derive(Clone, Copy)]
pub(crate) enum Kind {
    Results,
    Block,
    Logs,
    /// Logs that have yet to be expanded.
    Gzip,
    Api,
}

impl Kind {
    const ALL: [Self; 5] = [Self::Results, Self::Block, Self::Logs, Self::Gzip, Self::Api];

    fn eighths_of_the_buffer(self) -> usize {
        match self {
            Self::Results | Self::Block => 4,
            Self::Logs => 3,
            Self::Api => 2,
            Self::Gzip => 1,
        }
    }
}

/// What all the bodies in progress share.
pub(crate) struct Bodies {
    buffer: Arc<Buffer>,
    /// By [`Kind`].
    lanes: [Arc<Lane>; Kind::ALL.len()],
    idle_timeout: Duration,
}

impl Bodies {
    pub(crate) fn new(buffer: Arc<Buffer>, idle_timeout: Duration) -> Self {
        let lanes = Kind::ALL.map(|kind| {
            let window = buffer.capacity() / 8 * kind.eighths_of_the_buffer();
            Lane::new(window, window / 8..=window)
        });
        Self { buffer, lanes, idle_timeout }
    }

    pub(crate) fn capacity(&self) -> usize {
        self.buffer.capacity()
    }

    /// The most that one request can [hold](Receiving::hold).
    pub(crate) fn share(&self) -> usize {
        self.buffer.share()
    }

    /// The body is charged to the current peer's client, so [identify](Peer::identify) that first.
    ///
    /// One that can be large must also be [queued](Receiving::queued).
    pub(crate) fn receive(&self, body: Body) -> Receiving<'_> {
        Receiving {
            bodies: self,
            peer: Peer::current(),
            declared: body.size_hint().exact().and_then(|bytes| bytes.try_into().ok()),
            body,
            began: Instant::now(),
            deadline: None,
            received: 0,
            ended: false,
            need: None,
            room: None,
        }
    }

    /// Brings a large body into memory, for a handler to receive while the turn is held.
    pub(crate) async fn preload(
        &self,
        body: &mut Body,
        kind: Kind,
        limit: usize,
    ) -> Result<Option<Turn>, Refusal> {
        let mut receiving = self.receive(mem::take(body)).queued(kind, limit);
        *body = receiving.whole(limit).await?.into();
        Ok(receiving.room.and_then(|mut room| room.charge.turn.take()))
    }

    /// A reply's body, of which one copy serves all who are sent one made of the same `parts`.
    ///
    /// The listener counts every other reply against the buffer by itself.
    pub(crate) fn shared_reply(
        &self,
        parts: Vec<u128>,
        written: impl FnOnce() -> Bytes,
    ) -> Result<Body, Refusal> {
        sending::shared(&self.buffer, Peer::current().client(), Name::Parts(parts), written)
    }
}

/// One body. The memory that it was charged is free again once this is dropped.
pub(crate) struct Receiving<'a> {
    bodies: &'a Bodies,
    peer: Arc<Peer>,
    body: Body,
    declared: Option<usize>,
    began: Instant,
    deadline: Option<Instant>,
    received: usize,
    ended: bool,
    /// The turn that it has yet to take.
    need: Option<(Kind, usize)>,
    room: Option<Box<Room>>,
}

struct Room {
    charge: Charge,
    evicted: CancellationToken,
    held: usize,
    /// What was set aside for it, while it has its turn.
    reserved: usize,
    /// How much longer it may keep the server waiting before it loses that turn.
    credit: Duration,
}

impl Receiving<'_> {
    /// Makes a large body wait for a turn. It will hold about its length, but not over `most`.
    pub(crate) fn queued(self, kind: Kind, most: usize) -> Self {
        let bytes = self.declared.unwrap_or(self.bodies.capacity() / 32).min(most);
        self.queued_for(kind, bytes)
    }

    /// The same, for a body that will hold about so many bytes whatever its length.
    pub(crate) fn queued_for(self, kind: Kind, bytes: usize) -> Self {
        Self { need: Some((kind, bytes)), ..self }
    }

    /// Bytes of the same request, to be received a second time within the same deadlines.
    pub(crate) fn again(&self, bytes: Vec<u8>) -> Self {
        Self { began: self.began, ..self.bodies.receive(bytes.into()) }
    }

    /// When the request came.
    pub(crate) fn began(&self) -> Instant {
        self.began
    }

    /// Until when it may wait for a turn. One that was slow to arrive still gets a chance.
    pub(crate) fn queue_deadline(&self) -> Instant {
        (self.began + limits::QUEUE_TIME).max(Instant::now() + limits::STALL_TIME)
    }

    /// The length of the whole body, if the request gave one.
    pub(crate) fn declared(&self) -> Option<usize> {
        self.declared
    }

    /// The next piece, or `None` at the end.
    pub(crate) async fn next(&mut self) -> Result<Option<Bytes>, Refusal> {
        if self.declared.unwrap_or(self.received) > limits::UNMETERED_BYTES {
            self.admit().await?;
        }
        let frame = if self.body.is_end_stream() { None } else { self.frame().await? };
        let piece = frame.map(|frame| frame.into_data().unwrap_or_default());
        let bytes = piece.as_ref().map_or(0, Bytes::len);
        self.received += bytes;
        self.ended = piece.is_none() || self.body.is_end_stream();
        if let Some(room) = &mut self.room {
            room.advance(bytes, self.declared)?;
            if self.ended {
                room.charge.arrive()?;
            }
        }
        Ok(piece)
    }

    /// Takes the turn that it was queued for, if it has not yet. A large body does so by itself.
    pub(crate) async fn admit(&mut self) -> Result<(), Refusal> {
        let Some((kind, bytes)) = self.need.take() else { return Ok(()) };
        let deadline = self.queue_deadline();
        // Boxed, here and below, so that a small request does not carry the state of a large one.
        let admission = timeout_at(deadline, self.reserve(kind, bytes)).boxed();
        admission.await.map_err(|_| buffer::full())
    }

    async fn reserve(&mut self, kind: Kind, bytes: usize) {
        let turn = self.bodies.lanes[kind as usize].turn(bytes).await;
        let held = self.room.take().map_or(0, |room| room.held);
        let reserved = bytes.saturating_sub(limits::UNMETERED_BYTES).min(self.bodies.share());
        let mut charge = loop {
            match self.bodies.buffer.reserve(self.peer.client(), reserved) {
                Some(charge) => break charge,
                None => sleep(PAUSE).await,
            }
        };
        charge.turn = Some(turn);
        let evicted = CancellationToken::new();
        self.room =
            Some(Room { charge, evicted, held, reserved, credit: limits::STALL_TIME }.into());
    }

    async fn frame(&mut self) -> Result<Option<Frame<Bytes>>, Refusal> {
        let too_slow = || Refusal::unavailable("the body took too long to arrive");
        let now = Instant::now();
        let deadline = *self.deadline.get_or_insert(now + limits::BODY_TIME);
        if now >= deadline {
            return Err(too_slow());
        }
        let wait_until = deadline.min(now + self.bodies.idle_timeout);
        self.peer.state().is_awaited = true;
        let frame = match &mut self.room {
            Some(room) => timeout_at(wait_until, room.frame(&mut self.body).boxed()).await,
            None => timeout_at(wait_until, self.body.frame().map(Ok)).await,
        };
        self.peer.state().is_awaited = false;
        let frame = frame.map_err(|_| too_slow())??;
        frame.transpose().map_err(|_| Refusal::bad_request("the body is cut short or malformed"))
    }

    /// Declares how much memory the caller now holds for this request.
    pub(crate) fn hold(&mut self, bytes: usize) -> Result<(), Refusal> {
        let wanted = bytes.saturating_sub(limits::UNMETERED_BYTES);
        if wanted > self.bodies.share() {
            let cause = "the body needs more than half of the server's --max-buffer-mib";
            return Err(Refusal::new(StatusCode::PAYLOAD_TOO_LARGE, cause));
        }
        if wanted == 0 && self.room.is_none() {
            return Ok(());
        }
        let room = self.room.get_or_insert_with(|| {
            let evicted = CancellationToken::new();
            let expected = self.declared.unwrap_or(usize::MAX);
            let charge = self.bodies.buffer.arriving(self.peer.client(), expected, evicted.clone());
            Room { charge, evicted, held: 0, reserved: 0, credit: Duration::ZERO }.into()
        });
        room.held = wanted;
        room.charge.resize(wanted.max(room.reserved))?;
        if self.ended { room.charge.arrive() } else { Ok(()) }
    }

    /// The whole body, if it is no longer than `limit`.
    pub(crate) async fn whole(&mut self, limit: usize) -> Result<Vec<u8>, Refusal> {
        let too_large = || {
            let cause = format!("the body is over the limit of {limit} bytes");
            Err(Refusal::new(StatusCode::PAYLOAD_TOO_LARGE, cause))
        };
        if self.body.size_hint().lower() > limit as u64 {
            return too_large();
        }
        let mut whole = Vec::new();
        while let Some(piece) = self.next().await? {
            if whole.len() + piece.len() > limit {
                return too_large();
            }
            self.hold(whole.len() + piece.len())?;
            whole.extend_from_slice(&piece);
        }
        Ok(whole)
    }

    /// What has yet to arrive, and the charge, for work that outlives the request.
    pub(crate) fn into_parts(self) -> (Body, Option<Charge>) {
        (self.body, self.room.map(|room| room.charge))
    }
}

type NextFrame = Option<Result<Frame<Bytes>, axum::Error>>;

impl Room {
    /// Each part of the body earns its part of the time that a request has.
    fn advance(&mut self, bytes: usize, length: Option<usize>) -> Result<(), Refusal> {
        let part = bytes as f64 / length.unwrap_or(self.reserved).max(bytes).max(1) as f64;
        let earned = limits::REQUEST_TIME.mul_f64(part);
        self.credit = (self.credit + earned).min(2 * limits::STALL_TIME);
        self.charge.advance(bytes)
    }

    /// A body that falls behind goes on without its turn, until another needs its room.
    async fn frame(&mut self, body: &mut Body) -> Result<NextFrame, Refusal> {
        if self.charge.turn.is_some() {
            let asked = Instant::now();
            if let Ok(frame) = timeout(self.credit, body.frame()).await {
                self.credit = self.credit.saturating_sub(asked.elapsed());
                return Ok(frame);
            }
            self.reserved = 0;
            self.charge.resize(self.held)?;
            self.charge.fall_behind(self.evicted.clone());
        }
        self.evicted.run_until_cancelled(body.frame()).await.ok_or_else(buffer::full)
    }
}
