//! Bringing a carve's targets up to date with their answers, their uploads and the clock.
//!
//! Each step is a transaction of its own that can be repeated, so any instance may do this at any
//! time, and stop anywhere.

use dispatch_queries::{Error, ErrorKind, NodeId, PageRequest, QueryState};

use super::{
    Carve, Carves, limits,
    request::Answer,
    statements::{
        carves,
        targets::{self, Due, Next, Open},
        uploads::{self, Upload},
    },
};

const TARGETS_AT_A_TIME: usize = 1_000;

impl Carves {
    pub(super) async fn up_to_date(&self, mut carve: Carve) -> Result<Carve, Error> {
        if carve.has_ended {
            return Ok(carve);
        }
        // The status comes first: if it says that the query has ended, no answer can follow.
        let status = match self.services.queries.store().status(carve.id).await {
            Err(error) if error.kind() == ErrorKind::NotFound => None,
            status => Some(status?),
        };
        let answers = status.as_ref().map_or(0, |status| status.succeeded() + status.failed());
        let mut has_changed = answers > carve.read.answers;
        if has_changed {
            self.read_answers(&mut carve).await?;
        }
        let unanswered = match status.map(|status| status.state()) {
            Some(QueryState::Expired) => Some("the node did not answer before the carve expired"),
            Some(QueryState::Cancelled) => Some("the carve was cancelled before the node answered"),
            None => Some("the carve's query was deleted before the node's answer was read"),
            Some(_) => None,
        };
        if let Some(cause) = unanswered {
            has_changed |= self.fail_unanswered(&carve, cause).await?;
        }
        has_changed |= self.finish_due(&carve).await?;
        if !has_changed {
            return Ok(carve);
        }
        Ok(carves::find(&mut self.tables.read().await?, carve.id).await?.unwrap_or(carve))
    }

    async fn read_answers(&self, carve: &mut Carve) -> Result<(), Error> {
        loop {
            let request = PageRequest::new().after(carve.read.cursor).limit(TARGETS_AT_A_TIME);
            let page = self.services.queries.store().results(carve.id, request).await?;
            let Some(last) = page.items().last() else { return Ok(()) };
            carve.read.cursor = Some(last.cursor());
            carve.read.answers += page.items().len() as u64;
            let changes = page.items().iter().map(|result| {
                let deadline = result.answered_at() + self.limits.timeout;
                let next = match Answer::of(result.outcome()) {
                    Answer::Scheduled(guid) => Next::Scheduled { guid, deadline },
                    Answer::NoSuchFile => Next::NoSuchFile,
                    Answer::Failed(cause) => Next::Failed(cause),
                };
                (result.node(), next)
            });
            self.advance(carve, Open::Asked, changes.collect(), Vec::new()).await?;
            if page.next().is_none() {
                return Ok(());
            }
        }
    }

    /// Returns whether there were any.
    async fn fail_unanswered(&self, carve: &Carve, cause: &str) -> Result<bool, Error> {
        let mut after = i64::MIN;
        loop {
            let mut db = self.tables.read().await?;
            let nodes = targets::asked(&mut db, carve.seq, after, TARGETS_AT_A_TIME).await?;
            drop(db);
            let Some(last) = nodes.last() else { return Ok(after != i64::MIN) };
            after = last.get();
            let changes = nodes.into_iter().map(|node| (node, Next::Failed(cause.to_owned())));
            self.advance(carve, Open::Asked, changes.collect(), Vec::new()).await?;
        }
    }

    /// Returns whether there were any.
    async fn finish_due(&self, carve: &Carve) -> Result<bool, Error> {
        let mut found_any = false;
        loop {
            let mut db = self.tables.read().await?;
            let due = targets::due(&mut db, carve.seq, limits::OVERTIME, TARGETS_AT_A_TIME).await?;
            drop(db);
            if due.is_empty() {
                return Ok(found_any);
            }
            found_any = true;
            let uploads = due.iter().filter_map(|due| due.upload.as_ref());
            let whole = uploads.filter(|upload| is_whole(upload)).map(|upload| upload.id).collect();
            let changes = due.into_iter().map(|due| (due.node, verdict(due))).collect();
            self.advance(carve, Open::Scheduled, changes, whole).await?;
        }
    }

    async fn advance(
        &self,
        carve: &Carve,
        from: Open,
        changes: Vec<(NodeId, Next)>,
        archives: Vec<uploads::Id>,
    ) -> Result<(), Error> {
        // A carve must be able to end on a full disk, or it could never be deleted.
        let mut transaction = self.tables.begin_clearing().await?;
        if carves::lock(&mut transaction, carve.seq, carve.read).await? {
            let finished = targets::advance(&mut transaction, carve.seq, from, &changes).await?;
            carves::count(&mut transaction, carve.seq, finished).await?;
            uploads::set_kept(&mut transaction, archives, true).await?;
        }
        transaction.commit().await
    }
}

fn is_whole(upload: &Upload) -> bool {
    upload.failure.is_none() && upload.received == upload.size
}

fn verdict(Due { guid, upload, .. }: Due) -> Next {
    match upload {
        Some(upload) if is_whole(&upload) => Next::Done { guid },
        Some(Upload { failure: Some(cause), .. }) => Next::Failed(cause),
        Some(Upload { received, size, .. }) => {
            Next::Failed(format!("the upload stalled after {received} of {size} bytes"))
        }
        None => Next::Failed(
            "the node took the carve but began no upload: it may have been asleep, or busy with \
            another upload, or its carver's endpoints may be wrong"
                .to_owned(),
        ),
    }
}
