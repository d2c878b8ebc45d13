//! Keeps the lines of a very large request on the disk until its end has arrived.
//!
//! After an outage an agent may send a thousand lines of a mebibyte each, and it never splits them.

use std::{collections::VecDeque, fs::File, ops::Range, os::unix::fs::FileExt, sync::Arc};

use anyhow::Result;
use tokio::task::spawn_blocking;

use crate::logs::AgentLogs;

/// A queue of runs of whole lines.
#[derive(Default)]
pub(super) struct Spool {
    file: Option<Arc<File>>,
    runs: VecDeque<Range<usize>>,
}

impl Spool {
    pub(super) fn bytes(&self) -> usize {
        self.runs.back().map_or(0, |last| last.end)
    }

    pub(super) async fn push(&mut self, logs: &Arc<AgentLogs>, lines: Vec<u8>) -> Result<()> {
        let file = self.file.take();
        let logs = Arc::clone(logs);
        let start = self.bytes();
        self.runs.push_back(start..start + lines.len());
        let written = spawn_blocking(move || -> Result<_> {
            let file = match file {
                Some(file) => file,
                None => Arc::new(logs.scratch_file()?),
            };
            file.write_all_at(&lines, start as u64)?;
            Ok(file)
        });
        self.file = Some(written.await??);
        Ok(())
    }

    pub(super) async fn pop(&mut self) -> Result<Option<Vec<u8>>> {
        let Some((file, run)) = self.file.clone().zip(self.runs.pop_front()) else {
            return Ok(None);
        };
        let read = spawn_blocking(move || {
            let mut lines = vec![0; run.len()];
            file.read_exact_at(&mut lines, run.start as u64)?;
            Ok(Some(lines))
        });
        read.await?
    }
}
