//! Takes one fleet through each setup in turn, and prints the comparison.

use std::{io::Write, process::ExitCode};

use anyhow::Result;

use super::{
    cache_fault::CacheFault,
    fleet::Plan,
    report::{self, Report},
    scratch::{Database, Scratch},
    trial::{self, Setup, Trial},
};
use crate::{
    interrupt::{INTERRUPTED, Interrupt},
    output,
    settings::backend::Backend,
};

pub(super) async fn run(
    plan: Plan,
    backend: &Backend,
    database: Database,
    json: bool,
) -> Result<ExitCode> {
    let interrupt = Interrupt::catch()?;
    let scratch = Scratch::create(backend, database, plan.node_ids()).await?;
    let database = scratch.database();
    let cache = backend.name();
    let mut out = output::stdout();
    // Nothing returns early from here to the clean-up.
    let trials = async {
        if !json {
            report::write_heading(&mut out, plan, database, cache)?;
            out.flush()?;
        }
        trials(plan, &scratch, &interrupt).await
    };
    let trials = trials.await;
    let removed = scratch.remove().await;

    let Some(trials) = trials? else {
        output::note("Interrupted, so there are no figures.");
        return Ok(INTERRUPTED.into());
    };
    let report = Report::new(plan, database, cache, trials);
    if json {
        output::write_json(&mut out, &report)?;
    } else {
        report.write(&mut out)?;
    }
    out.flush()?;
    Ok(if removed && report.lost_nothing() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

/// Returns `None` if it was interrupted.
async fn trials(
    plan: Plan,
    scratch: &Scratch,
    interrupt: &Interrupt,
) -> Result<Option<Vec<Trial>>> {
    let in_each_setup = 2 * plan.nodes + plan.turns_in(plan.duration);
    let under_faults = plan.turns_in(plan.fault_time()) * CacheFault::ALL.len() as u64;
    let check_ins = in_each_setup * Setup::ALL.len() as u64 + under_faults;
    let progress = output::progress(check_ins, "{bar:30} {percent:>3}%  {msg}");
    let mut trials = Vec::new();
    for setup in Setup::ALL {
        match trial::run(setup, plan, scratch, &progress, interrupt).await? {
            Some(trial) => trials.push(trial),
            None => return Ok(None),
        }
    }
    Ok(Some(trials))
}
