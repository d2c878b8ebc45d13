//! The handshake, and telling the operator why one failed.

use std::{io, net::IpAddr, sync::Arc, time::Duration};

use rustls::{AlertDescription as Alert, Error, server::Acceptor};
use tokio::{
    io::{AsyncRead, AsyncWrite},
    time::timeout,
};
use tokio_rustls::{LazyConfigAcceptor, TlsAcceptor, server::TlsStream};

use crate::telemetry::{self, Throttle};

/// `None` if it failed, which has then been logged and counted.
pub(crate) async fn accept<S: AsyncRead + AsyncWrite + Unpin>(
    acceptor: TlsAcceptor,
    stream: S,
    peer: IpAddr,
    limit: Duration,
) -> Option<TlsStream<S>> {
    let mut greeted = false;
    let mut name = None;
    let handshake = async {
        let start = LazyConfigAcceptor::new(Acceptor::default(), stream).await?;
        (greeted, name) = (true, start.client_hello().server_name().map(str::to_owned));
        start.into_stream(Arc::clone(acceptor.config())).await
    };
    let error = match timeout(limit, handshake).await {
        Ok(Ok(stream)) => return Some(stream),
        Ok(Err(error)) => error,
        Err(elapsed) => elapsed.into(),
    };
    match Cause::of(&error, greeted) {
        Some(cause) => cause.report(&error, peer, name.as_deref()),
        None => tracing::trace!(%peer, %error, "a client left without starting a handshake"),
    }
    None
}

/// A series must start at zero for an alert to see its first rise.
pub(super) fn start_meters() {
    for cause in Cause::ALL {
        telemetry::failed_handshakes(cause.label()).increment(0);
    }
}

#[derive(Clone, Copy)]
enum Cause {
    Certificate,
    NotTls,
    Incompatible,
    Abandoned,
}

impl Cause {
    const ALL: [Self; 4] = [Self::Certificate, Self::NotTls, Self::Incompatible, Self::Abandoned];

    /// `None` for a client that only opened the port, as a balancer's check does.
    fn of(error: &io::Error, greeted: bool) -> Option<Self> {
        Some(match error.get_ref().and_then(|inner| inner.downcast_ref()) {
            Some(Error::AlertReceived(Alert::ProtocolVersion | Alert::InsufficientSecurity)) => {
                Self::Incompatible
            }
            Some(Error::AlertReceived(Alert::CloseNotify | Alert::UserCanceled)) => Self::Abandoned,
            // What else a client has to object to is the certificate, whichever alert it picks.
            Some(Error::AlertReceived(_)) => Self::Certificate,
            Some(Error::InvalidMessage(_)) if !greeted => Self::NotTls,
            Some(_) => Self::Incompatible,
            None if greeted => Self::Abandoned,
            None => return None,
        })
    }

    fn label(self) -> &'static str {
        match self {
            Self::Certificate => "certificate",
            Self::NotTls => "not_tls",
            Self::Incompatible => "incompatible",
            Self::Abandoned => "abandoned",
        }
    }

    fn report(self, error: &io::Error, peer: IpAddr, name: Option<&str>) {
        // One for each cause, or a port scanner would hide the agents.
        static THROTTLES: [Throttle; Cause::ALL.len()] = [const { Throttle::new() }; _];
        let cause = self.label();
        telemetry::failed_handshakes(cause).increment(1);
        if THROTTLES[self as usize].admits() {
            let advice = self.advice(error);
            tracing::warn!(%peer, name, cause, %error, "a TLS handshake failed: {advice}");
        } else {
            tracing::debug!(%peer, name, cause, %error, "a TLS handshake failed");
        }
    }

    fn advice(self, error: &io::Error) -> &'static str {
        match (self, error.get_ref().and_then(|inner| inner.downcast_ref())) {
            (Self::Certificate, Some(Error::AlertReceived(Alert::UnknownCA))) => {
                "the client does not trust our certificate's CA, or our chain lacks an \
                intermediate; give agents the ca.pem of `qdispatch agent-files`"
            }
            (Self::Certificate, Some(Error::AlertReceived(Alert::CertificateExpired))) => {
                "by the client's clock, our certificate or its CA has expired"
            }
            (Self::Certificate, _) => {
                "the client refused our certificate; it may call us by a name that the \
                certificate lacks, hold another CA, or have a wrong clock"
            }
            (Self::NotTls, _) => "the client does not speak TLS; it needs an https:// URL",
            (Self::Incompatible, _) => {
                "the client has no TLS version or cipher in common with us, or broke the protocol"
            }
            (Self::Abandoned, _) => {
                "the client hung up or stalled; some do that when they refuse our certificate"
            }
        }
    }
}
