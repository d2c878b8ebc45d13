//! Receiving request bodies, within the limits on size, time and shared memory.

use std::{sync::Arc, time::Duration};

use axum::{
    body::{Body, Bytes, HttpBody},
    http::StatusCode,
};
use futures_util::FutureExt;
use http_body_util::BodyExt;
use hyper::body::Frame;
use tokio::time::{Instant, timeout_at};
use tokio_util::sync::CancellationToken;

use super::{
    buffer::{self, Buffer, Charge, Name},
    peer::Peer,
    reply::Refusal,
    sending,
};
use crate::limits;

/// What all the bodies in progress share.
pub(crate) struct Bodies {
    buffer: Arc<Buffer>,
    idle_timeout: Duration,
}

impl Bodies {
    pub(crate) fn new(buffer: Arc<Buffer>, idle_timeout: Duration) -> Self {
        Self { buffer, idle_timeout }
    }

    pub(crate) fn capacity(&self) -> usize {
        self.buffer.capacity()
    }

    /// The most that one request can [hold](Receiving::hold).
    pub(crate) fn share(&self) -> usize {
        self.buffer.share()
    }

    /// The body is charged to the current peer's client, so [identify](Peer::identify) that first.
    pub(crate) fn receive(&self, body: Body) -> Receiving<'_> {
        let declared = body.size_hint().exact().and_then(|bytes| bytes.try_into().ok());
        let peer = Peer::current();
        Receiving { bodies: self, peer, body, declared, deadline: None, ended: false, room: None }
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
    deadline: Option<Instant>,
    ended: bool,
    room: Option<Room>,
}

struct Room {
    charge: Charge,
    evicted: CancellationToken,
}

impl Receiving<'_> {
    /// The length of the whole body, if the request gave one.
    pub(crate) fn declared(&self) -> Option<usize> {
        self.declared
    }

    /// The next piece, or `None` at the end.
    pub(crate) async fn next(&mut self) -> Result<Option<Bytes>, Refusal> {
        let frame = if self.body.is_end_stream() { None } else { self.frame().await? };
        let piece = frame.map(|frame| frame.into_data().unwrap_or_default());
        self.ended = piece.is_none();
        match (&self.room, &piece) {
            (Some(room), Some(piece)) => room.charge.advance(piece.len())?,
            (Some(room), None) => room.charge.arrive()?,
            (None, _) => {}
        }
        Ok(piece)
    }

    async fn frame(&mut self) -> Result<Option<Frame<Bytes>>, Refusal> {
        let too_slow = || Refusal::unavailable("the body took too long to arrive");
        let now = Instant::now();
        let deadline = *self.deadline.get_or_insert(now + limits::BODY_TIME);
        if now >= deadline {
            return Err(too_slow());
        }
        let wait_until = deadline.min(now + self.bodies.idle_timeout);
        let arrival = timeout_at(wait_until, self.body.frame());
        self.peer.state().is_awaited = true;
        let frame = match &self.room {
            // Boxed so that a small request does not carry the state of a large one.
            Some(room) => room.evicted.run_until_cancelled(arrival).boxed().await,
            None => Some(arrival.await),
        };
        self.peer.state().is_awaited = false;
        let frame = frame.ok_or_else(buffer::full)?.map_err(|_| too_slow())?;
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
            Room { charge, evicted }
        });
        room.charge.resize(wanted)?;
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
