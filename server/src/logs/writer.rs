//! The thread that writes one log.

use std::{
    io,
    sync::{Arc, Weak},
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, Result};
use parking_lot::Mutex;
use tokio::sync::{mpsc, oneshot};

use super::progress::{Progress, Run};

/// The most requests that share one write to the disk.
const GROUP: usize = 1_024;

/// Somewhere to keep lines.
pub(super) trait Sink: Send + 'static {
    /// Whether a write goes at a reader's pace, and needs no sync.
    fn has_reader(&mut self) -> bool;

    /// Each part is whole lines.
    fn append(&mut self, parts: &[&[u8]]) -> io::Result<()>;
}

#[derive(Clone, Debug)]
pub(super) struct Writer {
    jobs: mpsc::Sender<Job>,
    status: Arc<Mutex<Status>>,
}

#[derive(Clone, Copy, Debug, Default)]
struct Status {
    writing_since: Option<Instant>,
    has_failed: bool,
}

pub(super) struct Batch {
    pub(super) runs: Vec<Run>,
    pub(super) progress: Arc<Progress>,
}

type Written = Result<(), Arc<io::Error>>;

struct Job {
    /// The request owns it, so nothing more is written, or held, for one that has given up.
    batch: Weak<Batch>,
    done: oneshot::Sender<Written>,
}

impl Writer {
    pub(super) fn start(sink: impl Sink) -> io::Result<Self> {
        let (jobs, mut queue) = mpsc::channel::<Job>(GROUP);
        let status = Arc::default();
        let mut worker = Worker { sink, status: Arc::clone(&status) };
        thread::Builder::new().name("agent-logs".into()).spawn(move || {
            let mut group = Vec::new();
            while queue.blocking_recv_many(&mut group, GROUP) > 0 {
                let shared = (!worker.sink.has_reader()).then(|| worker.write_together(&group));
                for job in group.drain(..) {
                    let written = shared.clone().unwrap_or_else(|| worker.write_alone(&job));
                    _ = job.done.send(written);
                }
            }
        })?;
        Ok(Self { jobs, status })
    }

    pub(super) async fn append(&self, batch: Batch) -> Result<()> {
        let batch = Arc::new(batch);
        let (done, written) = oneshot::channel();
        // If the thread has gone, so has `done`.
        _ = self.jobs.send(Job { batch: Arc::downgrade(&batch), done }).await;
        Ok(written.await.context("the writer has stopped")??)
    }

    /// Whether the latest write failed.
    pub(super) fn has_failed(&self) -> bool {
        self.status.lock().has_failed
    }

    /// How long the write in progress has taken, if there is one.
    pub(super) fn writing_for(&self) -> Option<Duration> {
        self.status.lock().writing_since.map(|since| since.elapsed())
    }
}

struct Worker<S> {
    sink: S,
    status: Arc<Mutex<Status>>,
}

impl<S: Sink> Worker<S> {
    /// All that came during the last write, with one sync.
    fn write_together(&mut self, group: &[Job]) -> Written {
        let batches: Vec<_> = group.iter().filter_map(|job| job.batch.upgrade()).collect();
        let runs = batches.iter().flat_map(|it| it.runs.iter().map(|run| (run, &*it.progress)));
        self.write(&runs.collect::<Vec<_>>())
    }

    /// A run at a time, for as long as the request waits.
    fn write_alone(&mut self, job: &Job) -> Written {
        for at in 0.. {
            let Some(batch) = job.batch.upgrade() else { break };
            let Some(run) = batch.runs.get(at) else { break };
            self.write(&[(run, &batch.progress)])?;
        }
        Ok(())
    }

    fn write(&mut self, runs: &[(&Run, &Progress)]) -> Written {
        let parts = runs.iter().map(|(run, progress)| progress.unwritten(run));
        let parts: Vec<_> = parts.filter(|lines| !lines.is_empty()).collect();
        if !parts.is_empty() {
            self.status.lock().writing_since = Some(Instant::now());
            let written = self.sink.append(&parts);
            *self.status.lock() = Status { writing_since: None, has_failed: written.is_err() };
            written?;
        }
        runs.iter().for_each(|(run, progress)| progress.record(run));
        Ok(())
    }
}
