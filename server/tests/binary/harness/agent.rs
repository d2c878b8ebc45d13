use serde_json::{Value, json};

use super::Server;

/// An enrolled node. Its key works on any server over the same database.
#[derive(Clone)]
pub(crate) struct Agent {
    pub(crate) key: String,
}

impl Agent {
    /// The reply to a check-in, whatever it is.
    pub(crate) async fn read(&self, server: &Server) -> (u16, Value) {
        server.osquery("read", json!({"node_key": self.key}).to_string()).await
    }

    /// The ids of the queries that a check-in is offered.
    pub(crate) async fn offered(&self, server: &Server) -> Vec<String> {
        let (_, reply) = self.read(server).await;
        reply["queries"].as_object().unwrap_or_else(|| panic!("{reply}")).keys().cloned().collect()
    }

    /// The body of a write, with the key last as osqueryd puts it.
    pub(crate) fn signed(&self, mut write: Value) -> String {
        write["node_key"] = self.key.as_str().into();
        write.to_string()
    }

    /// The head of a request, with the key in a header as osqueryd sends it.
    pub(crate) fn head(&self, route: &str, length: usize) -> String {
        format!(
            "POST /osquery/{route} HTTP/1.1\r\nconnection: close\r\n\
            authorization: NodeKey {}\r\ncontent-length: {length}\r\n\r\n",
            self.key
        )
    }

    /// A whole request, as osqueryd sends it.
    pub(crate) fn request(&self, route: &str, body: Value) -> String {
        let body = self.signed(body);
        self.head(route, body.len()) + &body
    }

    /// Sends a write, which must be acknowledged.
    pub(crate) async fn write(&self, server: &Server, write: Value) {
        assert_eq!(server.osquery("write", self.signed(write)).await, (200, json!({})));
    }

    /// Answers one query with rows.
    pub(crate) async fn answer(&self, server: &Server, id: &str, rows: Value) {
        self.write(server, json!({"queries": {id: rows}, "statuses": {id: 0}})).await;
    }
}
