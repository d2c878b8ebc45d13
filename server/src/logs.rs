//! The agents' logs: where their lines go, and the threads that write them.

mod file;
mod outlet;
mod progress;
mod stream;
#[cfg(test)]
mod tests;
mod writer;

use std::{
    collections::HashMap,
    env,
    fs::File,
    io,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use anyhow::{Context, Result};
use dispatch_queries::NodeId;
use outlet::Outlet;
use parking_lot::Mutex;
use progress::Progress;
pub(crate) use progress::Run;
use stream::FileId;
pub(crate) use stream::Stream;
use tokio::{
    signal::unix::{SignalKind, signal},
    time::{sleep, timeout},
};
use writer::{Batch, Writer};

use crate::limits;

/// The value of `--agent-logs`.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Destination {
    /// A folder, which need not exist yet, or else a pipe or a device.
    Path(PathBuf),
    Stdout,
}

impl From<PathBuf> for Destination {
    fn from(path: PathBuf) -> Self {
        if path == Path::new("-") { Self::Stdout } else { Self::Path(path) }
    }
}

/// osquery's two kinds of log.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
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
    /// By [`LogType`].
    writers: [Writer; 2],
    /// What each led to at the start.
    places: [Option<FileId>; 2],
    mixes_types: bool,
    scratch_folder: PathBuf,
    unacknowledged: Mutex<HashMap<(NodeId, LogType), Arc<Progress>>>,
}

fn id_of(path: &Path) -> Option<FileId> {
    path.metadata().ok().as_ref().map(FileId::from)
}

fn writer_at(path: &Path) -> Result<Writer> {
    let writer = Outlet::open(path).and_then(Writer::start);
    writer.with_context(|| format!("cannot write {}", path.display()))
}

impl AgentLogs {
    /// Fails if the files cannot be written.
    pub(crate) fn open(destination: &Destination) -> Result<Self> {
        let logs = match destination {
            Destination::Stdout => {
                let stream = Stream::of(io::stdout())?;
                let place = stream.id();
                Self::mixed(Writer::start(stream)?, Some(place))
            }
            Destination::Path(path) if Outlet::is_at(path) => {
                Self::mixed(writer_at(path)?, id_of(path))
            }
            Destination::Path(folder) => Self::in_folder(folder)?,
        };
        for (log_type, place) in LogType::ALL.into_iter().zip(logs.places) {
            // A standard output that was closed is this too.
            if place.is_some() && place == id_of("/dev/null".as_ref()) {
                tracing::warn!("the agents' {} logs go to /dev/null", log_type.name());
            }
        }
        // Rotation needs no signal, but its scripts often send this one, which would end the server.
        drop(signal(SignalKind::hangup())?);
        Ok(logs)
    }

    fn mixed(writer: Writer, place: Option<FileId>) -> Self {
        Self {
            writers: [writer.clone(), writer],
            places: [place; 2],
            mixes_types: true,
            scratch_folder: env::temp_dir(),
            unacknowledged: Mutex::default(),
        }
    }

    fn in_folder(folder: &Path) -> Result<Self> {
        let made = file::make_folder(folder);
        made.with_context(|| format!("cannot make the folder {}", folder.display()))?;
        let paths = LogType::ALL.map(|log_type| folder.join(format!("{}.jsonl", log_type.name())));
        let writers = [writer_at(&paths[0])?, writer_at(&paths[1])?];
        let places = paths.map(|path| id_of(&path));
        Ok(Self {
            writers,
            places,
            mixes_types: places[0].is_some() && places[0] == places[1],
            scratch_folder: folder.to_owned(),
            unacknowledged: Mutex::default(),
        })
    }

    /// Whether both types go to one place, so that each line has to say which it is.
    pub(crate) fn mixes_types(&self) -> bool {
        self.mixes_types
    }

    /// Whether lines go to standard output, which must then have nothing else.
    pub(crate) fn takes_stdout(&self) -> bool {
        Stream::of(io::stdout()).is_ok_and(|out| self.places.contains(&Some(out.id())))
    }

    /// Starts on a request's lines, from where this node's last try at them ended.
    pub(crate) fn begin(&self, node: NodeId, log_type: LogType) -> Delivery<'_> {
        let progress = self.unacknowledged.lock().remove(&(node, log_type)).unwrap_or_default();
        Delivery { logs: self, node, log_type, progress, is_acknowledged: false }
    }

    /// Whether the latest write of either type failed, or is stuck.
    pub(crate) fn failing(&self) -> bool {
        let is_stuck = |writer: &Writer| writer.writing_for() > Some(limits::AGENT_TIME);
        self.writers.iter().any(|writer| writer.has_failed() || is_stuck(writer))
    }

    /// Gives a write in progress a moment to end, so that a stop tears no line.
    pub(crate) async fn settle(&self) {
        let idle = async {
            while self.writers.iter().any(|writer| writer.writing_for().is_some()) {
                sleep(Duration::from_millis(10)).await;
            }
        };
        _ = timeout(limits::FLUSH_TIME, idle).await;
    }

    /// A file with no name, for lines that have to wait for the end of their request.
    pub(crate) fn scratch_file(&self) -> io::Result<File> {
        tempfile::tempfile_in(&self.scratch_folder)
    }
}

/// One request's lines on their way out.
pub(crate) struct Delivery<'a> {
    logs: &'a AgentLogs,
    node: NodeId,
    log_type: LogType,
    progress: Arc<Progress>,
    is_acknowledged: bool,
}

impl Delivery<'_> {
    /// Returns once these are safely written. Runs must come in the order of their numbers.
    pub(crate) async fn append(&self, runs: Vec<Run>) -> Result<()> {
        let batch = Batch { runs, progress: Arc::clone(&self.progress) };
        self.logs.writers[self.log_type as usize].append(batch).await
    }

    /// The agent is about to be told, and so will not send these lines again.
    pub(crate) fn acknowledge(mut self) {
        self.is_acknowledged = true;
    }
}

impl Drop for Delivery<'_> {
    fn drop(&mut self) {
        let is_being_written = Arc::strong_count(&self.progress) > 1;
        if !self.is_acknowledged && (is_being_written || !self.progress.is_empty()) {
            let progress = Arc::clone(&self.progress);
            self.logs.unacknowledged.lock().insert((self.node, self.log_type), progress);
        }
    }
}
