//! Telling the operator who was refused and why, in a bounded number of lines.

use std::{collections::BTreeMap, net::IpAddr, time::Duration};

use parking_lot::Mutex;
use tokio::time::Instant;

use super::peer::{Client, Peer};
use crate::output::text::excerpt;

/// For each cause on each route, so many clients are named in a period, each once.
const NAMED: usize = 5;
const PERIOD: Duration = Duration::from_secs(10);
/// Causes are ours, and few. This only guards against one that quotes its request.
const CAUSES: usize = 200;

static LATELY: Mutex<Lately> = Mutex::new(Lately(BTreeMap::new()));

struct Lately(BTreeMap<String, Period>);

struct Period {
    began: Instant,
    named: Vec<(IpAddr, Client)>,
    unlogged: u64,
}

/// Notes that the current peer's request was refused. `token_name` is for the API.
pub(crate) fn note(route: &str, cause: &str, token_name: Option<&str>) {
    let current = Peer::current();
    let peer = current.address();
    let client = current.client();
    // Sizes and ids make no new cause.
    let words = cause.chars().filter(|letter| !letter.is_ascii_digit()).take(32);
    let kind = route.chars().chain(words).collect();
    let Some(unlogged) = LATELY.lock().admit(kind, (peer, client)) else { return };
    let node = client.node().map(tracing::field::display);
    let unlogged = (unlogged > 0).then_some(unlogged);
    let cause = excerpt(cause);
    let forwarded_for = current.forwarded_for.lock().clone();
    let what = if route.starts_with("/api/") { "an API request" } else { "a request" };
    tracing::warn!(
        route, %peer, forwarded_for, node, token_name, unlogged, "refused {what}: {cause}"
    );
}

impl Lately {
    /// If this refusal is to be logged, how many of its kind were not since the last that was.
    fn admit(&mut self, mut kind: String, who: (IpAddr, Client)) -> Option<u64> {
        let now = Instant::now();
        if self.0.len() >= CAUSES && !self.0.contains_key(&kind) {
            self.0.retain(|_, period| now - period.began < PERIOD);
            if self.0.len() >= CAUSES {
                kind.clear();
            }
        }
        let new = || Period { began: now, named: Vec::new(), unlogged: 0 };
        let period = self.0.entry(kind).or_insert_with(new);
        if now - period.began >= PERIOD {
            period.began = now;
            period.named.clear();
        }
        if period.named.len() >= NAMED || period.named.contains(&who) {
            period.unlogged += 1;
            return None;
        }
        period.named.push(who);
        Some(std::mem::take(&mut period.unlogged))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn one_client_or_cause_hides_no_other_and_the_rest_are_counted() {
        let mut lately = Lately(BTreeMap::new());
        let mut admit = |kind: &str, host| {
            let address = IpAddr::from([192, 0, 2, host]);
            lately.admit(kind.into(), (address, Client::at(address)))
        };
        assert_eq!([1, 1, 1, 2].map(|host| admit("a", host)), [Some(0), None, None, Some(2)]);
        assert_eq!((3..100).filter_map(|host| admit("a", host)).count(), NAMED - 2);
        assert_eq!(admit("b", 1), Some(0));
        tokio::time::advance(PERIOD).await;
        assert_eq!(admit("a", 1), Some(94));
        let logged = (0..1_000).filter_map(|kind| admit(&kind.to_string(), 1));
        assert_eq!(logged.count(), CAUSES);
    }
}
