//! Accepting connections, up to a limit, and letting their requests finish at the end.

use std::{
    io,
    net::SocketAddr,
    pin::pin,
    sync::Arc,
    time::{Duration, SystemTime},
};

use anyhow::{Context, Result};
use axum::{
    Router,
    http::{HeaderValue, Request, header::CONTENT_TYPE},
    response::{IntoResponse, Response},
};
use futures_util::FutureExt;
use hyper::{
    body::Incoming,
    server::conn::http1,
    service::{Service, service_fn},
};
use hyper_util::{
    rt::{TokioIo, TokioTimer},
    service::TowerToHyperService,
};
use metrics::{Counter, Gauge};
use parking_lot::Mutex;
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::{TcpListener, TcpSocket, TcpStream},
    sync::OwnedSemaphorePermit,
    time::{sleep, timeout},
};
use tokio_rustls::TlsAcceptor;
use tokio_util::{sync::CancellationToken, task::TaskTracker};

use super::{
    buffer::Buffer,
    parking::{self, Pending},
    peer::Peer,
    places::Places,
    reply, sending,
    socket::Socket,
    tls::{Tls, handshake},
    turned_away,
};
use crate::{
    limits,
    output::text::excerpt,
    telemetry::{self, overload, throttled_warning},
};

/// A fleet that restarts together connects together.
const BACKLOG: u32 = 4_096;
/// With more connections than this open, or than half of the limit, none is kept alive.
const KEPT_ALIVE: usize = 5_000;
#[cfg(target_os = "linux")]
const UNSENT_BYTES: u32 = 64 << 10;

pub(crate) struct Listener {
    socket: TcpListener,
    address: SocketAddr,
    max_connections: usize,
    open_meter: Gauge,
    refused_meter: Counter,
    evicted_meter: Counter,
    buffer: Option<Arc<Buffer>>,
}

impl Listener {
    /// `name` is the `listener` label of its metrics.
    pub(crate) fn bind(
        name: &'static str,
        address: SocketAddr,
        max_connections: usize,
    ) -> Result<Self> {
        let bind = || {
            let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
            socket.set_reuseaddr(true)?;
            // Or the kernel would take megabytes of each reply, which no limit of ours would count.
            #[cfg(target_os = "linux")]
            let _ = socket2::SockRef::from(&socket).set_tcp_notsent_lowat(UNSENT_BYTES);
            socket.bind(address)?;
            socket.listen(BACKLOG)
        };
        let socket = bind().with_context(|| format!("cannot listen on {address}"))?;
        let (open_meter, refused_meter) = telemetry::connection_meters(name);
        Ok(Self {
            address: socket.local_addr()?,
            socket,
            max_connections,
            open_meter,
            refused_meter,
            evicted_meter: telemetry::evicted_connections(name),
            buffer: None,
        })
    }

    /// Counts every large reply against this buffer.
    pub(crate) fn metering(self, buffer: Arc<Buffer>) -> Self {
        Self { buffer: Some(buffer), ..self }
    }

    pub(crate) fn address(&self) -> SocketAddr {
        self.address
    }

    /// Serves until `stop`, and then until the requests in flight have been answered.
    pub(crate) async fn serve(
        self,
        routes: Router,
        tls: Option<Tls>,
        idle_timeout: Duration,
        stop: impl Future<Output = ()>,
    ) {
        // With its state given now, the router does not build a handler for each request.
        let routes = TowerToHyperService::new(routes.with_state(()));
        let buffer = self.buffer.clone();
        let open_meter = self.open_meter.clone();
        let listener = Arc::new(ListenerState { routes, buffer, idle_timeout, open_meter });
        let mut places = Places::new(self.max_connections, self.evicted_meter.clone());
        let connections = TaskTracker::new();
        let stopping = CancellationToken::new();
        let mut stop = pin!(stop);
        loop {
            let ((stream, address), place) = tokio::select! {
                next = async { (self.accept().await, places.take().await) } => next,
                () = &mut stop => break,
            };
            let open = places.taken();
            let Some(place) = place else {
                self.refused_meter.increment(1);
                let peer = address.ip().to_canonical();
                throttled_warning!(%peer, open, "refused a connection: --max-connections is reached");
                overload::note("--max-connections");
                continue;
            };
            // A token of its own, since each poll of one takes its lock.
            let peer = Peer::new(address.ip(), stopping.child_token());
            places.seat(&peer);
            listener.open_meter.increment(1);
            let connection = Connection {
                listener: Arc::clone(&listener),
                peer: Arc::clone(&peer),
                _place: place,
                // Agents leave a connection idle after one use, which must not fill the server.
                keep_alive: open <= KEPT_ALIVE.min(self.max_connections / 2 + 1),
            };
            let acceptor = tls.as_ref().map(|tls| tls.acceptor(SystemTime::now()));
            let task = connections.spawn(Arc::clone(&peer).scope(connection.run(stream, acceptor)));
            peer.task.get_or_init(|| task.abort_handle());
        }
        drop(self.socket);
        stopping.cancel();
        connections.close();
        if timeout(limits::DRAIN_TIME, connections.wait()).await.is_err() {
            tracing::warn!(open = connections.len(), "gave up waiting for requests");
        }
    }

