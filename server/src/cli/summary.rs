//! What a command says last about a query's nodes, and its exit status.

use std::process::ExitCode;

use anyhow::Result;
use indicatif::HumanCount;

use super::{api::Api, failures::Failures, listing::host};
use crate::{
    output::{self, counted, text::printable, warn},
    wire::{PendingNode, Query, Status},
};

pub(super) const EXIT_STATUSES: &str = "Exit status, when it prints results: 0 if every node \
    answered with no error, 3 if some did not answer or none was asked, 4 if all answered but some with an error.";
pub(super) const UNANSWERED: u8 = 3;
pub(super) const FAILED_ON_NODES: u8 = 4;

/// How many of the nodes that did not answer are named.
const MOST_NAMED: usize = 50;

/// Says who failed and who is silent, for a command that has printed something else than results.
pub(super) async fn conclude(api: &Api, query: &Query) -> Result<ExitCode> {
    let answered = query.succeeded + query.failed;
    if query.failed > 0 {
        Failures::fetch(api, &query.id).await?.report(&query.id);
    }
    let mut silent = Vec::new();
    if answered < query.expected {
        silent = api.page(&["queries", &query.id, "pending"], None, None, MOST_NAMED).await?.items;
    }
    summarise(query, answered, query.failed, &silent);
    Ok(exit_status(query, answered, query.failed).into())
}

pub(super) fn warn_of_clones(contested: u64) {
    if contested > 0 {
        warn(format_args!(
            "clones seem to share the identifier or key of {}, so one machine answered for several: \
            the whole results, in `--format jsonl`, mark each as `contested`",
            counted(contested, "node")
        ));
    }
}

/// A standing query that has reached no node has not found the fleet clean.
pub(super) fn exit_status(query: &Query, answered: u64, failed: u64) -> u8 {
    if answered < query.expected || query.expected == 0 {
        UNANSWERED
    } else if failed > 0 {
        FAILED_ON_NODES
    } else {
        0
    }
}

pub(super) fn summarise(query: &Query, answered: u64, failed: u64, silent: &[PendingNode]) {
    let errors = match failed {
        0 => String::new(),
        failed => format!(", {} with an error", HumanCount(failed)),
    };
    let expected = counted(query.expected, "node");
    output::note(format_args!("{} of {expected} answered{errors}.", HumanCount(answered)));
    if answered < query.expected {
        name_the_silent(query, answered, silent);
    }
    if query.standing && query.status == Status::Running {
        let end = printable(&query.expires_at);
        output::note(format_args!("The query is standing, so more nodes may get it until {end}."));
    }
    note_reach(query);
    if let Some(newest) = query.reruns.first() {
        output::note(format_args!("It has been run again, last as query {}.", printable(newest)));
    }
}

/// So that "5 of 5" from one team, or on a second try, is not taken for the whole answer.
pub(super) fn note_reach(query: &Query) {
    super::targets::note_team(query.team.as_deref());
    let Some(first) = query.rerun_of.as_deref().map(printable) else { return };
    let kinds: Vec<_> = query.rerun_on.iter().flatten().map(ToString::to_string).collect();
    output::note(match &kinds[..] {
        [] if query.team.is_some() => {
            format!("This is a rerun of query {first}, for those of its nodes that are the team's.")
        }
        [] => format!("This is a rerun of query {first}, for the same nodes."),
        kinds => format!(
            "This is a rerun of query {first}, for only its {} nodes. The others' results are there.",
            kinds.join(" or ")
        ),
    });
}

fn name_the_silent(query: &Query, answered: u64, silent: &[PendingNode]) {
    let id = printable(&query.id);
    let named = &silent[..silent.len().min(MOST_NAMED)];
    for node in named {
        let host = printable(host(&node.hostname, &node.host_identifier));
        output::note(format_args!("No answer from node {}: {host}", node.node_id));
    }
    if answered + (named.len() as u64) < query.expected {
        output::note(format_args!("To list every node that has not: qdispatch query show {id}"));
    }
    output::note(match query.status {
        Status::Running => format!("To keep waiting: qdispatch query results {id} --wait"),
        status => format!("The query is {status}, so no more will answer."),
    });
}
