//! The five promises, as rules over a history.

use std::{collections::BTreeMap, fmt};

use dispatch_queries::{ErrorKind, NodeId};

use super::log::{Action, Call, Fault, Idle, Label, Log, Moment, Span, StoreUse};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Promise {
    Fresh,
    Bounded,
    SelfHealing,
    Transparent,
    Cheap,
}

pub struct Violation {
    pub(super) promise: Promise,
    account: String,
}

impl fmt::Debug for Violation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?} is broken: {}", self.promise, self.account)
    }
}

fn broken(promise: Promise, what: &str, by: impl fmt::Debug) -> Result<(), Violation> {
    Err(Violation { promise, account: format!("{what}: {by:?}") })
}

/// How far a history put the promises to the test. An empty history breaks none of them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Evidence {
    /// Check-ins that a marker answered.
    pub hits: usize,
    /// Check-ins that neither the cache nor the database answered.
    pub fallbacks: usize,
    /// Queries that a check-in had to get, and did, under each promise.
    pub fresh: usize,
    pub bounded: usize,
    pub healed: usize,
    /// Queries that a marker hid from a check-in, for no longer than the promises allow.
    pub hidden: usize,
    /// Creates and adds that returned without the cache's confirmation.
    pub lost_invalidations: usize,
    /// Calls that the database failed.
    pub failed: usize,
    /// Committed links whose node has yet to report.
    pub unanswered: usize,
    /// Faults that no check-in met, while they lasted or within `heal_within`.
    pub unmet_faults: usize,
}

impl Evidence {
    /// Why a history with this evidence shows nothing, if that is so.
    pub fn vacuity(&self) -> Option<&'static str> {
        let reasons = [
            (self.hits == 0, "no marker was ever believed"),
            (self.fresh == 0, "no check-in followed a confirmed create"),
            (self.unanswered > 0, "it ends before every query was delivered"),
            (self.unmet_faults > 0, "no check-in met one of its faults"),
        ];
        reasons.into_iter().find_map(|(applies, reason)| applies.then_some(reason))
    }
}

/// All that was done about one query for one node.
#[derive(Default)]
struct Link<'a> {
    writes: Vec<Write<'a>>,
    reports: Vec<&'a Call>,
}

#[derive(Clone, Copy, Debug)]
struct Write<'a> {
    call: &'a Call,
    committed: Moment,
    invalidated: bool,
}

struct Judge<'a> {
    log: &'a Log,
    /// Each restore's backup, and the restore itself.
    restores: Vec<(Span, Span)>,
    evidence: Evidence,
}

pub(super) fn judge(log: &Log) -> Result<Evidence, Violation> {
    let restores = log.faults.iter().filter_map(|(fault, span)| match fault {
        Fault::Restore { backup } => Some((*backup, *span)),
        _ => None,
    });
    let mut judge = Judge { log, restores: restores.collect(), evidence: Evidence::default() };
    let (links, no_links) = (links(log), BTreeMap::new());
    for call in log.calls.iter().filter(|call| call.span.ended != Moment::NEVER) {
        judge.transparency(call)?;
        match &call.action {
            _ if !call.succeeded() => judge.evidence.failed += 1,
            Action::CheckIn { node, got } => {
                judge.check_in(call, got, links.get(node).unwrap_or(&no_links))?;
            }
            Action::Create { invalidated, .. } | Action::Add { invalidated, .. } => {
                judge.evidence.lost_invalidations += usize::from(!invalidated);
            }
            Action::Report { .. } => {}
        }
    }
    links.values().flat_map(BTreeMap::values).try_for_each(|link| judge.answers(link))?;
    log.idle.iter().try_for_each(|idle| judge.cheapness(idle))?;
    judge.evidence.unmet_faults = log.faults.iter().filter(|fault| !judge.met(fault)).count();
    Ok(judge.evidence)
}

