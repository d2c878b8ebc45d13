//! A client's stream, with the guards that hyper has no setting for.
//!
//! A client that stops reading is cut off. And hyper answers a request that it cannot parse with
//! an empty body, which osqueryd would take as leave to discard its results: that reply is held
//! back, and one with an `error` goes in its place. A client that is refused while it is still
//! sending gets time to finish, or it would see a reset connection and not the cause.

use std::{
    io::{self, ErrorKind},
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, ready},
    time::Duration,
};

use tokio::{
    io::{AsyncRead, AsyncWrite, AsyncWriteExt, ReadBuf},
    time::{Sleep, sleep, timeout},
};

use super::peer::Peer;

const LINGER: Duration = Duration::from_secs(2);

pub(super) struct Socket<S> {
    stream: S,
    peer: Arc<Peer>,
    patience: Duration,
    stalled: Option<Pin<Box<Sleep>>>,
    /// The status line of the reply that was held back.
    held_back: Option<String>,
    /// Whether the latest reply was a failure.
    refused: bool,
}

impl<S: AsyncRead + AsyncWrite + Unpin> Socket<S> {
    pub(super) fn new(stream: S, peer: Arc<Peer>, patience: Duration) -> Self {
        Self { stream, peer, patience, stalled: None, held_back: None, refused: false }
    }

    /// hyper's own error does not tell, since it is that of the reply that was held back.
    pub(super) fn met_malformed_request(&self) -> bool {
        self.held_back.as_ref().is_some_and(|status_line| status_line.contains(" 400 "))
    }

    pub(super) fn met_large_head(&self) -> bool {
        self.held_back.is_some() && !self.met_malformed_request()
    }

    /// Ends the connection, once hyper has let go of it.
    pub(super) async fn finish(mut self) -> io::Result<()> {
        const BODY: &str = r#"{"error":"the request line or headers are malformed or too large"}"#;
        if let Some(status_line) = self.held_back.take() {
            let reply = format!(
                "{status_line}\r\nconnection: close\r\ncontent-type: application/json\r\n\
                content-length: {}\r\n\r\n{BODY}",
                BODY.len()
            );
            self.write_all(reply.as_bytes()).await?;
            self.shutdown().await?;
        }
        if self.refused {
            timeout(LINGER, tokio::io::copy(&mut self.stream, &mut tokio::io::sink())).await??;
        }
        Ok(())
    }

    fn unless_stalled<T>(
        &mut self,
        context: &mut Context<'_>,
        write: impl FnOnce(Pin<&mut S>, &mut Context<'_>) -> Poll<io::Result<T>>,
    ) -> Poll<io::Result<T>> {
        let progress = write(Pin::new(&mut self.stream), context);
        if progress.is_ready() {
            self.stalled = None;
            return progress;
        }
        let stalled = self.stalled.get_or_insert_with(|| Box::pin(sleep(self.patience)));
        ready!(stalled.as_mut().poll(context));
        Poll::Ready(Err(ErrorKind::TimedOut.into()))
    }
}

/// Every refusal of ours has a body, and JSON cannot hold a bare line break, so only hyper's match.
fn empty_refusal(bytes: &[u8]) -> Option<String> {
    let head = str::from_utf8(bytes).ok().filter(|head| head.contains("\ncontent-length: 0\r"))?;
    head.lines().next().map(str::to_owned)
}

// With no vectored write, hyper sends a reply's head and body as one piece.
impl<S: AsyncRead + AsyncWrite + Unpin> AsyncWrite for Socket<S> {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        if bytes.starts_with(b"HTTP/1.") && !self.peer.state().gets_raw_bytes {
            self.refused = matches!(bytes.get(9), Some(b'4' | b'5'));
        }
        if self.refused
            && let Some(status_line) = empty_refusal(bytes)
        {
            self.held_back = Some(status_line);
            return Poll::Ready(Err(ErrorKind::InvalidData.into()));
        }
        let written = ready!(
            self.unless_stalled(context, |stream, context| stream.poll_write(context, bytes))
        )?;
        self.peer.state().progress.add(written);
        Poll::Ready(Ok(written))
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.unless_stalled(context, S::poll_flush)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.unless_stalled(context, S::poll_shutdown)
    }
}

impl<S: AsyncRead + Unpin> AsyncRead for Socket<S> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let before = buffer.filled().len();
        ready!(Pin::new(&mut self.stream).poll_read(context, buffer))?;
        self.peer.state().progress.add(buffer.filled().len() - before);
        Poll::Ready(Ok(()))
    }
}

#[cfg(test)]
mod tests {
    use tokio::io::AsyncReadExt;
    use tokio_util::sync::CancellationToken;

    use super::*;

    fn peer() -> Arc<Peer> {
        Peer::new([192, 0, 2, 1].into(), CancellationToken::new())
    }

    #[tokio::test]
    async fn a_download_may_hold_what_looks_like_an_empty_refusal() {
        let (stream, mut client) = tokio::io::duplex(100);
        let peer = peer();
        let bytes = b"HTTP/1.1 400 Bad Request\r\ncontent-length: 0\r\n\r\n";
        peer.begin_reply(true);
        Socket::new(stream, peer, LINGER).write_all(bytes).await.unwrap();
        let mut read = Vec::new();
        client.read_to_end(&mut read).await.unwrap();
        assert_eq!(read, bytes);
    }

    #[tokio::test]
    async fn a_client_that_stops_reading_is_cut_off() {
        let (stream, _client) = tokio::io::duplex(8);
        let mut socket = Socket::new(stream, peer(), Duration::from_millis(1));
        assert_eq!(socket.write_all(&[0; 9]).await.unwrap_err().kind(), ErrorKind::TimedOut);
    }
}
