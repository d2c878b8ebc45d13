//! `simulate --url`: a fleet of simulated agents against a running server.

use std::{
    io::{self, Write},
    path::PathBuf,
    process::ExitCode,
    sync::Arc,
    time::Duration,
};

use anyhow::{Result, ensure};
use humantime::format_duration;
use indicatif::HumanCount;
use secrecy::SecretString;
use serde::Serialize;
use tokio::{
    sync::Semaphore,
    task::JoinSet,
    time::{Instant, sleep, sleep_until},
};

use super::{
    agent::Agent,
    latency,
    machine::Machine,
    pace::{MAX_IN_FLIGHT, TOLERATED_DELAY},
    rhythm::HOLD,
    server::{Fault, Server},
};
use crate::{
    data_dir::DataDir,
    interrupt::Interrupt,
    limits,
    output::{self, counted, table::Table},
    remote::Remote,
};

#[derive(Debug, clap::Args)]
pub(super) struct ServerArgs {
    /// Enrol the nodes with this server and answer its queries, in real time. With no URL, the
    /// server that last started in the data folder
    #[arg(long, conflicts_with_all = [
        "speed", "cache", "cache_file", "cache_ca", "database", "database_file",
        "transaction_pooling",
    ])]
    url: Option<Option<String>>,

    /// Have the server hold each read until there is a query, as agents do with the flags of
    /// `agent-files --live`
    #[arg(long, requires = "url")]
    live: bool,

    /// The enrol secret [default: the data folder's]
    #[arg(long, env = "QDISPATCH_ENROLL_SECRET", hide_env_values = true, value_name = "SECRET")]
    enroll_secret: Option<SecretString>,

    /// A file that holds the enrol secret
    #[arg(long, env = "QDISPATCH_ENROLL_SECRET_FILE", value_name = "FILE")]
    enroll_secret_file: Option<PathBuf>,

    /// The CA to trust, as PEM [default: the data folder's, or the system's]
    #[arg(long, env = "QDISPATCH_CA", value_name = "FILE")]
    ca: Option<PathBuf>,

    #[command(flatten)]
    data_dir: DataDir,
}

