//! `--remove-unseen`: removing the nodes that have been silent for a long time.
//!
//! A silence says nothing about a node while no node can be heard. So the database lists the hours
//! in which some node's check-in was stored, and only those count. That covers a server, a database
//! or a network that was down, and a clock that jumped ahead.

use std::{
    sync::Arc,
    time::{Duration, SystemTime},
};

use anyhow::{Context, Result};
use dispatch_queries::{
    Error, Node, NodeId, NodeRegistry,
    tables::{Sql, Tables},
};
use serde_json::{Value, json};
use tokio::time::{sleep, timeout};
use tokio_util::task::AbortOnDropHandle;

use crate::{
    access,
    services::{AtRisk, Services},
    wire::timestamp,
};

const HOUR: Duration = Duration::from_secs(60 * 60);
/// Often enough to meet every hour, and seldom enough for under a statement a minute, also behind
/// a pooler.
const EVERY: Duration = Duration::from_secs(20 * 60);
/// Nodes are being heard if a check-in was stored this lately, which allows for `last_seen`'s lag.
const LATELY: Duration = Duration::from_secs(15 * 60);
/// A removal holds up creates and enrolments, so each commit takes only this many nodes.
const BATCH: usize = 100;

struct Remover {
    registry: NodeRegistry,
    tables: Tables,
    /// The setting, rounded up.
    hours: usize,
    /// The nodes that are due, or will be within two hours.
    at_risk: Arc<AtRisk>,
}

/// What the list of heard hours says.
struct Hours {
    /// Counted from 1970.
    present: i64,
    is_present_listed: bool,
    /// A node is due if it was last seen before this time. `None` until enough hours are listed.
    due_before: Option<SystemTime>,
    at_risk_before: Option<SystemTime>,
}

/// What one round has found.
struct Survey {
    hours: Hours,
    are_nodes_heard: bool,
    due: Vec<NodeId>,
}

/// Removes nodes until the handle is dropped. It returns once it knows the nodes at risk, so that
/// none of them is served before then.
pub(super) async fn start(
    services: &Services,
    silence: Option<Duration>,
) -> Result<Option<AbortOnDropHandle<()>>> {
    let Some((silence, at_risk)) = silence.zip(services.at_risk.clone()) else { return Ok(None) };
    let hours = silence.as_secs().div_ceil(HOUR.as_secs()) as usize;
    let remover = Remover {
        registry: services.nodes.clone(),
        tables: Tables::of(services.queries.store()),
        hours,
        at_risk,
    };
    let first = remover.survey().await.context("cannot use --remove-unseen")?;
    if first.hours.due_before.is_none() {
        tracing::info!(hours, "no node is removed before --remove-unseen has run for its time");
    }
    Ok(Some(AbortOnDropHandle::new(tokio::spawn(remover.run(first)))))
}

impl Remover {
    async fn run(self, first: Survey) {
        run_round(self.act(first)).await;
        loop {
            sleep(EVERY).await;
            run_round(async {
                let survey = self.survey().await?;
                self.act(survey).await
            })
            .await;
        }
    }

    /// Also renews `at_risk`.
    async fn survey(&self) -> Result<Survey, Error> {
        let hours = self.read_hours().await?;
        let are_nodes_heard = self.registry.any_seen_within(LATELY).await?;
        let silent = match hours.at_risk_before {
            Some(time) => self.registry.unseen_since(time).await?,
            None => Vec::new(),
        };
        self.at_risk.replace(silent.iter().map(|&(node, _)| node).collect());

        let mut due = Vec::new();
        for (node, last_seen) in silent {
            if hours.due_before.is_some_and(|time| last_seen < time) {
                due.push(node);
            }
        }
        Ok(Survey { hours, are_nodes_heard, due })
    }

    async fn act(&self, survey: Survey) -> Result<(), Error> {
        if !survey.are_nodes_heard {
            return Ok(());
        }
        if let Some(time) = survey.hours.due_before {
            for nodes in survey.due.chunks(BATCH) {
                self.remove(nodes, time).await?;
            }
        }
        if !survey.hours.is_present_listed {
            self.list_hour(survey.hours.present).await?;
        }
        Ok(())
    }

    async fn remove(&self, nodes: &[NodeId], due_before: SystemTime) -> Result<(), Error> {
        let mut transaction = self.tables.begin().await?;
        let removed = self.registry.remove_unseen(&mut transaction, nodes, due_before).await?;
        if !removed.is_empty() {
            let nodes: Vec<_> = removed.iter().map(described).collect();
            access::record_unseen_removal(&mut transaction, &json!({"nodes": nodes})).await?;
        }
        transaction.commit().await?;
        for node in removed {
            tracing::info!(node = %node.id(), "removed a node that was unseen for too long");
        }
        Ok(())
    }

    async fn read_hours(&self) -> Result<Hours, Error> {
        // Hours after the present one come from a clock that has since gone back.
        let sql = Sql::same(
            "WITH clock AS MATERIALIZED (SELECT dispatch_now() / 3600000 AS present)
            SELECT present,
                (SELECT count(*) FROM dispatch_heard_hours WHERE hour = present) AS is_listed,
                (SELECT hour * 3600000 FROM dispatch_heard_hours WHERE hour <= present
                    ORDER BY hour DESC LIMIT 1 OFFSET $1) AS due_before,
                (SELECT hour * 3600000 FROM dispatch_heard_hours WHERE hour <= present
                    ORDER BY hour DESC LIMIT 1 OFFSET $2) AS at_risk_before
            FROM clock",
        );
        // The newest hour may have only just begun, and one more allows for last_seen's lag.
        let due_after = self.hours + 1;
        let at_risk_after = due_after - 2;
        let mut connection = self.tables.read().await?;
        let hours = connection.one(sql.bind(due_after).bind(at_risk_after), |row| {
            Ok(Hours {
                present: row.get("present")?,
                is_present_listed: row.get("is_listed")?,
                due_before: row.optional("due_before")?,
                at_risk_before: row.optional("at_risk_before")?,
            })
        });
        hours.await
    }

    async fn list_hour(&self, hour: i64) -> Result<(), Error> {
        let sql = Sql::same("INSERT INTO dispatch_heard_hours VALUES ($1) ON CONFLICT DO NOTHING");
        let mut transaction = self.tables.begin().await?;
        transaction.execute(sql.bind(hour)).await?;
        transaction.commit().await
    }
}

async fn run_round(round: impl Future<Output = Result<(), Error>>) {
    match timeout(EVERY, round).await {
        Ok(Ok(())) => {}
        Ok(Err(error)) => tracing::warn!(%error, "cannot remove unseen nodes"),
        Err(_) => tracing::warn!("gave up a round of removing unseen nodes"),
    }
}

/// For the audit trail, which outlasts the node's row.
fn described(node: &Node) -> Value {
    json!({
        "id": node.id().get(),
        "host_identifier": node.host_identifier(),
        "hostname": node.hostname(),
        "last_seen": timestamp(node.last_seen()),
    })
}
