//! Fleets of up to a million nodes that really poll every 60 s, on PostgreSQL.
//!
//! `cargo bench --bench scale` runs every size on both backends, in about half an hour.
//! `cargo bench --bench scale -- redis 100000` runs one.

mod fleet;
mod gauges;
mod scenario;

use std::{
    env,
    process::{Command, Stdio},
};

use dispatch_tests::measure::{arguments, machine};

#[tokio::main]
async fn main() {
    match &arguments()[..] {
        [] => run_all(),
        [backend, nodes] => scenario::run(backend, nodes.parse().expect("a number of nodes")).await,
        _ => panic!("give no arguments, or `moka` or `redis` and a number of nodes"),
    }
}

/// Each run has a process, so that its memory and processor time are its own.
fn run_all() {
    println!("{}", machine::description());
    let small = ["moka 10000", "redis 10000", "moka 100000", "redis 100000"];
    for at_once in [&small[..], &["moka 1000000"], &["redis 1000000"]] {
        let start = |run: &&str| {
            let mut command = Command::new(env::current_exe().unwrap());
            command.args(run.split(' ')).stdout(Stdio::piped()).spawn().unwrap()
        };
        for run in at_once.iter().map(start).collect::<Vec<_>>() {
            let output = run.wait_with_output().unwrap();
            print!("{}", String::from_utf8_lossy(&output.stdout));
            assert!(output.status.success(), "a run failed");
        }
    }
}
