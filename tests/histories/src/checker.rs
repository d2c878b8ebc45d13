//! Records what callers saw and which faults were made, and judges that against the promises.
//!
//! The checker sees nothing of the engine's state. A slow machine changes which promise a
//! check-in falls under, but cannot make it break one.

mod judge;
mod log;
#[cfg(test)]
mod tests;

use std::{
    sync::{Arc, Mutex, MutexGuard},
    time::Duration,
};

use dispatch_queries::Error;
pub use judge::{Evidence, Violation};
pub use log::{Action, Bounds, Engine, Fault, Label, Span, StoreUse};
use log::{Call, Idle, Log, Moment};
use tokio::time::Instant;

/// Everything that happened in one test. Clones share it.
#[derive(Clone)]
pub struct History(Arc<Mutex<Recorder>>);

struct Recorder {
    log: Log,
    origin: Instant,
    moments: u64,
    labels: u32,
    engines: u32,
    repair_reads: usize,
}

impl Recorder {
    fn now(&mut self) -> Moment {
        self.moments += 1;
        Moment { time: self.origin.elapsed(), order: self.moments }
    }
}

impl History {
    pub fn new(bounds: Bounds) -> Self {
        let (log, origin) = (Log::new(bounds), Instant::now());
        Self(Arc::new(Mutex::new(Recorder {
            log,
            origin,
            moments: 0,
            labels: 0,
            engines: 0,
            repair_reads: 0,
        })))
    }

    fn recorder(&self) -> MutexGuard<'_, Recorder> {
        self.0.lock().unwrap()
    }

    pub fn bounds(&self) -> Bounds {
        self.recorder().log.bounds
    }

    pub fn new_label(&self) -> Label {
        let mut recorder = self.recorder();
        recorder.labels += 1;
        Label(recorder.labels)
    }

    pub fn new_engine(&self, cache: &'static str) -> Engine {
        let mut recorder = self.recorder();
        recorder.engines += 1;
        Engine { number: recorder.engines, cache }
    }

    /// Records that a call is about to start.
    pub fn begin(&self, engine: Engine, action: Action) -> Witness {
        let mut recorder = self.recorder();
        let call = Call::new(engine, recorder.now(), action);
        recorder.log.calls.push(call);
        Witness { history: self.clone(), call: recorder.log.calls.len() - 1 }
    }

    pub fn count_repair_read(&self) {
        self.recorder().repair_reads += 1;
    }

    /// Records a fault that lasts while `making` runs, which both causes and ends it.
    pub async fn fault<T>(&self, fault: Fault, making: impl Future<Output = T>) -> T {
        let index = {
            let mut recorder = self.recorder();
            let span = Span::from(recorder.now());
            recorder.log.faults.push((fault, span));
            recorder.log.faults.len() - 1
        };
        let output = making.await;
        let mut recorder = self.recorder();
        recorder.log.faults[index].1.ended = recorder.now();
        output
    }

    /// When `work` ran. [`Fault::Restore`] needs this of the backup.
    pub async fn span<T>(&self, work: impl Future<Output = T>) -> (Span, T) {
        let began = self.recorder().now();
        let output = work.await;
        (Span { began, ended: self.recorder().now() }, output)
    }

    /// Records that every node is warm and has no work while `polling` runs, as Cheap requires.
    pub async fn idle(&self, engines: usize, polling: impl Future<Output = ()>) {
        let before = self.recorder().repair_reads;
        let (span, ()) = self.span(polling).await;
        let mut recorder = self.recorder();
        let repair_reads = recorder.repair_reads - before;
        recorder.log.idle.push(Idle { span, engines, repair_reads });
    }

    /// The first broken promise so far, or else how far the promises were put to the test.
    pub fn judge(&self) -> Result<Evidence, Violation> {
        judge::judge(&self.recorder().log)
    }

    /// Every fault and call, one to a line.
    pub fn transcript(&self) -> String {
        self.recorder().log.to_string()
    }
}

/// Records how one call goes. A call that never ends was dropped, or its process was killed.
#[derive(Clone)]
pub struct Witness {
    history: History,
    call: usize,
}

impl Witness {
    fn update<T>(&self, update: impl FnOnce(&mut Call, Moment) -> T) -> T {
        let mut recorder = self.history.recorder();
        let now = recorder.now();
        update(&mut recorder.log.calls[self.call], now)
    }

    /// The write has committed, now or earlier.
    pub fn committed(&self) {
        self.update(|call, now| _ = call.committed.get_or_insert(now));
    }

    pub fn used_store(&self, store: StoreUse, took: Duration) {
        self.update(|call, _| (call.store, call.store_time) = (store, took));
    }

    /// A scan has answered during the call, which may stand in for a read that took too long.
    pub fn scanned_meanwhile(&self) {
        self.update(|call, _| {
            if call.store == StoreUse::Abandoned {
                call.store = StoreUse::NotAsked;
            }
        });
    }

    pub fn set_cache_failed(&self, failed: bool) {
        self.update(|call, _| call.cache_failed = failed);
    }

    /// Whether a marker answered.
    pub fn was_hit(&self) -> bool {
        self.update(|call, _| call.store == StoreUse::NotAsked && !call.cache_failed)
    }

    pub fn ended_with_waiting(&self, check_ins: usize) {
        self.update(|call, _| call.waiting = check_ins);
    }

    /// The call has returned: either the action with its answer filled in, or an error.
    pub fn end(&self, result: Result<Action, &Error>) {
        self.update(|call, now| {
            call.span.ended = now;
            match result {
                Ok(action) => call.action = action,
                Err(error) => call.error = Some(error.kind()),
            }
        });
    }
}
