use std::{
    fs::{self, File},
    io::{Seek, Write},
    os::unix::process::CommandExt,
    path::Path,
    process::{Child, Command, Stdio},
};

use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};

use super::wait_until;

/// Ends server `$1` with signal `$2` and removes folder `$3`, once its standard input closes.
///
/// That happens however the test process ends, which covers Ctrl-C and servers kept in statics.
const WATCHDOG: &str = r#"
    read -r _
    kill -s "$2" "$1"
    kill -s CONT "$1" $(pgrep -P "$1")
    sleep 1
    rm -rf "$3"
"#;

/// How to tell that a kind of server is ready, and how to end it.
#[derive(Clone, Copy, Debug)]
pub(super) struct Habits {
    pub(super) logs_when_ready: &'static str,
    pub(super) dies_of: Signal,
}

/// A running server, killed when dropped.
#[derive(Debug)]
pub(super) struct Process {
    server: Child,
    watchdog: Child,
    dies_of: Signal,
}

impl Process {
    /// Runs a server in `folder` and waits until it is ready. If it exits, returns its log.
    pub(super) fn start(
        mut command: Command,
        folder: &Path,
        habits: Habits,
    ) -> Result<Self, String> {
        let log_path = folder.join("log");
        let log = File::create(&log_path).expect("a log file");
        let server = command
            .current_dir(folder)
            .stdin(Stdio::null())
            .stdout(log.try_clone().expect("a second handle to the log"))
            .stderr(log)
            .spawn()
            .unwrap_or_else(|error| cannot_run(&command, &error));
        let watchdog = Command::new("sh")
            .args(["-c", WATCHDOG, "watchdog", &server.id().to_string()])
            .arg(habits.dies_of.as_str().trim_start_matches("SIG"))
            .arg(folder)
            .process_group(0)
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()
            .expect("a shell");
        let mut process = Self { server, watchdog, dies_of: habits.dies_of };

        // An answer on the port could come from a stranger that won it; the log cannot.
        let read_log = || fs::read_to_string(&log_path).expect("a readable log");
        wait_until("a server to start", || {
            process.has_exited() || read_log().contains(habits.logs_when_ready)
        });
        if process.has_exited() { Err(read_log()) } else { Ok(process) }
    }

    /// Signals the server, then its children. PostgreSQL's each have a process group of their own.
    pub(super) fn signal_all(&self, signal: Signal) {
        kill(self.pid(), signal).expect("a running server");
        let mut pgrep = Command::new("pgrep");
        pgrep.args(["-P", &self.pid().to_string()]);
        let children = pgrep.output().unwrap_or_else(|error| cannot_run(&pgrep, &error));
        for child in String::from_utf8_lossy(&children.stdout).lines() {
            // A child may have ended since it was listed.
            _ = kill(Pid::from_raw(child.parse().expect("a process id")), signal);
        }
    }

    fn pid(&self) -> Pid {
        Pid::from_raw(self.server.id().cast_signed())
    }

    fn has_exited(&mut self) -> bool {
        !matches!(self.server.try_wait(), Ok(None))
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        if !self.has_exited() {
            _ = kill(self.pid(), self.dies_of);
            // A frozen server must run in order to handle any other signal.
            if self.dies_of != Signal::SIGKILL {
                self.signal_all(Signal::SIGCONT);
            }
        }
        _ = self.watchdog.kill();
        _ = self.watchdog.wait();
        _ = self.server.wait();
    }
}

/// Calls `start` again if a stranger took the port between our choosing it and the server's bind.
pub(super) fn retry_lost_port<T>(mut start: impl FnMut() -> Result<T, String>) -> T {
    let mut retries = 0..5;
    loop {
        match start() {
            Ok(started) => return started,
            Err(log) if log.contains("already in use") && retries.next().is_some() => {}
            Err(log) => panic!("the server did not start:\n{log}"),
        }
    }
}

/// Runs a tool to its successful end, and returns what it printed.
pub(super) fn run(command: &mut Command, input: &[u8]) -> Vec<u8> {
    let mut input_file = tempfile::tempfile().expect("a temporary file");
    input_file.write_all(input).and_then(|()| input_file.rewind()).expect("room for the input");
    let output =
        command.stdin(input_file).output().unwrap_or_else(|error| cannot_run(command, &error));
    assert!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
    output.stdout
}

fn cannot_run(command: &Command, error: &std::io::Error) -> ! {
    panic!("cannot run {:?}: {error}; tests/run installs what is missing", command.get_program())
}