impl ServerArgs {
    /// The server to drive, if `--url` was given.
    pub(super) fn find(&self) -> Result<Option<Server>> {
        let Some(url) = &self.url else { return Ok(None) };
        let remote = Remote::find(url.as_deref(), self.ca.as_deref(), &self.data_dir)?;
        let value = &self.enroll_secret;
        let file = &self.enroll_secret_file;
        let secret =
            remote.secret("--enroll-secret", value, file, &self.data_dir.enroll_secret())?;
        Server::new(remote, secret, self.live).map(Some)
    }
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Load {
    pub(super) nodes: u32,
    pub(super) interval: Duration,
    /// `None` runs until interrupted.
    pub(super) duration: Option<Duration>,
}

impl Load {
    /// The time over which the agents start. A large live fleet takes up to a whole hold, or all
    /// its reads would end together for ever.
    fn ramp(&self, live: bool) -> Duration {
        const BETWEEN_LIVE_STARTS: Duration = Duration::from_millis(3);
        let spaced = (BETWEEN_LIVE_STARTS * self.nodes).clamp(self.interval, self.interval + HOLD);
        if live { spaced } else { self.interval }
    }
}

pub(super) async fn run(mut server: Server, load: Load, json: bool) -> Result<ExitCode> {
    if server.live {
        let fitting = limits::connections(Some(load.nodes))?;
        ensure!(
            fitting >= load.nodes as usize,
            "each live node keeps a connection open, and the limit on open files allows {fitting}: \
            lower --nodes, or raise `ulimit -n`"
        );
    }
    // One enrols alone, so that a wrong URL, CA or secret is an error and not an outage.
    let mut first = Agent::new(Machine(1));
    first.key(&server).await.map_err(Fault::in_enrolling)?;
    server.learn_what_it_offers().await;
    let interrupt = Interrupt::catch()?;
    interrupt.exit_on_second();
    output::note(format_args!(
        "Running {} against {}, each {} {}. Ctrl-C stops.\n\
        Once they have enrolled, try this in another terminal:\n  \
        qdispatch query run \"SELECT * FROM uptime\" --all --wait",
        counted(load.nodes.into(), "simulated node"),
        server.remote.url(),
        if server.live { "holding a read and then sleeping for" } else { "checking in every" },
        format_duration(load.interval),
    ));

    let server = Arc::new(server);
    let turns = Arc::new(Semaphore::new(MAX_IN_FLIGHT));
    let began = Instant::now();
    let mut agents = JoinSet::new();
    let ramp = load.ramp(server.live);
    let others = (2..=load.nodes).map(|number| Agent::new(Machine(number)));
    for (agent, place) in [first].into_iter().chain(others).zip(0..) {
        let due = began + ramp.mul_f64(f64::from(place) / f64::from(load.nodes));
        agents.spawn(take_turns(
            agent,
            due,
            load.interval,
            Arc::clone(&server),
            Arc::clone(&turns),
        ));
    }
    tokio::select! {
        Some(refused) = agents.join_next() => return Err(refused?.in_enrolling()),
        () = interrupt.first() => {}
        () = sleep(load.duration.unwrap_or_default()), if load.duration.is_some() => {}
        () = show_progress(&server) => {}
    }
    agents.shutdown().await;

    let summary = Summary::new(&server, load, began.elapsed());
    let mut out = output::stdout();
    if json {
        output::write_json(&mut out, &summary)?;
    } else {
        summary.write(&mut out)?;
    }
    out.flush()?;
    Ok(ExitCode::SUCCESS)
}

/// Takes turns until the enrol secret is refused.
async fn take_turns(
    mut agent: Agent<Machine>,
    mut due: Instant,
    interval: Duration,
    server: Arc<Server>,
    turns: Arc<Semaphore>,
) -> Fault {
    loop {
        sleep_until(due).await;
        let turn = turns.acquire().await;
        let delay = due.elapsed();
        let outcome = async {
            agent.key(&server).await?;
            // A held read is idle, so it leaves its turn to another agent.
            let _turn = (!server.live).then_some(turn);
            agent.take_turn(&server).await
        }
        .await;
        let mut tally = server.tally();
        tally.worst_delay = tally.worst_delay.max(delay);
        match outcome {
            Ok(()) => {}
            Err(Fault::Passing(cause)) => {
                tally.failures += 1;
                tally.last_failure = cause;
            }
            Err(refused) => return refused,
        }
        // osqueryd sleeps for a whole interval, however long its turn took.
        due = Instant::now() + agent.rhythm.pause(interval);
    }
}

/// Keeps a line of counts up to date, and warns of each new kind of failure. It never returns.
async fn show_progress(server: &Server) {
    let progress = output::progress(0, "{spinner} {msg}");
    let mut warned_of = String::new();
    loop {
        let failure = {
            let tally = server.tally();
            progress.set_message(format!(
                "{}, {}, {}",
                counted(tally.enrollments, "enrolment"),
                counted(tally.latencies.count(), "check-in"),
                counted(tally.results, "result"),
            ));
            tally.last_failure.clone()
        };
        progress.tick();
        if failure != warned_of {
            progress.suspend(|| output::note(format_args!("warning: {failure}; trying again")));
            warned_of = failure;
        }
        sleep(Duration::from_millis(250)).await;
    }
}

#[derive(Debug, Serialize)]
struct Summary {
    nodes: u32,
    live: bool,
    interval_seconds: f64,
    duration_seconds: f64,
    enrollments: u64,
    check_ins: u64,
    queries: u64,
    results: u64,
    failures: u64,
    p50_microseconds: Option<f64>,
    p99_microseconds: Option<f64>,
    worst_delay_seconds: f64,
    kept_up: bool,
}

impl Summary {
    fn new(server: &Server, load: Load, elapsed: Duration) -> Self {
        let tally = server.tally();
        // How long a read was held says nothing of the server's speed.
        let latency = |percent| tally.latencies.percentile(percent).filter(|_| !server.live);
        Self {
            nodes: load.nodes,
            live: server.live,
            interval_seconds: load.interval.as_secs_f64(),
            duration_seconds: elapsed.as_secs_f64(),
            enrollments: tally.enrollments,
            check_ins: tally.latencies.count(),
            queries: tally.queries,
            results: tally.results,
            failures: tally.failures,
            p50_microseconds: latency(50),
            p99_microseconds: latency(99),
            worst_delay_seconds: tally.worst_delay.as_secs_f64(),
            kept_up: tally.worst_delay <= load.interval.mul_f64(TOLERATED_DELAY),
        }
    }

    fn write(&self, out: &mut impl Write) -> io::Result<()> {
        let mut table = Table::of_figures();
        for (label, count) in [
            ("enrolments", self.enrollments),
            ("check-ins", self.check_ins),
            ("queries received", self.queries),
            ("results acknowledged", self.results),
            ("failed requests", self.failures),
        ] {
            table.push([label, &HumanCount(count).to_string()]);
        }
        if !self.live {
            table.push(["check-in latency, p50", &latency::shown(self.p50_microseconds)]);
            table.push(["check-in latency, p99", &latency::shown(self.p99_microseconds)]);
        }
        table.write(out)?;
        if !self.kept_up {
            let delay = self.worst_delay_seconds;
            writeln!(out, "\nThe run did not keep up: check-ins began up to {delay:.3} s late.")?;
        }
        Ok(())
    }
}
