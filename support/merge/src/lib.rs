//! Turns concurrent requests into few round trips. It serves `dispatch-queries` and its backends,
//! and any release may change it.
//!
//! A request starts at once if a lane is free. Otherwise it waits in a bounded queue, and goes
//! with the others there when a lane frees up. It never joins a round trip that has begun, so
//! what it reads is at least as new as the moment it was made.

use std::{collections::VecDeque, sync::Arc};

use parking_lot::Mutex;
use tokio::{runtime::Handle, sync::oneshot};

#[cfg(test)]
mod tests;

/// A round trip that can serve many requests.
pub trait RoundTrip: Send + Sync + 'static {
    /// What one caller asks.
    type Request: Send + 'static;
    /// What one caller is told.
    type Reply: Send + 'static;
    /// A failure, which every caller in the round trip gets.
    type Error: Clone + Send + 'static;

    /// Whether a lone caller makes the round trip in its own task. That saves two wake-ups, and
    /// suits a round trip that costs nothing to drop halfway.
    const INLINE: bool = false;

    /// Returns one reply for each request, in order. It must end in bounded time.
    fn run(
        &self,
        requests: Vec<Self::Request>,
    ) -> impl Future<Output = Result<Vec<Self::Reply>, Self::Error>> + Send;

    /// The error for a request that found the queue full, or whose round trip was abandoned.
    fn overloaded(&self) -> Self::Error;

    /// How much of [`Limits::merged`] a request takes up.
    fn weight(_request: &Self::Request) -> usize {
        1
    }
}

/// How much a [`Merger`] takes on.
#[derive(Clone, Copy, Debug)]
pub struct Limits {
    /// Round trips under way at once.
    pub lanes: usize,
    /// The weight of requests at which a round trip takes no more.
    pub merged: usize,
    /// Requests that may wait for a lane.
    pub queued: usize,
}

/// Serves requests through a [`RoundTrip`]. Clones share its lanes and queue.
pub struct Merger<T: RoundTrip>(Arc<Lanes<T>>);

struct Lanes<T: RoundTrip> {
    round_trip: T,
    limits: Limits,
    state: Mutex<State<T>>,
}

struct State<T: RoundTrip> {
    busy_lanes: usize,
    queue: VecDeque<(T::Request, ReplyTo<T>)>,
}

type ReplyTo<T> = oneshot::Sender<Result<<T as RoundTrip>::Reply, <T as RoundTrip>::Error>>;

type Taken<T> = (Vec<<T as RoundTrip>::Request>, Vec<ReplyTo<T>>);

impl<T: RoundTrip> Merger<T> {
    /// Starts no task until there is a request.
    pub fn new(round_trip: T, limits: Limits) -> Self {
        let state = Mutex::new(State { busy_lanes: 0, queue: VecDeque::new() });
        Self(Arc::new(Lanes { round_trip, limits, state }))
    }

    /// Returns the reply to `request`, from a round trip that starts after this call does.
    pub async fn call(&self, request: T::Request) -> Result<T::Reply, T::Error> {
        let lanes = &self.0;
        let reply = match lanes.admit(request)? {
            // Boxed so that the many callers who queue do not each carry a round trip's state.
            Admitted::Inline(request, _lane) => {
                Box::pin(lanes.round_trip.run(vec![request])).await?.pop().map(Ok)
            }
            Admitted::Queued(reply) => reply.await.ok(),
        };
        reply.unwrap_or_else(|| Err(lanes.round_trip.overloaded()))
    }
}

enum Admitted<T: RoundTrip> {
    Inline(T::Request, Lane<T>),
    Queued(oneshot::Receiver<Result<T::Reply, T::Error>>),
}

impl<T: RoundTrip> Lanes<T> {
    fn admit(self: &Arc<Self>, request: T::Request) -> Result<Admitted<T>, T::Error> {
        let mut state = self.state.lock();
        if state.queue.len() >= self.limits.queued {
            return Err(self.round_trip.overloaded());
        }
        let mut lane = None;
        if state.busy_lanes < self.limits.lanes {
            state.busy_lanes += 1;
            let free = Lane { lanes: Arc::clone(self), started: T::INLINE, released: false };
            if T::INLINE {
                return Ok(Admitted::Inline(request, free));
            }
            lane = Some(free);
        }
        let (reply_to, reply) = oneshot::channel();
        state.queue.push_back((request, reply_to));
        drop(state);
        if let Some(lane) = lane {
            tokio::spawn(lane.serve_queue());
        }
        Ok(Admitted::Queued(reply))
    }
}

/// The right to make round trips. However its holder ends, the queue is not left unserved.
struct Lane<T: RoundTrip> {
    lanes: Arc<Lanes<T>>,
    started: bool,
    released: bool,
}

impl<T: RoundTrip> Lane<T> {
    async fn serve_queue(mut self) {
        self.started = true;
        while let Some((requests, callers)) = self.take_requests() {
            // A failed send means that the caller has gone, which is its right.
            match self.lanes.round_trip.run(requests).await {
                Ok(replies) => {
                    for (caller, reply) in callers.into_iter().zip(replies) {
                        _ = caller.send(Ok(reply));
                    }
                }
                Err(error) => {
                    for caller in callers {
                        _ = caller.send(Err(error.clone()));
                    }
                }
            }
            // Lets callers that are ready to run join the queue, which makes for fuller round trips.
            tokio::task::yield_now().await;
        }
    }

    /// Takes the next round trip's requests, or releases the lane if nobody is waiting.
    fn take_requests(&mut self) -> Option<Taken<T>> {
        let mut state = self.lanes.state.lock();
        // Growing them would hold the lock, and so every caller, for longer.
        let most = state.queue.len().min(self.lanes.limits.merged);
        let mut requests = Vec::with_capacity(most);
        let mut callers = Vec::with_capacity(most);
        let mut weight = 0;
        while weight < self.lanes.limits.merged {
            let Some((request, caller)) = state.queue.pop_front() else { break };
            if !caller.is_closed() {
                weight += T::weight(&request);
                requests.push(request);
                callers.push(caller);
            }
        }
        if requests.is_empty() {
            state.busy_lanes -= 1;
            self.released = true;
            return None;
        }
        Some((requests, callers))
    }
}

impl<T: RoundTrip> Drop for Lane<T> {
    fn drop(&mut self) {
        if self.released {
            return;
        }
        let mut state = self.lanes.state.lock();
        if state.queue.is_empty() {
            state.busy_lanes -= 1;
            return;
        }
        // A lane that never started was dropped by a runtime that is shutting down.
        if self.started
            && let Ok(runtime) = Handle::try_current()
        {
            drop(state);
            let heir = Self { lanes: Arc::clone(&self.lanes), started: false, released: false };
            runtime.spawn(heir.serve_queue());
        } else {
            state.busy_lanes -= 1;
            state.queue.clear();
        }
    }
}

impl<T: RoundTrip> Clone for Merger<T> {
    fn clone(&self) -> Self {
        Self(Arc::clone(&self.0))
    }
}

impl<T: RoundTrip> std::fmt::Debug for Merger<T> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Merger").field(&self.0.limits).finish()
    }
}
