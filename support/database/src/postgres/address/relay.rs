//! Gives sqlx a connection that we opened and checked.
//!
//! sqlx takes neither a socket nor a TLS configuration. So it connects to a loopback port that is
//! open for that one connection, and a task carries the bytes between it and the server.
//!
//! Another local process could reach the port first, and would then speak under our client
//! certificate. So sqlx is given a random database name, and nothing is carried for a connection
//! that does not ask for it.

use std::{io, net::Ipv4Addr, pin::pin};

use futures_util::future::select;
use sqlx::{
    ConnectOptions, PgConnection,
    postgres::{PgConnectOptions, PgSslMode},
};
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, copy, split},
    net::{TcpListener, TcpStream},
};
use tokio_util::task::AbortOnDropHandle;
use uuid::Uuid;

use super::{authentication::Demands, scram::Scram};

/// PostgreSQL's own limit on a start-up message.
const LONGEST_START_UP: u64 = 10_000;

/// One login to carry.
pub(super) struct Relay {
    pub(super) database: String,
    pub(super) demands: Demands,
    pub(super) scram: Scram,
}

impl Relay {
    /// Has sqlx log in over `server`. `options` must name no socket.
    pub(super) async fn connect(
        self,
        server: impl AsyncRead + AsyncWrite + Send + Unpin + 'static,
        options: PgConnectOptions,
    ) -> sqlx::Result<PgConnection> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
        let token = Uuid::new_v4().to_string();
        let options = options
            .host("localhost")
            .hostaddr(Ipv4Addr::LOCALHOST)
            .port(listener.local_addr()?.port())
            .ssl_mode(PgSslMode::Disable)
            .database(&token);
        let task = AbortOnDropHandle::new(tokio::spawn(self.carry(listener, token, server)));
        match options.connect().await {
            Ok(connection) => {
                // It ends when the connection does.
                task.detach();
                Ok(connection)
            }
            // sqlx saw only that we hung up.
            Err(hung_up @ sqlx::Error::Io(_)) => {
                Err(task.await.ok().and_then(Result::err).unwrap_or(hung_up))
            }
            Err(error) => Err(error),
        }
    }

    pub(super) async fn carry(
        self,
        listener: TcpListener,
        token: String,
        mut server: impl AsyncRead + AsyncWrite + Unpin,
    ) -> sqlx::Result<()> {
        let (mut client, _) = listener.accept().await?;
        drop(listener);
        client.set_nodelay(true)?;
        server.write_all(&start_up(&mut client, &token, &self.database).await?).await?;
        server.flush().await?;
        let opening = self.demands.open(&self.scram, &mut server, &mut client).await?;

        let (mut from_client, mut to_client) = client.split();
        let (mut from_server, mut to_server) = split(server);
        let up = pin!(async {
            copy(&mut from_client, &mut to_server).await?;
            Ok(to_server.shutdown().await?)
        });
        let down = pin!(async {
            self.demands.watch(opening, &mut from_server, &mut to_client).await?;
            copy(&mut from_server, &mut to_client).await?;
            Ok(())
        });
        // Not both: a server that has vanished never closes its side.
        select(down, up).await.factor_first().0
    }
}

/// Reads the client's start-up message, and returns it with the database in the token's place.
async fn start_up(client: &mut TcpStream, token: &str, database: &str) -> io::Result<Vec<u8>> {
    let length = u64::from(client.read_u32().await?).saturating_sub(4);
    let mut body = Vec::new();
    client.take(length.min(LONGEST_START_UP)).read_to_end(&mut body).await?;
    let at = body.windows(token.len()).position(|window| window == token.as_bytes());
    let at = at.ok_or_else(|| io::Error::other("another process took the connection's port"))?;
    body.splice(at..at + token.len(), database.bytes());
    let length = u32::try_from(body.len() + 4).map_err(io::Error::other)?;
    Ok([&length.to_be_bytes()[..], &body].concat())
}
