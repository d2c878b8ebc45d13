//! Bringing a carve's targets up to date with their answers, their uploads and the clock.
//!
//! Each step is a transaction of its own that can be repeated, so any instance may do this at any
//! time, and stop anywhere.

use dispatch_queries::{Error, ErrorKind, PageRequest, QueryResult, QueryState};

use super::{
    Carve, Carves,
    answer::{Answer, Finding},
    blocks,
    left_out::Omissions,
    limits,
    members::Members,
    statements::{
        carves,
        targets::{self, Change, Due, Next, Open},
        uploads::{self, Upload},
    },
};
use crate::telemetry::throttled_warning;

const TARGETS_AT_A_TIME: usize = 1_000;
const NOT_PACKED: &str =
    "the agent could not read it, or had no room in its temporary folder to pack all of it";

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
        let state = status.map(|status| status.state());
        if state == Some(QueryState::Cancelled) && !carve.is_cancelled {
            self.mark_cancelled(&carve).await?;
            carve.is_cancelled = true;
        }
        let unanswered = match state {
            Some(QueryState::Expired) => Some("the carve expired before the node answered"),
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
            let changes: Vec<_> = page.items().iter().map(answered).collect();
            self.advance(carve, Open::Asked, &changes, Vec::new()).await?;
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
            let changes: Vec<_> = nodes.iter().map(|&node| Change::failed(node, cause)).collect();
            self.advance(carve, Open::Asked, &changes, Vec::new()).await?;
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
            let whole =
                uploads.filter(|upload| upload.is_whole()).map(|upload| upload.id).collect();
            let mut changes = Vec::new();
            for due in due {
                changes.push(self.verdict(carve, due).await?);
            }
            self.advance(carve, Open::Scheduled, &changes, whole).await?;
        }
    }

    async fn verdict(&self, carve: &Carve, due: Due) -> Result<Change, Error> {
        let Due { node, guid, upload } = due;
        let omissions = match upload.as_ref().filter(|upload| upload.received == upload.size) {
            Some(upload) if carve.is_glob => self.omissions(carve, upload).await?,
            Some(upload) => self.omission_of_path(carve, upload).await?,
            None => Omissions::default(),
        };
        let Some(upload) = upload.as_ref().filter(|upload| upload.is_whole()) else {
            return Ok(Change { node, next: Next::Failed(failure(carve, upload)), omissions });
        };
        let weight = upload.block_size.min(upload.size);
        Ok(Change { node, next: Next::Done { guid, weight }, omissions })
    }

    /// The carve's one file, if the archive does not hold all of it.
    async fn omission_of_path(&self, carve: &Carve, upload: &Upload) -> Result<Omissions, Error> {
        let members = uploads::members(&mut self.tables.read().await?, upload.id).await?;
        let mut omissions = Omissions::default();
        if members.is_some_and(|members| !members.lacking(&[&carve.path]).is_empty()) {
            omissions.add(&carve.path, NOT_PACKED);
        }
        Ok(omissions)
    }

    /// What the node's answer left out, and what it promised that its archive lacks.
    async fn omissions(&self, carve: &Carve, upload: &Upload) -> Result<Omissions, Error> {
        let mut db = self.tables.read().await?;
        let answer = db.outcome(carve.id, upload.node).await?.as_ref().map(Answer::of);
        let Some(Answer { finding: Finding::Scheduled(promise), mut omissions }) = answer else {
            let mut omissions = Omissions::default();
            omissions.add(&carve.path, "the node's list of matches was deleted before its upload");
            return Ok(omissions);
        };
        let paths: Vec<_> = promise.paths.split_terminator(',').collect();
        let members = match upload.failure {
            Some(_) => Some(Members::default()),
            None => uploads::members(&mut db, upload.id).await?,
        };
        match members {
            Some(members) => {
                for path in members.lacking(&paths) {
                    omissions.add(path, NOT_PACKED);
                }
            }
            None if paths.len() <= 1 => {}
            None => {
                omissions.add(&carve.path, "the archive is no tar, so any match may be missing")
            }
        }
        Ok(omissions)
    }

    pub(super) async fn advance(
        &self,
        carve: &Carve,
        from: Open,
        changes: &[Change],
        archives: Vec<uploads::Id>,
    ) -> Result<(), Error> {
        // A carve must be able to end on a full disk, or it could never be deleted.
        let mut db = self.tables.begin_clearing().await?;
        if !carves::lock(&mut db, carve.seq, carve.read).await? {
            return db.commit().await;
        }
        let timeout = self.limits.timeout;
        let finished = targets::advance(&mut db, carve.seq, from, changes, timeout).await?;
        let failed = finished.failed;
        carves::count(&mut db, carve.seq, finished).await?;
        uploads::set_kept(&mut db, archives, true).await?;
        db.commit().await?;
        if failed > 0 && !carve.is_cancelled {
            report_failures(carve, changes, failed);
        }
        Ok(())
    }
}

fn answered(result: &QueryResult) -> Change {
    let Answer { finding, omissions } = Answer::of(result.outcome());
    let next = match finding {
        Finding::Scheduled(promise) => Next::Scheduled {
            guid: promise.guid,
            answered_at: result.answered_at(),
            weight: promise.bytes.map_or(0, |bytes| bytes.clamp(1, limits::LARGE_BLOCK)),
        },
        Finding::NoSuchFile => Next::NoSuchFile,
        Finding::Failed(cause) => Next::Failed(cause),
    };
    Change { node: result.node(), next, omissions }
}

/// Why a scheduled target has no archive.
fn failure(carve: &Carve, upload: Option<Upload>) -> String {
    match upload {
        Some(Upload { failure: Some(cause), .. }) => cause,
        _ if carve.is_cancelled => "the carve was cancelled before the archive came".to_owned(),
        Some(upload) => blocks::skipped(&upload).unwrap_or_else(|| {
            format!("the upload stalled after {} of {} bytes", upload.received, upload.size)
        }),
        None => "the node took the carve but began no upload: it may have been asleep, or busy \
            with another upload, or its carver's endpoints may be wrong"
            .to_owned(),
    }
}

fn report_failures(carve: &Carve, changes: &[Change], nodes: u64) {
    let first = changes.iter().find_map(|change| match &change.next {
        Next::Failed(cause) => Some((change.node.get(), cause)),
        _ => None,
    });
    if let Some((node, cause)) = first {
        throttled_warning!(carve = %carve.id, nodes, node, cause, "a carve failed on some nodes");
    }
}