fn links(log: &Log) -> BTreeMap<NodeId, BTreeMap<Label, Link<'_>>> {
    // A create is all or nothing, so one that any node has received has committed for them all.
    let mut first_seen = BTreeMap::<Label, Moment>::new();
    for call in &log.calls {
        let Action::CheckIn { got, .. } = &call.action else { continue };
        for query in got {
            let seen = first_seen.entry(*query).or_insert(Moment::NEVER);
            *seen = call.span.ended.min(*seen);
        }
    }

    let mut links = BTreeMap::<NodeId, BTreeMap<Label, Link>>::new();
    for call in &log.calls {
        match &call.action {
            Action::Create { query, nodes, invalidated }
            | Action::Add { query, nodes, invalidated } => {
                let is_create = matches!(call.action, Action::Create { .. });
                let seen = first_seen.get(query).copied().filter(|_| is_create);
                let committed = seen.into_iter().chain(call.committed).min();
                let committed = committed.unwrap_or(Moment::NEVER);
                for node in nodes {
                    let link = links.entry(*node).or_default().entry(*query).or_default();
                    link.writes.push(Write { call, committed, invalidated: *invalidated });
                }
            }
            Action::Report { node, query, .. } => {
                links.entry(*node).or_default().entry(*query).or_default().reports.push(call);
            }
            Action::CheckIn { .. } => {}
        }
    }
    links
}

