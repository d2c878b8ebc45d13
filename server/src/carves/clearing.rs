//! Ending carves that nobody is watching, and deleting what is no longer wanted, in steps that are
//! small enough for a full disk. On SQLite, nothing of a deleted archive stays in any file.

use std::time::Duration;

use dispatch_queries::{Error, ErrorKind, QueryId};

use super::{
    Carves,
    statements::{
        carves::{self, Seq},
        pieces, targets, uploads,
    },
};
use crate::telemetry;

const TARGETS_AT_A_TIME: usize = 2_000;
const UPLOADS_AT_A_TIME: usize = 1_000;
/// SQLite needs as much room in its log, for the zeros that it writes over them.
const BYTES_AT_A_TIME: usize = 1 << 20;

impl Carves {
    /// Stops a carve, and deletes it with its archives. That goes on if the caller gives up.
    pub(crate) async fn delete(&self, id: QueryId) -> Result<(), Error> {
        let carves = self.clone();
        let deleting = tokio::spawn(async move {
            let carve = carves.stored(id).await?;
            match carves.erase(id, carve.seq).await {
                Err(error) if carves.tables.spend_reserve(&error) => {
                    carves.erase(id, carve.seq).await?
                }
                erased => erased?,
            }
            // Another instance may have done some of the deleting.
            *carves.in_flight.has_log_to_empty.lock().await = true;
            carves.empty_log().await
        });
        if deleting.await.map_err(Error::database)?? {
            return Ok(());
        }
        let cause = "the carve is deleted, but a long read of the database, such as a backup, \
            keeps its bytes in SQLite's files until a minute after that ends";
        Err(Error::new(ErrorKind::Overloaded, cause))
    }

    async fn erase(&self, id: QueryId, carve: Seq) -> Result<(), Error> {
        // This also reads its answers, and only they show which uploads are its own.
        self.cancel_if_any(id).await?;
        self.delete_carve(carve).await?;
        self.delete_unwanted_uploads().await
    }

    /// Deletes the carves that ended at least `age` ago, and returns how many. With nothing to do,
    /// it is one statement.
    pub(crate) async fn clear_away(&self, age: Option<Duration>) -> Result<u64, Error> {
        let age = age.unwrap_or(Duration::MAX);
        match self.round(age).await {
            Err(error) if self.tables.spend_reserve(&error) => self.round(age).await,
            deleted => deleted,
        }
    }

    async fn round(&self, age: Duration) -> Result<u64, Error> {
        let chores = carves::chores(&mut self.tables.read().await?, age).await?;
        telemetry::carve_bytes().set(chores.reserved as f64);
        let mut deleted = 0;
        if chores.old {
            let oldest = async || carves::oldest(&mut self.tables.read().await?, age).await;
            while let Some(carve) = oldest().await? {
                deleted += u64::from(self.delete_carve(carve).await?);
            }
        }
        // Deleting comes first, since ending a carve needs a little room of its own.
        if chores.old || chores.loose_uploads {
            self.delete_unwanted_uploads().await?;
        }
        if !self.empty_log().await? {
            tracing::warn!("a long read keeps the bytes of deleted archives in SQLite's files");
        }
        if chores.unsealed_uploads {
            self.seal_the_rest().await?;
        }
        if chores.running {
            let running = carves::running(&mut self.tables.read().await?).await?;
            for carve in running {
                self.up_to_date(carve).await?;
            }
        }
        Ok(deleted)
    }

    /// Leaves its uploads unwanted. Returns `false` if another caller finished the work.
    async fn delete_carve(&self, carve: Seq) -> Result<bool, Error> {
        loop {
            let mut db = self.tables.begin_clearing().await?;
            if !carves::hide(&mut db, carve).await? {
                return db.commit().await.map(|()| false);
            }
            let uploads = targets::delete_some(&mut db, carve, TARGETS_AT_A_TIME).await?;
            let is_last = uploads.len() < TARGETS_AT_A_TIME;
            uploads::set_kept(&mut db, uploads.into_iter().flatten().collect(), false).await?;
            if is_last {
                carves::delete(&mut db, carve).await?;
                return db.commit().await.map(|()| true);
            }
            db.commit().await?;
        }
    }

    /// Returns whether nothing that was deleted is left in SQLite's log.
    async fn empty_log(&self) -> Result<bool, Error> {
        let mut has_log_to_empty = self.in_flight.has_log_to_empty.lock().await;
        if *has_log_to_empty {
            *has_log_to_empty = !self.tables.empty_log().await?;
        }
        Ok(!*has_log_to_empty)
    }

    async fn delete_unwanted_uploads(&self) -> Result<(), Error> {
        let mut after = 0;
        loop {
            let mut db = self.tables.read().await?;
            let unwanted = uploads::unwanted(&mut db, after, UPLOADS_AT_A_TIME).await?;
            drop(db);
            for &upload in &unwanted {
                while !self.delete_part_of(upload).await? {}
                after = upload;
            }
            if unwanted.len() < UPLOADS_AT_A_TIME {
                return Ok(());
            }
        }
    }

    /// Returns whether the upload is gone.
    async fn delete_part_of(&self, upload: uploads::Id) -> Result<bool, Error> {
        let mut db = self.tables.begin_erasing().await?;
        uploads::reserve(&mut db, 0).await?;
        let mut is_gone = true;
        if let Some(block_size) = uploads::close(&mut db, upload).await? {
            let step = pieces::holding(BYTES_AT_A_TIME, block_size);
            is_gone = pieces::delete_some(&mut db, upload, step).await? < step;
        }
        if is_gone {
            let reserved = uploads::delete(&mut db, upload).await?;
            uploads::reserve(&mut db, -reserved).await?;
        }
        let committed = db.commit().await;
        *self.in_flight.has_log_to_empty.lock().await = true;
        committed.map(|()| is_gone)
    }
}
