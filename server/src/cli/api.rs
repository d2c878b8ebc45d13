//! Requests to the API, and what their failures mean.

use std::{error::Error, fmt, time::Duration};

use axum::body::Bytes;
use reqwest::{Client, Method, RequestBuilder, Response, StatusCode};
use secrecy::{ExposeSecret, SecretString};
use serde::{Serialize, de::DeserializeOwned};
use tokio::time::timeout;

use crate::{
    output::{text::printable, warn},
    remote::Remote,
    wire::{Failure, IDEMPOTENCY_KEY, List, Only, Query, ResultPage, Unmatched},
};

/// The most items that the server puts on a page.
pub(super) const PAGE: usize = 1_000;
/// Both are longer than the server gives itself, so that its own account of a failure arrives.
const READ_TIME: Duration = Duration::from_secs(60);
const CHANGE_TIME: Duration = Duration::from_secs(150);

pub(super) struct Api {
    remote: Remote,
    http: Client,
    token: SecretString,
}

/// A failed request. Its message is printable, whatever the server said.
#[derive(Debug)]
pub(super) struct ApiError {
    message: String,
    /// Whether the same request may succeed later.
    pub(super) is_passing: bool,
    /// Whether the server may have made the change all the same.
    pub(super) may_have_acted: bool,
}

impl Api {
    pub(super) fn new(remote: Remote, token: SecretString) -> anyhow::Result<Self> {
        Ok(Self { http: remote.client()?.build()?, remote, token })
    }

    pub(super) async fn create<T: DeserializeOwned>(
        &self,
        path: &[&str],
        body: &impl Serialize,
        key: &str,
    ) -> Result<T, ApiError> {
        let request = self.request(Method::POST, path).header(IDEMPOTENCY_KEY, key).json(body);
        self.json(request).await
    }

    pub(super) async fn post<T: DeserializeOwned>(
        &self,
        path: &[&str],
        body: &impl Serialize,
    ) -> Result<T, ApiError> {
        self.json(self.request(Method::POST, path).json(body)).await
    }

    pub(super) async fn get<T: DeserializeOwned>(&self, path: &[&str]) -> Result<T, ApiError> {
        self.json(self.request(Method::GET, path)).await
    }

    pub(super) async fn get_where<T: DeserializeOwned>(
        &self,
        path: &[&str],
        parameters: &impl Serialize,
    ) -> Result<T, ApiError> {
        self.json(self.request(Method::GET, path).query(parameters)).await
    }

    pub(super) async fn cancel(&self, id: &str) -> Result<Query, ApiError> {
        self.json(self.request(Method::POST, &["queries", id, "cancel"])).await
    }

    pub(super) async fn results(
        &self,
        id: &str,
        only: Option<Only>,
        after: Option<&str>,
    ) -> Result<ResultPage, ApiError> {
        let request = self.request(Method::GET, &["queries", id, "results"]);
        let request = request.query(&[("only", only)]).query(&[("after", after)]);
        self.json(request.query(&[("limit", PAGE)])).await
    }

    /// A change whose reply has no body.
    pub(super) async fn change(&self, method: Method, path: &[&str]) -> Result<(), ApiError> {
        self.send(self.request(method, path)).await.map(drop)
    }

    pub(super) async fn delete_where(
        &self,
        path: &[&str],
        parameters: &impl Serialize,
    ) -> Result<(), ApiError> {
        self.send(self.request(Method::DELETE, path).query(parameters)).await.map(drop)
    }

    pub(super) async fn page<T: DeserializeOwned>(
        &self,
        path: &[&str],
        host: Option<&str>,
        after: Option<&str>,
        limit: usize,
    ) -> Result<List<T>, ApiError> {
        self.page_where(path, &[("host", host)], after, limit).await
    }

    async fn page_where<T: DeserializeOwned>(
        &self,
        path: &[&str],
        filter: &impl Serialize,
        after: Option<&str>,
        limit: usize,
    ) -> Result<List<T>, ApiError> {
        let request = self.request(Method::GET, path).query(filter).query(&[("after", after)]);
        self.json(request.query(&[("limit", limit)])).await
    }

    /// Hands over each item of a list, up to `limit` of them.
    pub(super) async fn each<T: DeserializeOwned>(
        &self,
        path: &[&str],
        host: Option<&str>,
        limit: usize,
        take: impl FnMut(T) -> anyhow::Result<()>,
    ) -> anyhow::Result<()> {
        self.each_where(path, &[("host", host)], limit, take).await
    }

