//! The baselines. Each prints its address, then answers without looking at a request's body.

use std::{fs, sync::Arc};

use axum::{Router, routing::post, serve::ListenerExt};
use hyper::server::conn::http1;
use hyper_util::{rt::TokioIo, service::TowerToHyperService};
use rustls::{ServerConfig, server::NoServerSessionStorage};
use tokio::net::TcpListener;
use tokio_rustls::TlsAcceptor;

/// The arguments with which this program runs as a baseline.
pub(crate) const PLAIN: &str = "--serve-empty-route";
pub(crate) const TLS: &str = "--serve-empty-tls-route";

pub(crate) async fn serve_plain() {
    let listener = listen().await.tap_io(|stream| stream.set_nodelay(true).unwrap());
    axum::serve(listener, router()).await.unwrap();
}

pub(crate) async fn serve_tls() {
    let acceptor = acceptor();
    let router = router();
    let listener = listen().await;
    loop {
        let (stream, _) = listener.accept().await.unwrap();
        stream.set_nodelay(true).unwrap();
        let handshake = acceptor.accept(stream);
        let router = TowerToHyperService::new(router.clone());
        tokio::spawn(async move {
            let stream = TokioIo::new(handshake.await.unwrap());
            // It ends with an error, as the client hangs up without notice.
            _ = http1::Builder::new().serve_connection(stream, router).await;
        });
    }
}

fn router() -> Router {
    Router::new().route("/osquery/read", post(async || ()))
}

async fn listen() -> TcpListener {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    println!("{}", listener.local_addr().unwrap());
    listener
}

/// With the server's kind of key, and like it with no work for sessions that nobody resumes.
fn acceptor() -> TlsAcceptor {
    let key = rcgen::KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256).unwrap();
    let fields = rcgen::CertificateParams::new(["localhost".to_owned()]).unwrap();
    let certificate = fields.self_signed(&key).unwrap();
    fs::write("ca.pem", certificate.pem()).unwrap();
    #[allow(deprecated, reason = "ring is the provider that the binary uses")]
    let crypto = rustls::crypto::ring::default_provider();
    let mut config = ServerConfig::builder_with_provider(crypto.into())
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_no_client_auth()
        .with_single_cert(vec![certificate.into()], key.into())
        .unwrap();
    config.session_storage = Arc::new(NoServerSessionStorage {});
    config.send_tls13_tickets = 0;
    Arc::new(config).into()
}
