//! One timer for all the cache calls whose budgets end together.
//!
//! A timer for each call takes the runtime's one timer lock twice, which under load costs about as
//! much as Redis's own work for that call. Calls that share a command begin within microseconds
//! of each other, so they can share a timer too.

use std::{cell::RefCell, time::Duration};

use futures_util::{
    FutureExt,
    future::{Shared, WeakShared},
};
use tokio::{
    runtime::{self, Handle},
    task::{Unconstrained, unconstrained},
    time::{Instant, Sleep, sleep_until},
};

/// Unconstrained, or a task that had used up its turn would wake all the others.
type Timer = Unconstrained<Sleep>;

struct Latest {
    /// A thread can serve several runtimes in turn, and only the one that runs fires its timers.
    runtime: runtime::Id,
    rings_at: Instant,
    timer: WeakShared<Timer>,
}

thread_local! {
    /// One for each thread, so that threads seldom contend for a timer.
    static LATEST: RefCell<Option<Latest>> = const { RefCell::new(None) };
}

/// Ends at the deadline, or less than `slack` before it.
pub(crate) fn alarm(deadline: Instant, slack: Duration) -> Shared<Timer> {
    let runtime = Handle::current().id();
    let fits = |latest: &&Latest| {
        let early_by = deadline.checked_duration_since(latest.rings_at);
        latest.runtime == runtime && early_by.is_some_and(|early_by| early_by < slack)
    };
    LATEST.with_borrow_mut(|latest| {
        if let Some(timer) = latest.as_ref().filter(fits).and_then(|it| it.timer.upgrade()) {
            return timer;
        }
        let timer = unconstrained(sleep_until(deadline)).shared();
        *latest = timer.downgrade().map(|timer| Latest { runtime, rings_at: deadline, timer });
        timer
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    const SLACK: Duration = Duration::from_millis(10);

    #[tokio::test(start_paused = true)]
    async fn an_alarm_is_never_late_nor_early_by_the_whole_slack() {
        let began = Instant::now();
        // Each pair is a deadline and when its alarm rings.
        let cases = [(100, 100), (109, 100), (110, 110), (105, 105), (114, 105)];
        let rings = cases.map(|(deadline, _)| {
            alarm(began + Duration::from_millis(deadline), SLACK).map(|()| began.elapsed())
        });
        let rang = futures_util::future::join_all(rings).await;
        assert_eq!(rang, cases.map(|(_, rings)| Duration::from_millis(rings)));
    }

    #[tokio::test(start_paused = true)]
    async fn an_alarm_outlasts_the_call_that_set_it() {
        let deadline = Instant::now() + SLACK;
        let mut first = alarm(deadline, SLACK);
        let second = alarm(deadline, SLACK);
        assert!(first.ptr_eq(&second));
        assert!((&mut first).now_or_never().is_none());
        drop(first);
        second.await;
        assert_eq!(Instant::now(), deadline);
    }

    #[test]
    fn runtimes_that_take_turns_on_a_thread_share_no_alarm() {
        let deadline = Instant::now() + SLACK;
        let runtimes =
            [(); 2].map(|()| runtime::Builder::new_current_thread().enable_time().build());
        let [first, second] = runtimes.each_ref().map(|runtime| {
            let _entered = runtime.as_ref().unwrap().enter();
            alarm(deadline, SLACK)
        });
        assert!(!first.ptr_eq(&second));
    }
}
