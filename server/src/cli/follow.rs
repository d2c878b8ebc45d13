//! Gathering a query's results as they come, through outages of the server.

use std::{
    collections::HashSet,
    future::pending,
    io::{BufWriter, Stdout},
    process::ExitCode,
    time::Duration,
};

use anyhow::{Context, Result, bail};
use dispatch_queries::QueryId;
use indicatif::{HumanCount, ProgressBar};
use tokio::time::{Instant, sleep, timeout};

use super::{
    answers::Answers,
    api::{Api, ApiError, PAGE},
    failures::Failures,
    summary::{exit_status, summarise, warn_of_clones},
};
use crate::{
    interrupt::{INTERRUPTED, Interrupt},
    output::{self, Format, counted, warn},
    settings::duration::{YEAR, within},
    wire::{Only, PendingNode, Query, ResultPage, Status},
};

pub(super) const POLL_EVERY: Duration = Duration::from_millis(500);
/// How long the server may keep failing before a wait ends.
const LONGEST_OUTAGE: Duration = Duration::from_secs(5 * 60);
/// How long a frozen server can hold the command after its wait has ended.
const LAST_CALL: Duration = Duration::from_secs(20);
#[derive(Clone, Copy, Debug, clap::Args)]
pub(super) struct WaitArgs {
    /// Wait until every node has answered, or the query ends. A standing one runs until it expires
    #[arg(long)]
    wait: bool,

    /// Wait for at most this long, then print what has come. The query keeps running
    #[arg(long, value_name = "TIME", value_parser = within(Duration::from_millis(1)..=YEAR))]
    timeout: Option<Duration>,
}

impl WaitArgs {
    pub(super) fn waits(self) -> bool {
        self.wait || self.timeout.is_some()
    }

    async fn deadline(self) {
        match self.timeout {
            Some(time) => sleep(time).await,
            None => pending().await,
        }
    }
}

/// Reads a query, through an outage if the command waits. Returns what is left of the wait.
pub(super) async fn find(api: &Api, id: QueryId, wait: WaitArgs) -> Result<(Query, WaitArgs)> {
    let id = id.to_string();
    let started = Instant::now();
    let mut outage = Outage::default();
    let left = || wait.timeout.map(|time| time.saturating_sub(started.elapsed()));
    loop {
        let path = ["queries", &id];
        let limit = left().map_or(Duration::MAX, |left| left + LAST_CALL);
        match timeout(limit, api.get(&path)).await.context("the server did not answer")? {
            Ok(query) => return Ok((query, WaitArgs { timeout: left(), ..wait })),
            Err(error) if !wait.waits() || left() == Some(Duration::ZERO) => bail!(error),
            Err(error) => outage.bear(error.into(), &ProgressBar::hidden())?,
        }
        sleep(left().map_or(POLL_EVERY, |left| left.min(POLL_EVERY))).await;
    }
}

/// Prints each result once. However the wait ends, those that have come are printed and counted.
pub(super) async fn print_results(
    api: &Api,
    query: Query,
    wait: WaitArgs,
    only: Option<Only>,
    format: Format,
) -> Result<ExitCode> {
    let interrupt = Interrupt::catch()?;
    interrupt.exit_on_second();
    let mut gatherer = Gatherer {
        api,
        progress: progress_of(&query),
        query,
        answers: Answers::new(format, output::stdout()),
        only,
        cursor: None,
        taken: HashSet::new(),
        answered: 0,
        failed: 0,
        contested: 0,
        failures: Failures::default(),
    };
    let gathered = tokio::select! {
        gathered = gatherer.gather_with_reasons(wait) => Some(gathered),
        () = interrupt.first() => None,
    };
    let Gatherer { progress, query, answers, taken, answered, failed, contested, failures, .. } =
        gatherer;
    progress.finish_and_clear();
    // The count is given even if this fails, as it does when `head` has read enough.
    let printed = answers.finish();

    warn_of_clones(contested);
    failures.report(&query.id);
    if let Some(only) = only {
        let kind = if only == Only::Rows { "rows" } else { "an error" };
        output::note(format_args!("Showing {} with {kind}.", counted(taken.len() as u64, "node")));
    }
    let silent = gathered.transpose();
    match &silent {
        Ok(silent) => summarise(&query, answered, failed, silent.as_deref().unwrap_or_default()),
        Err(_) => output::note(format_args!(
            "Stopped after the results of {} of {}.",
            HumanCount(answered),
            counted(query.expected, "node")
        )),
    }
    // A failure to gather comes first, because a closed pipe counts as a success.
    let silent = silent?;
    printed?;
    Ok(ExitCode::from(match silent {
        None => INTERRUPTED,
        Some(_) => exit_status(&query, answered, failed),
    }))
}

