use std::{env, fs, path::Path, process::Command, sync::Mutex};

use nix::sys::signal::Signal;
use redis::{Client, Connection, FromRedisValue, RedisResult};
use tempfile::TempDir;

use super::{
    port::Port,
    process::{Habits, Process, retry_lost_port},
};
use crate::eventually::PATIENCE;

/// Names another program than `redis-server`, such as `valkey-server` or an older version.
const PROGRAM_VARIABLE: &str = "DISPATCH_TEST_REDIS";

const HABITS: Habits =
    Habits { logs_when_ready: "Ready to accept connections", dies_of: Signal::SIGKILL };

/// The tests' own user, whom a change to the default user's password does not lock out.
const ADMIN: &str = "admin";

/// A throwaway Redis server. It saves a snapshot only when told to, with `SAVE`.
#[derive(Debug)]
pub struct Redis {
    process: Mutex<Option<Process>>,
    port: Port,
    folder: TempDir,
}

impl Redis {
    /// Starts a server that anyone may use.
    pub fn start() -> Self {
        Self::start_with("")
    }

    /// Starts a server with these extra lines in its `redis.conf`.
    pub fn start_with(settings: &str) -> Self {
        let folder = TempDir::with_prefix("dispatch-redis-").expect("a temporary folder");
        let (process, port) = retry_lost_port(|| {
            let port = Port::claim();
            let settings = format!(
                "bind 127.0.0.1\nport {}\nsave \"\"\nuser {ADMIN} on >{ADMIN} ~* &* +@all\n{settings}\n",
                port.number()
            );
            fs::write(folder.path().join("redis.conf"), settings).expect("a settings file");
            Ok((launch(folder.path())?, port))
        });
        Self { process: Mutex::new(Some(process)), port, folder }
    }

    /// The server's URL, without credentials.
    pub fn url(&self) -> String {
        format!("redis://{}", self.address())
    }

    /// The server's `host:port`.
    pub fn address(&self) -> String {
        format!("127.0.0.1:{}", self.port.number())
    }

    /// Runs a command, split at spaces, as a user who may do anything. Panics on an error.
    pub fn run<T: FromRedisValue>(&self, command: &str) -> T {
        self.try_run(command).unwrap_or_else(|error| panic!("{command}: {error}"))
    }

    /// Like [`Self::run`], but returns the error.
    pub fn try_run<T: FromRedisValue>(&self, command: &str) -> RedisResult<T> {
        let words: Vec<_> = command.split_whitespace().collect();
        redis::Cmd::new().arg(words).query(&mut self.connect()?)
    }

    fn connect(&self) -> RedisResult<Connection> {
        let client = Client::open(format!("redis://{ADMIN}:{ADMIN}@{}", self.address()))?;
        let connection = client.get_connection_with_timeout(PATIENCE)?;
        connection.set_read_timeout(Some(PATIENCE))?;
        Ok(connection)
    }

    /// Ends the server with SIGKILL.
    pub fn kill(&self) {
        self.process.lock().unwrap().take();
    }

    /// Kills the server if it is running, and starts it on the same port from its last snapshot.
    pub fn restart(&self) {
        self.kill();
        *self.process.lock().unwrap() = Some(retry_lost_port(|| launch(self.folder.path())));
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

fn launch(folder: &Path) -> Result<Process, String> {
    let mut server = Command::new(env::var_os(PROGRAM_VARIABLE).unwrap_or("redis-server".into()));
    server.arg(folder.join("redis.conf"));
    Process::start(server, folder, HABITS)
}
