//! When each node is asked for its details.
//!
//! A node's id gives it a moment in each period, by the clock, so a fleet is spread evenly and a
//! restart changes nothing. An instance asks at the first read that it gets from then on. To learn
//! that another instance has asked already would cost a write, so a node that a balancer sends to
//! several answers each.
//!
//! Clones share one turn, and show only if different ones take it. So it is also given to the
//! reads after an answer that changed something, and to every read that was being held.

use std::{
    collections::HashMap,
    time::{Duration, SystemTime},
};

use dispatch_queries::NodeId;
use parking_lot::Mutex;
use tokio::time::Instant;

use crate::settings::duration::DAY;

/// How many reads are asked again after a change, and the most in a period.
const FOLLOW_UPS: u8 = 2;
const MOST_FOLLOW_UPS: u8 = 6;

pub(super) struct Rota {
    period: Duration,
    began: Instant,
    /// The same moment, as the time since 1970.
    began_on_clock: Duration,
    nodes: Mutex<HashMap<NodeId, Place>>,
}

struct Place {
    due: Instant,
    last_read: Instant,
    /// Since it was last asked.
    reads: u32,
    has_passed: bool,
    follow_ups: u8,
    follow_ups_left: u8,
}

impl Rota {
    pub(super) fn new(period: Duration) -> Self {
        let began_on_clock = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        Self { period, began: Instant::now(), began_on_clock, nodes: Mutex::default() }
    }

    /// Counts a read that may be held for `wait`. If it is to be asked, returns after how long.
    pub(super) fn turn(&self, node: NodeId, wait: Duration) -> Option<Duration> {
        let now = Instant::now();
        let mut nodes = self.nodes.lock();
        if nodes.len() == nodes.capacity() && !nodes.contains_key(&node) {
            nodes.retain(|_, place| now - place.last_read < 30 * DAY + self.period);
        }
        let place = nodes.entry(node).or_insert_with(|| Place {
            // It may have only just enrolled.
            due: self.next_moment(node, now).max(now + self.period / 10),
            last_read: now,
            reads: 0,
            has_passed: false,
            follow_ups: 0,
            follow_ups_left: MOST_FOLLOW_UPS,
        });
        let is_frequent = now - place.last_read < self.period;
        place.last_read = now;
        place.reads = place.reads.wrapping_add(1);

        if place.follow_ups > 0 {
            return Some(Duration::ZERO);
        }
        if place.due > now + wait {
            return None;
        }
        // If two or three clones poll in step, this is the one that was asked last time.
        let may_be_same = place.reads.is_multiple_of(2) || place.reads.is_multiple_of(3);
        if may_be_same && is_frequent && wait.is_zero() && !place.has_passed {
            place.has_passed = true;
            return None;
        }
        Some(place.due.saturating_duration_since(now))
    }

    pub(super) fn asked(&self, node: NodeId) {
        let now = Instant::now();
        let mut nodes = self.nodes.lock();
        let Some(place) = nodes.get_mut(&node) else { return };
        place.reads = 0;
        place.follow_ups = place.follow_ups.saturating_sub(1);
        if place.due <= now {
            place.due = self.next_moment(node, now + self.period / 10);
            place.has_passed = false;
            place.follow_ups_left = MOST_FOLLOW_UPS;
        }
    }

    /// Call it when a node's details have changed.
    pub(super) fn ask_again(&self, node: NodeId) {
        if let Some(place) = self.nodes.lock().get_mut(&node) {
            let more = (FOLLOW_UPS - place.follow_ups).min(place.follow_ups_left);
            place.follow_ups += more;
            place.follow_ups_left -= more;
        }
    }

    fn next_moment(&self, node: NodeId, after: Instant) -> Instant {
        // Multiples of the golden ratio spread any run of ids evenly.
        const GOLDEN: u64 = 0x9e37_79b9_7f4a_7c15;
        let period = self.period.as_nanos();
        let fraction = node.get().cast_unsigned().wrapping_mul(GOLDEN);
        let moment = (u128::from(fraction) * period) >> u64::BITS;
        let present = (self.began_on_clock + (after - self.began)).as_nanos() % period;
        after + Duration::from_nanos(((moment + period - present) % period) as u64)
    }
}

#[cfg(test)]
mod tests {
    use tokio::time::advance;

    use super::*;

    const MINUTE: Duration = Duration::from_secs(60);
    const NODE: NodeId = NodeId::new(7);

    /// The same whenever the test runs.
    fn rota(period: Duration) -> Rota {
        Rota { began_on_clock: Duration::ZERO, ..Rota::new(period) }
    }

    /// A poll that finds no work. Returns whether it is asked.
    fn poll(rota: &Rota, node: NodeId) -> bool {
        rota.turn(node, Duration::ZERO).inspect(|_| rota.asked(node)).is_some()
    }

    #[tokio::test(start_paused = true)]
    async fn a_fleet_is_asked_once_a_period_and_evenly() {
        let rota = rota(60 * MINUTE);
        let mut by_minute = Vec::new();
        for _ in 0..190 {
            by_minute.push((1..=600).filter(|&node| poll(&rota, NodeId::new(node))).count());
            advance(MINUTE).await;
        }
        assert_eq!(by_minute[..6], [0; 6], "none that may have just enrolled");
        let steady = &by_minute[70..];
        assert!((1_180..=1_220).contains(&steady.iter().sum::<usize>()), "{steady:?}");
        assert!(steady.iter().all(|&asked| asked <= 25), "{steady:?}");
    }

    #[tokio::test(start_paused = true)]
    async fn clones_that_poll_in_step_are_not_always_the_same_one_asked() {
        for clones in [2, 3] {
            let rota = rota(10 * MINUTE);
            let mut asked = Vec::new();
            for _ in 0..25 {
                asked.extend((0..clones).filter(|_| poll(&rota, NODE)));
                advance(MINUTE).await;
            }
            assert!(asked.windows(2).any(|pair| pair[0] != pair[1]), "{clones}: {asked:?}");
        }
    }

    #[tokio::test(start_paused = true)]
    async fn every_held_read_ends_at_the_nodes_moment() {
        let rota = rota(MINUTE);
        let held = [(); 2].map(|()| rota.turn(NODE, MINUTE));
        assert!(held[0].is_some_and(|time| time >= MINUTE / 10) && held[0] == held[1]);
        assert_eq!(rota.turn(NODE, MINUTE / 20), None);
    }

    #[tokio::test(start_paused = true)]
    async fn a_node_that_changes_at_every_answer_is_asked_only_so_often() {
        let rota = rota(MINUTE);
        poll(&rota, NODE);
        advance(2 * MINUTE).await;
        let mut asked = 0;
        while poll(&rota, NODE) {
            asked += 1;
            rota.ask_again(NODE);
        }
        assert_eq!(asked, 1 + MOST_FOLLOW_UPS);
    }
}
