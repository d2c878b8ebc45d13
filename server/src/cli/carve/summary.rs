//! What a command says last about a carve's nodes.

use std::{cmp::Reverse, collections::BTreeMap, process::ExitCode};

use indicatif::HumanCount;

use crate::{
    cli::{
        listing::host,
        summary::{FAILED_ON_NODES, UNANSWERED},
    },
    output::{self, counted, warn},
    wire::carves::{CarveNode, CarveState},
};

/// Of causes, and of paths that were left out.
const MOST_LINES: usize = 20;
const MOST_HOSTS: usize = 3;

/// Says how many nodes are in each state and what went wrong, and returns the exit status for that.
pub(super) fn summarise(id: &str, nodes: &[CarveNode]) -> ExitCode {
    use CarveState::{Done, Failed, NoSuchFile, Uploading, Waiting};

    let count = |state| nodes.iter().filter(|node| node.state == state).count() as u64;
    let states = [Done, NoSuchFile, Failed, Uploading, Waiting].into_iter();
    let counts = states.filter(|&state| count(state) > 0);
    let counts: Vec<_> =
        counts.map(|state| format!("{} {state}", HumanCount(count(state)))).collect();
    let all = counted(nodes.len() as u64, "node");
    output::note(format_args!("Of {all}: {}.", counts.join(", ")));
    explain(id, nodes, |node| node.error.iter().map(|cause| format!("failed: {cause}")).collect());
    explain(id, nodes, left_out);

    if count(Waiting) + count(Uploading) > 0 {
        output::note(format_args!("To keep waiting: qdispatch carve show {id} --wait"));
        UNANSWERED.into()
    } else if nodes.iter().any(|node| node.state != Done || node.left_out_count > 0) {
        FAILED_ON_NODES.into()
    } else {
        ExitCode::SUCCESS
    }
}

fn left_out(node: &CarveNode) -> Vec<String> {
    let named = node.left_out.iter().map(|it| format!("left out {}: {}", it.path, it.cause));
    let unnamed = node.left_out_count.saturating_sub(node.left_out.len() as u64);
    let more = (unnamed > 0).then(|| format!("left out {unnamed} more: narrow the glob to see"));
    named.chain(more).collect()
}

/// Gives each trouble once, with the nodes that had it, and the commonest first.
fn explain(id: &str, nodes: &[CarveNode], troubles: fn(&CarveNode) -> Vec<String>) {
    let mut hosts = BTreeMap::<_, Vec<_>>::new();
    for node in nodes {
        for trouble in troubles(node) {
            hosts.entry(trouble).or_default().push(host(&node.hostname, &node.host_identifier));
        }
    }
    let mut lines: Vec<_> = hosts.into_iter().collect();
    lines.sort_by_key(|(_, hosts)| Reverse(hosts.len()));
    for (trouble, hosts) in lines.iter().take(MOST_LINES) {
        let mut who = hosts[..hosts.len().min(MOST_HOSTS)].join(", ");
        if hosts.len() > MOST_HOSTS {
            who += &format!(" and {} more", HumanCount((hosts.len() - MOST_HOSTS) as u64));
        }
        warn(format_args!("{who} {trouble}"));
    }
    if lines.len() > MOST_LINES {
        let more = lines.len() - MOST_LINES;
        output::note(format_args!("For {more} more: qdispatch carve show {id} --format jsonl"));
    }
}