    async fn accept(&self) -> (TcpStream, SocketAddr) {
        loop {
            match self.socket.accept().await {
                Ok(accepted) => return accepted,
                Err(error) => {
                    throttled_warning!(%error, "cannot accept a connection");
                    // Running out of files or memory would otherwise make this spin.
                    sleep(Duration::from_millis(10)).await;
                }
            }
        }
    }
}

struct ListenerState {
    routes: TowerToHyperService<Router>,
    buffer: Option<Arc<Buffer>>,
    idle_timeout: Duration,
    open_meter: Gauge,
}

struct Connection {
    listener: Arc<ListenerState>,
    peer: Arc<Peer>,
    _place: OwnedSemaphorePermit,
    keep_alive: bool,
}

trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}

impl<S: AsyncRead + AsyncWrite + Send + Unpin> Stream for S {}

enum Answered {
    Ended(hyper::Result<()>),
    Parked(Pending),
}

/// Each stage is boxed, so that a connection holds only the state of the one that it is in.
impl Connection {
    async fn run(self, stream: TcpStream, acceptor: Option<TlsAcceptor>) {
        // It fails only on a connection that is already lost.
        _ = stream.set_nodelay(true);
        let stream: Box<dyn Stream> = match acceptor {
            None => Box::new(stream),
            Some(acceptor) => match Box::pin(self.shake_hands(stream, acceptor)).await {
                Some(stream) => stream,
                None => return,
            },
        };
        let mut socket = Socket::new(stream, Arc::clone(&self.peer), self.listener.idle_timeout);
        let ended = match self.answer(&mut socket).boxed().await {
            Answered::Ended(ended) => ended,
            Answered::Parked(pending) => match parking::wait(pending, &mut socket).await {
                Some(reply) => parking::send(self.send(reply), &mut socket).boxed().await,
                None => return,
            },
        };
        if socket.met_malformed_request() {
            let peer = self.peer.address();
            throttled_warning!(%peer, "a request is not HTTP, as with TLS sent to --plain-http");
        } else if socket.met_large_head() {
            turned_away::note("any", "the request line or headers are too large", None);
        }
        if let Err(error) = socket.finish().boxed().await.and(ended.map_err(io::Error::other)) {
            tracing::trace!(%error, "a connection ended");
        }
    }

    async fn shake_hands(
        &self,
        stream: TcpStream,
        acceptor: TlsAcceptor,
    ) -> Option<Box<dyn Stream>> {
        let peer = self.peer.address();
        let limit = self.listener.idle_timeout;
        let mut stream = tokio::select! {
            stream = handshake::accept(acceptor, stream, peer, limit) => stream?,
            () = self.peer.server_stopping() => return None,
        };
        stream.get_mut().1.set_buffer_limit(Some(limits::UNMETERED_BYTES));
        Some(Box::new(stream))
    }

    /// Answers requests until the connection ends, or a reply is left for later.
    async fn answer(&self, socket: &mut Socket<Box<dyn Stream>>) -> Answered {
        let ListenerState { routes, idle_timeout, .. } = &*self.listener;
        let parked = Mutex::new(None);
        let service = service_fn(|request: Request<Incoming>| {
            self.peer.begin_request();
            let forwarded_for = request.headers().get("x-forwarded-for").map(HeaderValue::to_str);
            *self.peer.forwarded_for.lock() = forwarded_for.and_then(Result::ok).map(excerpt);
            reply::despite_panic(routes.call(request)).map(|Ok(reply)| {
                let Some(pending) = parking::take(&reply) else { return Ok(self.send(reply)) };
                *parked.lock() = Some(pending);
                // At a service's error, hyper lets go of the connection and writes nothing.
                Err("the connection is parked")
            })
        });
        let mut http = http1::Builder::new()
            .timer(TokioTimer::new())
            .header_read_timeout(*idle_timeout)
            .max_buf_size(limits::HEAD_BYTES)
            .keep_alive(self.keep_alive)
            .serve_connection(TokioIo::new(socket), service);
        let ended = tokio::select! {
            biased;
            ended = &mut http => ended,
            () = self.peer.server_stopping() => {
                std::pin::Pin::new(&mut http).graceful_shutdown();
                (&mut http).await
            }
        };
        drop(http);
        parked.into_inner().map_or(Answered::Ended(ended), Answered::Parked)
    }

    fn send(&self, mut reply: Response) -> Response {
        if let Some(buffer) = &self.listener.buffer {
            reply = sending::metered(reply, buffer, self.peer.client()).unwrap_or_else(|refusal| {
                turned_away::note("any", refusal.cause(), None);
                refusal.into_response()
            });
        }
        let is_raw =
            reply.headers().get(CONTENT_TYPE).is_some_and(|kind| kind != "application/json");
        self.peer.begin_reply(is_raw && reply.status().is_success());
        reply
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.listener.open_meter.decrement(1);
    }
}
