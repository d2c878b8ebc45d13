//! How much work a database has done, by its own count.

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering::Relaxed},
};

use dispatch_tests::servers::Postgres;
use serde_json::{Deserializer, Value};
use sqlx::{SqlitePool, sqlite::SqlitePoolOptions};

pub(super) trait Gauge {
    /// Forgets the work so far.
    fn reset(&self);

    /// Describes the work since then, if it was too much for a call that handles `items` rows.
    fn excess(&self, items: usize) -> Option<String>;
}

/// The rows and pages at each step of each plan, which PostgreSQL logs as it runs them.
pub(super) struct Explained<'a>(&'a Postgres);

impl<'a> Explained<'a> {
    pub(super) const SETTINGS: &'static [&'static str] = &[
        "shared_preload_libraries=auto_explain",
        "auto_explain.log_min_duration=0",
        "auto_explain.log_analyze=on",
        "auto_explain.log_buffers=on",
        "auto_explain.log_timing=off",
        "auto_explain.log_format=json",
    ];

    pub(super) fn on(server: &'a Postgres) -> Self {
        Self(server)
    }
}

impl Gauge for Explained<'_> {
    fn reset(&self) {
        self.0.take_log();
    }

    fn excess(&self, items: usize) -> Option<String> {
        let (log, allowed) = (self.0.take_log(), 20 + 5 * items);
        let parse = |entry| Deserializer::from_str(entry).into_iter::<Value>().next()?.ok();
        let mut statements: Vec<_> = log.split(" plan:").skip(1).filter_map(parse).collect();
        // A new connection also asks the server about itself.
        statements.retain(|it| it["Query Text"].as_str().unwrap().contains("dispatch_"));
        let steps = statements.iter().flat_map(|statement| {
            steps(&statement["Plan"]).into_iter().map(move |step| (statement, step))
        });
        let (statement, step) = steps.max_by_key(|(_, step)| work(step)).expect("a logged plan");
        (work(step) > allowed).then(|| {
            let text = statement["Query Text"].as_str().unwrap().split_whitespace();
            let (kind, index, text) =
                (&step["Node Type"], &step["Index Name"], text.collect::<Vec<_>>());
            format!("{} rows or pages in {kind} ({index}) of {}", work(step), text.join(" "))
        })
    }
}

fn steps(plan: &Value) -> Vec<&Value> {
    let below = plan["Plans"].as_array().into_iter().flatten().flat_map(steps);
    below.chain([plan]).collect()
}

/// The rows that a step looked at, or its pages if those are more: an index can be read from end
/// to end for one row.
fn work(step: &Value) -> usize {
    let sum = |names: &[&str]| names.iter().filter_map(|name| step[name].as_f64()).sum::<f64>();
    let each_time = sum(&["Actual Rows", "Rows Removed by Filter", "Rows Removed by Join Filter"]);
    // The pages of any other step include those of the steps below it.
    let is_leaf = step["Plans"].is_null() && step["Relation Name"].is_string();
    let pages = if is_leaf { sum(&["Shared Hit Blocks", "Shared Read Blocks"]) } else { 0.0 };
    pages.max(each_time * sum(&["Actual Loops"])) as usize
}

/// The instructions that SQLite's virtual machine has run.
#[derive(Default)]
pub(super) struct Steps(Arc<AtomicUsize>);

impl Steps {
    pub(super) fn pool(&self, url: &str) -> SqlitePool {
        let steps = Arc::clone(&self.0);
        let counting = SqlitePoolOptions::new().after_connect(move |connection, _| {
            let steps = Arc::clone(&steps);
            Box::pin(async move {
                // Reads the schema, which is no call's work.
                sqlx::raw_sql("SELECT * FROM dispatch_state").execute(&mut *connection).await?;
                connection.lock_handle().await?.set_progress_handler(1, move || {
                    steps.fetch_add(1, Relaxed);
                    true
                });
                Ok(())
            })
        });
        counting.connect_lazy(url).unwrap()
    }
}

impl Gauge for Steps {
    fn reset(&self) {
        self.0.store(0, Relaxed);
    }

    fn excess(&self, items: usize) -> Option<String> {
        let steps = self.0.load(Relaxed);
        assert!(steps > 0, "nothing was counted");
        (steps > 2_000 + 250 * items).then(|| format!("{steps} steps"))
    }
}
