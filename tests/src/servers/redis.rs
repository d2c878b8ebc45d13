use std::{env, fs, path::Path, process::Command, sync::Mutex};

use nix::sys::signal::Signal;
use redis::{Connection, FromRedisValue, RedisResult};
use tempfile::TempDir;

use super::{
    Transport,
    port::Port,
    process::{Habits, Process, retry_lost_port},
    wait_until,
};
use crate::eventually::PATIENCE;

/// Names another program than `redis-server`, such as `valkey-server` or an older version.
const PROGRAM_VARIABLE: &str = "DISPATCH_TEST_REDIS";

/// The tests' own user, whom a change to the default user's password does not lock out.
pub(super) const ADMIN: &str = "admin";
/// The user that replicas log in as, so that they can be locked out alone.
const REPLICATOR: &str = "replicator";

#[derive(Clone, Copy, Debug)]
pub(super) enum Mode {
    Server,
    Sentinel,
}

/// A throwaway Redis server. It saves a snapshot only when told to, with `SAVE`.
#[derive(Debug)]
pub struct Redis {
    process: Mutex<Option<Process>>,
    port: Port,
    folder: TempDir,
    mode: Mode,
    transport: Transport,
}

impl Redis {
    /// Starts a server that anyone may use.
    pub fn start() -> Self {
        Self::start_with("")
    }

    /// Starts a server with these extra lines in its `redis.conf`.
    pub fn start_with(settings: &str) -> Self {
        Self::start_on(Transport::Plain, settings)
    }

    /// Like [`Self::start_with`], with a choice of transport.
    pub fn start_on(transport: Transport, settings: &str) -> Self {
        let settings = format!(
            "save \"\"
            repl-diskless-sync-delay 0
            user {REPLICATOR} on >{REPLICATOR} ~* +@all
            masteruser {REPLICATOR}
            masterauth {REPLICATOR}
            {settings}"
        );
        Self::start_as(Mode::Server, transport, &settings)
    }

    pub(super) fn start_as(mode: Mode, transport: Transport, settings: &str) -> Self {
        let folder = TempDir::with_prefix("dispatch-redis-").expect("a temporary folder");
        let (process, port) = retry_lost_port(|| {
            let port = Port::claim();
            let listening = transport.prepare(folder.path(), port.number());
            let settings = format!(
                "bind 127.0.0.1\n{listening}\nuser {ADMIN} on >{ADMIN} ~* &* +@all\n{settings}\n"
            );
            fs::write(folder.path().join("redis.conf"), settings).expect("a settings file");
            Ok((launch(mode, folder.path())?, port))
        });
        Self { process: Mutex::new(Some(process)), port, folder, mode, transport }
    }

    /// The server's URL, without credentials.
    pub fn url(&self) -> String {
        format!("{}://{}", self.transport.scheme(), self.address())
    }

    /// The server's `host:port`.
    pub fn address(&self) -> String {
        format!("127.0.0.1:{}", self.port.number())
    }

    /// The server's port.
    pub fn port(&self) -> u16 {
        self.port.number()
    }

    /// The server's address in the form that Redis's own commands take.
    pub fn host_and_port(&self) -> String {
        format!("127.0.0.1 {}", self.port.number())
    }

    /// Runs a command as a user who may do anything, and panics on an error.
    ///
    /// The command is split at spaces, and `""` is the empty word.
    pub fn run<T: FromRedisValue>(&self, command: &str) -> T {
        self.try_run(command).unwrap_or_else(|error| panic!("{command}: {error}"))
    }

    /// Like [`Self::run`], but returns the error.
    pub fn try_run<T: FromRedisValue>(&self, command: &str) -> RedisResult<T> {
        let words: Vec<_> = command.split_whitespace().map(|word| word.trim_matches('"')).collect();
        redis::Cmd::new().arg(words).query(&mut self.connect()?)
    }

    /// The number after this text in `INFO`, such as `cmdstat_mget:calls=`. Zero if it is absent.
    pub fn statistic(&self, label: &str) -> usize {
        let info: String = self.run("INFO everything");
        let line = info.lines().find_map(|line| line.strip_prefix(label));
        line.and_then(|line| line.split(',').next()).map_or(0, |n| n.parse().expect("a number"))
    }

    /// A connection of a user who may do anything.
    pub fn connect(&self) -> RedisResult<Connection> {
        let url = self.url().replace("://", &format!("://{ADMIN}:{ADMIN}@"));
        let client = self.transport.client(&url)?;
        let connection = client.get_connection_with_timeout(PATIENCE)?;
        connection.set_read_timeout(Some(PATIENCE))?;
        Ok(connection)
    }

    /// Waits until this replica has its primary's data, and is following it.
    pub fn wait_until_replicating(&self) {
        wait_until("a replica to catch up", || {
            self.run::<String>("INFO replication").contains("master_link_status:up")
        });
    }

    /// Disconnects this primary's replicas for good, so that they miss every later write.
    pub fn cut_off_replicas(&self) {
        self.run::<()>(&format!("ACL SETUSER {REPLICATOR} off"));
        self.run::<()>("CLIENT KILL TYPE replica");
    }

    /// Ends the server with SIGKILL.
    pub fn kill(&self) {
        self.process.lock().unwrap().take();
    }

    /// Kills the server if it is running, and starts it on the same port from its last snapshot.
    pub fn restart(&self) {
        self.kill();
        let process = retry_lost_port(|| launch(self.mode, self.folder.path()));
        *self.process.lock().unwrap() = Some(process);
    }

    /// Stops the server, leaving its connections open.
    pub fn freeze(&self) {
        self.signal(Signal::SIGSTOP);
    }

    /// Lets a frozen server run again.
    pub fn thaw(&self) {
        self.signal(Signal::SIGCONT);
    }

    fn signal(&self, signal: Signal) {
        self.process.lock().unwrap().as_ref().expect("a running server").signal_all(signal);
    }
}

fn launch(mode: Mode, folder: &Path) -> Result<Process, String> {
    let mut server = Command::new(env::var_os(PROGRAM_VARIABLE).unwrap_or("redis-server".into()));
    server.arg(folder.join("redis.conf"));
    let logs_when_ready = match mode {
        Mode::Server => "Ready to accept connections",
        Mode::Sentinel => {
            server.arg("--sentinel");
            "+monitor"
        }
    };
    Process::start(server, folder, Habits { logs_when_ready, dies_of: Signal::SIGKILL })
}

/// The `h1:p,h2:p` of a URL.
pub(super) fn host_list(servers: &[Redis]) -> String {
    servers.iter().map(Redis::address).collect::<Vec<_>>().join(",")
}
