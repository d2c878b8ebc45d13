use std::{fs, path::Path, process::Command};

use nix::sys::signal::Signal;
use tempfile::TempDir;

use super::{
    account::{server_folder, unprivileged},
    port::{Port, with_port},
    process::{Habits, Process, retry_lost_port},
};

// SIGTERM would wait for the clients, from PgBouncer 1.23 on.
const HABITS: Habits = Habits { logs_when_ready: "process up", dies_of: Signal::SIGKILL };

/// Where Debian puts the program, which is on no ordinary user's `PATH`.
const ON_DEBIAN: &str = "/usr/sbin/pgbouncer";

/// How long a client of [`PgBouncer`] keeps a connection to the server.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PoolMode {
    /// Until it disconnects.
    Session,
    /// Until its transaction ends.
    Transaction,
}

/// A throwaway PgBouncer, in front of every database of one server.
#[derive(Debug)]
pub struct PgBouncer {
    _process: Process,
    port: Port,
    _folder: TempDir,
}

impl PgBouncer {
    /// Starts one with its default settings, for the server on this loopback port.
    pub fn start(server_port: u16, mode: PoolMode) -> Self {
        Self::start_with(server_port, mode, &[])
    }

    /// Starts one with further settings, each as `name=value`.
    pub fn start_with(server_port: u16, mode: PoolMode, settings: &[&str]) -> Self {
        let folder = server_folder("dispatch-pgbouncer-");
        fs::write(folder.path().join("users"), "\"postgres\" \"\"\n").expect("room for a file");
        let mode = match mode {
            PoolMode::Session => "session",
            PoolMode::Transaction => "transaction",
        };
        let (_process, port) = retry_lost_port(|| {
            let port = Port::claim();
            let own_port = port.number();
            let settings = settings.join("\n");
            let file = format!(
                "[databases]\n* = host=127.0.0.1 port={server_port}\n\
                [pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {own_port}\nunix_socket_dir =\n\
                auth_type = trust\nauth_file = users\npool_mode = {mode}\n{settings}\n"
            );
            fs::write(folder.path().join("pgbouncer.ini"), file).expect("room for a file");
            let program = if Path::new(ON_DEBIAN).exists() { ON_DEBIAN } else { "pgbouncer" };
            let mut pgbouncer = unprivileged(Command::new(program));
            pgbouncer.arg("pgbouncer.ini");
            Ok((Process::start(pgbouncer, folder.path(), HABITS)?, port))
        });
        Self { _process, port, _folder: folder }
    }

    /// Turns a URL of the server into one that goes through PgBouncer.
    pub fn url(&self, direct: &str) -> String {
        with_port(direct, self.port.number())
    }
}
