//! Ending carves that nobody is watching, and deleting what is no longer wanted, in steps that are
//! small enough for a full disk.

use std::time::Duration;

use dispatch_queries::Error;

use super::{
    Carves,
    statements::{carves, pieces, targets, uploads},
};
use crate::telemetry;

const TARGETS_AT_A_TIME: usize = 2_000;
const UPLOADS_AT_A_TIME: usize = 1_000;
const BYTES_AT_A_TIME: usize = 4 << 20;

impl Carves {
    /// Deletes the carves that ended at least `age` ago, and returns how many. With nothing to do,
    /// it is one statement.
    pub(crate) async fn clear_away(&self, age: Option<Duration>) -> Result<u64, Error> {
        let age = age.unwrap_or(Duration::MAX);
        match self.round(age).await {
            Err(_) if self.tables.spend_reserve() => self.round(age).await,
            deleted => deleted,
        }
    }

    async fn round(&self, age: Duration) -> Result<u64, Error> {
        let chores = carves::chores(&mut self.tables.read().await?, age).await?;
        telemetry::carve_bytes().set(chores.reserved as f64);
        let mut deleted = 0;
        if chores.old {
            while let Some(is_gone) = self.delete_part_of_a_carve(age).await? {
                deleted += u64::from(is_gone);
            }
        }
        // Deleting comes first, since ending a carve needs a little room of its own.
        if chores.old || chores.loose_uploads {
            self.delete_unwanted_uploads().await?;
        }
        if chores.running {
            let running = carves::running(&mut self.tables.read().await?).await?;
            for carve in running {
                self.up_to_date(carve).await?;
            }
        }
        Ok(deleted)
    }

    /// Returns whether that was its last part, or `None` if no carve is old enough.
    async fn delete_part_of_a_carve(&self, age: Duration) -> Result<Option<bool>, Error> {
        let mut db = self.tables.begin_clearing().await?;
        let Some(carve) = carves::lock_for_deleting(&mut db, age).await? else {
            return db.commit().await.map(|()| None);
        };
        let uploads = targets::delete_some(&mut db, carve, TARGETS_AT_A_TIME).await?;
        let is_last = uploads.len() < TARGETS_AT_A_TIME;
        uploads::set_kept(&mut db, uploads.into_iter().flatten().collect(), false).await?;
        if is_last {
            carves::delete(&mut db, carve).await?;
        }
        db.commit().await.map(|()| Some(is_last))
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
        let mut db = self.tables.begin_clearing().await?;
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
        db.commit().await.map(|()| is_gone)
    }
}
