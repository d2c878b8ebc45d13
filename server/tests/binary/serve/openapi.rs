//! The OpenAPI document states what the server enforces. Each probe is made from the document.

use reqwest::Method;
use serde_json::{Value, json};

use crate::harness::{Server, send};

struct Probe {
    server: Server,
    document: Value,
}

impl Probe {
    async fn start() -> Self {
        let server = Server::start(&["--plain-http"]).await;
        server.enroll("a").await;
        server.tag("a", "a").await;
        Self { document: server.get("/openapi.json").await, server }
    }

    fn schema<'a>(&'a self, schema: &'a Value) -> &'a Value {
        schema["$ref"].as_str().map_or(schema, |path| self.document.pointer(&path[1..]).unwrap())
    }

    /// The reply's status. The document must have it, and each field of the reply.
    async fn send(&self, method: &str, template: &str, path: &str, body: String) -> u16 {
        let request = self.server.request(method.to_uppercase().parse().unwrap(), path);
        let request = request.bearer_auth(self.server.api_token()).body(body);
        if template == "/osquery/carve/block" {
            let status = request.send().await.unwrap().status();
            let response = &self.document["paths"][template][method]["responses"][status.as_str()];
            assert!(response["content"]["text/plain"].is_object(), "{response}");
            return status.as_u16();
        }
        let (status, reply) = send(request).await;
        let response = &self.document["paths"][template][method]["responses"][status.to_string()];
        assert!(response.is_object(), "{method} {template} does not list {status}");
        self.assert_describes(&response["content"]["application/json"]["schema"], &reply);
        status
    }

    fn assert_describes(&self, schema: &Value, value: &Value) {
        let schema = self.schema(schema);
        for name in schema["required"].as_array().into_iter().flatten() {
            assert!(value.get(name.as_str().unwrap()).is_some(), "no {name} in {value}");
        }
        for item in value.as_array().into_iter().flatten() {
            self.assert_describes(&schema["items"], item);
        }
        if let (Some(fields), Some(known)) = (value.as_object(), schema.get("properties")) {
            for (name, field) in fields {
                self.assert_describes(known.get(name).expect(name), field);
            }
        }
    }

    async fn create(&self, fields: Value) -> u16 {
        let mut request = json!({"query": "SELECT 1", "host_list": ["a"]});
        let Value::Object(fields) = fields else { panic!("{fields} is not an object") };
        request.as_object_mut().unwrap().extend(fields);
        self.send("post", "/api/v1/queries", "/api/v1/queries", request.to_string()).await
    }
}

/// For each bound in a schema, a value on it and one just past it.
fn bounds(schema: &Value) -> Vec<(Value, Value)> {
    let sized = |keyword: &str, size: i64| match &keyword[3..] {
        "Length" => "a".repeat(size as usize).into(),
        "Items" => (0..size).map(|number| format!("v{number}")).collect(),
        _ => Value::from(size),
    };
    let keywords = ["minimum", "maximum", "minLength", "maxLength", "minItems", "maxItems"];
    let pair = |keyword: &str| {
        let (bound, step) =
            (schema[keyword].as_f64()? as i64, if &keyword[..3] == "min" { -1 } else { 1 });
        Some((sized(keyword, bound), sized(keyword, bound + step)))
    };
    keywords.into_iter().filter_map(pair).collect()
}

#[tokio::test]
async fn a_new_query_is_held_to_its_schema() {
    let probe = Probe::start().await;
    let schema = &probe.document["components"]["schemas"]["CreateQuery"];
    assert_eq!(
        (&schema["required"], &schema["additionalProperties"]),
        (&json!(["query"]), &json!(false))
    );
    assert_eq!(probe.create(json!({"tags": ["a"]})).await, 400);
    let carve = &probe.document["components"]["schemas"]["CreateCarve"];
    assert_eq!(
        (&carve["oneOf"], &carve["additionalProperties"]),
        (&schema["oneOf"], &json!(false))
    );
    for name in schema["properties"].as_object().unwrap().keys() {
        let is_shared = !["query", "standing"].contains(&name.as_str());
        assert_eq!(carve["properties"][name].is_object(), is_shared, "{name}");
    }

    // Any count may be expected.
    let fields = schema["properties"].as_object().unwrap();
    for (name, field) in fields.iter().filter(|(name, _)| *name != "expect_nodes") {
        let bounds = bounds(field);
        assert_eq!(bounds.len(), if field["type"] == "boolean" { 0 } else { 2 }, "{name}");
        // `json!` would copy the value, which may be a very long list.
        let with = |value| Value::from_iter([(name, value)]);
        for (within, past) in bounds {
            assert!([201, 422].contains(&probe.create(with(within)).await), "{name}");
            assert_eq!(probe.create(with(past)).await, 400, "{name}");
        }
        let blank = match (field.get("items"), field.get("minLength")) {
            (Some(value), _) => Some((value, json!([" \n"]))),
            (_, Some(_)) => Some((field, json!(" \n"))),
            _ => None,
        };
        if let Some((text, blank)) = blank {
            assert!(text["pattern"].as_str().unwrap().contains(r"[^\s"), "{name}");
            assert_eq!(probe.create(json!({name: blank})).await, 400, "{name}");
        }
    }

    let [all, lists] = &schema["oneOf"].as_array().unwrap()[..] else { panic!("{schema}") };
    assert_eq!(all["properties"]["all"]["const"], true);
    assert_eq!(probe.create(json!({"host_list": null})).await, 400);
    for list in lists["anyOf"].as_array().unwrap() {
        let name = list["required"][0].as_str().unwrap();
        let with_all = probe.create(json!({"host_list": null, "all": true, name: ["b"]})).await;
        assert_eq!(with_all, if all["properties"][name]["type"] == "null" { 400 } else { 201 });
        let alone = probe.create(json!({"host_list": null, name: ["a", "linux"]})).await;
        assert_eq!(alone, if name.ends_with("_tags") || name == "host_list" { 422 } else { 201 });
    }
}

