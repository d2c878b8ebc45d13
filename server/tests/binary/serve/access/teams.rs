//! A team's token, on every route. All that lies outside the team has "zebra" in its name.

use std::fs;

use dispatch_tests::{ScratchDatabase, eventually};
use reqwest::Method;
use serde_json::{Value, json};
use tempfile::TempDir;

use super::assert_has;
use crate::{
    harness::{Server, Upload, send},
    serve::column,
};

dispatch_tests::on_both_databases!(every_route_holds_a_team_to_its_nodes);

/// The nodes are 1 `zebra-1`, 2 `till`, 3 `zebra-2`, 4 `kiosk`, and 5 `gone`, which is removed.
struct Team {
    server: Server,
    token: String,
    /// Someone else's query and carve, for every node.
    spanning: Work,
    /// The same, for `zebra-1` alone.
    foreign: Work,
    _config: TempDir,
}

#[derive(Default)]
struct Work {
    query: String,
    carve: String,
}

async fn every_route_holds_a_team_to_its_nodes(database: ScratchDatabase) {
    let team = Team::start(&database).await;
    let document = team.server.get("/openapi.json").await;
    let mut routes = Vec::new();
    for (path, operations) in document["paths"].as_object().unwrap() {
        let Some(path) = path.strip_prefix("/api/v1") else { continue };
        routes.extend(
            operations.as_object().unwrap().keys().map(|method| format!("{method} {path}")),
        );
    }
    let (reads, changes): (Vec<_>, Vec<_>) = routes.iter().partition(|it| it.starts_with("get "));

    let before = team.what_is_not_its_own().await;
    for route in reads {
        Box::pin(team.check_read(route)).await;
    }
    for route in changes {
        Box::pin(team.check_change(route)).await;
    }
    assert_eq!(team.what_is_not_its_own().await, before);
    team.check_that_it_follows_the_tags().await;
}

