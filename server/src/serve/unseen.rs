//! `--remove-unseen`: removing the nodes that have been silent for a long time.
//!
//! A silence says nothing about a node while no node can be heard. So the database lists the hours
//! in which some node's check-in was stored, and only those count. That covers a server, a database
//! or a network that was down, and a clock that jumped ahead.

use std::{sync::Arc, time::Duration};

use anyhow::{Context, Result};
use dispatch_queries::{
    Error, NodeId,
    extension::{Connection, Sql, Tables, registry},
};
use serde_json::{Value, json};
use tokio::time::{sleep, timeout};
use tokio_util::task::AbortOnDropHandle;

use crate::{access, nodes::AtRisk, services::Services, tables, wire::timestamp};

const HOUR: Duration = Duration::from_secs(60 * 60);
/// Often enough to meet every hour, and seldom enough for under a statement a minute, also behind
/// a pooler.
const EVERY: Duration = Duration::from_secs(20 * 60);
/// A removal holds up creates and enrolments, so each commit takes only this many nodes.
const BATCH: usize = 100;

struct Remover {
    tables: Tables,
    /// The setting, rounded up.
    hours: usize,
    /// The nodes that are due, or will be within two hours.
    at_risk: Arc<AtRisk>,
}

/// How things stand.
struct Look {
    /// The present hour, if a check-in has been stored lately.
    heard_hour: Option<i64>,
    is_listed: bool,
    /// A node is due if it was last seen before this time. `None` until enough hours are listed.
    due_before: Option<i64>,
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
    let remover = Remover { tables: Tables::of(services.queries.store()), hours, at_risk };
    let first = tables::required(remover.look().await).context("cannot use --remove-unseen")?;
    if first.due_before.is_none() {
        tracing::info!(hours, "no node is removed before --remove-unseen has run for its time");
    }
    Ok(Some(AbortOnDropHandle::new(tokio::spawn(remover.run(first)))))
}

impl Remover {
    async fn run(self, first: Look) {
        let mut first = Some(first);
        loop {
            let round = async {
                match first.take() {
                    Some(look) => self.act(look).await,
                    None => self.act(self.look().await?).await,
                }
            };
            match timeout(EVERY, round).await {
                Ok(Ok(())) => {}
                Ok(Err(error)) => tracing::warn!(%error, "cannot remove unseen nodes"),
                Err(_) => tracing::warn!("gave up a round of removing unseen nodes"),
            }
            sleep(EVERY).await;
        }
    }

    /// Also renews `at_risk`.
    async fn look(&self) -> Result<Look, Error> {
        // An enrolment also sets last_seen, but does not show that check-ins are being stored.
        // Hours after the present one come from a clock that has since gone back.
        macro_rules! look {
            ($now:literal, $index:literal) => {
                concat!(
                    "WITH clock AS MATERIALIZED (SELECT ", $now, " AS now)
                    SELECT (SELECT now / 3600000 FROM dispatch_nodes ", $index, "
                            WHERE last_seen BETWEEN now - 900000 AND now + 60000
                            AND last_seen > enrolled_at LIMIT 1) AS heard_hour,
                        (SELECT count(*) FROM dispatch_heard_hours WHERE hour = now / 3600000)
                            AS is_listed,
                        (SELECT hour * 3600000 FROM dispatch_heard_hours WHERE hour <= now / 3600000
                            ORDER BY hour DESC LIMIT 1 OFFSET $1) AS due_before,
                        (SELECT hour * 3600000 FROM dispatch_heard_hours WHERE hour <= now / 3600000
                            ORDER BY hour DESC LIMIT 1 OFFSET $2) AS at_risk_before
                    FROM clock"
                )
            };
        }
        let sql = Sql {
            postgres: look!("dispatch_now()", ""),
            sqlite: look!(
                "(SELECT now FROM dispatch_clock)",
                "INDEXED BY dispatch_nodes_by_sighting"
            ),
        };
        // The newest hour may have only just begun, and one more allows for last_seen's lag.
        let sql = sql.bind(self.hours + 1).bind(self.hours - 1);
        let mut connection = self.tables.read().await?;
        let look = connection.one(sql, |row| {
            let look = Look {
                heard_hour: row.optional("heard_hour")?,
                is_listed: row.get("is_listed")?,
                due_before: row.optional("due_before")?,
                due: Vec::new(),
            };
            Ok((look, row.optional::<i64>("at_risk_before")?))
        });
        let (mut look, at_risk_before) = look.await?;
        let at_risk = match at_risk_before {
            Some(time) => last_seen_before(&mut connection, time).await?,
            None => Vec::new(),
        };
        self.at_risk.replace(at_risk.iter().map(|&(node, _)| node).collect());
        let due = at_risk.into_iter().filter(|&(_, seen)| Some(seen) < look.due_before);
        look.due = due.map(|(node, _)| node).collect();
        Ok(look)
    }

