//! A client that does as little as it can, so that the server is what is measured.

use std::{cell::Cell, sync::Arc, time::Duration};

use futures_util::future::join_all;
use rustls::{
    ClientConfig, RootCertStore,
    client::Resumption,
    pki_types::{CertificateDer, pem::PemObject},
};
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt},
    net::TcpStream,
    task::unconstrained,
    time::Instant,
};
use tokio_rustls::TlsConnector;

use crate::process::Server;

const CONNECTIONS: usize = 64;

/// A check-in for each node, ready to send.
pub(crate) struct Load(Vec<String>);

impl Load {
    pub(crate) fn new(keys: &[String]) -> Self {
        let request = |key| {
            let body = format!(r#"{{"node_key":"{key}"}}"#);
            format!(
                "POST /osquery/read HTTP/1.1\r\nHost: localhost\r\n\
                Authorization: NodeKey {key}\r\n\
                Content-Type: application/json\r\nContent-Length: {}\r\n\r\n{body}",
                body.len()
            )
        };
        Self(keys.iter().map(request).collect())
    }

    pub(crate) async fn over_open_connections(
        &self,
        server: &Server,
        polls: usize,
        reply_end: &str,
    ) -> Duration {
        self.time(polls, async |next| {
            let mut stream = connect(server).await;
            while let Some(request) = next() {
                exchange(&mut stream, request, reply_end).await;
            }
        })
        .await
    }

    pub(crate) async fn with_a_handshake_each(
        &self,
        server: &Server,
        polls: usize,
        reply_end: &str,
    ) -> Duration {
        let connector = TlsConnector::from(Arc::new(without_resumption(server)));
        self.time(polls, async |next| {
            while let Some(request) = next() {
                let tls = connector.connect("localhost".try_into().unwrap(), connect(server).await);
                exchange(&mut tls.await.unwrap(), request, reply_end).await;
            }
        })
        .await
    }

    /// Runs a client for each connection, each of which takes requests until there are no more.
    async fn time<'a>(
        &'a self,
        polls: usize,
        client: impl AsyncFn(&dyn Fn() -> Option<&'a str>),
    ) -> Duration {
        let sent = Cell::new(0);
        let next = || {
            let poll = sent.replace(sent.get() + 1);
            (poll < polls).then(|| &*self.0[poll % self.0.len()])
        };
        let began = Instant::now();
        // Within tokio's budget for one task, the first clients would starve the last until the
        // server timed them out.
        unconstrained(join_all((0..CONNECTIONS).map(|_| client(&next)))).await;
        began.elapsed()
    }
}

async fn connect(server: &Server) -> TcpStream {
    let stream = TcpStream::connect(server.address()).await.unwrap();
    stream.set_nodelay(true).unwrap();
    stream
}

/// Both servers send a short reply in one piece.
async fn exchange(stream: &mut (impl AsyncRead + AsyncWrite + Unpin), request: &str, end: &str) {
    stream.write_all(request.as_bytes()).await.unwrap();
    let mut buffer = [0; 512];
    let length = stream.read(&mut buffer).await.unwrap();
    let reply = str::from_utf8(&buffer[..length]).unwrap();
    assert!(reply.starts_with("HTTP/1.1 200") && reply.ends_with(end), "{reply}");
}

/// TLS as osqueryd speaks it.
pub(crate) fn without_resumption(server: &Server) -> ClientConfig {
    let mut roots = RootCertStore::empty();
    roots.add(CertificateDer::from_pem_file(server.ca()).unwrap()).unwrap();
    #[allow(deprecated, reason = "ring is the provider that the binary uses")]
    let mut crypto = rustls::crypto::ring::default_provider();
    // The group that OpenSSL, and so osqueryd, sends a key share for.
    crypto.kx_groups.retain(|group| group.name() == rustls::NamedGroup::X25519);
    let mut config = ClientConfig::builder_with_provider(crypto.into())
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_root_certificates(roots)
        .with_no_client_auth();
    config.resumption = Resumption::disabled();
    config
}
