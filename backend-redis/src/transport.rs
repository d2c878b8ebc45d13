//! The stream of bytes under a connection.

use std::io;

use futures_util::future::select_ok;
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWrite},
    net::{TcpStream, lookup_host},
};

use crate::address::Address;

pub(crate) trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}

impl<S: AsyncRead + AsyncWrite + Send + Unpin> Stream for S {}

#[derive(Clone)]
pub(crate) enum Transport {
    Plain,
    #[cfg(feature = "tls-no-provider")]
    Tls(crate::tls::Tls),
}

impl Transport {
    pub(crate) fn is_tls(&self) -> bool {
        !matches!(self, Self::Plain)
    }

    /// Tries all of the host's addresses at once, so that a dead one delays nothing.
    pub(crate) async fn open(&self, server: &Address) -> io::Result<Box<dyn Stream>> {
        let mut attempts = Vec::new();
        for address in lookup_host((&*server.host, server.port)).await? {
            attempts.push(Box::pin(async move {
                let socket = TcpStream::connect(address).await?;
                // TCP keepalive is left off, since the supervisor's heartbeat does its job sooner.
                socket.set_nodelay(true)?;
                io::Result::<Box<dyn Stream>>::Ok(match self {
                    Self::Plain => Box::new(socket),
                    #[cfg(feature = "tls-no-provider")]
                    Self::Tls(tls) => Box::new(tls.secure(&server.host, socket).await?),
                })
            }));
        }
        if attempts.is_empty() {
            return Err(io::Error::other("the host has no address"));
        }
        Ok(select_ok(attempts).await?.0)
    }

    /// Connects and only listens, to learn why a server hangs up.
    ///
    /// In TLS 1.3 a server judges the client's certificate after the client's handshake has ended.
    /// A client that writes at once may see only a broken pipe, and never read the verdict.
    pub(crate) async fn listen(&self, server: &Address) -> io::Result<()> {
        self.open(server).await?.read_u8().await.map(drop)
    }
}