impl Judge<'_> {
    fn transparency(&self, call: &Call) -> Result<(), Violation> {
        let database_was_harmed = || {
            self.log.faults.iter().any(|(fault, span)| {
                matches!(fault, Fault::Database | Fault::Restore { .. })
                    && !call.span.precedes(*span)
            })
        };
        let store_failed = matches!(call.store, StoreUse::Failed | StoreUse::Abandoned);
        let refused = call.error == Some(ErrorKind::Overloaded) && !store_failed;
        if refused && call.waiting < self.log.bounds.max_waiting {
            return broken(Promise::Transparent, "refused while the database had room", call);
        }
        let excused = store_failed || refused;
        match call.error {
            Some(_) if excused && database_was_harmed() => Ok(()),
            Some(_) => broken(Promise::Transparent, "a call failed with no database fault", call),
            None if store_failed => broken(Promise::Transparent, "a failure was swallowed", call),
            None => Ok(()),
        }?;

        let delay = call.span.ended.since(call.span.began).saturating_sub(call.store_time);
        let is_check_in = matches!(call.action, Action::CheckIn { .. });
        if is_check_in && self.log.bounds.paused_time && delay > self.log.bounds.cache_budget {
            return broken(Promise::Transparent, "a check-in overran its cache budget", call);
        }
        Ok(())
    }

    fn check_in(
        &mut self,
        call: &Call,
        got: &[Label],
        links: &BTreeMap<Label, Link>,
    ) -> Result<(), Violation> {
        let hit = call.store == StoreUse::NotAsked;
        self.evidence.hits += usize::from(hit && !call.cache_failed);
        self.evidence.fallbacks += usize::from(hit && call.cache_failed);
        if !got.iter().all(|query| links.get(query).is_some_and(|l| self.may_be_open(l, call))) {
            return broken(Promise::Transparent, "a node got work that was not pending", call);
        }

        for (query, link) in links {
            let Some(write) = self.open_throughout(link, call.span).next() else { continue };
            let missed = |promise| {
                let facts = (write, call, &self.log.faults);
                broken(promise, "this write is missing from this check-in", facts)
            };
            match (got.contains(query), self.promise(link, call)) {
                (true, Some(Promise::Fresh)) => self.evidence.fresh += 1,
                (true, Some(Promise::Bounded)) => self.evidence.bounded += 1,
                (true, Some(_)) => self.evidence.healed += 1,
                (true, None) => {}
                (false, Some(promise)) => return missed(promise),
                (false, None) if hit => self.evidence.hidden += 1,
                // Only a marker may be stale. The database never is.
                (false, None) => return missed(Promise::Transparent),
            }
        }
        Ok(())
    }

    /// The promise, if any, by which this check-in must get a link that is open.
    fn promise(&self, link: &Link, check_in: &Call) -> Option<Promise> {
        let bounds = self.log.bounds;
        let now = check_in.span;
        // The answer was undone, which no catch-up can see.
        let restores = self.restores.iter().map(|(_, restore)| restore);
        let reopened = restores
            .filter(|restore| link.reports.iter().any(|call| call.span.precedes(**restore)));
        let reopened = reopened.map(|restore| restore.ended).max();
        self.open_throughout(link, now).find_map(|write| match reopened {
            Some(moment) if now.began.since(moment) < bounds.heal_within => None,
            Some(_) => Some(Promise::SelfHealing),
            None if self.is_fresh(write, check_in) => Some(Promise::Fresh),
            None if now.began.since(write.committed) >= bounds.max_staleness => {
                Some(Promise::Bounded)
            }
            None => None,
        })
    }

    fn is_fresh(&self, write: Write, check_in: &Call) -> bool {
        if !(write.call.succeeded() && write.call.span.precedes(check_in.span)) {
            return false;
        }
        if write.call.engine == check_in.engine {
            return true;
        }
        let rolled_back = self.log.faults.iter().any(|(fault, span)| {
            matches!(fault, Fault::CacheRollback)
                && write.call.span.began < span.ended
                && !check_in.span.precedes(*span)
        });
        let is_overloaded = check_in.waiting >= self.log.bounds.max_waiting.div_ceil(2);
        write.invalidated
            && write.call.engine.cache == check_in.engine.cache
            && !(rolled_back || check_in.cache_failed || is_overloaded)
    }

    /// The writes that certainly keep the link pending for the whole of `span`.
    fn open_throughout<'a>(&self, link: &Link<'a>, span: Span) -> impl Iterator<Item = Write<'a>> {
        let undone = |report: &Call| {
            self.restores.iter().any(|(backup, restore)| {
                report.succeeded()
                    && backup.precedes(report.span)
                    && report.span.precedes(*restore)
                    && restore.precedes(span)
            })
        };
        let may_be_lost = move |write: &Write| {
            self.restores.iter().any(|(backup, restore)| {
                write.committed > backup.began
                    && write.call.span.began < restore.ended
                    && !span.precedes(*restore)
            })
        };
        let unanswered = link.reports.iter().all(|call| span.precedes(call.span) || undone(call));
        let writes = link.writes.iter().copied();
        writes
            .filter(move |write| unanswered && write.committed < span.began && !may_be_lost(write))
    }

    fn may_be_open(&self, link: &Link, check_in: &Call) -> bool {
        let closed = |report: &&Call| {
            is_stored(report)
                && report.span.precedes(check_in.span)
                && !self.may_be_undone(report, check_in.span)
        };
        link.writes.iter().any(|write| !check_in.span.precedes(write.call.span))
            && !link.reports.iter().any(closed)
    }

    fn may_be_undone(&self, report: &Call, by: Span) -> bool {
        self.restores.iter().any(|(backup, restore)| {
            !report.span.precedes(*backup)
                && !restore.precedes(report.span)
                && !by.precedes(*restore)
        })
    }

    fn answers(&mut self, link: &Link) -> Result<(), Violation> {
        let end = Span::from(Moment { order: 0, ..Moment::NEVER });
        let open = self.open_throughout(link, end).next().is_some();
        self.evidence.unanswered += usize::from(open);
        let lasting = |report: &&&Call| is_stored(report) && !self.may_be_undone(report, end);
        match link.reports.iter().filter(lasting).count() {
            0 | 1 => Ok(()),
            _ => broken(Promise::Transparent, "a result was stored twice", &link.reports),
        }
    }

    /// Idle nodes cost only repair's schedule, which by default is 32 reads a minute.
    fn cheapness(&self, idle: &Idle) -> Result<(), Violation> {
        let reads =
            |call: &&Call| call.span.overlaps(idle.span) && call.store != StoreUse::NotAsked;
        let mut ended = self.log.calls.iter().filter(|call| call.span.ended != Moment::NEVER);
        if let Some(call) = ended.find(reads) {
            return broken(Promise::Cheap, "a warm, idle node reached the database", call);
        }
        let (bounds, length) = (self.log.bounds, idle.span.ended.since(idle.span.began));
        let periods = [bounds.max_staleness * 2 / 5, bounds.heal_within / 2];
        let passes: u128 = periods.iter().map(|each| length.as_nanos() / each.as_nanos() + 1).sum();
        if idle.repair_reads > idle.engines * passes as usize {
            return broken(Promise::Cheap, "repair read more than once for each pass", idle);
        }
        Ok(())
    }

    fn met(&self, (fault, span): &(Fault, Span)) -> bool {
        let lingers = matches!(fault, Fault::CacheRollback | Fault::Restore { .. });
        self.log.calls.iter().any(|call| {
            let soon_after = span.precedes(call.span)
                && call.span.began.since(span.ended) < self.log.bounds.heal_within;
            let during = span.began < call.span.began && call.span.began < span.ended;
            matches!(call.action, Action::CheckIn { .. }) && (during || lingers && soon_after)
        })
    }
}

fn is_stored(report: &Call) -> bool {
    matches!(report.action, Action::Report { stored: true, .. })
}
