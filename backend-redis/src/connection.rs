//! One connection to one server. It never reconnects and never sends a command twice.

use std::{io, sync::Arc, time::Duration};

use dispatch_cache_core::{CacheError, CacheErrorKind};
use redis::{
    AsyncConnectionConfig, Cmd, Pipeline, ProtocolVersion, RedisConnectionInfo, RedisError, Value,
    aio::{AsyncPushSender, MultiplexedConnection, PubSub},
};
use tokio::time::timeout;
use tokio_util::task::AbortOnDropHandle;

use crate::{
    address::Address,
    credentials::Credentials,
    error::{self, blames_settings},
    login::Login,
    near::Validity,
    transport::{Stream, Transport},
};

/// Opens connections that are all alike but for their address.
#[derive(Clone)]
pub(crate) struct Dialler {
    transport: Transport,
    login: Login,
    timeout: Duration,
}

impl Dialler {
    pub(crate) fn new(
        transport: Transport,
        login: Login,
        timeout: Duration,
    ) -> Result<Self, CacheError> {
        login.check()?;
        Ok(Self { transport, login, timeout })
    }

    #[cfg(feature = "sentinel")]
    pub(crate) fn with_login(&self, login: Login) -> Result<Self, CacheError> {
        Self::new(self.transport.clone(), login, self.timeout)
    }

    pub(crate) async fn dial(&self, address: &Address) -> Result<Connection, CacheError> {
        let (stream, credentials) = self.reach(address).await?;
        let client = (ProtocolVersion::RESP2, AsyncConnectionConfig::new());
        match self.greet(address, stream, credentials, client).await {
            Ok(connection) => Ok(connection),
            Err(error) => Err(self.diagnose(address, error).await),
        }
    }

    /// Dials in RESP3, the protocol that has pushes. `None` if the server refuses it or hangs up.
    pub(crate) async fn dial_for_pushes(
        &self,
        address: &Address,
        listener: impl AsyncPushSender,
    ) -> Result<Option<Connection>, CacheError> {
        let (stream, credentials) = self.reach(address).await?;
        let client =
            (ProtocolVersion::RESP3, AsyncConnectionConfig::new().set_push_sender(listener));
        match self.greet(address, stream, credentials, client).await {
            Ok(connection) => Ok(Some(connection)),
            Err(error) if error.kind() == CacheErrorKind::Timeout => Err(error),
            // Not passed on, since the refusal of an unknown command quotes it, password and all.
            Err(_) => Ok(None),
        }
    }

    async fn reach(
        &self,
        address: &Address,
    ) -> Result<(Box<dyn Stream>, Option<Credentials>), CacheError> {
        let stream = self.in_time(address, self.transport.open(address)).await?;
        // Asked only now, so that a server that is down costs the token service nothing.
        Ok((stream, self.login.credentials().await?))
    }

    /// Logs in, for as long as the connection lasts, and picks the database.
    async fn greet(
        &self,
        address: &Address,
        stream: Box<dyn Stream>,
        credentials: Option<Credentials>,
        (protocol, client): (ProtocolVersion, AsyncConnectionConfig),
    ) -> Result<Connection, CacheError> {
        let settings = handshake(credentials.as_ref()).set_protocol(protocol);
        let limits = client.set_response_timeout(Some(self.timeout));
        let opening = MultiplexedConnection::new_with_config(&settings, stream, limits);
        let (link, driver) = self.in_time(address, opening).await?;
        let mut connection =
            Connection { address: address.clone(), link, validity: None, tasks: Vec::new() };
        connection.keep_running(driver);

        if self.transport.is_tls() && credentials.is_none() {
            // Any reply shows that the server is content with our certificate, or the lack of one.
            // A server in protected mode gives its reason once, and hangs up.
            if let Value::ServerError(refusal) = connection.send(&redis::cmd("PING")).await?
                && refusal.code() == "DENIED"
            {
                return Err(connection.error(refusal));
            }
        }
        // The client can do this too, but it turns every refusal into `ERR`.
        if self.login.database != 0 {
            connection.ask::<()>(redis::cmd("SELECT").arg(self.login.database)).await?;
        }
        if let Some(expiring) = credentials.filter(|given| given.expires_in.is_some()) {
            let address = address.clone();
            let link = connection.link.clone();
            let log_in = move |new| log_in_again(address.clone(), link.clone(), new);
            connection.keep_running(self.login.clone().renew(expiring, log_in));
        }
        Ok(connection)
    }

    /// A connection that only listens. It cannot log in again, so the server may end it.
    pub(crate) async fn dial_to_subscribe(&self, address: &Address) -> Result<PubSub, CacheError> {
        let stream = self.in_time(address, self.transport.open(address)).await?;
        let credentials = self.login.credentials().await?;
        self.in_time(address, PubSub::new(&handshake(credentials.as_ref()), stream)).await
    }

    pub(crate) fn database(&self) -> u32 {
        self.login.database
    }

