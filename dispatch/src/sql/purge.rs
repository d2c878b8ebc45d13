//! Deleting what is past its retention, in steps that are small enough for a full disk.

use std::time::Duration;

use super::{
    SqlStore,
    database::{Database, Purpose},
    operations::queries::Seq,
};
use crate::{Error, ErrorKind, NodeId, validate};

const LONGEST_RETENTION: Duration = Duration::from_secs(100 * 365 * 24 * 60 * 60);
/// The most rows of a table that one transaction deletes.
const LARGEST_STEP: usize = 2_000;
/// The most pairs of a node and a query that one statement looks up.
const LOOK_UPS_AT_A_TIME: usize = 100_000;
/// A query may be created for a node a moment after the node's removal.
const LATE_CREATE: Duration = Duration::from_secs(60);

impl SqlStore {
    /// Runs [`expire`](Self::expire), then deletes the queries that ended at least `older_than`
    /// ago, with their results. Returns how many it deleted.
    ///
    /// It also deletes the nodes that were removed that long ago, once no query that is left was
    /// for them. It works on a full disk, where SQLite then reuses the room.
    ///
    /// # Errors
    ///
    /// [`InvalidInput`](ErrorKind::InvalidInput) for more than 100 years, or as `expire` does.
    pub async fn purge(&self, older_than: Duration) -> Result<u64, Error> {
        let allowed = Duration::ZERO..=LONGEST_RETENTION;
        validate::range(ErrorKind::InvalidInput, "the age to purge at", older_than, allowed)?;
        let mut purge = Purge { db: &self.db, age: older_than, step: LARGEST_STEP };
        let mut purged = 0;
        if self.db.driver.is_short_of_room() {
            // Expiring needs room of its own.
            purged += purge.queries().await?;
            if self.expire().await.is_err() {
                self.db.driver.spend_reserve();
                self.expire().await?;
            }
        } else {
            self.expire().await?;
        }
        purged += purge.queries().await?;
        purge.removed_nodes().await?;
        if purged > 0 {
            purge.history().await?;
        }
        Ok(purged)
    }
}

struct Purge<'a> {
    db: &'a Database,
    age: Duration,
    /// How many rows of a table the next transaction deletes.
    step: usize,
}

enum Progress {
    MoreToDelete,
    Deleted,
    /// Another instance deleted it, or nodes were added and it runs again.
    NotOurs,
}

impl Purge<'_> {
    async fn queries(&mut self) -> Result<u64, Error> {
        let queries = self.db.connection(Purpose::Read).await?.purgeable_queries(self.age).await?;
        let mut purged = 0;
        for query in queries {
            loop {
                match self.delete_part_of(query).await {
                    Ok(Progress::MoreToDelete) => {}
                    Ok(Progress::Deleted) => break purged += 1,
                    Ok(Progress::NotOurs) => break,
                    Err(error) => self.take_smaller_steps(error)?,
                }
            }
        }
        Ok(purged)
    }

    async fn delete_part_of(&self, query: Seq) -> Result<Progress, Error> {
        let mut transaction = self.db.begin_clearing().await?;
        let progress = if !transaction.lock_for_purging(query, self.age).await? {
            Progress::NotOurs
        } else if transaction.delete_some_results(query, self.step).await? == self.step
            || transaction.delete_some_unanswered(query, self.step).await? == self.step
        {
            Progress::MoreToDelete
        } else {
            transaction.delete_batches(query).await?;
            transaction.delete_record(query).await?;
            transaction.delete_query(query).await?;
            Progress::Deleted
        };
        transaction.commit().await.map(|()| progress)
    }

    async fn removed_nodes(&mut self) -> Result<(), Error> {
        let unneeded = self.unneeded_nodes().await?;
        let mut left = &unneeded[..];
        while !left.is_empty() {
            let (step, rest) = left.split_at(self.step.min(left.len()));
            match self.delete_nodes(step).await {
                Ok(()) => left = rest,
                Err(error) => self.take_smaller_steps(error)?,
            }
        }
        Ok(())
    }

    /// The nodes that were removed long enough ago, and that no query still has to name.
    async fn unneeded_nodes(&self) -> Result<Vec<NodeId>, Error> {
        let mut connection = self.db.connection(Purpose::Read).await?;
        let removed = connection.removed_before(self.age).await?;
        let mut unneeded = Vec::new();
        if !removed.is_empty() {
            let queries =
                connection.queries_older_than(self.age.saturating_sub(LATE_CREATE)).await?;
            for nodes in removed.chunks(LOOK_UPS_AT_A_TIME.div_ceil(queries.len() + 1)) {
                unneeded.extend(connection.untargeted_among(nodes, &queries).await?);
            }
        }
        Ok(unneeded)
    }

    async fn delete_nodes(&self, nodes: &[NodeId]) -> Result<(), Error> {
        let mut transaction = self.db.begin_clearing().await?;
        transaction.delete_nodes(nodes).await?;
        transaction.commit().await
    }

    /// Forgets what nodes were called before the oldest query that is left.
    async fn history(&mut self) -> Result<(), Error> {
        loop {
            match self.delete_part_of_history().await {
                Ok(deleted) if deleted < self.step => return Ok(()),
                Ok(_) => {}
                Err(error) => self.take_smaller_steps(error)?,
            }
        }
    }

    async fn delete_part_of_history(&self) -> Result<usize, Error> {
        let mut transaction = self.db.begin_clearing().await?;
        let deleted = transaction.delete_some_episodes(self.step).await?;
        transaction.commit().await.map(|()| deleted)
    }

    /// Passes the error on, unless the step may only have needed more room or time than there is.
    fn take_smaller_steps(&mut self, error: Error) -> Result<(), Error> {
        let is_short_of_room = self.db.driver.is_short_of_room();
        if self.step == 1 || !(is_short_of_room || error.kind() == ErrorKind::Timeout) {
            return Err(error);
        }
        if is_short_of_room {
            self.db.driver.spend_reserve();
        }
        self.step = self.step.div_ceil(8);
        Ok(())
    }
}
