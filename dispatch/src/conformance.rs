//! The suites that hold a store of your own to its contract.
//!
//! For a [`ScanWork`](crate::ScanWork#contract), see [`ScanSubject`]. For a
//! [`PendingWork`](crate::PendingWork#contract), implement [`Subject`], so that the suite can write
//! to your tables, and call [`suite!`].
//!
//! ```
//! # #[cfg(feature = "sqlite")]
//! # mod example {
//! use dispatch_queries::conformance::{self, Subject};
//! use dispatch_queries::{Error, NewQuery, NodeId, Outcome, PendingQuery, QueryStore, SqlStore};
//!
//! # pub
//! struct InMemory(SqlStore);
//!
//! #[dispatch_queries::async_trait]
//! impl Subject for InMemory {
//!     type Store = SqlStore;
//!
//!     fn store(&self) -> &SqlStore {
//!         &self.0
//!     }
//!
//!     async fn create(&self, nodes: &[NodeId]) -> Result<(), Error> {
//!         self.0.create(&NewQuery::new("SELECT 1"), nodes).await.map(drop)
//!     }
//!
//!     async fn finish(&self, node: NodeId, query: PendingQuery) -> Result<(), Error> {
//!         self.0.report(node, query.id(), Outcome::from_rows("[]")?).await.map(drop)
//!     }
//!
//!     async fn disconnect(&self) {
//!         self.0.close().await;
//!     }
//! }
//!
//! # pub
//! async fn in_memory() -> InMemory {
//!     InMemory(SqlStore::connect("sqlite::memory:").await.unwrap())
//! }
//!
//! conformance::suite!(sqlite, in_memory());
//! # }
//! # fn main() {
//! # #[cfg(feature = "sqlite")]
//! # dispatch_queries::conformance::run("work_is_pending_until_finished", example::in_memory());
//! # }
//! ```
//!
//! | Cases | Cover |
//! |---|---|
//! | pending | each node gets all of its own work until it is finished; a failure is an error |
//! | revisions | one for each create; they rise, never fall, select the right nodes, and show in order under stalled and concurrent creates |
//! | pages | ascending, distinct, within the limit, and with no node skipped, even as work changes |
//! | agreement | in every state of the work, a scan lists each node that `pending` has work for |
//!
//! A slow machine makes no case fail. Revisions that are the ids of the work's rows always fail.
//! To find others that show out of order, the suite stalls a create at each of its awaits, and
//! races creates for the gaps within one statement. So treat even a rare failure as a bug, and run
//! the suite on the kind of database that you deploy. It cannot tell whether repair has
//! connections of its own.

mod agreement;
mod pages;
mod pending;
mod probe;
mod revisions;
mod scan;

use std::{sync::Arc, time::Duration};

use probe::Probe;
pub use scan::ScanSubject;
#[doc(hidden)]
pub use scan::run_scan;

/// As [`suite!`], for a [`ScanWork`](crate::ScanWork): its future makes a [`ScanSubject`].
#[doc(inline)]
pub use crate::__scan_suite as scan_suite;
/// Defines a module of tests, one for each case of the suite.
///
/// It takes attributes for each test, such as `#[ignore = "needs a server"]`, then the module's
/// name, and a future that makes a [`Subject`]. Each test evaluates that afresh, on a tokio
/// runtime of its own, and it can use the items of the enclosing module.
#[doc(inline)]
pub use crate::__store_suite as suite;
use crate::{Error, NodeId, PendingWork, async_trait};