#[tokio::test]
async fn every_route_holds_to_its_parameters_and_lists_its_statuses() {
    let probe = Probe::start().await;
    // A carve's id is also that of its query.
    let id = probe.server.carve_all().await;
    probe.server.enroll("a").await.answer(&probe.server, &id, json!([{"n": "1"}])).await;
    probe.server.enroll("b").await;

    for (template, operations) in probe.document["paths"].as_object().unwrap() {
        let is_node = template.starts_with("/api/v1/nodes");
        for (method, operation) in operations.as_object().unwrap() {
            let parameters = || operation["parameters"].as_array().into_iter().flatten();
            // With this value for one parameter, and a good one for each of the others.
            let with = async |name: &str, value: &str| {
                let mut path = template.replace(&format!("{{{name}}}"), value);
                for parameter in parameters().filter(|it| it["in"] == "query") {
                    let mark = if path.contains('?') { '&' } else { '?' };
                    match parameter["name"].as_str().unwrap() {
                        given if given == name => path += &format!("{mark}{name}={value}"),
                        other if parameter["required"] == true => {
                            path += &format!("{mark}{other}=n")
                        }
                        _ => {}
                    }
                }
                let node = if method == "delete" { "2" } else { "1" };
                let path = path.replace("{id}", if is_node { node } else { &id });
                let path =
                    path.split('/').map(|part| if part.starts_with('{') { "1" } else { part });
                probe.send(method, template, &path.collect::<Vec<_>>().join("/"), "{}".into()).await
            };
            with("", "").await;
            // `idempotency` tests the one header.
            for parameter in parameters().filter(|it| it["in"] != "header") {
                let (name, schema) = (parameter["name"].as_str().unwrap(), &parameter["schema"]);
                let text = |value: Value| value.as_str().map_or(value.to_string(), str::to_owned);
                for (within, past) in bounds(schema) {
                    if template.starts_with("/api/") && past != "" {
                        assert_ne!(with(name, &text(within)).await, 400, "{name} of {template}");
                        assert_eq!(with(name, &text(past)).await, 400, "{name} of {template}");
                    }
                }
                if name == "id" && !is_node {
                    assert_eq!(schema["format"], "uuid", "{template}");
                    assert_eq!(with(name, "7").await, 400, "{template}");
                    assert_eq!(with(name, "00000000-0000-0000-0000-000000000000").await, 404);
                }
                for value in schema["enum"].as_array().into_iter().flatten() {
                    assert_eq!(with(name, &text(value.clone())).await, 200, "{name} of {template}");
                }
                if schema.get("pattern").is_some() {
                    assert_eq!(with(name, "a%00").await, 400, "{name} of {template}");
                }
            }
            let listed = |status: &str| operation["responses"][status].is_object();
            assert_eq!(listed("401"), template.starts_with("/api/v1/"), "{template}");
            assert!(!listed("default"), "{template}");
        }
    }

    let large = json!({"node_key": "k".repeat(16 << 10)}).to_string();
    assert_eq!(probe.send("post", "/osquery/read", "/osquery/read", large).await, 413);
    let request = probe.server.request(Method::GET, "/healthz").header("x", "x".repeat(100_000));
    assert_eq!(request.send().await.unwrap().status(), 431);
    assert!(probe.document["paths"]["/healthz"]["get"]["responses"]["431"].is_object());
}
