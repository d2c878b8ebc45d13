//! Sharing out `--max-connections`. At the limit, a new connection takes the place of one whose
//! client is keeping the server waiting, so that holding connections open shuts nobody out.

use std::{
    cmp::Reverse,
    collections::HashMap,
    sync::{Arc, Weak},
    time::Duration,
};

use metrics::Counter;
use tokio::{
    sync::{OwnedSemaphorePermit, Semaphore},
    time::{Instant, timeout_at},
};

use super::peer::Peer;
use crate::{
    limits,
    telemetry::{overload, throttled_warning},
};

/// How long to go without looking again, when no connection could be closed.
const PAUSE: Duration = Duration::from_millis(20);

pub(super) struct Places {
    count: usize,
    free: Arc<Semaphore>,
    /// Some have ended. Pruning them now and then spares each connection a lock.
    peers: Vec<Weak<Peer>>,
    next_look: Instant,
    evicted_meter: Counter,
}

impl Places {
    pub(super) fn new(count: usize, evicted_meter: Counter) -> Self {
        let free = Arc::new(Semaphore::new(count));
        Self { count, free, peers: Vec::new(), next_look: Instant::now(), evicted_meter }
    }

    pub(super) fn taken(&self) -> usize {
        self.count - self.free.available_permits()
    }

    /// A place, if one is free or can soon be made so. Later connections queue in the kernel.
    pub(super) async fn take(&mut self) -> Option<OwnedSemaphorePermit> {
        if let Ok(place) = Arc::clone(&self.free).try_acquire_owned() {
            return Some(place);
        }
        let deadline = Instant::now() + limits::PLACE_TIME;
        while Instant::now() < deadline {
            if Instant::now() >= self.next_look && !self.make_room().await {
                self.next_look = Instant::now() + PAUSE;
            }
            let freed = Arc::clone(&self.free).acquire_owned();
            if let Ok(place) = timeout_at(Instant::now() + PAUSE, freed).await {
                return place.ok();
            }
        }
        None
    }

    pub(super) fn seat(&mut self, peer: &Arc<Peer>) {
        if self.peers.len() > 2 * self.taken() + 64 {
            self.peers.retain(|peer| peer.strong_count() > 0);
        }
        self.peers.push(Arc::downgrade(peer));
    }

    /// Closes a few of the quietest connections, and says whether there were any.
    async fn make_room(&self) -> bool {
        // On a server that is short of CPU every client looks slow, and closing their connections
        // would only waste the work done for them. So time a task's wait, and allow for it.
        let now = Instant::now();
        _ = tokio::spawn(async {}).await;
        let allowance = 4 * now.elapsed();

        let peers: Vec<_> = self.peers.iter().filter_map(Weak::upgrade).collect();
        let states: Vec<_> = peers.iter().map(|peer| *peer.state()).collect();
        let mut crowds = HashMap::<_, usize>::new();
        states.iter().for_each(|state| *crowds.entry(state.client).or_default() += 1);

        let awaited = peers.iter().zip(states).filter(|(_, state)| state.is_awaited);
        let mut ranked: Vec<_> = awaited
            .map(|(peer, state)| {
                let is_greedy = crowds[&state.client] > (self.count / 4).max(1);
                (is_greedy, state.progress.quiet_for(now), peer)
            })
            .collect();
        ranked.sort_unstable_by_key(|&(is_greedy, quiet, _)| Reverse((is_greedy, quiet)));
        ranked.truncate(self.count.div_ceil(64));
        ranked.retain(|&(is_greedy, quiet, peer)| {
            if is_greedy {
                now.saturating_duration_since(peer.opened) >= limits::GREEDY_TIME + allowance
            } else {
                quiet >= limits::STALL_TIME + allowance
            }
        });
        for (.., evicted) in &ranked {
            let Some(task) = evicted.task.get() else { continue };
            let peer = evicted.address();
            let client = evicted.client();
            throttled_warning!(%peer, %client, "closed a quiet connection: --max-connections is reached");
            overload::note("--max-connections");
            self.evicted_meter.increment(1);
            task.abort();
        }
        !ranked.is_empty()
    }
}

#[cfg(test)]
mod tests {
    use std::future::pending;

    use dispatch_queries::NodeId;
    use tokio::{task::JoinHandle, time::sleep};
    use tokio_util::sync::CancellationToken;

    use super::*;
    use crate::http::peer::Client;

    async fn connect(places: &mut Places, host: u8) -> Option<(Arc<Peer>, JoinHandle<()>)> {
        let place = places.take().await?;
        let peer = Peer::new([192, 0, 2, host].into(), CancellationToken::new());
        places.seat(&peer);
        let task = tokio::spawn(async move {
            let _place = place;
            pending().await
        });
        peer.task.set(task.abort_handle()).unwrap();
        sleep(Duration::from_millis(1)).await;
        Some((peer, task))
    }

    /// Fills four places from these hosts, and returns which lose theirs to a fifth connection.
    async fn displaced(hosts: [u8; 4], prepare: impl Fn(usize, &Peer)) -> Option<Vec<usize>> {
        let mut places = Places::new(4, Counter::noop());
        let mut open = Vec::new();
        for host in hosts {
            open.push(connect(&mut places, host).await.unwrap());
        }
        open.iter().enumerate().for_each(|(at, (peer, _))| prepare(at, peer));
        connect(&mut places, 9).await?;
        Some((0..4).filter(|&at| open[at].1.is_finished()).collect())
    }

    #[tokio::test(start_paused = true)]
    async fn the_quietest_connection_of_the_greediest_client_gives_way() {
        assert_eq!(displaced([1, 2, 3, 4], |_, _| ()).await.unwrap(), [0]);
        assert_eq!(displaced([1, 2, 2, 2], |_, _| ()).await.unwrap(), [1]);

        let first_is_a_node = |at, peer: &Peer| {
            if at == 0 {
                peer.identify(Client::Node(NodeId::new(1)));
            }
        };
        assert_eq!(displaced([1; 4], first_is_a_node).await.unwrap(), [1]);

        let second_trickles = |at, peer: &Peer| {
            peer.state().progress.add(limits::PROGRESS_BYTES - usize::from(at == 1));
        };
        assert_eq!(displaced([1; 4], second_trickles).await.unwrap(), [1]);
    }

    #[tokio::test(start_paused = true)]
    async fn a_request_that_waits_for_the_server_keeps_its_place() {
        assert_eq!(displaced([1; 4], |_, peer| peer.begin_request()).await, None);
    }
}