/// A store under test, with the writes that an application makes around it.
///
/// Its tables must start empty, and no other test may use them. Keep a server's handle or a
/// temporary folder in a field, and it lives until the test ends.
#[async_trait]
pub trait Subject: Send + Sync + 'static {
    /// The type of the store.
    type Store: PendingWork;

    /// The store.
    fn store(&self) -> &Self::Store;

    /// Commits one new item for each node, in one transaction, with the application's own code.
    ///
    /// The nodes are distinct, and can have any id. Several of these calls run at once.
    async fn create(&self, nodes: &[NodeId]) -> Result<(), Error>;

    /// Commits the end of one item, which [`PendingWork::pending`] returned for this node.
    async fn finish(
        &self,
        node: NodeId,
        item: <Self::Store as PendingWork>::Item,
    ) -> Result<(), Error>;

    /// Moves the node's work on to its next state, with the application's own code.
    ///
    /// If your work can be claimed, postponed, retried or the like, make one such change for each
    /// call, so that repeated calls go through them all. The suite then checks in each state that
    /// the scan agrees with [`PendingWork::pending`]. The node may have no work. By default this
    /// does nothing, which suits work that is only ever pending or finished.
    async fn advance(&self, node: NodeId) -> Result<(), Error> {
        let _ = node;
        Ok(())
    }

    /// Cuts the store off from its data for good: closes its pools, say.
    async fn disconnect(&self);
}

/// Passes the list of cases to a macro, so that the tests and `run_case` cannot differ.
#[doc(hidden)]
#[macro_export]
macro_rules! __store_cases {
    ($($then:tt)::+ { $($first:tt)* }) => {
        $($then)::+! {
            $($first)*
            pending::an_empty_store_has_no_work
            pending::work_is_pending_until_finished
            pending::a_node_gets_all_of_its_work
            pending::concurrent_check_ins_get_their_own_work
            pending::a_failure_is_an_error
            revisions::each_create_has_a_greater_revision
            revisions::the_newest_revision_outlives_its_work
            revisions::a_scan_lists_the_nodes_with_later_work
            revisions::more_work_for_a_waiting_node_has_a_new_revision
            revisions::a_create_has_one_revision
            revisions::a_stalled_create_is_not_overtaken
            revisions::a_slow_create_is_not_overtaken
            revisions::concurrent_creates_show_in_order
            pages::pages_of_any_size_list_every_node_once
            pages::a_page_starts_after_any_node
            pages::pages_reach_the_smallest_and_largest_ids
            pages::pages_pass_over_older_and_finished_work
            pages::work_that_changes_during_a_scan_hides_no_other
            pages::a_large_create_is_listed_in_full
            agreement::a_scan_lists_every_node_that_a_check_in_finds_work_for
        }
    };
}

#[doc(hidden)]
#[macro_export]
macro_rules! __store_suite {
    ($(#[$attribute:meta])* $name:ident, $factory:expr $(,)?) => {
        mod $name {
            #[allow(unused_imports)]
            use super::*;

            fn __run(case: &str) {
                $crate::conformance::run(case, async { $factory.await });
            }

            $crate::__store_cases!($crate::__store_tests { [$(#[$attribute])*] });
        }
    };
}

#[doc(hidden)]
#[macro_export]
macro_rules! __store_tests {
    ($attributes:tt $($group:ident::$case:ident)+) => {
        $($crate::__store_tests!($attributes => $case);)+
    };
    ([$($attributes:tt)*] => $case:ident) => {
        #[::core::prelude::v1::test]
        $($attributes)*
        fn $case() {
            __run(::core::stringify!($case));
        }
    };
}

macro_rules! define_run_case {
    ($($group:ident::$case:ident)+) => {
        async fn run_case(name: &str, store: &Probe<impl Subject>) {
            match name {
                $(stringify!($case) => $group::$case(store).await,)+
                _ => panic!("the suite has no case named {name}"),
            }
        }
    };
}
__store_cases!(define_run_case {});

/// Runs one case, and panics if it fails. This is for [`suite!`], and not part of the public API.
#[doc(hidden)]
pub fn run(case: &str, factory: impl Future<Output = impl Subject>) {
    const HUNG_AFTER: Duration = Duration::from_secs(300);

    let runtime = tokio::runtime::Runtime::new().expect("a tokio runtime");
    runtime.block_on(async {
        let store = Probe(Arc::new(factory.await));
        let finished = tokio::time::timeout(HUNG_AFTER, run_case(case, &store)).await;
        finished.expect("the store has hung");
    });
}
