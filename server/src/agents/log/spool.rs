//! Keeps the lines of a very large request on the disk until its end has arrived.
//!
//! After an outage an agent may send a thousand lines of a mebibyte each, and it never splits them.

use std::{collections::VecDeque, fs::File, ops::Range, os::unix::fs::FileExt, sync::Arc};

use anyhow::Result;
use tokio::{sync::OwnedSemaphorePermit, task::spawn_blocking};

use crate::logs::AgentLogs;

/// A queue of batches, each of some runs of whole lines.
#[derive(Default)]
pub(super) struct Spool {
    file: Option<Arc<File>>,
    batches: VecDeque<Vec<Range<usize>>>,
    bytes: usize,
    /// What lets a request that has shown no key keep one.
    pub(super) loan: Option<OwnedSemaphorePermit>,
}

impl Spool {
    /// All that was ever pushed.
    pub(super) fn bytes(&self) -> usize {
        self.bytes
    }

    pub(super) async fn push(&mut self, logs: &Arc<AgentLogs>, runs: Vec<Vec<u8>>) -> Result<()> {
        let file = self.file.take();
        let logs = Arc::clone(logs);
        let mut places = Vec::new();
        for run in &runs {
            places.push(self.bytes..self.bytes + run.len());
            self.bytes += run.len();
        }
        self.batches.push_back(places.clone());
        let written = spawn_blocking(move || -> Result<_> {
            let file = match file {
                Some(file) => file,
                None => Arc::new(logs.scratch_file()?),
            };
            for (run, place) in runs.iter().zip(places) {
                file.write_all_at(run, place.start as u64)?;
            }
            Ok(file)
        });
        self.file = Some(written.await??);
        Ok(())
    }

    pub(super) async fn pop(&mut self) -> Result<Option<Vec<Vec<u8>>>> {
        let Some((file, places)) = self.file.clone().zip(self.batches.pop_front()) else {
            return Ok(None);
        };
        let read = move |place: Range<usize>| {
            let mut run = vec![0; place.len()];
            file.read_exact_at(&mut run, place.start as u64)?;
            Ok(run)
        };
        spawn_blocking(move || places.into_iter().map(read).collect::<Result<_>>().map(Some))
            .await?
    }
}
