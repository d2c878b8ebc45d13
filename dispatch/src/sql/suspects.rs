//! Which queries to offer a node that has left some unanswered, and when to give one up.
//!
//! An agent runs all of an offer before it answers any of it, so one query that stops the agent
//! takes the others with it. A query that has gone unanswered twice is a *suspect*. Suspects are
//! offered apart from other queries, and in ever smaller groups, until the culprit stands alone.
//! It all follows from the counts on the links, so every instance makes the same choice.

use std::{cmp::Reverse, time::Duration};

use super::operations::{links::OpenLink, unanswered::Unanswered};

/// One unanswered offer is more likely a lost reply.
const SUSPECT_AFTER: u64 = 2;
/// Suspects wait for other queries, but not for longer than this.
const LONGEST_REST: Duration = Duration::from_secs(60);

/// Whether it is too much to put down to lost replies, or to the other queries in them.
pub(super) fn is_hopeless(unanswered: Unanswered) -> bool {
    unanswered.offers >= 4
        && unanswered.lone_offers >= 2
        && unanswered.span >= Duration::from_secs(20)
}

/// Those of a node's links to offer it now, after any that are hopeless. It is empty only if they are.
pub(super) fn next_offer(mut links: Vec<&OpenLink>) -> Vec<&OpenLink> {
    let is_suspect = |link: &&OpenLink| link.unanswered.offers >= SUSPECT_AFTER;
    if !links.iter().any(is_suspect) {
        return links;
    }
    let mut offer: Vec<_> = links.extract_if(.., |link| is_hopeless(link.unanswered)).collect();
    let (suspects, others): (Vec<_>, Vec<_>) = links.into_iter().partition(is_suspect);
    let have_rested = suspects.iter().all(|link| link.unanswered.since_last >= LONGEST_REST);
    let is_their_turn = !suspects.is_empty() && (others.is_empty() || have_rested);
    offer.extend(if is_their_turn { next_group(suspects) } else { others });
    offer
}

/// Some of the least suspect, which were last offered together. They are fewer than then, or one.
fn next_group(mut suspects: Vec<&OpenLink>) -> Vec<&OpenLink> {
    let rank = |link: &&OpenLink| (link.unanswered.offers, Reverse(link.unanswered.last_size));
    let Some(least @ (offers, Reverse(last_size))) = suspects.iter().map(rank).min() else {
        return suspects;
    };
    let has_worse = suspects.iter().any(|link| link.unanswered.offers > offers);
    suspects.retain(|link| rank(link) == least);
    // If a part of their group has gone unanswered again, the rest are probably harmless.
    let are_probably_harmless = has_worse && (suspects.len() as u64) < last_size;
    if !are_probably_harmless {
        // Under half, since a part that goes unanswered costs one more offer to clear the rest.
        let size = suspects.len().min(last_size as usize);
        suspects.truncate((size * 2 / 5).max(1));
    }
    suspects
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::NodeId;

    const INTERVAL: Duration = Duration::from_secs(6);

    /// A node's links, as a store would keep them.
    struct Node {
        links: Vec<OpenLink>,
        failed: Vec<i64>,
        check_ins: u32,
    }

    impl Node {
        fn with_queries(count: i64) -> Self {
            let mut node = Self { links: Vec::new(), failed: Vec::new(), check_ins: 0 };
            (0..count).for_each(|query| node.ask(query));
            node
        }

        fn ask(&mut self, query: i64) {
            let unanswered = Unanswered::default();
            self.links.push(OpenLink { node: NodeId::new(1), query, overrun: None, unanswered });
        }

        fn check_in(&mut self, interval: Duration, answers: impl Fn(&[i64]) -> bool) {
            self.check_ins += 1;
            let mut offer = Vec::new();
            for link in next_offer(self.links.iter().collect()) {
                let list = if is_hopeless(link.unanswered) { &mut self.failed } else { &mut offer };
                list.push(link.query);
            }
            self.links.retain(|link| !self.failed.contains(&link.query));
            self.links.retain(|link| !(offer.contains(&link.query) && answers(&offer)));
            for OpenLink { query, unanswered, .. } in &mut self.links {
                if offer.contains(query) {
                    if unanswered.offers > 0 {
                        unanswered.span += unanswered.since_last;
                    }
                    unanswered.offers += 1;
                    unanswered.lone_offers += u64::from(offer.len() == 1);
                    unanswered.last_size = offer.len() as u64;
                    unanswered.since_last = Duration::ZERO;
                }
                unanswered.since_last += interval;
            }
        }

        fn finish(mut self, culprits: &[i64]) -> Self {
            while !self.links.is_empty() {
                self.check_in(INTERVAL, |offer| !offer.iter().any(|it| culprits.contains(it)));
                assert!(self.check_ins < 100);
            }
            self.failed.sort_unstable();
            assert_eq!(self.failed, culprits);
            self
        }
    }

    #[test]
    fn only_the_culprit_fails_and_within_ten_check_ins_among_twelve() {
        for count in 1..=20 {
            for culprit in 0..count {
                let check_ins = Node::with_queries(count).finish(&[culprit]).check_ins;
                assert!(check_ins <= 11, "{check_ins} check-ins for {culprit} of {count}");
                assert!(check_ins <= 10 || count > 12, "{check_ins} for {culprit} of {count}");
            }
        }
        assert!(Node::with_queries(1_000).finish(&[617]).check_ins <= 20);
    }

    #[test]
    fn any_set_of_culprits_is_found() {
        for set in 0..1 << 6 {
            let culprits: Vec<_> = (0..6).filter(|query| set >> query & 1 == 1).collect();
            Node::with_queries(6).finish(&culprits);
        }
    }

    #[test]
    fn lost_replies_fail_nothing() {
        for (lost, seconds) in [(3, 3_600), (4, 6), (7, 3)] {
            for count in 1..5 {
                let mut node = Node::with_queries(count);
                (0..lost).for_each(|_| node.check_in(Duration::from_secs(seconds), |_| false));
                node.finish(&[]);
            }
        }
    }

    #[test]
    fn new_queries_go_ahead_of_suspects_but_cannot_starve_them() {
        let mut node = Node::with_queries(2);
        (0..2).for_each(|_| node.check_in(INTERVAL, |_| false));
        for query in 2..11 {
            node.ask(query);
            node.check_in(INTERVAL, |offer| offer == [query]);
            assert_eq!(node.links.len(), 2);
        }
        for query in 11..14 {
            node.ask(query);
            node.check_in(INTERVAL, |_| true);
        }
        assert!(node.links.is_empty() && node.failed.is_empty());
    }
}
