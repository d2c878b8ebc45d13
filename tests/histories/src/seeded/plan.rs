//! The shape of one history. Each has only some kinds of fault, because with all of them at once
//! repair is always overdue, and no marker is ever believed.

use std::time::Duration;

use dispatch_queries::defaults;

use super::events::Event;
use crate::{
    checker::Bounds,
    fakes::{Outage, PushWeather, Weather, chance},
};

// In milliseconds. The bounds are shrunk to the size of the delays, so that they meet often.
pub(super) const MAX_STALENESS: u64 = 100;
pub(super) const HEAL_WITHIN: u64 = 500;
pub(super) const CACHE_BUDGET: u64 = 40;
pub(super) const TIMEOUT: u64 = 80;
pub(super) const LONGEST_STALL: u64 = 120;
/// How long faults and new queries keep coming.
pub(super) const STORM: u64 = 400;

const BOUNDS: Bounds = Bounds {
    max_staleness: Duration::from_millis(MAX_STALENESS),
    heal_within: Duration::from_millis(HEAL_WITHIN),
    cache_budget: Duration::from_millis(CACHE_BUDGET),
    max_waiting: defaults::MAX_WAITING,
    paused_time: true,
};

/// How repair finds the nodes that have work.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Repair {
    ByRevisions,
    ByScanning,
}

/// What the cache does, beyond what the network does to it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Conduct {
    Honest,
    /// So often, in per cent, it says "nothing pending" without looking.
    Lies(u8),
    /// An engine on another store, where no node has work, keeps storing markers in it.
    SharedWithAStranger,
    /// From before the engines start until the end.
    Down(Outage),
}

pub struct Plan {
    pub(super) cache: Conduct,
    pub(super) repair: Repair,
    pub(super) engines: usize,
    /// Whether the engines have one cache between them, or one each.
    pub(super) shared_cache: bool,
    /// What becomes of the pushes, if the engines have near caches.
    pub(super) near_caches: Option<PushWeather>,
    pub(super) polling_nodes: i64,
    pub(super) page_size: usize,
    pub(super) max_waiting: usize,
    pub(super) cache_weather: Weather,
    pub(super) database_weather: Weather,
    pub(super) events: Vec<Event>,
    pub(super) longest_gap_between_events: u64,
    /// How long a node may take to answer. A slow one keeps its work pending across faults.
    pub(super) longest_answer: u64,
}

impl Plan {
    pub(super) fn bounds(&self) -> Bounds {
        let heal_within = match self.repair {
            Repair::ByRevisions => BOUNDS.heal_within,
            // Every scan is a whole sweep.
            Repair::ByScanning => BOUNDS.max_staleness,
        };
        Bounds { heal_within, max_waiting: self.max_waiting, ..BOUNDS }
    }

    /// Whether a marker can be wrong at any time, as it is after a rollback.
    pub(super) fn has_wrong_markers(&self) -> bool {
        matches!(self.cache, Conduct::Lies(_) | Conduct::SharedWithAStranger)
            || self.near_caches.is_some_and(|pushes| pushes.loss_chance > 0)
    }

    pub fn random(repair: Repair) -> Self {
        let mut events = vec![one_of(Event::ALL)];
        events.extend(Event::ALL.into_iter().filter(|_| chance(20)));
        Self {
            cache: Conduct::Honest,
            repair,
            engines: fastrand::usize(1..=3),
            shared_cache: chance(50),
            near_caches: None,
            polling_nodes: fastrand::i64(1..=4),
            page_size: one_of([1, 1, 2, 100]),
            max_waiting: one_of([2, 100, 100, 100]),
            cache_weather: weather(),
            database_weather: weather(),
            events,
            longest_gap_between_events: one_of([60, 150, 250]),
            longest_answer: one_of([0, 20, 20, 200]),
        }
    }

    pub fn with_cache(cache: Conduct) -> Self {
        let repair = one_of([Repair::ByRevisions, Repair::ByRevisions, Repair::ByScanning]);
        Self { cache, ..Self::random(repair) }
    }

    pub fn with_near_caches(mut self) -> Self {
        self.near_caches = Some(PushWeather {
            longest_delay: one_of([0, 8, 30, LONGEST_STALL]),
            break_chance: one_of([0, 0, 5, 20]),
            loss_chance: one_of([0, 0, 0, 0, 30, 100]),
        });
        self.events.push(Event::BusyNode);
        Self { engines: fastrand::usize(2..=3), shared_cache: true, ..self }
    }
}

fn weather() -> Weather {
    Weather {
        jitter: one_of([0, 3, 3, 10]),
        stall_chance: one_of([0, 5, 20]),
        longest_stall: one_of([CACHE_BUDGET / 2, CACHE_BUDGET, LONGEST_STALL]),
        loss_chance: one_of([0, 0, 2, 10]),
        straggler_chance: one_of([0, 0, 100]),
        ..Weather::default()
    }
}

pub fn one_of<T, const N: usize>(choices: [T; N]) -> T {
    fastrand::choice(choices).expect("something to choose from")
}
