use std::{error::Error, fmt, sync::Arc, time::Duration};

use dispatch_cache_core::CacheError;

#[cfg(feature = "tls-no-provider")]
use crate::tls;
use crate::{
    cache::RedisCache,
    connection::Dialler,
    credentials::{Callback, Credentials},
    error::misconfigured,
    key::Prefix,
    location::Location,
    primaries::Connector,
    supervisor::Supervisor,
    tracking::Tracker,
    transport::Transport,
    wake::Wakes,
};

const DEFAULT_PREFIX: &str = "osctrl:tls:query-dispatch";
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(2);

/// Settings for a [`RedisCache`].
///
/// ```
/// use dispatch_cache_redis::{CacheErrorKind, RedisCache};
///
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() {
/// let builder = RedisCache::builder("redis://dispatch@127.0.0.1:99999")
///     .password("needs no percent-encoding")
///     .prefix("fleet-a");
/// let error = builder.connect().await.unwrap_err();
/// assert_eq!(error.kind(), CacheErrorKind::Config);
/// assert!(error.to_string().contains("invalid port number"));
/// # }
/// ```
#[derive(Clone)]
#[must_use]
pub struct RedisCacheBuilder {
    url: String,
    prefix: String,
    password: Option<String>,
    callback: Option<Callback>,
    timeout: Duration,
    near_cache: bool,
    #[cfg(feature = "tls-no-provider")]
    tls: tls::Settings,
}

impl RedisCache {
    /// Connects with the default settings. The [crate's docs](crate) list the forms of URL.
    ///
    /// # Errors
    ///
    /// As for [`RedisCacheBuilder::connect`]. A server that is down is not an error.
    pub async fn connect(url: impl Into<String>) -> Result<Self, CacheError> {
        Self::builder(url).connect().await
    }

    /// Starts from the default settings, to change some before connecting.
    pub fn builder(url: impl Into<String>) -> RedisCacheBuilder {
        RedisCacheBuilder::new(url.into())
    }
}

impl RedisCacheBuilder {
    fn new(url: String) -> Self {
        Self {
            url,
            prefix: DEFAULT_PREFIX.into(),
            password: None,
            callback: None,
            timeout: DEFAULT_TIMEOUT,
            near_cache: false,
            #[cfg(feature = "tls-no-provider")]
            tls: tls::Settings::default(),
        }
    }

    /// What comes before `:<node id>` in a key: `osctrl:tls:query-dispatch` by default.
    ///
    /// It has from 1 to 256 bytes. Engines on one database need the same prefix to see each other's
    /// work at once.
    pub fn prefix(mut self, prefix: impl Into<String>) -> Self {
        self.prefix = prefix.into();
        self
    }

    /// The password, in place of any in the URL. A user name still comes from the URL.
    pub fn password(mut self, password: impl Into<String>) -> Self {
        self.password = Some(password.into());
        self.callback = None;
        self
    }

    /// Takes the password from a callback, for tokens that expire and passwords that change.
    ///
    /// Each new connection asks it. If the answer [expires](Credentials::expires_in), the
    /// connection asks again before then, and logs in anew without closing. A Cluster has a
    /// connection to each primary, so keep a token that is costly to get.
    ///
    /// A callback that fails, panics or takes over 10 s is an outage, and is asked again. Its
    /// error is logged, so it must hold no secret. It replaces the URL's password and
    /// [`password`](Self::password), but not the Sentinels' own.
    ///
    /// ```no_run
    /// use std::time::Duration;
    ///
    /// use dispatch_cache_redis::{Credentials, RedisCache};
    ///
    /// # async fn sign_token() -> std::io::Result<String> { Ok(String::new()) }
    /// let builder = RedisCache::builder("rediss://dispatch@cache.internal").credentials(|| async {
    ///     Ok(Credentials::new(sign_token().await?).expires_in(Duration::from_secs(15 * 60)))
    /// });
    /// ```
    pub fn credentials<F>(mut self, callback: impl Fn() -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<Credentials, Box<dyn Error + Send + Sync>>> + Send + 'static,
    {
        self.callback = Some(Callback::new(callback));
        self
    }

    /// How long a server may take to accept a connection or to answer: 2 s by default.
    ///
    /// After that it counts as down, and calls fail at once until it is back. The range is from
    /// 1 ms to an hour. A check-in does not wait this long: the engine has a budget of its own.
    pub fn timeout(mut self, limit: Duration) -> Self {
        self.timeout = limit;
        self
    }

    /// Keeps a copy of the markers in this process, so that a hit needs no round trip. It is off by
    /// default.
    ///
    /// Redis pushes each change to the copy, and every invalidation waits 11 ms for other instances
    /// to hear of it. So turn it on for **every** instance that shares the prefix: an invalidation
    /// by one that lacks it can take 10 ms more to be seen by those that have it.
    ///
    /// The copy takes up to 64 bytes a node. The user needs the permissions `+client|tracking` and
    /// `+pttl`. Without them, or on a server that cannot push changes, the cache logs one warning
    /// and reads Redis for each hit.
    pub fn near_cache(mut self, on: bool) -> Self {
        self.near_cache = on;
        self
    }

    /// Trusts the certificate authorities in this PEM text, and not the system's.
    #[cfg(feature = "tls-no-provider")]
    pub fn ca_pem(mut self, pem: impl Into<Vec<u8>>) -> Self {
        self.tls.ca_pem = Some(pem.into());
        self
    }

    /// The certificate to show to servers that ask for one, as Redis does by default.
    ///
    /// Both are PEM text, and may be the same text. Intermediate certificates may come in any
    /// order. The key is not encrypted.
    #[cfg(feature = "tls-no-provider")]
    pub fn client_certificate(
        mut self,
        certificate_pem: impl Into<Vec<u8>>,
        key_pem: impl Into<Vec<u8>>,
    ) -> Self {
        let certificate_pem = certificate_pem.into();
        let key_pem = key_pem.into();
        self.tls.identity = Some(tls::Identity { certificate_pem, key_pem });
        self
    }

    /// The name that every server's certificate must have, in place of the host that is dialled.
    ///
    /// Sentinel and Cluster announce IP addresses, which a certificate seldom lists. The name
    /// applies to the Sentinels too, and is the one sent in the handshake (SNI).
    #[cfg(feature = "tls-no-provider")]
    pub fn server_name(mut self, name: impl Into<String>) -> Self {
        self.tls.server_name = Some(name.into());
        self
    }

    /// Makes one attempt to connect, and returns a cache that keeps trying if Redis is down.
    ///
    /// # Errors
    ///
    /// [`Config`](crate::CacheErrorKind::Config) if the URL or a setting is wrong, or if Redis is
    /// up and shows one to be: the password, the user's permissions, the certificate or the kind
    /// of deployment. No message holds a password.
    pub async fn connect(self) -> Result<RedisCache, CacheError> {
        let mut location = Location::parse(&self.url)?;
        let prefix = Prefix::new(&self.prefix)?;
        if !(Duration::from_millis(1)..=Duration::from_secs(3600)).contains(&self.timeout) {
            return Err(misconfigured("the timeout must be from 1 ms to an hour"));
        }
        let transport = self.transport(location.tls)?;
        location.login.password = self.password.or(location.login.password);
        location.login.callback = self.callback;
        let dialler = Dialler::new(transport, location.login, self.timeout)?;
        let copy = self.near_cache.then(Arc::default);
        let tracker = copy.as_ref().map(|copy| Tracker::new(copy, &prefix));
        let connector =
            Connector::new(location.deployment, dialler.clone(), prefix.clone(), tracker);
        let supervisor = Supervisor::start(connector).await?;
        let wakes = Wakes::new(&supervisor, dialler, &prefix);
        Ok(RedisCache::new(supervisor, copy, wakes))
    }

    #[cfg(feature = "tls-no-provider")]
    fn transport(&self, tls: bool) -> Result<Transport, CacheError> {
        if tls {
            tls::Tls::new(&self.tls).map(Transport::Tls)
        } else {
            self.tls.refuse_any().map(|()| Transport::Plain)
        }
    }

    #[cfg(not(feature = "tls-no-provider"))]
    fn transport(&self, tls: bool) -> Result<Transport, CacheError> {
        if tls { Err(crate::error::needs_feature("tls")) } else { Ok(Transport::Plain) }
    }
}

impl fmt::Debug for RedisCacheBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RedisCacheBuilder")
            .field("prefix", &self.prefix)
            .field("timeout", &self.timeout)
            .field("near_cache", &self.near_cache)
            .finish_non_exhaustive()
    }
}
