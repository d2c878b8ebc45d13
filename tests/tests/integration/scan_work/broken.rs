//! The suite for `ScanWork` can fail: each store here has one flaw, and the case meant for it says so.

use std::{collections::VecDeque, error::Error as StdError, sync::Mutex};

use dispatch_queries::{
    Error, IdParts, MemoryWork, NodeIdType, ScanWork, async_trait,
    conformance::{self, ScanSubject},
};
use tokio::task::yield_now;

use crate::caught::caught;

type Written = Result<(), Box<dyn StdError + Send + Sync>>;

#[derive(Clone, Copy, PartialEq)]
enum Flaw {
    ForgetsTheTenant,
    LeavesTheTenantOutOfItsParts,
    TakesWhatItReads,
    ListsFinishedWork,
    ListsOnlyNodesWithNoHistory,
    ListsOnlyFirstAttempts,
    ListsOnePage,
    ListsInUpperCase,
    ListsTheFirstAnswerForEver,
    ReadsInAnyCase,
    ReadsPastPadding,
    FoldsOnlyItsParts,
    HidesAFailedRead,
    HidesAFailedScan,
    LeavesAnswersOnTheConnection,
    SharesOneBuffer,
}
use Flaw::*;

#[derive(Clone)]
struct Device {
    tenant: u32,
    name: String,
    flaw: Option<Flaw>,
}

impl NodeIdType for Device {
    fn parts(&self) -> impl IdParts {
        match self.flaw {
            Some(LeavesTheTenantOutOfItsParts) => (0, self.name.clone()),
            Some(FoldsOnlyItsParts) => (self.tenant, self.name.to_lowercase()),
            _ => (self.tenant, self.name.clone()),
        }
    }
}

/// Only a job that is new or retried is pending.
#[derive(Clone, Copy, PartialEq)]
enum State {
    New,
    Running,
    Retried,
    Finished,
}

struct Job {
    device: Device,
    state: State,
}

impl Job {
    fn is_pending(&self) -> bool {
        matches!(self.state, State::New | State::Retried)
    }

    fn is_for(&self, device: &Device) -> bool {
        self.device.tenant == device.tenant && self.device.name == device.name
    }
}

#[derive(Default)]
struct Tables {
    jobs: Vec<Job>,
    answers: VecDeque<Vec<usize>>,
    first_list: Option<Vec<Device>>,
    disconnected: bool,
}

struct Store {
    flaw: Option<Flaw>,
    tables: Mutex<Tables>,
}

fn with(flaw: impl Into<Option<Flaw>>) -> Store {
    Store { flaw: flaw.into(), tables: Mutex::default() }
}

impl Store {
    fn has(&self, flaw: Flaw) -> bool {
        self.flaw == Some(flaw)
    }

    fn matches(&self, job: &Job, device: &Device) -> bool {
        let same_name = match self.flaw {
            Some(ReadsInAnyCase) => job.device.name.eq_ignore_ascii_case(&device.name),
            Some(ReadsPastPadding) => job.device.name == device.name.trim_end(),
            _ => job.device.name == device.name,
        };
        same_name && (job.device.tenant == device.tenant || self.has(ForgetsTheTenant))
    }

    fn read(&self, device: &Device) -> Result<Vec<usize>, &'static str> {
        let mut tables = self.tables.lock().unwrap();
        if tables.disconnected {
            return if self.has(HidesAFailedRead) { Ok(Vec::new()) } else { Err("disconnected") };
        }
        let mut found = Vec::new();
        for (id, job) in tables.jobs.iter_mut().enumerate() {
            if job.is_pending() && self.matches(job, device) {
                found.push(id);
                if self.has(TakesWhatItReads) {
                    job.state = State::Running;
                }
            }
        }
        Ok(found)
    }

    fn lists(&self, job: &Job, all: &[Job]) -> bool {
        let is_history = |other: &Job| other.is_for(&job.device) && other.state == State::Finished;
        match self.flaw {
            Some(ListsFinishedWork) => true,
            Some(ListsOnlyFirstAttempts) => job.state == State::New,
            Some(ListsOnlyNodesWithNoHistory) => job.is_pending() && !all.iter().any(is_history),
            _ => job.is_pending(),
        }
    }
}

#[async_trait]
impl ScanWork for Store {
    type Node = Device;
    type Item = usize;
    type Error = &'static str;

    async fn pending(&self, device: &Device) -> Result<Vec<usize>, &'static str> {
        let found = self.read(device)?;
        self.tables.lock().unwrap().answers.push_back(found.clone());
        yield_now().await;
        let answers = &mut self.tables.lock().unwrap().answers;
        Ok(match self.flaw {
            Some(LeavesAnswersOnTheConnection) => answers.pop_front().unwrap(),
            Some(SharesOneBuffer) => answers.back().unwrap().clone(),
            _ => found,
        })
    }

    async fn pending_nodes(&self) -> Result<Vec<Device>, &'static str> {
        let mut tables = self.tables.lock().unwrap();
        if tables.disconnected {
            return if self.has(HidesAFailedScan) { Ok(Vec::new()) } else { Err("disconnected") };
        }
        let listed = tables.jobs.iter().filter(|job| self.lists(job, &tables.jobs));
        let mut devices: Vec<_> = listed.map(|job| job.device.clone()).collect();
        match self.flaw {
            Some(ListsOnePage) => devices.truncate(1_000),
            Some(ListsInUpperCase) => {
                devices.iter_mut().for_each(|device| device.name.make_ascii_uppercase());
            }
            Some(ListsTheFirstAnswerForEver) => {
                devices = tables.first_list.get_or_insert(devices).clone();
            }
            _ => {}
        }
        Ok(devices)
    }
}

