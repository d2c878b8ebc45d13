//! A server that follows a script, for faults that the real one cannot be made to show on cue.

use std::{
    collections::VecDeque,
    sync::{Arc, Mutex},
};

use axum::{
    Router,
    extract::State,
    http::{HeaderMap, StatusCode, Uri, header::AUTHORIZATION},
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
    authorizations: Vec<String>,
}

impl Scripted {
    /// Gives each status and body in turn, and then the last one again and again.
    pub(crate) async fn start(replies: &[(u16, &str)]) -> Self {
        let replies = replies.iter().map(|&(status, body)| (status, body.to_owned())).collect();
        let script = Arc::new(Mutex::new(Script {
            replies,
            requests: Vec::new(),
            authorizations: Vec::new(),
        }));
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
        self.script.lock().unwrap().authorizations.clone()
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
    let authorization = headers.get(AUTHORIZATION).map_or("", |value| value.to_str().unwrap());
    script.authorizations.push(authorization.to_owned());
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