/// Waits as the flags say, and reads no result. Returns whether it was interrupted.
pub(super) async fn wait_for_end(api: &Api, query: &mut Query, wait: WaitArgs) -> Result<bool> {
    if !wait.waits() {
        return Ok(false);
    }
    let interrupt = Interrupt::catch()?;
    interrupt.exit_on_second();
    let progress = progress_of(query);
    let follow = async {
        let mut outage = Outage::default();
        while query.status == Status::Running {
            sleep(POLL_EVERY).await;
            match api.get(&["queries", &query.id]).await {
                Ok(latest) => {
                    *query = latest;
                    outage = Outage::default();
                }
                Err(error) => outage.bear(error.into(), &progress)?,
            }
            progress.set_length(query.expected);
            progress.set_position(query.succeeded + query.failed);
        }
        Ok(false)
    };
    tokio::select! {
        ended = follow => ended,
        () = wait.deadline() => Ok(false),
        () = interrupt.first() => Ok(true),
    }
}

fn progress_of(query: &Query) -> ProgressBar {
    output::progress(query.expected, "{bar:30} {human_pos} of {human_len} answered")
}

/// A run of failed requests.
#[derive(Default)]
pub(super) struct Outage {
    since: Option<Instant>,
}

impl Outage {
    /// Gives the error back, unless it is worth trying again.
    pub(super) fn bear(&mut self, error: anyhow::Error, progress: &ProgressBar) -> Result<()> {
        if !error.downcast_ref().is_some_and(|api: &ApiError| api.is_passing) {
            return Err(error);
        }
        let since = self.since.get_or_insert_with(|| {
            progress.suspend(|| warn(format_args!("{error}; trying again")));
            Instant::now()
        });
        if since.elapsed() > LONGEST_OUTAGE { Err(error) } else { Ok(()) }
    }
}

struct Gatherer<'a> {
    api: &'a Api,
    query: Query,
    progress: ProgressBar,
    answers: Answers<BufWriter<Stdout>>,
    only: Option<Only>,
    /// That of the last result taken. It moves with no await in between, so a request that is
    /// dropped or repeated neither skips a result nor repeats one.
    cursor: Option<String>,
    taken: HashSet<i64>,
    /// These two also count the results that `only` is known to have passed over.
    answered: u64,
    failed: u64,
    contested: u64,
    failures: Failures,
}

impl Gatherer<'_> {
    async fn gather_with_reasons(&mut self, wait: WaitArgs) -> Result<Vec<PendingNode>> {
        let silent = self.gather(wait).await?;
        if self.only == Some(Only::Rows) && self.failed > 0 {
            let failures = timeout(LAST_CALL, Failures::fetch(self.api, &self.query.id)).await;
            self.failures = failures.context("the server did not say why nodes failed")??;
        }
        Ok(silent)
    }

    /// Takes the results, and returns the first of the nodes that gave none.
    async fn gather(&mut self, wait: WaitArgs) -> Result<Vec<PendingNode>> {
        if wait.waits() {
            tokio::select! {
                ended = self.follow() => ended?,
                () = wait.deadline() => {}
            }
        }
        if self.answered >= self.query.expected {
            return Ok(Vec::new());
        }
        // Asked first, so that a node that answers meanwhile is printed and not named.
        let path = ["queries", &self.query.id, "pending"];
        let silent = self.api.page::<PendingNode>(&path, None, None, PAGE);
        let silent = timeout(LAST_CALL, silent).await.ok();
        let mut silent = silent.context("the server did not say who has yet to answer")??.items;
        self.take_new().await?;
        silent.retain(|node| !self.taken.contains(&node.node_id));
        Ok(silent)
    }

    /// Takes results until the query has ended, through any passing failure of the server.
    async fn follow(&mut self) -> Result<()> {
        let mut outage = Outage::default();
        loop {
            match self.take_new().await {
                Ok(()) if self.query.status != Status::Running => return Ok(()),
                Ok(()) => outage = Outage::default(),
                Err(error) => outage.bear(error, &self.progress)?,
            }
            sleep(POLL_EVERY).await;
        }
    }

    /// The status comes first: if it says that the query has ended, no result can follow these.
    async fn take_new(&mut self) -> Result<()> {
        self.query = self.api.get(&["queries", &self.query.id]).await?;
        self.progress.set_length(self.query.expected);
        loop {
            let ResultPage { items: results, next, read_to, contested } =
                self.api.results(&self.query.id, self.only, self.cursor.as_deref()).await?;
            let last = results.last().map(|result| result.cursor.clone());
            self.cursor = read_to.or(last).or(self.cursor.take());
            self.taken.extend(results.iter().map(|result| result.node_id));
            self.answered = self.answered.max(self.taken.len() as u64);
            self.failed += results.iter().filter(|result| result.error.is_some()).count() as u64;
            self.failures.add(&results);
            let listed = || results.iter().filter(|result| result.contested).count() as u64;
            self.contested += contested.unwrap_or_else(listed);
            // Only now has every result that the status counts been looked at.
            if self.only.is_some() && next.is_none() {
                self.answered = self.answered.max(self.query.succeeded + self.query.failed);
                self.failed = self.failed.max(self.query.failed);
            }
            if !results.is_empty() {
                self.progress.suspend(|| self.answers.add(results))?;
            }
            self.progress.set_position(self.answered);
            if next.is_none() {
                return Ok(());
            }
        }
    }
}