    async fn act(&self, look: Look) -> Result<(), Error> {
        let Some(hour) = look.heard_hour else { return Ok(()) };
        if let Some(time) = look.due_before {
            for nodes in look.due.chunks(BATCH) {
                self.remove(nodes, time).await?;
            }
        }
        if !look.is_listed {
            let sql =
                Sql::same("INSERT INTO dispatch_heard_hours VALUES ($1) ON CONFLICT DO NOTHING");
            let mut transaction = self.tables.begin().await?;
            transaction.execute(sql.bind(hour)).await?;
            transaction.commit().await?;
        }
        Ok(())
    }

    /// Looks again under each row's lock, since a node may have come back meanwhile.
    async fn remove(&self, nodes: &[NodeId], seen_before: i64) -> Result<(), Error> {
        let still_due = Sql {
            postgres: "SELECT id FROM dispatch_nodes WHERE id = ANY($1) AND last_seen < $2 FOR UPDATE",
            sqlite: "SELECT node.id FROM json_each($1) given CROSS JOIN dispatch_nodes node
                WHERE node.id = given.value AND last_seen < $2",
        };
        let mut transaction = self.tables.begin().await?;
        let still_due = still_due.bind(nodes).bind(seen_before);
        let removed = registry::remove_chosen(&mut transaction, still_due).await?;
        if !removed.is_empty() {
            let nodes = described(&mut transaction, &removed).await?;
            access::record_unseen_removal(&mut transaction, &json!({"nodes": nodes})).await?;
        }
        transaction.commit().await?;
        for node in removed {
            tracing::info!(%node, "removed a node that was unseen for too long");
        }
        Ok(())
    }
}

/// For the trail, which outlasts the nodes' rows.
async fn described(connection: &mut Connection<'_>, nodes: &[NodeId]) -> Result<Vec<Value>, Error> {
    let sql = Sql {
        postgres: "SELECT id, host_identifier, hostname, last_seen FROM dispatch_nodes
            WHERE id = ANY($1)",
        sqlite: "SELECT node.id, host_identifier, hostname, last_seen
            FROM json_each($1) given CROSS JOIN dispatch_nodes node WHERE node.id = given.value",
    };
    let nodes = connection.all(sql.bind(nodes), |row| {
        Ok(json!({
            "id": row.get::<i64>("id")?,
            "host_identifier": row.get::<String>("host_identifier")?,
            "hostname": row.get::<String>("hostname")?,
            "last_seen": timestamp(row.get("last_seen")?),
        }))
    });
    nodes.await
}

/// The enrolled nodes that were last seen before this time, each with when.
async fn last_seen_before(
    connection: &mut Connection<'_>,
    time: i64,
) -> Result<Vec<(NodeId, i64)>, Error> {
    // With only one bound, PostgreSQL expects a third of the rows, and reads them all.
    let sql = Sql {
        postgres: "SELECT id, last_seen FROM dispatch_nodes
            WHERE last_seen BETWEEN 0 AND $1 - 1 AND key_hash IS NOT NULL ORDER BY id, last_seen",
        sqlite: "SELECT id, last_seen FROM dispatch_nodes INDEXED BY dispatch_nodes_by_sighting
            WHERE last_seen BETWEEN 0 AND $1 - 1 AND key_hash IS NOT NULL ORDER BY id",
    };
    connection.all(sql.bind(time), |row| Ok((row.get("id")?, row.get("last_seen")?))).await
}
