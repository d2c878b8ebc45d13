//! Replies that are long in coming.
//!
//! Most of a connection's memory is hyper's buffers and the request that they hold. So while such a
//! reply is awaited the connection is *parked*: it has neither, and it is closed after the reply.

use std::{convert::Infallible, future::ready, sync::Arc};

use axum::response::Response;
use futures_util::{FutureExt, future::BoxFuture};
use hyper::{server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite};

use super::reply;

pub(super) type Pending = BoxFuture<'static, Response>;

/// An extension must be `Clone` and `Sync`.
#[derive(Clone)]
struct Later(Arc<Mutex<Option<Pending>>>);

/// Stands for a reply that the listener is to wait for. The request's body must have been read.
pub(crate) fn later(reply: impl Future<Output = Response> + Send + 'static) -> Response {
    let mut stand_in = Response::default();
    stand_in.extensions_mut().insert(Later(Arc::new(Mutex::new(Some(reply.boxed())))));
    stand_in
}

pub(crate) fn is_later(reply: &Response) -> bool {
    reply.extensions().get::<Later>().is_some()
}

pub(super) fn take(reply: &Response) -> Option<Pending> {
    reply.extensions().get::<Later>()?.0.lock().take()
}

/// The reply, unless the client hangs up first.
pub(super) async fn wait(
    pending: Pending,
    socket: &mut (impl AsyncRead + Unpin),
) -> Option<Response> {
    let hung_up = async { while let Ok(1..) = socket.read(&mut [0; 64]).await {} };
    tokio::select! {
        biased;
        Ok(reply) = reply::despite_panic(pending.map(Ok)) => Some(reply),
        () = hung_up => None,
    }
}

/// hyper writes a reply only to a request, so it is given one.
pub(super) async fn send(reply: Response, socket: impl AsyncWrite + Unpin) -> hyper::Result<()> {
    const REQUEST: &[u8] = b"POST / HTTP/1.1\r\n\r\n";
    let reply = Mutex::new(reply);
    let service = service_fn(|_| ready(Ok::<_, Infallible>(std::mem::take(&mut *reply.lock()))));
    let stream = TokioIo::new(tokio::io::join(REQUEST, socket));
    http1::Builder::new()
        .half_close(true)
        .keep_alive(false)
        .max_buf_size(crate::limits::HEAD_BYTES)
        .serve_connection(stream, service)
        .await
}
