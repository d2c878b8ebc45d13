//! What the benchmarks share: rounds beside a baseline, the report, and its chart.

mod chart;
pub mod machine;
mod meters;
mod ratio;

use std::{
    env, fs,
    iter::StepBy,
    ops::Range,
    path::{Path, PathBuf},
    time::{Duration, Instant},
};

pub use meters::{Counts, Meters};
pub use ratio::{Goal, Ratio};
use tokio::task::JoinSet;

/// Prints ratios as the rows of a Markdown table, and draws them.
#[derive(Debug)]
pub struct Report {
    folder: PathBuf,
}

impl Report {
    /// Prints the table's head. The folder keeps each row's latest result, from any benchmark.
    pub fn start(folder: impl AsRef<Path>) -> Self {
        let folder = folder.as_ref().join("ratios");
        fs::create_dir_all(&folder).expect("a folder for results");
        println!("\n{}\n", machine::description());
        println!("| Work | Ours | Baseline | Ratio (range) | Target |\n|---|--:|--:|--:|---|");
        Self { folder }
    }

    /// Prints and saves one row. Rows are charted in the order of their `position`.
    pub fn add(&self, position: u8, ratio: &Ratio) {
        println!("{ratio}");
        let json = serde_json::to_string(ratio).expect("a ratio is plain data");
        fs::write(self.folder.join(format!("{position:02}.json")), json).expect("room for a row");
    }

    /// Draws every saved row that has a target.
    pub fn finish(self) {
        let files = fs::read_dir(&self.folder).expect("the results").flatten();
        let mut files: Vec<_> = files.map(|file| file.path()).collect();
        files.sort();
        let read = |file| serde_json::from_slice(&fs::read(file).unwrap()).expect("a saved row");
        let ratios: Vec<Ratio> = files.iter().map(read).collect();
        let chart = self.folder.with_extension("svg");
        fs::write(&chart, chart::draw(&ratios)).expect("room for the chart");
        println!("\nChart: {}", chart.display());
    }
}

/// How a row says whether it reached its target.
pub fn verdict(is_met: bool) -> &'static str {
    if is_met { "met" } else { "**missed**" }
}

/// The words after `cargo bench --`, which choose what runs.
pub fn arguments() -> Vec<String> {
    env::args().skip(1).filter(|argument| !argument.starts_with("--")).collect()
}

/// Whether the command line asks for this part, by naming it or by naming none.
pub fn is_wanted(part: &str) -> bool {
    let arguments = arguments();
    arguments.is_empty() || arguments.iter().any(|argument| part.contains(argument))
}

/// Deals the calls `0..calls` out to tasks, and times them all. The tasks share nothing here, so
/// that this adds no contention of its own.
pub async fn time_calls<F>(
    callers: usize,
    calls: usize,
    caller: impl Fn(StepBy<Range<usize>>) -> F,
) -> Duration
where
    F: Future<Output = ()> + Send + 'static,
{
    let began = Instant::now();
    let tasks = (0..callers).map(|first| caller((first..calls).step_by(callers)));
    tasks.collect::<JoinSet<()>>().join_all().await;
    began.elapsed()
}