impl Team {
    async fn start(database: &ScratchDatabase) -> Self {
        let config = TempDir::new().unwrap();
        fs::create_dir(config.path().join("tags")).unwrap();
        fs::write(config.path().join("default.json"), "{}").unwrap();
        fs::write(config.path().join("tags/vault.json"), r#"{"options": {"a": "zebra"}}"#).unwrap();
        let folder = config.path().to_str().unwrap();
        let flags = ["--plain-http", "--database", database.url(), "--agent-config", folder];
        let server = Server::start(&[&flags[..], &["--max-staleness", "500ms"]].concat()).await;

        let windows = json!({"host_identifier": "zebra-1", "platform_type": "2"});
        let zebra = server.enroll_with(windows).await;
        let till = server.enroll("till").await;
        for name in ["zebra-2", "kiosk", "gone"] {
            server.enroll(name).await;
        }
        for (node, tag) in [
            ("zebra-1", "zebras"),
            ("zebra-1", "prod"),
            ("till", "shops"),
            ("till", "prod"),
            ("kiosk", "shops"),
            ("kiosk", "kiosks"),
            ("gone", "kiosks"),
        ] {
            server.tag(node, tag).await;
        }

        let [mut spanning, mut foreign] = [Work::default(), Work::default()];
        for (work, text, mut request) in [
            (&mut spanning, "any", json!({"all": true, "not_tags": ["zebra-typo"]})),
            (&mut foreign, "zebra", json!({"host_list": ["zebra-1"]})),
        ] {
            let mut carve = request.clone();
            carve["path"] = format!("/{text}").into();
            work.carve = id(&send_as_admin(&server, "/carves", carve).await);
            request["query"] = format!("SELECT '{text}' AS v").into();
            work.query = server.create(request).await;
        }
        for (agent, name) in [(&zebra, "zebra"), (&till, "till")] {
            agent.answer(&server, &spanning.query, json!([{"v": name}, {"v": "both"}])).await;
            agent.schedule(&server, &spanning.carve, name).await;
            Upload::new(name, 10, 10).send(&server, agent).await;
        }
        assert_eq!(send(server.api(Method::DELETE, "/nodes/5")).await.0, 204);
        let carve = format!("/carves/{}", spanning.carve);
        eventually("the archives", async || server.get(&carve).await["done"] == 2).await;

        let mut token = String::new();
        for (name, tags) in [("zebra-team", ["zebras", "spare"]), ("team", [" Shops", "kiosks"])] {
            let request = json!({"name": name, "role": "admin", "tag_list": tags});
            let made = send_as_admin(&server, "/tokens", request).await;
            token = made["token"].as_str().unwrap().to_owned();
        }
        Self { server, token, spanning, foreign, _config: config }
    }

    async fn check_read(&self, route: &str) {
        let Self { spanning, foreign, .. } = self;
        let template = route.trim_start_matches("get ");
        let pick = |work: &Work| {
            let id = if template.starts_with("/carves") { &work.carve } else { &work.query };
            template.replace("{id}", id)
        };
        let (path, foreign_path) = match template.starts_with("/nodes/") {
            true => (template.replace("{id}", "2"), template.replace("{id}", "1")),
            false => (pick(spanning), pick(foreign)),
        };
        let parameters = match template {
            "/queries/{id}/counts" => "?by=v",
            "/queries/{id}/counts/nodes" => "?by=v&value=both",
            _ => "",
        };
        let path = path + parameters;
        if template.contains('{') {
            let foreign_path = foreign_path.replace("{node_id}", "1") + parameters;
            assert_eq!(self.send(Method::GET, &foreign_path, json!(null)).await.0, 404, "{route}");
        }
        let narrowed = json!({"expected": 3, "succeeded": 1, "failed": 1, "target": null});

        match template {
            "/openapi.json" => assert!(self.get(&path).await["paths"].is_object()),
            "/whoami" => assert_eq!(self.get(&path).await["tag_list"], json!(["kiosks", "shops"])),
            "/stats" => {
                let stats = self.get(&path).await;
                assert_has(&stats, json!({"database_statements": null, "held_reads": null}));
                assert!(stats["check_ins"].as_object().unwrap().values().all(Value::is_null));
            }
            "/tokens" => assert_eq!(self.each(&path, "name").await, ["team"]),
            "/audit" => {
                self.get(&format!("/queries/{}/results", spanning.query)).await;
                let names = self.each(&path, "token_name").await;
                assert!(!names.is_empty() && names.iter().all(|name| name == "team"), "{names:?}");
            }

            "/nodes" => {
                for filter in ["", "?search=i", "?platform=posix", "?seen_within=60", "?tag=shops"]
                {
                    assert_eq!(
                        self.each(&format!("/nodes{filter}"), "id").await,
                        [2, 4],
                        "{filter}"
                    );
                }
                assert_eq!(self.each("/nodes?tag=prod", "id").await, [2]);
                assert!(self.each("/nodes?search=zebra", "id").await.is_empty());
                for filter in
                    ["host=zebra-1", "host=1", "host=id:1", "tag=zebras", "platform=windows"]
                {
                    let found = self.get(&format!("/nodes?{filter}")).await;
                    assert_eq!(found["items"], json!([]), "{filter}");
                    let nearest = found["unmatched"][0].get("nearest").expect(filter).to_string();
                    assert!(
                        !nearest.contains("zebra") && !nearest.contains("windows"),
                        "{nearest}"
                    );
                }
            }
            "/nodes/{id}" => assert_eq!(self.get(&path).await["host_identifier"], "till"),
            "/nodes/{id}/config" => assert!(self.get(&path).await.is_object()),
            "/nodes/{id}/queries" => assert_has(&self.get(&path).await["items"][0], narrowed),
            "/platforms" => {
                assert_eq!(
                    self.get(&path).await["items"],
                    json!([{"platform": "linux", "nodes": 2}])
                );
            }
            "/tags" => {
                assert_eq!(self.each(&path, "tag").await, ["kiosks", "prod", "shops"]);
                assert_eq!(self.each(&path, "nodes").await, [1, 1, 2]);
            }

            "/queries" => {
                assert_eq!(self.each(&path, "id").await, [&*spanning.query, &*spanning.carve]);
                assert_has(&self.get(&path).await["items"][0], narrowed);
                assert_has(
                    &self.get("/queries?search=zebra").await,
                    json!({"items": [], "next": null}),
                );
            }
            "/queries/{id}" => assert_has(&self.get(&path).await, narrowed),
            "/queries/{id}/pending" => assert_eq!(self.each(&path, "node_id").await, [4]),
            "/queries/{id}/results" => {
                assert_eq!(self.each(&path, "host_identifier").await, ["till", "gone"]);
                assert_eq!(self.each(&format!("{path}?only=rows"), "node_id").await, [2]);
                assert_eq!(self.each(&format!("{path}?only=failed"), "node_id").await, [5]);
            }
            "/queries/{id}/counts" => {
                let counts = self.get(&path).await;
                assert_has(&counts, json!({"expected": 3, "counted": 1, "distinct": 2}));
                assert_has(&counts["items"][0], json!({"values": ["both"], "node_ids": [2]}));
            }
            "/queries/{id}/counts/nodes" => assert_eq!(self.each(&path, "node_id").await, [2]),

            "/carves" => {
                assert_eq!(self.each(&path, "id").await, [&*spanning.carve]);
                assert_eq!(self.each(&path, "expected").await, [3]);
            }
            "/carves/{id}" => {
                let counts = json!({"expected": 3, "done": 1, "failed": 1, "waiting": 1});
                assert_has(&self.get(&path).await, counts);
            }
            "/carves/{id}/nodes" => assert_eq!(self.each(&path, "node_id").await, [2, 4, 5]),
            "/carves/{id}/nodes/{node_id}/archive" => {
                for (node, status) in [("1", 404), ("2", 200)] {
                    let path = path.replace("{node_id}", node);
                    let reply = self.server.api_as(&self.token, Method::GET, &path).send().await;
                    assert_eq!(reply.unwrap().status(), status);
                }
            }
            _ => panic!("say here how {route} holds a team's token to its nodes"),
        }
    }

    async fn check_change(&self, route: &str) {
        let (method, template) = route.split_once(' ').unwrap();
        let method: Method = method.to_uppercase().parse().unwrap();
        let send = async |path: &str, body| self.send(method.clone(), path, body).await;
        let status = async |path: &str| send(path, json!(null)).await.0;
        let with = |id: &str| template.replace("{id}", id);
        // Tags that another team has, that only its token has, and that have a config.
        let others_tags = ["prod", "zebras", "spare", "vault"];

        match route {
            "post /targets" => {
                for (target, count) in [
                    (json!({"all": true}), 2),
                    (json!({"not_tags": ["kiosks"]}), 1),
                    (json!({"tag_list": ["prod", "zebras"]}), 1),
                    (json!({"platform_list": ["windows"]}), 0),
                ] {
                    assert_eq!(send(template, target).await.1["count"], count);
                }
                let (_, near) = send(template, json!({"host_list": ["zebr-1"]})).await;
                assert!(near["unmatched"][0]["nearest"].is_string(), "{near}");
            }
            "post /queries" | "post /carves" => {
                let (field, text) = match template {
                    "/queries" => ("query", "SELECT 1"),
                    _ => ("path", "/a"),
                };
                let (_, made) = send(template, json!({field: text, "all": true})).await;
                assert_eq!(
                    self.server.get(&format!("/queries/{}", id(&made))).await["expected"],
                    2
                );
                for host in ["zebra-1", "id:1"] {
                    let request = json!({field: text, "host_list": ["till", host]});
                    assert_eq!(send(template, request).await.0, 422);
                }
            }
            "post /queries/{id}/rerun" => {
                assert_eq!(status(&with(&self.foreign.query)).await, 404);
                let (_, again) = send(&with(&self.spanning.query), json!({})).await;
                let whole = self.server.get(&format!("/queries/{}", id(&again))).await;
                assert_has(&whole, json!({"expected": 2, "target": null}));
            }
            "post /queries/{id}/cancel" | "post /carves/{id}/cancel" | "delete /carves/{id}" => {
                let is_query = template.starts_with("/queries");
                for (work, refusal) in [(&self.foreign, 404), (&self.spanning, 403)] {
                    assert_eq!(status(&with(&work.carve)).await, refusal, "{route}");
                    assert!(!is_query || status(&with(&work.query)).await == refusal);
                }
                // Whoever made it, this reaches only the team's nodes.
                let request = json!({"path": "/a", "tag_list": ["shops"]});
                let own = send_as_admin(&self.server, "/carves", request).await;
                assert!(status(&with(&id(&own))).await < 300, "{route}");
            }

            "delete /nodes/{id}" => {
                assert_eq!(status("/nodes/1").await, 404);
                self.server.enroll("brief").await;
                self.server.tag("brief", "shops").await;
                assert_eq!(status(&self.server.node_path("brief").await).await, 204);
            }
            "put /nodes/{id}/tags/{tag}" | "delete /nodes/{id}/tags/{tag}" => {
                assert_eq!(status("/nodes/1/tags/shops").await, 404);
                for tag in others_tags {
                    assert_eq!(
                        status(&format!("/nodes/2/tags/%20{}", tag.to_uppercase())).await,
                        403
                    );
                }
                assert_eq!(status("/nodes/2/tags/canary").await, 204);
            }
            "post /tags" => {
                let request = json!({"add": ["shops"], "host_list": ["zebra-1"]});
                assert_eq!(send(template, request).await.0, 422);
                for (field, tag) in ["add", "remove"].into_iter().cycle().zip(others_tags) {
                    assert_eq!(send(template, json!({field: [tag], "all": true})).await.0, 403);
                }
                let (_, changed) =
                    send(template, json!({"add": ["shops", "new"], "all": true})).await;
                assert_eq!(changed["count"], 2);
            }

            "post /tokens" => {
                let make = async |name: &str, tags: Value| {
                    send(template, json!({"name": name, "role": "admin", "tag_list": tags})).await
                };
                assert_eq!(
                    make("heir", json!(null)).await.1["tag_list"],
                    json!(["kiosks", "shops"])
                );
                assert_eq!(make("part", json!(["Kiosks"])).await.1["tag_list"], json!(["kiosks"]));
                assert_eq!(make("wider", json!(["shops", "prod"])).await.0, 403);
                assert_eq!(make("empty", json!([])).await.0, 400);
                assert_eq!(make("blank", json!([" "])).await.0, 400);
            }
            "delete /tokens/{name}" => {
                assert_eq!(status("/tokens/zebra-team?cascade=true").await, 404);
                self.send(Method::POST, "/tokens", json!({"name": "brief", "role": "read"})).await;
                assert_eq!(status("/tokens/brief").await, 204);
            }
            _ => panic!("say here how {route} holds a team's token to its nodes"),
        }
    }

    async fn check_that_it_follows_the_tags(&self) {
        let server = &self.server;
        let request = json!({"query": "SELECT 1", "platform_list": ["windows"], "standing": true});
        let standing = id(&self.send(Method::POST, "/queries", request).await.1);
        let newest = self.get("/queries").await["items"][0].take();
        let target = json!({"platform_list": ["windows"]});
        assert_has(&newest, json!({"id": standing, "expected": 0, "target": target}));

        let late =
            server.enroll_with(json!({"host_identifier": "late", "platform_type": "2"})).await;
        server.tag("late", "shops").await;
        eventually("the late node", async || late.offered(server).await.contains(&standing)).await;
        assert_eq!(server.get(&format!("/queries/{standing}")).await["expected"], 1);

        // Someone else's standing query may yet reach other nodes.
        let request = json!({"query": "SELECT 1", "tag_list": ["shops"], "standing": true});
        for (query, status) in [(server.create(request).await, 403), (standing, 200)] {
            let cancel = format!("/queries/{query}/cancel");
            assert_eq!(self.send(Method::POST, &cancel, json!(null)).await.0, status);
        }

        // The one node that had yet to answer leaves the team, so a rerun for such is not its own.
        let request = json!({"remove": ["shops", "kiosks"], "host_list": ["kiosk"]});
        send_as_admin(server, "/tags", request).await;
        let spanning = format!("/queries/{}", self.spanning.query);
        send_as_admin(server, &format!("{spanning}/rerun"), json!({"on": ["unanswered"]})).await;
        assert_eq!(self.get(&spanning).await["reruns"].as_array().unwrap().len(), 1);
        assert_eq!(server.get(&spanning).await["reruns"].as_array().unwrap().len(), 2);
        for path in [spanning, format!("/carves/{}", self.spanning.carve)] {
            assert_has(&self.get(&path).await, json!({"status": "completed", "expected": 2}));
            assert_eq!(server.get(&path).await["status"], "running");
        }
    }

    async fn what_is_not_its_own(&self) -> Vec<Value> {
        let server = &self.server;
        let mut state = vec![server.list("/tokens").await.remove(0)];
        for node in [1, 3] {
            state.push(server.get(&format!("/nodes/{node}")).await["tags"].take());
            let asked = server.list(&format!("/nodes/{node}/queries")).await;
            state.extend(asked.iter().map(|query| json!([query["id"], query["status"]])));
        }
        for work in [&self.spanning, &self.foreign] {
            state.push(server.get(&format!("/carves/{}", work.carve)).await);
        }
        state
    }

    /// No reply may name anything outside the team, unless the request did.
    async fn send(&self, method: Method, path: &str, body: Value) -> (u16, Value) {
        let mut request = self.server.api_as(&self.token, method, path);
        if !body.is_null() {
            request = request.json(&body);
        }
        let (status, reply) = send(request).await;
        let is_echo = format!("{path}{body}").to_lowercase().contains("zebra");
        assert!(is_echo || !reply.to_string().contains("zebra"), "{path}: {reply}");
        (status, reply)
    }

    async fn get(&self, path: &str) -> Value {
        let (status, reply) = self.send(Method::GET, path, json!(null)).await;
        assert_eq!(status, 200, "{path}: {reply}");
        reply
    }

    /// One field of a list's items, read one to a page. No page after the first may be empty.
    async fn each(&self, path: &str, field: &str) -> Vec<Value> {
        let first = format!("{path}{}limit=1", if path.contains('?') { '&' } else { '?' });
        let mut page = self.get(&first).await;
        let mut values = column(page["items"].as_array().unwrap(), field);
        while let Some(next) = page["next"].as_str() {
            page = self.get(&format!("{first}&after={next}")).await;
            assert_eq!(page["items"].as_array().unwrap().len(), 1, "{path}: {page}");
            values.push(page["items"][0][field].take());
        }
        values
    }
}

async fn send_as_admin(server: &Server, path: &str, body: Value) -> Value {
    let (status, reply) = send(server.api(Method::POST, path).json(&body)).await;
    assert!(status < 300, "{reply}");
    reply
}

fn id(made: &Value) -> String {
    made["id"].as_str().unwrap_or_else(|| panic!("{made}")).to_owned()
}