    /// The reason for a failed greeting: a refused certificate, or else the error itself.
    async fn diagnose(&self, address: &Address, error: CacheError) -> CacheError {
        if self.transport.is_tls()
            && error.kind() == CacheErrorKind::Unavailable
            && error::is_io_failure(&error)
            && let Err(verdict) = self.in_time(address, self.transport.listen(address)).await
            && blames_settings(&verdict)
        {
            return verdict;
        }
        error
    }

    pub(crate) async fn in_time<T, E: Into<RedisError> + From<io::Error>>(
        &self,
        address: &Address,
        step: impl Future<Output = Result<T, E>>,
    ) -> Result<T, CacheError> {
        let outcome = timeout(self.timeout, step).await;
        let outcome = outcome.unwrap_or_else(|elapsed| Err(io::Error::from(elapsed).into()));
        outcome.map_err(|cause| error::from_redis(address, cause.into()))
    }
}

fn handshake(credentials: Option<&Credentials>) -> RedisConnectionInfo {
    // Naming the library takes a command that a minimal user may not run.
    let anonymous = RedisConnectionInfo::default().set_skip_set_lib_name();
    let Some(Credentials { username, password, .. }) = credentials else { return anonymous };
    match username {
        Some(username) => anonymous.set_username(username).set_password(password),
        None => anonymous.set_password(password),
    }
}

async fn log_in_again(
    server: Address,
    mut link: MultiplexedConnection,
    Credentials { username, password, .. }: Credentials,
) -> Result<(), CacheError> {
    match link.send_packed_command(redis::cmd("AUTH").arg(username).arg(password)).await {
        Ok(Value::ServerError(refusal)) => Err(error::from_login(&server, &refusal.into())),
        Ok(_) => Ok(()),
        Err(cause) => Err(error::from_redis(&server, cause)),
    }
}

/// Closes when dropped.
pub(crate) struct Connection {
    address: Address,
    link: MultiplexedConnection,
    /// For how long the near cache may believe what it read here, if the server pushes changes.
    validity: Option<Arc<Validity>>,
    /// The one that drives the socket, and any that renews the credentials.
    tasks: Vec<AbortOnDropHandle<()>>,
}

impl Connection {
    fn keep_running(&mut self, task: impl Future<Output = ()> + Send + 'static) {
        self.tasks.push(AbortOnDropHandle::new(tokio::spawn(task)));
    }

    pub(crate) fn tracked(self, validity: Arc<Validity>) -> Self {
        Self { validity: Some(validity), ..self }
    }

    pub(crate) fn validity(&self) -> Option<&Arc<Validity>> {
        self.validity.as_ref()
    }

    pub(crate) fn address(&self) -> &Address {
        &self.address
    }

    /// Returns the server's reply, which can be a refusal.
    pub(crate) async fn send(&self, command: &Cmd) -> Result<Value, CacheError> {
        self.link.clone().send_packed_command(command).await.map_err(|cause| self.error(cause))
    }

    /// Returns a reply to each command. Any of them can be a refusal.
    pub(crate) async fn send_all(&self, commands: &Pipeline) -> Result<Vec<Value>, CacheError> {
        let replies = self.link.clone().send_packed_commands(commands, 0, commands.len()).await;
        replies.map_err(|cause| self.error(cause))
    }

    /// Returns the server's answer. A refusal is an error.
    pub(crate) async fn ask<T: redis::FromRedisValue>(
        &self,
        question: &Cmd,
    ) -> Result<T, CacheError> {
        question.query_async(&mut self.link.clone()).await.map_err(|cause| self.error(cause))
    }

    /// A reply's part for each key, if it has those. A proxy can refuse one key among others.
    pub(crate) fn parts_of(&self, reply: Value) -> Result<Vec<Value>, CacheError> {
        let parts = match reply {
            Value::ServerError(refusal) => return Err(self.error(refusal)),
            Value::Array(parts) => parts,
            _ => Vec::new(),
        };
        for part in &parts {
            if let Value::ServerError(refusal) = part {
                return Err(self.error(refusal.clone()));
            }
        }
        Ok(parts)
    }

    pub(crate) fn error(&self, cause: impl Into<RedisError>) -> CacheError {
        error::from_redis(&self.address, cause.into())
    }
}

/// Asks all the servers at once, so that a frozen one delays nothing, and takes the first answer.
///
/// If none answers, an error that blames the settings is the one that says most.
#[cfg(any(feature = "cluster", feature = "sentinel"))]
pub(crate) async fn first_answer<T>(
    questions: impl IntoIterator<Item = impl Future<Output = Result<T, CacheError>>>,
) -> Result<T, CacheError> {
    use futures_util::{StreamExt, stream::FuturesUnordered};

    let mut answers: FuturesUnordered<_> = questions.into_iter().collect();
    let mut failure = error::unavailable("there is no server to ask");
    while let Some(answer) = answers.next().await {
        match answer {
            Ok(answer) => return Ok(answer),
            Err(_) if error::blames_settings(&failure) => {}
            Err(error) => failure = error,
        }
    }
    Err(failure)
}