    /// The same, with any parameters.
    pub(super) async fn each_where<T: DeserializeOwned>(
        &self,
        path: &[&str],
        filter: &impl Serialize,
        mut limit: usize,
        mut take: impl FnMut(T) -> anyhow::Result<()>,
    ) -> anyhow::Result<()> {
        let mut after = None;
        loop {
            let page = self.page_where(path, filter, after.as_deref(), limit.min(PAGE)).await?;
            // Every page repeats them.
            if after.is_none() {
                page.unmatched.iter().for_each(warn);
            }
            limit = limit.saturating_sub(page.items.len());
            page.items.into_iter().try_for_each(&mut take)?;
            after = page.next;
            if after.is_none() || limit == 0 {
                return Ok(());
            }
        }
    }

    /// Starts on a reply that may take any time in all. Read it with [`Self::next_part`].
    pub(super) async fn download(&self, path: &[&str]) -> Result<Response, ApiError> {
        let response = self.accepted(self.untimed(Method::GET, path));
        timeout(READ_TIME, response).await.map_err(|_| self.silent())?
    }

    pub(super) async fn next_part(&self, of: &mut Response) -> Result<Option<Bytes>, ApiError> {
        let part = timeout(READ_TIME, of.chunk()).await.map_err(|_| self.silent())?;
        part.map_err(|error| self.unanswered(error))
    }

    fn request(&self, method: Method, path: &[&str]) -> RequestBuilder {
        let time = if method == Method::GET { READ_TIME } else { CHANGE_TIME };
        self.untimed(method, path).timeout(time)
    }

    fn untimed(&self, method: Method, path: &[&str]) -> RequestBuilder {
        let url = self.remote.route(["api", "v1"].iter().chain(path).copied());
        self.http.request(method, url).bearer_auth(self.token.expose_secret())
    }

    async fn json<T: DeserializeOwned>(&self, request: RequestBuilder) -> Result<T, ApiError> {
        serde_json::from_slice(&self.send(request).await?).map_err(|error| {
            ApiError::new(false, &format!("{} is not a qdispatch API: {error}", self.remote.url()))
        })
    }

    async fn send(&self, request: RequestBuilder) -> Result<Vec<u8>, ApiError> {
        let body = self.accepted(request).await?.bytes().await;
        Ok(body.map_err(|error| self.unanswered(error))?.into())
    }

    /// The reply, with its body unread, if it is a success.
    async fn accepted(&self, request: RequestBuilder) -> Result<Response, ApiError> {
        let response = request.send().await.map_err(|error| self.unanswered(error))?;
        let status = response.status();
        if status.is_success() {
            return Ok(response);
        }
        let body = response.bytes().await.map_err(|error| self.unanswered(error))?;
        let is_passing = status.is_server_error()
            || matches!(status, StatusCode::REQUEST_TIMEOUT | StatusCode::TOO_MANY_REQUESTS);
        Err(match serde_json::from_slice::<Failure>(&body) {
            Ok(Failure { mut error, unmatched, .. }) => {
                for value in unmatched.iter().skip(Unmatched::MOST_IN_ERROR) {
                    error += &format!("; {value}");
                }
                ApiError::new(is_passing, &error)
            }
            Err(_) => {
                let url = self.remote.url();
                // This is how a proxy answers plain HTTP at its TLS port, or sends it there.
                let may_want_tls = status == StatusCode::BAD_REQUEST || status.is_redirection();
                let advice = if may_want_tls && url.scheme() == "http" {
                    " (if it has TLS, use https:// in --url)"
                } else {
                    ""
                };
                ApiError::new(is_passing, &format!("{url} replied {status}{advice}"))
            }
        })
    }

    fn unanswered(&self, error: reqwest::Error) -> ApiError {
        ApiError {
            may_have_acted: !error.is_builder() && !error.is_connect(),
            ..ApiError::new(!error.is_builder(), &self.remote.unanswered(error))
        }
    }

    fn silent(&self) -> ApiError {
        ApiError::new(true, &format!("{} sent nothing for {READ_TIME:?}", self.remote.url()))
    }
}

impl ApiError {
    fn new(is_passing: bool, message: &str) -> Self {
        Self { message: printable(message), is_passing, may_have_acted: is_passing }
    }
}

impl fmt::Display for ApiError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl Error for ApiError {}
