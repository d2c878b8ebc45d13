//! The scans that find nodes with work.

use std::time::Duration;

use super::inner::Inner;
use crate::{
    DispatchCache, Error, Revision, WorkSource,
    source::{CatchUp, Scan},
};

impl<C: DispatchCache, Db: WorkSource> Inner<C, Db> {
    /// Announces the nodes that got work since the last catch-up, and counts them.
    ///
    /// `seen` is the revision that the last one got to. With `None`, this starts from zero.
    pub(super) async fn catch_up(&self, seen: &mut Option<Revision>) -> Result<usize, Error> {
        match self.passes.store {
            CatchUp::Sweep => self.sweep().await,
            CatchUp::Recent => self.scan(Scan::Recent, self.settings.database_timeout).await,
            CatchUp::Revisions => self.follow_revisions(seen).await,
        }
    }

    /// Announces all nodes that have work, and takes the others off the busy list.
    pub(super) async fn sweep(&self) -> Result<usize, Error> {
        let settings = &self.settings;
        let limit = match self.passes.store {
            // Such a store has no index of pending work, so one page can be the whole sweep.
            CatchUp::Recent => settings.database_timeout.max(settings.heal_within / 2),
            CatchUp::Sweep | CatchUp::Revisions => settings.database_timeout,
        };
        let began = self.busy.now();
        let nodes = self.scan(Scan::All, limit).await?;
        self.busy.unlist_rest(began);
        Ok(nodes)
    }

    async fn follow_revisions(&self, seen: &mut Option<Revision>) -> Result<usize, Error> {
        // Read before the scan, which could miss a revision that committed while it ran.
        let newest = self.read(self.store.read_revision()).await?;
        if Some(newest) < *seen {
            tracing::warn!(?seen, ?newest, "the database went back in time; repair starts over");
            *seen = None;
        }
        let since = seen.unwrap_or(Revision::ZERO);
        let mut nodes = 0;
        if newest > since {
            nodes = self.scan(Scan::Since(since), self.settings.database_timeout).await?;
        }
        *seen = Some(newest.max(since));
        Ok(nodes)
    }

    async fn scan(&self, scan: Scan, limit: Duration) -> Result<usize, Error> {
        let mut after = None;
        let mut nodes = 0;
        loop {
            let page = self.store.read_scan_page(scan, after, self.settings.page_size);
            let page = self.read_within(limit, page).await?;
            self.announce_in_pages(&page.keys).await;
            nodes += page.keys.len();
            let Some(next) = page.next else { return Ok(nodes) };
            after = Some(next);
        }
    }
}
