//! A network between a client and a loopback server, which a test can slow, break and reroute.

use std::{
    io::{Read, Write},
    net::{Ipv4Addr, Shutdown, TcpListener, TcpStream},
    sync::{
        Arc, Mutex, Weak,
        atomic::{AtomicBool, AtomicU16, AtomicU64, Ordering::SeqCst},
        mpsc,
    },
    thread,
    time::{Duration, Instant},
};

use super::port::with_port;

/// A TCP proxy. It runs on threads of its own, so a test may block or pause its runtime.
#[derive(Debug)]
pub struct Proxy {
    port: u16,
    network: Arc<Network>,
}

#[derive(Debug, Default)]
struct Network {
    server_port: AtomicU16,
    one_way: Duration,
    round_trips: AtomicU64,
    connections: Mutex<Vec<Arc<Connection>>>,
}

#[derive(Debug)]
struct Connection {
    client: TcpStream,
    server: TcpStream,
    silenced: AtomicBool,
    client_spoke_last: AtomicBool,
}

#[derive(Clone, Copy, PartialEq)]
enum Side {
    Client,
    Server,
}

impl Proxy {
    /// Starts a proxy for the server on this loopback port.
    pub fn start(server_port: u16) -> Self {
        Self::with_round_trip(server_port, Duration::ZERO)
    }

    /// Starts a proxy that adds this much to each round trip, and does not limit bandwidth.
    pub fn with_round_trip(server_port: u16, time: Duration) -> Self {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).expect("a free loopback port");
        let port = listener.local_addr().expect("a bound socket").port();
        let server_port = server_port.into();
        let one_way = time / 2;
        let network = Arc::new(Network { server_port, one_way, ..Network::default() });
        let while_it_lasts = Arc::downgrade(&network);
        thread::spawn(move || accept(&listener, &while_it_lasts));
        Self { port, network }
    }

    /// The port that clients connect to.
    pub fn port(&self) -> u16 {
        self.port
    }

    /// Turns a URL of the server into one that goes through the proxy.
    pub fn url(&self, direct: &str) -> String {
        with_port(direct, self.port)
    }

    /// Sends new connections to another server. The open ones stay where they are.
    pub fn point_at(&self, server_port: u16) {
        self.network.server_port.store(server_port, SeqCst);
    }

    /// Closes the open connections, at both ends.
    pub fn cut(&self) {
        for connection in self.network.connections.lock().unwrap().drain(..) {
            connection.close();
        }
    }

    /// Loses all that is sent on the open connections from now on, and never tells their clients.
    /// The server sees them close, as if it had been replaced. New connections work.
    pub fn silence(&self) {
        for connection in self.network.connections.lock().unwrap().iter() {
            connection.silenced.store(true, SeqCst);
            _ = connection.server.shutdown(Shutdown::Both);
        }
    }

    /// How many times a client has spoken first, or after a reply.
    pub fn round_trips(&self) -> u64 {
        self.network.round_trips.load(SeqCst)
    }

    /// How many silenced connections their clients still hold.
    pub fn silenced_connections(&self) -> usize {
        let connections = self.network.connections.lock().unwrap();
        connections.iter().filter(|connection| connection.silenced.load(SeqCst)).count()
    }

    /// How many connections their clients still hold, silenced or not.
    pub fn connections(&self) -> usize {
        self.network.connections.lock().unwrap().len()
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.cut();
        self.network = Arc::default();
        // Wakes the thread that accepts, so that it sees that the network has gone.
        _ = TcpStream::connect((Ipv4Addr::LOCALHOST, self.port));
    }
}

fn accept(listener: &TcpListener, network: &Weak<Network>) {
    for client in listener.incoming().flatten() {
        let Some(network) = network.upgrade() else { return };
        let address = (Ipv4Addr::LOCALHOST, network.server_port.load(SeqCst));
        let Ok(server) = TcpStream::connect(address) else { continue };
        _ = (client.set_nodelay(true), server.set_nodelay(true));
        let silenced = false.into();
        let client_spoke_last = false.into();
        let connection = Arc::new(Connection { client, server, silenced, client_spoke_last });
        network.connections.lock().unwrap().push(Arc::clone(&connection));
        for side in [Side::Client, Side::Server] {
            let network = Arc::downgrade(&network);
            let connection = Arc::clone(&connection);
            thread::spawn(move || connection.relay(side, &network));
        }
    }
}

impl Connection {
    /// Passes on what one side says, until it hangs up.
    fn relay(&self, speaker: Side, network: &Weak<Network>) {
        let (mut from, mut to) = match speaker {
            Side::Client => (&self.client, &self.server),
            Side::Server => (&self.server, &self.client),
        };
        let (wire, arrivals) = mpsc::channel::<(Instant, Vec<u8>)>();
        thread::scope(|scope| {
            scope.spawn(move || {
                for (due, bytes) in arrivals {
                    thread::sleep(due.saturating_duration_since(Instant::now()));
                    _ = to.write_all(&bytes);
                }
            });
            let mut buffer = vec![0; 64 << 10];
            while let (Ok(length @ 1..), Some(network)) =
                (from.read(&mut buffer), network.upgrade())
            {
                if self.admit(speaker, &network) {
                    _ = wire.send((Instant::now() + network.one_way, buffer[..length].to_vec()));
                }
            }
            drop(wire);
        });

        if speaker == Side::Client || !self.silenced.load(SeqCst) {
            self.close();
            if let Some(network) = network.upgrade() {
                network.connections.lock().unwrap().retain(|open| !std::ptr::eq(&**open, self));
            }
        }
    }

    /// Counts what a side has said, and says whether it gets through.
    fn admit(&self, speaker: Side, network: &Network) -> bool {
        let by_client = speaker == Side::Client;
        if self.silenced.load(SeqCst) {
            return false;
        }
        let continues = self.client_spoke_last.swap(by_client, SeqCst);
        network.round_trips.fetch_add((by_client && !continues).into(), SeqCst);
        true
    }

    fn close(&self) {
        _ = (self.client.shutdown(Shutdown::Both), self.server.shutdown(Shutdown::Both));
    }
}
