//! What happened before the demo's user came, so that no screen is empty.

use std::{
    collections::{BTreeMap, HashMap},
    time::SystemTime,
};

use anyhow::{Context, Result, ensure};
use dispatch_queries::{NodeRegistry, Target};
use secrecy::{ExposeSecret, SecretString};
use serde_json::{Value, json};

use super::members::{self, Member, Temper};
use crate::{remote::Remote, services::Services};

const PORTS: &str = "SELECT p.name, l.address, l.port\n\
    FROM listening_ports l JOIN processes p USING (pid)\n\
    ORDER BY l.port;";
const SYSTEMS: &str = "SELECT name, version FROM os_version;";
const LOGINS: &str = "SELECT * FROM logged_in_users;";
const SOCKETS: &str = "SELECT pid, remote_address, remote_port FROM process_open_sockets;";
const HUNT: &str = "-- Programs that run although their file has been deleted\n\
    SELECT p.pid, p.name, p.path, s.remote_address, s.remote_port\n\
    FROM processes p LEFT JOIN process_open_sockets s USING (pid)\n\
    WHERE p.on_disk = 0;";

/// The fleet must have enrolled.
pub(super) async fn make(services: &Services, remote: &Remote, admin: &SecretString) -> Result<()> {
    describe_nodes(&services.nodes).await.context("cannot tag the demo's nodes")?;

    let http = remote.client()?.build()?;
    let post = async |token: &str, path: &str, body: Value| {
        let url = remote.route(["api", "v1"].into_iter().chain(path.split('/')));
        let reply = http.post(url).bearer_auth(token).json(&body).send().await?;
        let status = reply.status();
        let reply: Value = reply.json().await?;
        ensure!(status.is_success(), "cannot make the demo's {path}: {}", reply["error"]);
        Ok(reply)
    };
    let text = |reply: &Value, field: &str| reply[field].as_str().unwrap_or_default().to_owned();

    let admin = admin.expose_secret();
    post(admin, "tokens", json!({"name": "dashboard", "role": "read"})).await?;
    let on_call = post(admin, "tokens", json!({"name": "on-call", "role": "run"})).await?;
    let on_call = text(&on_call, "token");
    let team = json!({"name": "laptop-team", "role": "admin", "tag_list": ["laptop"]});
    let team = text(&post(admin, "tokens", team).await?, "token");
    post(&team, "tokens", json!({"name": "help-desk", "role": "read"})).await?;
    post(admin, "carves", json!({"path": "/etc/hosts", "tag_list": ["database"]})).await?;

    let regretted = json!({"name": "Logins", "query": LOGINS, "tag_list": ["design"]});
    let regretted = text(&post(&on_call, "queries", regretted).await?, "id");
    post(&on_call, &format!("queries/{regretted}/cancel"), json!({})).await?;
    post(&on_call, &format!("queries/{regretted}/rerun"), json!({"on": ["unanswered"]})).await?;
    // The second suspect is tagged after the query was made, and gets it all the same.
    let mut suspects = members::all().filter(Member::is_compromised).map(|member| member.hostname);
    let mut suspect = || json!({"host_list": [suspects.next()], "add": ["suspect"]});
    post(admin, "tags", suspect()).await?;
    let watch = json!({
        "name": "Whatever is tagged suspect", "query": SOCKETS,
        "tag_list": ["suspect"], "standing": true,
    });
    post(&on_call, "queries", watch).await?;
    post(admin, "tags", suspect()).await?;

    let disks = "SELECT name, encrypted FROM disk_encryption;";
    let disks = json!({"name": "Disk encryption", "query": disks, "platform_list": ["darwin"]});
    post(&team, "queries", disks).await?;
    for query in [
        json!({"name": "Operating systems", "query": SYSTEMS, "all": true, "expires_in": 40}),
        json!({"name": "Open ports", "query": PORTS, "tag_list": ["web"]}),
        json!({"name": "Deleted programs", "query": HUNT, "all": true}),
    ] {
        post(&on_call, "queries", query).await?;
    }
    Ok(())
}

/// Through the registry, because no route can set a time in the past.
async fn describe_nodes(registry: &NodeRegistry) -> Result<()> {
    let ids = registry.resolve(&Target::all()).await?;
    let nodes = registry.find(&ids).await?;
    let by_name: HashMap<_, _> = nodes.iter().map(|node| (node.hostname(), node.id())).collect();

    let now = SystemTime::now();
    let mut by_tag = BTreeMap::<_, Vec<_>>::new();
    for member in members::all() {
        let node = *by_name.get(&*member.hostname).context("a node has not enrolled")?;
        for tag in member.tags {
            by_tag.entry(tag).or_default().push(node);
        }
        if let Temper::Offline(ago) = member.temper {
            registry.backdate(node, now - 2 * ago, now - ago).await?;
        }
    }
    for (tag, nodes) in by_tag {
        registry.retag(&nodes, &[tag], &[]).await?;
    }
    Ok(())
}
