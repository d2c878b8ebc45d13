//! What happened before the demo's user came, so that no screen is empty.

use anyhow::{Context, Result, ensure};
use dispatch_queries::extension::{Sql, Tables};
use secrecy::{ExposeSecret, SecretString};
use serde_json::{Value, json};

use super::members::{self, Temper};
use crate::{remote::Remote, services::Services};

const PORTS: &str = "SELECT p.name, l.address, l.port\n\
    FROM listening_ports l JOIN processes p USING (pid)\n\
    ORDER BY l.port;";
const HUNT: &str = "-- Programs that run although their file has been deleted\n\
    SELECT p.pid, p.name, p.path, s.remote_address, s.remote_port\n\
    FROM processes p LEFT JOIN process_open_sockets s USING (pid)\n\
    WHERE p.on_disk = 0;";

/// The fleet must have enrolled.
pub(super) async fn make(services: &Services, remote: &Remote, admin: &SecretString) -> Result<()> {
    describe_nodes(services).await.context("cannot tag the demo's nodes")?;

    let http = remote.client()?.build()?;
    let post = async |token: &str, path: &str, body: Value| {
        let url = remote.route(["api", "v1"].into_iter().chain(path.split('/')));
        let reply = http.post(url).bearer_auth(token).json(&body).send().await?;
        let (status, reply) = (reply.status(), reply.json::<Value>().await?);
        ensure!(status.is_success(), "cannot make the demo's {path}: {}", reply["error"]);
        Ok(reply)
    };
    let text = |reply: &Value, field: &str| reply[field].as_str().unwrap_or_default().to_owned();

    let admin = admin.expose_secret();
    post(admin, "tokens", json!({"name": "dashboard", "role": "read"})).await?;
    let on_call = post(admin, "tokens", json!({"name": "on-call", "role": "run"})).await?;
    let on_call = text(&on_call, "token");
    post(admin, "carves", json!({"path": "/etc/hosts", "tag_list": ["database"]})).await?;

    let regretted = json!({"query": "SELECT * FROM processes;", "all": true});
    let regretted = text(&post(&on_call, "queries", regretted).await?, "id");
    post(&on_call, &format!("queries/{regretted}/cancel"), json!({})).await?;
    for query in [
        json!({"query": "SELECT name, version FROM os_version;", "all": true, "expires_in": 40}),
        json!({"query": "SELECT name, encrypted FROM disk_encryption;", "platform_list": ["darwin"]}),
        json!({"query": PORTS, "tag_list": ["web"]}),
        json!({"query": HUNT, "all": true}),
    ] {
        post(&on_call, "queries", query).await?;
    }
    Ok(())
}

/// Straight into the tables: one commit for all the tags, and no route can set a time in the past.
async fn describe_nodes(services: &Services) -> Result<()> {
    let tag = Sql::same(
        "INSERT INTO dispatch_tags (tag, node_id)
        SELECT $1, id FROM dispatch_nodes WHERE folded_hostname = $2",
    );
    let age = Sql::same(
        "UPDATE dispatch_nodes SET last_seen = last_seen - $1, enrolled_at = enrolled_at - 2 * $1
        WHERE folded_hostname = $2",
    );
    let tables = Tables::of(services.queries.store());
    let mut transaction = tables.begin().await?;
    for member in members::all() {
        for name in member.tags {
            transaction.execute(tag.bind(name).bind(&*member.hostname)).await?;
        }
        if let Temper::Offline(ago) = member.temper {
            transaction.execute(age.bind(ago).bind(&*member.hostname)).await?;
        }
    }
    Ok(transaction.commit().await?)
}
