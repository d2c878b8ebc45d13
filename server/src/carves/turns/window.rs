//! Which nodes may have a turn, given those that have one.
//!
//! An agent sends one block at a time. So what decides whether each is stored in time is not the
//! size of the archives, but the sum of one block from each node. That is a node's *weight*. It also
//! makes one upload at a time, so a few carves together weigh only as much as the heaviest.

use std::collections::HashMap;

use dispatch_queries::{NodeId, QueryId};

use crate::carves::{
    limits::UPLOAD_WEIGHT,
    statements::{
        carves::Seq,
        turns::{Running, Turn},
    },
};

/// For a carve of which no node has said anything yet: half of the largest block in common use.
const UNKNOWN_WEIGHT: u64 = 4_000_000;

/// So many carves share a node's weight. It bounds the turns that there can be.
const CARVES_TOGETHER: usize = 8;

pub(super) struct Window {
    room: u64,
    taken: u64,
    carves: HashMap<QueryId, Load>,
    nodes: HashMap<NodeId, Holder>,
}

struct Load {
    seq: Seq,
    /// What a node is expected to weigh.
    each: u64,
    taken: u64,
}

#[derive(Clone, Default)]
struct Holder {
    carves: Vec<Seq>,
    heaviest: u64,
    is_busy: bool,
}

impl Holder {
    fn weight(&self) -> u64 {
        self.heaviest * self.carves.len().div_ceil(CARVES_TOGETHER) as u64
    }

    /// Returns how much heavier that makes it.
    fn add(&mut self, carve: Seq, weight: u64) -> u64 {
        let before = self.weight();
        self.carves.push(carve);
        self.heaviest = self.heaviest.max(weight);
        self.weight() - before
    }
}

#[derive(Debug, PartialEq)]
pub(super) enum Decision {
    Granted(Seq),
    /// It has its turn already, or the query belongs to no running carve.
    NeedsNoTurn,
    /// osqueryd would never start a carve that it gets while it uploads another.
    NodeIsBusy,
    Full,
}

impl Window {
    /// With room for so many `uploads` of small blocks.
    pub(super) fn new(uploads: u64, running: Vec<Running>, turns: Vec<Turn>) -> Self {
        let room = uploads * UPLOAD_WEIGHT;
        let mut window = Self { room, taken: 0, carves: HashMap::new(), nodes: HashMap::new() };
        let mut by_carve = HashMap::<_, Vec<_>>::new();
        for turn in turns {
            by_carve.entry(turn.carve).or_default().push(turn);
        }
        for carve in running {
            let turns = by_carve.remove(&carve.seq).unwrap_or_default();
            let each = mean_weight(&carve, &turns).max(UPLOAD_WEIGHT);
            let mut taken = 0;
            for turn in turns.iter().filter(|turn| !turn.is_over) {
                let weight = turn.weight.unwrap_or(each).max(UPLOAD_WEIGHT);
                let holder = window.nodes.entry(turn.node).or_default();
                taken += weight;
                window.taken += holder.add(carve.seq, weight);
                holder.is_busy |= turn.has_begun;
            }
            window.carves.insert(carve.id, Load { seq: carve.seq, each, taken });
        }
        window
    }

    pub(super) fn ask(&mut self, node: NodeId, carve: QueryId) -> Decision {
        let Some(load) = self.carves.get_mut(&carve) else { return Decision::NeedsNoTurn };
        let mut holder = self.nodes.get(&node).cloned().unwrap_or_default();
        if holder.carves.contains(&load.seq) {
            return Decision::NeedsNoTurn;
        } else if holder.is_busy {
            return Decision::NodeIsBusy;
        }
        let more = holder.add(load.seq, load.each);
        // A little is kept beyond the room, so that a small carve never waits for a large one.
        let is_small = load.taken < self.room / 20;
        let room = if is_small { self.room + self.room / 4 } else { self.room };
        if more > 0 && self.taken >= room {
            return Decision::Full;
        }
        load.taken += load.each;
        self.taken += more;
        self.nodes.insert(node, holder);
        Decision::Granted(load.seq)
    }

    /// Those that have a turn.
    pub(super) fn nodes(&self) -> impl Iterator<Item = NodeId> {
        self.nodes.keys().copied()
    }

    /// Those at which some node has a turn.
    pub(super) fn carves(&self) -> impl Iterator<Item = QueryId> {
        self.carves.iter().filter(|(_, load)| load.taken > 0).map(|(&id, _)| id)
    }
}

fn mean_weight(carve: &Running, turns: &[Turn]) -> u64 {
    let known = || turns.iter().filter_map(|turn| turn.weight);
    let sum = carve.done_weight + known().sum::<u64>();
    sum.checked_div(carve.done + known().count() as u64).unwrap_or(UNKNOWN_WEIGHT)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn carve(seq: Seq, done: u64, done_weight: u64) -> Running {
        Running { seq, id: QueryId::unique(), done, done_weight }
    }

    fn turn(node: i64, weight: Option<u64>) -> Turn {
        Turn { carve: 1, node: NodeId::new(node), weight, has_begun: false, is_over: false }
    }

    fn granted(window: &mut Window, carve: QueryId, first_node: i64) -> usize {
        let nodes = (first_node..first_node + 5_000).map(NodeId::new);
        let decisions = nodes.map(|node| window.ask(node, carve));
        decisions.filter(|decision| matches!(decision, Decision::Granted(_))).count()
    }

    #[test]
    fn fewer_nodes_go_together_the_heavier_they_are_known_to_be() {
        for (carve, turns, expected) in [
            (carve(1, 0, 0), vec![], 103),
            (carve(1, 0, 0), vec![turn(1, Some(300_000)), turn(2, None)], 998),
            (carve(1, 0, 0), vec![Turn { is_over: true, ..turn(1, Some(8_192)) }], 1_000),
            (carve(1, 2, 16_000_000), vec![], 52),
        ] {
            let id = carve.id;
            assert_eq!(granted(&mut Window::new(1_000, vec![carve], turns), id, 10), expected);
        }
    }

    #[test]
    fn a_large_carve_leaves_room_for_others_but_not_without_end() {
        let carves: Vec<_> = (1..=8).map(|seq| carve(seq, 1, 1)).collect();
        let ids: Vec<_> = carves.iter().map(|carve| carve.id).collect();
        let mut window = Window::new(1_000, carves, Vec::new());
        let fleets = ids.iter().zip((0..).step_by(5_000));
        let counts: Vec<_> = fleets.map(|(&id, first)| granted(&mut window, id, first)).collect();
        assert_eq!(counts, [1_000, 50, 50, 50, 50, 50, 0, 0]);
        // A node that has a turn takes no more room for another carve.
        assert_eq!(granted(&mut window, ids[7], 0), 1_000);
    }

    #[test]
    fn a_node_that_uploads_gets_no_other_carve() {
        let carves = vec![carve(1, 1, 1), carve(2, 1, 1)];
        let (first, second) = (carves[0].id, carves[1].id);
        let turns = vec![turn(1, None), Turn { has_begun: true, ..turn(2, None) }];
        let mut window = Window::new(10, carves, turns);
        assert_eq!(window.ask(NodeId::new(1), first), Decision::NeedsNoTurn);
        assert_eq!(window.ask(NodeId::new(1), second), Decision::Granted(2));
        assert_eq!(window.ask(NodeId::new(2), second), Decision::NodeIsBusy);
    }
}
