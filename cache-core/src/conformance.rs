//! The suite that holds a backend to the [contract](crate::DispatchCache#contract).
//!
//! One call of [`suite!`] makes a module with a named test for each case. It brings its own tokio
//! runtime, so a backend's tests need no other dependency.
//!
//! ```
//! use dispatch_cache_core::DispatchCache;
//! use dispatch_cache_core::conformance::{self, Subject};
//!
//! type NoCache = Option<Box<dyn DispatchCache>>;
//!
//! conformance::suite!(no_cache, async { Subject::no_op(NoCache::None) });
//! # fn main() { conformance::run("a_miss_is_false", async { Subject::no_op(NoCache::None) }) }
//! ```
//!
//! | Cases | Cover |
//! |---|---|
//! | reads | miss-as-false, the declaration, extreme ids, concurrent and dropped calls, `Option` |
//! | expiry | markers and leases that end neither late nor early; TTLs from 0.5 ms to 365 days |
//! | invalidation | one node, none, duplicates, five, and thousands, with the others untouched |
//! | leases | invalidated, replaced, used twice, used for another node, never issued |
//! | races | a fill against an invalidation, a lease and a fill; stale reads; all on real threads |
//!
//! A slow machine makes no case fail. A race is only likely to be found, so treat even a rare
//! failure as a bug.

mod expiry;
mod invalidation;
mod leases;
mod probe;
mod races;
mod reads;

use std::{any::Any, fmt, sync::Arc, time::Duration};

use probe::Probe;

/// Defines a module of tests, one for each case of the suite.
///
/// It takes attributes for each test, the module's name, and a future that makes a [`Subject`].
/// Each test evaluates that afresh, and it can use the items of the enclosing module.
///
/// ```
/// # use std::time::Duration;
/// # use dispatch_cache_core::DispatchCache;
/// # struct Server;
/// # impl Server { fn start() -> Self { Self } }
/// # async fn connect(_: &Server) -> impl DispatchCache { None::<Box<dyn DispatchCache>> }
/// use dispatch_cache_core::conformance::{self, Subject};
///
/// conformance::suite!(
///     #[ignore = "needs a server"]
///     on_a_server,
///     async {
///         let server = Server::start();
///         let cache = connect(&server).await;
///         Subject::retaining(cache, Duration::from_secs(1)).keep_alive(server)
///     }
/// );
/// # fn main() {}
/// ```
#[doc(inline)]
pub use crate::__cache_suite as suite;
use crate::DispatchCache;

/// A backend under test, and what it declares about itself.
///
/// The cache must start empty, share no entry with another test's, and have room for 10,000.
#[must_use]
pub struct Subject {
    probe: Probe,
    // After the cache, so that a client goes before its server.
    guards: Vec<Box<dyn Any + Send>>,
}

impl Subject {
    /// A cache that keeps what it is given. Forgetting an entry early fails the suite.
    ///
    /// `ttl_resolution` is how coarse its TTLs are, and so how early an entry may end: a second,
    /// say, if they are whole seconds. No entry may end late, so round down. The expiry cases
    /// take a few times this long.
    pub fn retaining(cache: impl DispatchCache, ttl_resolution: Duration) -> Self {
        Self::new(Probe { cache: Arc::new(cache), retains: true, ttl_resolution })
    }

    /// A cache that keeps nothing. Storing or reporting a marker fails the suite.
    pub fn no_op(cache: impl DispatchCache) -> Self {
        Self::new(Probe { cache: Arc::new(cache), retains: false, ttl_resolution: Duration::ZERO })
    }

    fn new(probe: Probe) -> Self {
        Self { probe, guards: Vec::new() }
    }

    /// Holds a value, such as a server's handle, until the test ends.
    pub fn keep_alive(mut self, guard: impl Send + 'static) -> Self {
        self.guards.push(Box::new(guard));
        self
    }
}

