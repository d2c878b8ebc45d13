//! The agents' logs: where their lines go, and the threads that write them.

mod file;
mod stdout;

use std::{
    env,
    fs::{DirBuilder, File},
    io,
    os::unix::fs::DirBuilderExt,
    path::{Path, PathBuf},
    sync::{
        Arc, Weak,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    thread,
};

use anyhow::{Context, Result, anyhow};
use file::LogFile;
use stdout::Stdout;
use tokio::{
    signal::unix::{SignalKind, signal},
    sync::{mpsc, oneshot},
    time::timeout,
};

use crate::limits;

/// The most requests that share one write to the disk.
const GROUP: usize = 1_024;

/// The value of `--agent-logs`.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Destination {
    Folder(PathBuf),
    Stdout,
}

impl From<PathBuf> for Destination {
    fn from(path: PathBuf) -> Self {
        if path == Path::new("-") { Self::Stdout } else { Self::Folder(path) }
    }
}

/// osquery's two kinds of log.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum LogType {
    Result,
    Status,
}

impl LogType {
    pub(crate) const ALL: [Self; 2] = [Self::Result, Self::Status];

    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Result => "result",
            Self::Status => "status",
        }
    }
}

#[derive(Debug)]
pub(crate) struct AgentLogs {
    destination: Destination,
    /// By [`LogType`].
    writers: [Writer; 2],
}

impl AgentLogs {
    /// Fails if the files cannot be written.
    pub(crate) fn open(destination: &Destination) -> Result<Self> {
        let writers = match destination {
            Destination::Stdout => {
                let writer = Writer::start(Stdout::open()?)?;
                [writer.clone(), writer]
            }
            Destination::Folder(folder) => {
                let made = DirBuilder::new().recursive(true).mode(0o750).create(folder);
                made.with_context(|| format!("cannot make the folder {}", folder.display()))?;
                let [result, status] = LogType::ALL.map(|log_type| {
                    let path = folder.join(format!("{}.jsonl", log_type.name()));
                    let writer = LogFile::open(&path).and_then(Writer::start);
                    writer.with_context(|| format!("cannot write {}", path.display()))
                });
                [result?, status?]
            }
        };
        // Rotation needs no signal, but its scripts often send this one, which would end the server.
        drop(signal(SignalKind::hangup())?);
        Ok(Self { destination: destination.clone(), writers })
    }

    /// Whether both types go to one place, so that each line has to say which it is.
    pub(crate) fn mixes_types(&self) -> bool {
        self.destination == Destination::Stdout
    }

    /// Returns once these whole lines are safely written.
    pub(crate) async fn append(&self, log_type: LogType, lines: Vec<u8>) -> Result<()> {
        let writer = &self.writers[log_type as usize];
        let written = timeout(limits::AGENT_TIME, writer.append(lines)).await;
        let written = written.unwrap_or_else(|_| Err(anyhow!("the write is taking too long")));
        writer.failing.store(written.is_err(), Relaxed);
        written
    }

    /// Whether the latest write of either type failed.
    pub(crate) fn failing(&self) -> bool {
        self.writers.iter().any(|writer| writer.failing.load(Relaxed))
    }

    /// A file with no name, for lines that have to wait for the end of their request.
    pub(crate) fn scratch_file(&self) -> io::Result<File> {
        match &self.destination {
            Destination::Folder(folder) => tempfile::tempfile_in(folder),
            Destination::Stdout => tempfile::tempfile_in(env::temp_dir()),
        }
    }
}

/// Somewhere to keep lines.
trait Sink: Send + 'static {
    /// Each part is whole lines.
    fn append(&mut self, parts: &[&[u8]]) -> io::Result<()>;
}

/// A thread that writes all that came while it was busy as one group, with one sync.
#[derive(Clone, Debug)]
struct Writer {
    jobs: mpsc::Sender<Job>,
    failing: Arc<AtomicBool>,
}

struct Job {
    /// The request owns them, so a stalled disk holds no memory for requests that have given up.
    lines: Weak<Vec<u8>>,
    done: oneshot::Sender<Result<(), Arc<io::Error>>>,
}

impl Writer {
    fn start(mut sink: impl Sink) -> io::Result<Self> {
        let (jobs, mut queue) = mpsc::channel::<Job>(GROUP);
        thread::Builder::new().name("agent-logs".into()).spawn(move || {
            let mut group = Vec::new();
            while queue.blocking_recv_many(&mut group, GROUP) > 0 {
                let lines: Vec<_> = group.iter().filter_map(|job| job.lines.upgrade()).collect();
                let parts: Vec<_> = lines.iter().map(|lines| lines.as_slice()).collect();
                let written = sink.append(&parts).map_err(Arc::new);
                for job in group.drain(..) {
                    _ = job.done.send(written.clone());
                }
            }
        })?;
        Ok(Self { jobs, failing: Arc::default() })
    }

    async fn append(&self, lines: Vec<u8>) -> Result<()> {
        let lines = Arc::new(lines);
        let (done, written) = oneshot::channel();
        // If the thread has gone, so has `done`.
        _ = self.jobs.send(Job { lines: Arc::downgrade(&lines), done }).await;
        Ok(written.await.context("the writer has stopped")??)
    }
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc::{Receiver, Sender, channel};

    use futures_util::{FutureExt, future::try_join_all};

    use super::*;

    /// Tells of each group, and then waits to be told how its write went.
    struct Gated(Sender<Vec<u8>>, Receiver<io::Result<()>>);

    impl Sink for Gated {
        fn append(&mut self, parts: &[&[u8]]) -> io::Result<()> {
            self.0.send(parts.concat()).unwrap();
            self.1.recv().unwrap()
        }
    }

    #[tokio::test]
    async fn requests_that_wait_share_one_sync_and_are_answered_only_after_it() {
        let (began, groups) = channel();
        let (end, ends) = channel();
        let writer = Writer::start(Gated(began, ends)).unwrap();
        let send = |lines: &str| {
            let mut request = Box::pin(writer.append(lines.into()));
            assert!((&mut request).now_or_never().is_none());
            request
        };
        let first = send("a");
        assert_eq!(groups.recv().unwrap(), b"a");
        let waiting = [send("b"), send("c")];
        drop(send("given up"));

        end.send(Err(io::ErrorKind::StorageFull.into())).unwrap();
        assert!(first.await.is_err());
        assert_eq!(groups.recv().unwrap(), b"bc");
        let mut waiting = try_join_all(waiting);
        assert!((&mut waiting).now_or_never().is_none());
        end.send(Ok(())).unwrap();
        waiting.await.unwrap();
    }
}
