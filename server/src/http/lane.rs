//! Taking turns at one kind of work, so that a herd queues and what has begun can finish.
//!
//! The sizes of the turns in progress stay within a *window*, and one client's within half of it.
//! Clients that wait are served in rotation, so none gains by sending more.

#[cfg(test)]
mod tests;

use std::{
    collections::{BTreeMap, HashMap, VecDeque},
    ops::RangeInclusive,
    sync::Arc,
};

use parking_lot::Mutex;
use tokio::{sync::oneshot, time::Instant};

use super::peer::{Client, Peer};
use crate::limits;

pub(crate) struct Lane {
    bounds: RangeInclusive<usize>,
    /// The window of a lane that has been idle.
    first_window: usize,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    window: usize,
    last_id: u64,
    /// What each turn in progress takes of the window.
    weights: HashMap<Ticket, usize>,
    accounts: HashMap<Client, Account>,
    /// Strangers have a line of their own, since one machine may have many addresses.
    lines: [Line; 2],
}

#[derive(Default)]
struct Line {
    used: usize,
    clients: VecDeque<Client>,
}

#[derive(Default)]
struct Account {
    used: usize,
    waiting: BTreeMap<Ticket, Waiter>,
    is_in_line: bool,
}

/// One client's smaller requests go first: they may be those of other machines at its address.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
struct Ticket {
    magnitude: u32,
    id: u64,
}

struct Waiter {
    size: usize,
    admitted: oneshot::Sender<()>,
}

/// It ends when this is dropped.
pub(crate) struct Turn {
    lane: Arc<Lane>,
    client: Client,
    ticket: Ticket,
    work: Option<Work>,
}

/// When the server began its own part of a turn, and how much the lane then held.
#[derive(Clone, Copy)]
struct Work {
    began: Instant,
    load: usize,
}

impl Lane {
    /// Within `bounds`, the window follows what the server gets through in [`limits::WORK_TIME`].
    pub(crate) fn new(first_window: usize, bounds: RangeInclusive<usize>) -> Arc<Self> {
        let state = Mutex::new(State { window: first_window, ..State::default() });
        Arc::new(Self { bounds, first_window, state })
    }

    /// A turn for the current peer, whose connection may be closed meanwhile if they run out.
    pub(crate) async fn turn(self: &Arc<Self>, size: usize) -> Turn {
        let peer = Peer::current();
        let _queued = Queued::new(&peer);
        self.turn_for(peer.client(), size).await
    }

    async fn turn_for(self: &Arc<Self>, client: Client, size: usize) -> Turn {
        let size = size.max(1);
        let (admitted, admission) = oneshot::channel();
        let ticket = self.state.lock().join(client, Waiter { size, admitted });
        // Made before the wait, so that a request which gives up leaves the queue.
        let turn = Turn { lane: Arc::clone(self), client, ticket, work: None };
        _ = admission.await;
        turn
    }
}

/// Or one client could fill `--max-connections` with requests that wait.
struct Queued<'a>(&'a Peer);

impl<'a> Queued<'a> {
    fn new(peer: &'a Peer) -> Self {
        peer.state().is_awaited = true;
        Self(peer)
    }
}

impl Drop for Queued<'_> {
    fn drop(&mut self) {
        self.0.state().is_awaited = false;
    }
}

fn line_of(client: Client) -> usize {
    usize::from(matches!(client, Client::Stranger(_)))
}

impl State {
    fn used(&self) -> usize {
        self.lines.iter().map(|line| line.used).sum()
    }

    fn join(&mut self, client: Client, waiter: Waiter) -> Ticket {
        self.last_id += 1;
        let ticket = Ticket { magnitude: waiter.size.ilog2(), id: self.last_id };
        self.accounts.entry(client).or_default().waiting.insert(ticket, waiter);
        self.line_up(client);
        self.admit();
        ticket
    }

    fn leave(&mut self, client: Client, ticket: Ticket) {
        let weight = self.weights.remove(&ticket).unwrap_or(0);
        let account = self.accounts.entry(client).or_default();
        account.waiting.remove(&ticket);
        account.used -= weight;
        self.lines[line_of(client)].used -= weight;
        self.line_up(client);
        self.admit();
    }

    /// Puts a client at the end of its line if it waits, and forgets one that has nothing left.
    fn line_up(&mut self, client: Client) {
        let Some(account) = self.accounts.get_mut(&client) else { return };
        if account.is_in_line {
            return;
        }
        if !account.waiting.is_empty() {
            account.is_in_line = true;
            self.lines[line_of(client)].clients.push_back(client);
        } else if account.used == 0 {
            self.accounts.remove(&client);
        }
    }

    fn admit(&mut self) {
        let share = self.window.div_ceil(2);
        loop {
            let used = self.used();
            let lines = self.lines.iter_mut().filter(|line| !line.clients.is_empty());
            let Some(line) = lines.min_by_key(|line| line.used) else { return };
            let client = line.clients[0];
            let account = self.accounts.entry(client).or_default();
            let next = account.waiting.first_entry();
            let weight = next.as_ref().map_or(0, |next| next.get().size.min(share));
            let is_within_share = account.used + weight <= share;
            if is_within_share && weight > 0 && used + weight > self.window {
                return;
            }
            line.clients.pop_front();
            account.is_in_line = false;
            // It lines up again when one of its turns ends.
            if !is_within_share {
                continue;
            }
            if let Some((ticket, waiter)) = next.map(|next| next.remove_entry()) {
                account.used += weight;
                line.used += weight;
                self.weights.insert(ticket, weight);
                _ = waiter.admitted.send(());
            }
            self.line_up(client);
        }
    }
}

impl Turn {
    /// Says that the rest of this turn's time is the server's doing, and not its client's.
    pub(crate) fn begin_work(&mut self) {
        let load = self.lane.state.lock().used();
        self.work.get_or_insert(Work { began: Instant::now(), load });
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        let Lane { bounds, first_window, state } = &*self.lane;
        let mut state = state.lock();
        if let Some(Work { began, load }) = self.work {
            let took = began.elapsed();
            let fitting = (load as f64 * limits::WORK_TIME.div_duration_f64(took)) as usize;
            let window = if took > limits::WORK_TIME {
                fitting.min(state.window)
            } else {
                let weight = state.weights.get(&self.ticket).copied().unwrap_or(0);
                fitting.clamp(state.window, state.window + weight)
            };
            state.window = window.clamp(*bounds.start(), *bounds.end());
        }
        state.leave(self.client, self.ticket);
        if state.accounts.is_empty() {
            state.window = *first_window;
        }
    }
}
