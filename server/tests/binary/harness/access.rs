//! Using the API with a named token.

use reqwest::{Method, RequestBuilder};
use serde_json::json;

use super::{Server, send};

impl Server {
    /// Creates a token, and returns its secret.
    pub(crate) async fn new_token(&self, name: &str, role: &str) -> String {
        let request = json!({"name": name, "role": role});
        let (status, created) = send(self.api(Method::POST, "/tokens").json(&request)).await;
        assert_eq!(status, 201, "{created}");
        created["token"].as_str().unwrap().to_owned()
    }

    /// A request with this token, for a path under `/api/v1`.
    pub(crate) fn api_as(&self, token: &str, method: Method, path: &str) -> RequestBuilder {
        self.request(method, &format!("/api/v1{path}")).bearer_auth(token)
    }
}