#[async_trait]
impl ScanSubject for Store {
    type Store = Self;

    fn store(&self) -> &Self {
        self
    }

    fn node(&self, number: u32) -> Device {
        Device { tenant: number % 2, name: format!("node-{}", number / 2), flaw: self.flaw }
    }

    fn respell(&self, device: &Device, change: fn(&str) -> String) -> Option<Device> {
        Some(Device { name: change(&device.name), ..*device })
    }

    async fn create(&self, device: &Device) -> Written {
        self.tables.lock().unwrap().jobs.push(Job { device: device.clone(), state: State::New });
        Ok(())
    }

    async fn finish(&self, _: &Device, id: usize) -> Written {
        self.tables.lock().unwrap().jobs[id].state = State::Finished;
        Ok(())
    }

    async fn advance(&self, device: &Device) -> Written {
        for job in self.tables.lock().unwrap().jobs.iter_mut().filter(|job| job.is_for(device)) {
            job.state = match job.state {
                State::New | State::Retried => State::Running,
                State::Running => State::Retried,
                State::Finished => State::Finished,
            };
        }
        Ok(())
    }

    async fn disconnect(&self) {
        self.tables.lock().unwrap().disconnected = true;
    }
}

/// The fake, under ids that `node` makes.
struct Fake<Node> {
    jobs: MemoryWork<Node, ()>,
    node: fn(u32) -> Node,
}

fn fake<Node: NodeIdType>(node: fn(u32) -> Node) -> Fake<Node> {
    Fake { jobs: MemoryWork::new(), node }
}

#[async_trait]
impl<Node: NodeIdType> ScanSubject for Fake<Node> {
    type Store = MemoryWork<Node, ()>;

    fn store(&self) -> &Self::Store {
        &self.jobs
    }

    fn node(&self, number: u32) -> Node {
        (self.node)(number)
    }

    async fn create(&self, node: &Node) -> Written {
        self.jobs.push(node.clone(), ());
        Ok(())
    }

    async fn finish(&self, node: &Node, (): ()) -> Written {
        Ok(self.jobs.pop(node).ok_or_else(|| Error::database("no such item"))?)
    }

    async fn disconnect(&self) {
        self.jobs.set_failing(true);
    }
}

conformance::scan_suite!(memory_work, async { fake(|number| (number % 2, number / 2)) });

// So that each failure below is the flaw's doing.
conformance::scan_suite!(without_a_flaw, async { with(None) });

caught! {
    conformance::run_scan;

    forgetting_the_tenant: with(ForgetsTheTenant) => work_is_pending_until_finished,
        "wrong work after a create for others";
    parts_without_the_tenant: with(LeavesTheTenantOutOfItsParts) => a_large_fleet_is_listed_in_full,
        "different nodes have the same parts";
    a_read_that_claims: with(TakesWhatItReads) => work_is_pending_until_finished,
        "wrong work after it was read";
    answers_that_cross: with(SharesOneBuffer) => concurrent_check_ins_get_their_own_work,
        "wrong work among concurrent calls";
    a_dropped_calls_answer: with(LeavesAnswersOnTheConnection) => a_dropped_call_spoils_no_other,
        "wrong work after a dropped call";
    an_empty_answer_for_a_failure: with(HidesAFailedRead) => a_failure_is_an_error,
        "`pending` hid a failure";
    an_empty_list_for_a_failure: with(HidesAFailedScan) => a_failure_is_an_error,
        "`pending_nodes` hid a failure";

    listing_finished_work: with(ListsFinishedWork) => work_is_pending_until_finished,
        "a scan listed nodes with no work";
    a_stale_list: with(ListsTheFirstAnswerForEver) => work_is_pending_until_finished,
        "a scan skipped a node after a create";
    joining_on_the_node_alone: with(ListsOnlyNodesWithNoHistory)
        => a_node_has_work_until_its_last_item_is_finished, "that has finished part of its work";
    listing_one_page: with(ListsOnePage) => a_large_fleet_is_listed_in_full,
        "a scan skipped a node in a large fleet";
    forgetting_a_state: with(ListsOnlyFirstAttempts) => the_reads_agree_in_every_state,
        "a scan disagrees with `pending`";

    listing_another_spelling: with(ListsInUpperCase) => the_reads_agree_on_every_spelling,
        "or spelt it differently";
    reading_in_any_case: with(ReadsInAnyCase) => the_reads_agree_on_every_spelling,
        "a scan spells a node differently from its check-in";
    reading_past_padding: with(ReadsPastPadding) => the_reads_agree_on_every_spelling,
        "a scan spells a node differently from its check-in";
    joining_two_nodes: with(FoldsOnlyItsParts) => the_reads_agree_on_every_spelling,
        "two ids that the database tells apart have the same parts";
    text_that_is_never_respelt: fake(|number| number.to_string())
        => the_reads_agree_on_every_spelling, "implement `ScanSubject::respell`";
}
