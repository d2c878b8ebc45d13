//! Sending large replies: from the buffer, a little at a time, so that no connection has a copy.

use std::{
    ops::Range,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, ready},
};

use axum::{
    body::{Body, Bytes, HttpBody},
    response::Response,
};
use futures_util::FutureExt;
use http_body_util::BodyExt;
use hyper::body::{Frame, SizeHint};

use super::{
    buffer::{Buffer, Charge, Name},
    peer::Client,
    reply::Refusal,
};
use crate::limits;

/// Counts a reply against the buffer until it has been sent. A stream is counted a frame at a time.
pub(super) fn metered(
    reply: Response,
    buffer: &Arc<Buffer>,
    client: Client,
) -> Result<Response, Refusal> {
    if reply.body().size_hint().upper().is_some_and(|most| most <= limits::UNMETERED_BYTES as u64) {
        return Ok(reply);
    }
    let (head, mut rest) = reply.into_parts();
    // Before the head is sent, while the client can still be told that there is no room.
    let first = match rest.frame().now_or_never().flatten() {
        Some(Ok(frame)) => Piece::of(frame, buffer, client)?,
        Some(Err(_)) => return Err(Refusal::unavailable("the reply failed; try again")),
        None => Piece::Small(Bytes::new()),
    };
    let sending = Sending { piece: first, rest, buffer: Arc::clone(buffer), client };
    Ok(Response::from_parts(head, Body::new(sending)))
}

/// A body that is `written` once, however many are being sent it under this name.
pub(super) fn shared(
    buffer: &Arc<Buffer>,
    client: Client,
    name: Name,
    written: impl FnOnce() -> Bytes,
) -> Result<Body, Refusal> {
    let (charge, length) = buffer.leaving(client, name, written)?;
    let piece = Piece::Large(charge, 0..length);
    Ok(Body::new(Sending { piece, rest: Body::empty(), buffer: Arc::clone(buffer), client }))
}

struct Sending {
    piece: Piece,
    rest: Body,
    buffer: Arc<Buffer>,
    client: Client,
}

/// What is left to send of one frame.
enum Piece {
    Small(Bytes),
    Large(Charge, Range<usize>),
}

impl Piece {
    fn of(frame: Frame<Bytes>, buffer: &Arc<Buffer>, client: Client) -> Result<Self, Refusal> {
        let bytes = frame.into_data().unwrap_or_default();
        if bytes.len() <= limits::UNMETERED_BYTES {
            return Ok(Self::Small(bytes));
        }
        let Range { start, end } = bytes.as_ptr_range();
        let name = Name::Memory(start.addr()..end.addr());
        let (charge, length) = buffer.leaving(client, name, || bytes)?;
        Ok(Self::Large(charge, 0..length))
    }

    fn len(&self) -> usize {
        match self {
            Self::Small(bytes) => bytes.len(),
            Self::Large(_, left) => left.len(),
        }
    }

    /// The next bytes, unless the frame has been evicted.
    fn take(&mut self) -> Option<Bytes> {
        match self {
            Self::Small(bytes) => Some(std::mem::take(bytes)),
            Self::Large(charge, left) => {
                let part = left.start..left.end.min(left.start + limits::UNMETERED_BYTES);
                left.start = part.end;
                charge.read(part)
            }
        }
    }
}

impl HttpBody for Sending {
    type Data = Bytes;
    type Error = axum::Error;

    fn poll_frame(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, axum::Error>>> {
        let no_room = || axum::Error::new("the buffer has no room for this reply");
        let Self { piece, rest, buffer, client } = self.get_mut();
        while piece.len() == 0 {
            // Lets go of one frame before the next is made.
            *piece = Piece::Small(Bytes::new());
            let Some(frame) = ready!(Pin::new(&mut *rest).poll_frame(context)) else {
                return Poll::Ready(None);
            };
            *piece = Piece::of(frame?, buffer, *client).map_err(|_| no_room())?;
        }
        Poll::Ready(Some(piece.take().map(Frame::data).ok_or_else(no_room)))
    }

    fn is_end_stream(&self) -> bool {
        self.piece.len() == 0 && self.rest.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        let exact = self.rest.size_hint().exact();
        exact.map(|rest| SizeHint::with_exact(rest + self.piece.len() as u64)).unwrap_or_default()
    }
}

#[cfg(test)]
mod tests {
    use std::convert::Infallible;

    use axum::{http::StatusCode, response::IntoResponse};
    use futures_util::{StreamExt, stream};

    use super::*;

    const LARGE: usize = 3 * limits::UNMETERED_BYTES;

    fn send(body: impl Into<Body>, buffer: &Arc<Buffer>) -> Response {
        metered(Response::new(body.into()), buffer, Client::Token(1)).into_response()
    }

    #[tokio::test(start_paused = true)]
    async fn a_reply_holds_its_room_until_it_is_sent_and_its_clones_need_none() {
        let buffer = Buffer::new(2 * LARGE);
        let bytes = Bytes::from(vec![1; LARGE]);
        let replies = [send(bytes.clone(), &buffer), send(bytes.clone(), &buffer)];
        assert_eq!(send(vec![2; LARGE], &buffer).status(), StatusCode::SERVICE_UNAVAILABLE);
        for reply in replies {
            assert_eq!(reply.body().size_hint().exact(), Some(LARGE as u64));
            assert_eq!(reply.into_body().collect().await.unwrap().to_bytes(), bytes);
        }
        assert_eq!(send(vec![2; 3 * LARGE], &buffer).status(), StatusCode::OK);
    }

    #[tokio::test(start_paused = true)]
    async fn a_stream_needs_room_for_one_frame() {
        let buffer = Buffer::new(2 * LARGE);
        let frames = [vec![1; LARGE], vec![], vec![2], vec![3; LARGE], vec![4; LARGE]];
        let body = Body::from_stream(stream::iter(frames.clone()).map(Ok::<_, Infallible>));
        let reply = send(body, &buffer);
        assert_eq!(send(vec![5; LARGE], &buffer).status(), StatusCode::SERVICE_UNAVAILABLE);
        assert_eq!(reply.into_body().collect().await.unwrap().to_bytes(), frames.concat());
    }
}
