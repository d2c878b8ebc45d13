//! The suite for a [`ScanWork`].

mod cases;
mod probe;

use std::{error::Error as StdError, time::Duration};

use probe::Probe;

use crate::{ScanWork, async_trait};

/// A [`ScanWork`] under test, with the writes that an application makes around it.
///
/// Its tables must start empty, and no other test may use them. Run the suite on the kind of
/// database that you deploy, with your real schema: its collations are among what is tested.
///
/// ```
/// # mod example {
/// use dispatch_queries::MemoryWork;
/// use dispatch_queries::conformance::{self, ScanSubject};
///
/// type Written = Result<(), Box<dyn std::error::Error + Send + Sync>>;
///
/// #[derive(Default)]
/// # pub
/// struct Jobs(MemoryWork<u32, &'static str>);
///
/// #[dispatch_queries::async_trait]
/// impl ScanSubject for Jobs {
///     type Store = MemoryWork<u32, &'static str>;
///
///     fn store(&self) -> &Self::Store {
///         &self.0
///     }
///
///     fn node(&self, number: u32) -> u32 {
///         number
///     }
///
///     async fn create(&self, node: &u32) -> Written {
///         self.0.push(*node, "reboot");
///         Ok(())
///     }
///
///     async fn finish(&self, node: &u32, item: &'static str) -> Written {
///         self.0.remove(node, |other| *other == item);
///         Ok(())
///     }
///
///     async fn disconnect(&self) {
///         self.0.set_failing(true);
///     }
/// }
///
/// conformance::scan_suite!(jobs, async { Jobs::default() });
/// # }
/// # let jobs = async { example::Jobs::default() };
/// # dispatch_queries::conformance::run_scan("work_is_pending_until_finished", jobs);
/// ```
///
/// | Cases | Cover |
/// |---|---|
/// | check-ins | each node gets its own work until it is finished, also among concurrent and dropped calls; a failure is an error |
/// | scans | every node with work is listed, however many there are, and none whose work is finished |
/// | agreement | the two reads agree in every state of the work, and on every spelling of an id |
#[async_trait]
pub trait ScanSubject: Send + Sync + 'static {
    /// The type of the store.
    type Store: ScanWork;

    /// The store.
    fn store(&self) -> &Self::Store;

    /// A different id for each number from 0 to 1,199.
    ///
    /// Give text some letters. Let composites share parts, as `(number % 2, number / 2)` does, so
    /// that a read which forgets a part is caught.
    fn node(&self, number: u32) -> <Self::Store as ScanWork>::Node;

    /// The id with `change` made to its text, or `None` if your type has no such value.
    ///
    /// The suite changes case, accents and padding, to learn which ids the database takes as
    /// equal. Only an id with text in it needs this. For a `String`, it is `Some(change(node))`.
    fn respell(
        &self,
        node: &<Self::Store as ScanWork>::Node,
        change: fn(&str) -> String,
    ) -> Option<<Self::Store as ScanWork>::Node> {
        let _ = (node, change);
        panic!("these ids have text in them, so implement `ScanSubject::respell`")
    }

    /// Commits one new item for the node, with the application's own code.
    async fn create(
        &self,
        node: &<Self::Store as ScanWork>::Node,
    ) -> Result<(), Box<dyn StdError + Send + Sync>>;

    /// Commits the end of one item, which [`ScanWork::pending`] returned for this node.
    async fn finish(
        &self,
        node: &<Self::Store as ScanWork>::Node,
        item: <Self::Store as ScanWork>::Item,
    ) -> Result<(), Box<dyn StdError + Send + Sync>>;

    /// Moves the node's work on to its next state, with the application's own code.
    ///
    /// If your work can be claimed, postponed, retried or the like, make one such change for each
    /// call, so that repeated calls go through them all. The node may have no work. By default this
    /// does nothing, which suits work that is only ever pending or finished.
    async fn advance(
        &self,
        node: &<Self::Store as ScanWork>::Node,
    ) -> Result<(), Box<dyn StdError + Send + Sync>> {
        let _ = node;
        Ok(())
    }

    /// Cuts the store off from its data for good: closes its connections, say.
    async fn disconnect(&self);
}

/// Passes the list of cases to a macro, so that the tests and `run_case` cannot differ.
#[doc(hidden)]
#[macro_export]
macro_rules! __scan_cases {
    ($($then:tt)::+ { $($first:tt)* }) => {
        $($then)::+! {
            $($first)*
            cases::an_empty_store_has_no_work
            cases::work_is_pending_until_finished
            cases::a_node_has_work_until_its_last_item_is_finished
            cases::concurrent_check_ins_get_their_own_work
            cases::a_dropped_call_spoils_no_other
            cases::a_failure_is_an_error
            cases::a_large_fleet_is_listed_in_full
            cases::the_reads_agree_in_every_state
            cases::the_reads_agree_on_every_spelling
        }
    };
}

#[doc(hidden)]
#[macro_export]
macro_rules! __scan_suite {
    ($(#[$attribute:meta])* $name:ident, $factory:expr $(,)?) => {
        mod $name {
            #[allow(unused_imports)]
            use super::*;

            fn __run(case: &str) {
                $crate::conformance::run_scan(case, async { $factory.await });
            }

            $crate::__scan_cases!($crate::__store_tests { [$(#[$attribute])*] });
        }
    };
}

macro_rules! define_run_case {
    ($($group:ident::$case:ident)+) => {
        async fn run_case(name: &str, store: &Probe<impl ScanSubject>) {
            match name {
                $(stringify!($case) => $group::$case(store).await,)+
                _ => panic!("the suite has no case named {name}"),
            }
        }
    };
}
__scan_cases!(define_run_case {});

/// Runs one case, and panics if it fails. This is for `scan_suite!`, and not part of the public API.
#[doc(hidden)]
pub fn run_scan(case: &str, factory: impl Future<Output = impl ScanSubject>) {
    const HUNG_AFTER: Duration = Duration::from_secs(300);

    let runtime = tokio::runtime::Runtime::new().expect("a tokio runtime");
    runtime.block_on(async {
        let store = Probe(factory.await);
        let finished = tokio::time::timeout(HUNG_AFTER, run_case(case, &store)).await;
        finished.expect("the store has hung");
    });
}
