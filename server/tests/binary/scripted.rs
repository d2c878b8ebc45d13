//! A server that follows a script, for faults that the real one cannot be made to show on cue.

use std::{
    collections::VecDeque,
    sync::{Arc, Mutex},
};

use axum::{
    Router,
    extract::State,
    http::{HeaderMap, StatusCode, Uri},
};
use tokio::{net::TcpListener, task::JoinHandle};

/// It listens on loopback until it is dropped.
pub(crate) struct Scripted {
    pub(crate) url: String,
    script: Arc<Mutex<Script>>,
    task: JoinHandle<()>,
}

struct Script {
    replies: VecDeque<(u16, String)>,
    requests: Vec<(String, String)>,
    headers: Vec<HeaderMap>,
}

impl Scripted {
    /// Gives each status and body in turn, and then the last one again and again.
    pub(crate) async fn start(replies: &[(u16, &str)]) -> Self {
        let replies = replies.iter().map(|&(status, body)| (status, body.to_owned())).collect();
        let script =
            Arc::new(Mutex::new(Script { replies, requests: Vec::new(), headers: Vec::new() }));
        let health = axum::routing::get(async || r#"{"status": "ok"}"#);
        let routes =
            Router::new().route("/healthz", health).fallback(reply).with_state(Arc::clone(&script));
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let task = tokio::spawn(async { axum::serve(listener, routes).await.unwrap() });
        Self { url, script, task }
    }

    /// The path and query string, and the body, of each request so far.
    pub(crate) fn requests(&self) -> Vec<(String, String)> {
        self.script.lock().unwrap().requests.clone()
    }

    /// The `Authorization` header of each request so far, or an empty string.
    pub(crate) fn authorizations(&self) -> Vec<String> {
        self.headers("authorization")
    }

    /// The same for any header.
    pub(crate) fn headers(&self, name: &str) -> Vec<String> {
        let value = |all: &HeaderMap| all.get(name).map_or("", |it| it.to_str().unwrap()).into();
        self.script.lock().unwrap().headers.iter().map(value).collect()
    }
}

async fn reply(
    State(script): State<Arc<Mutex<Script>>>,
    uri: Uri,
    headers: HeaderMap,
    body: String,
) -> (StatusCode, String) {
    let mut script = script.lock().unwrap();
    script.requests.push((uri.to_string(), body));
    script.headers.push(headers);
    let (status, body) = script.replies.pop_front().unwrap();
    if script.replies.is_empty() {
        script.replies.push_back((status, body.clone()));
    }
    (StatusCode::from_u16(status).unwrap(), body)
}

impl Drop for Scripted {
    fn drop(&mut self) {
        self.task.abort();
    }
}