impl fmt::Debug for Subject {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Subject")
            .field("retains", &self.probe.retains)
            .field("ttl_resolution", &self.probe.ttl_resolution)
            .finish_non_exhaustive()
    }
}

/// The one list of cases, which makes both the tests and the code that runs them.
#[doc(hidden)]
#[macro_export]
macro_rules! __cache_cases {
    ($($then:tt)::+ { $($first:tt)* }) => {
        $($then)::+! {
            $($first)*
            reads::a_miss_is_false
            reads::a_marker_is_retained_as_declared
            reads::a_lease_reads_as_a_miss
            reads::every_id_has_its_own_entry
            reads::concurrent_reads_get_their_own_answers
            reads::a_dropped_call_disturbs_no_other
            reads::some_is_the_cache_and_none_is_no_cache
            expiry::a_marker_expires
            expiry::a_marker_lasts_as_long_as_declared
            expiry::a_marker_outlives_its_lease
            expiry::a_lease_expires
            expiry::the_shortest_ttl_expires
            expiry::the_longest_ttl_is_kept
            invalidation::invalidating_one_node_spares_the_others
            invalidation::invalidating_no_nodes_does_nothing
            invalidation::invalidating_duplicates_and_absent_nodes_succeeds
            invalidation::invalidating_five_nodes_spares_the_others
            invalidation::invalidating_many_chunks_reaches_every_node
            invalidation::invalidating_the_smallest_and_largest_ids_spares_the_others
            leases::every_lease_is_unique
            leases::an_invalidated_lease_is_refused
            leases::a_replaced_lease_is_refused
            leases::a_used_lease_is_refused
            leases::a_lease_for_another_node_is_refused
            leases::a_lease_that_was_never_issued_is_refused
            races::an_invalidation_that_races_a_fill_leaves_no_marker
            races::a_lease_that_races_a_fill_replaces_it
            races::one_of_two_racing_fills_wins
            races::one_of_two_racing_leases_wins
            races::a_read_sees_every_earlier_invalidation
        }
    };
}

#[doc(hidden)]
#[macro_export]
macro_rules! __cache_suite {
    ($(#[$attribute:meta])* $name:ident, $factory:expr $(,)?) => {
        mod $name {
            #[allow(unused_imports)]
            use super::*;

            async fn __subject() -> $crate::conformance::Subject {
                $factory.await
            }

            $crate::__cache_cases!($crate::__cache_tests { [$(#[$attribute])*] });
        }
    };
}

#[doc(hidden)]
#[macro_export]
macro_rules! __cache_tests {
    ($attributes:tt $($group:ident::$case:ident)+) => {
        $($crate::__cache_tests!($attributes => $case);)+
    };
    ([$($attributes:tt)*] => $case:ident) => {
        #[::core::prelude::v1::test]
        $($attributes)*
        fn $case() {
            $crate::conformance::run(::core::stringify!($case), __subject());
        }
    };
}

macro_rules! define_run_case {
    ($($group:ident::$case:ident)+) => {
        async fn run_case(name: &str, cache: &Probe) {
            match name {
                $(stringify!($case) => $group::$case(cache).await,)+
                _ => panic!("the suite has no case named {name}"),
            }
        }
    };
}
__cache_cases!(define_run_case {});

/// Runs one case, and panics if it fails. This is for [`suite!`], and not part of the public API.
#[doc(hidden)]
pub fn run(case: &str, factory: impl Future<Output = Subject>) {
    // Only a backend that hangs gets this far.
    const PATIENCE: Duration = Duration::from_secs(300);

    let runtime =
        tokio::runtime::Builder::new_multi_thread().worker_threads(2).enable_all().build();
    runtime.expect("a tokio runtime").block_on(async {
        let subject = factory.await;
        let finished = tokio::time::timeout(PATIENCE, run_case(case, &subject.probe)).await;
        assert!(finished.is_ok(), "the case did not finish within {PATIENCE:?}");
    });
}
