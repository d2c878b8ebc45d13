//! What a PostgreSQL URL means, and how one connection is made to one of its hosts.
//!
//! A URL means what it means to libpq. sqlx reads URLs differently and checks certificates less,
//! so it is only told the outcome. The manual lists where we part from libpq.

mod authentication;
mod failure;
mod parameters;
mod password_file;
mod relay;
mod scram;
mod syntax;
#[cfg(test)]
mod tests;
mod tls;

use std::{
    env, fmt, io,
    net::IpAddr,
    path::{Path, PathBuf},
    sync::{Arc, Once},
    time::Duration,
};

use dispatch_tls::Certificate;
use sqlx::{
    ConnectOptions, PgConnection,
    postgres::{PgConnectOptions, PgSslMode},
};
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::TcpStream,
    task::spawn_blocking,
};
use url::Url;

use self::{
    authentication::Demands,
    failure::{Redaction, invalid},
    parameters::{Environment, Parameters},
    relay::Relay,
    scram::Scram,
    tls::{Mode, Tls},
};
use super::within;
use crate::Error;

const DEFAULT_PORT: u16 = 5432;
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(5);
/// Where builds of PostgreSQL keep their socket.
const SOCKET_FOLDERS: [&str; 3] = ["/var/run/postgresql", "/private/tmp", "/tmp"];

/// The servers that a URL names.
#[derive(Debug)]
pub(super) struct Address {
    hosts: Vec<Host>,
}

/// One server. It is safe to print, however the URL parsed.
pub(super) struct Host {
    /// A host name, an IP address, or the folder of a socket.
    name: String,
    /// Where to connect, if `name` is not to be looked up.
    ip: Option<IpAddr>,
    port: u16,
    /// Its place in the URL, counting from 1.
    position: usize,
    login: Arc<Login>,
}

/// What the hosts of a URL share.
struct Login {
    options: PgConnectOptions,
    database: String,
    password: Option<String>,
    password_file: Option<PathBuf>,
    /// Whether the URL or the service file names it.
    needs_password_file: bool,
    tls: Tls,
    demands: Demands,
    timeout: Duration,
    redaction: Redaction,
    downgrade_warning: Once,
}

impl Address {
    /// Reads a URL, and fills in what it leaves out from the `PG*` environment variables.
    pub(super) fn parse(url: &str) -> Result<Self, Error> {
        let variable = |name: &str| env::var(name).ok();
        Self::parse_in(url, &Environment { variable: &variable, home: env::home_dir() })
    }

    fn parse_in(url: &str, environment: &Environment) -> Result<Self, Error> {
        let parts = syntax::split(url)?;
        let hosts = || {
            let parameters = Parameters::gather(&parts, environment)?;
            let login = Login::new(&parameters, environment, parts.has_stray_at)?;
            list_hosts(&parameters, &Arc::new(login))
        };
        let hosts = hosts().map_err(|problem| invalid(&problem, parts.has_stray_at))?;
        Ok(Self { hosts })
    }

    /// At least one host, in the order to try them.
    pub(super) fn hosts(&self) -> &[Host] {
        &self.hosts
    }
}

fn list_hosts(parameters: &Parameters, login: &Arc<Login>) -> Result<Vec<Host>, String> {
    let [names, ips, ports] = ["host", "hostaddr", "port"].map(|name| parameters.list(name));
    let count = names.len().max(ips.len()).max(1);
    if !names.is_empty() && !ips.is_empty() && names.len() != ips.len() {
        return Err("`hostaddr` must have one address for each host".into());
    }
    if ports.len() > 1 && ports.len() != count {
        return Err("`port` must have one port, or one for each host".into());
    }

    let host = |index: usize| {
        let item = |list: &[&str], index: usize| {
            list.get(index).filter(|item| !item.is_empty()).map(|item| (*item).to_owned())
        };
        let port = match item(&ports, if ports.len() == 1 { 0 } else { index }) {
            Some(port) => port.trim().parse().ok().filter(|port| *port != 0),
            None => Some(DEFAULT_PORT),
        };
        let port = port.ok_or("a port must be a number from 1 to 65535")?;
        let ip = item(&ips, index).map(|ip| ip.parse::<IpAddr>()).transpose();
        let ip = ip.map_err(|_| "`hostaddr` must be an IP address: put a name in `host`")?;
        let name = match (item(&names, index), ip) {
            (Some(name), _) => name,
            (None, Some(_)) if login.tls.mode == Mode::VerifyFull => {
                return Err("sslmode=verify-full needs a `host` to check, besides `hostaddr`");
            }
            (None, Some(ip)) => ip.to_string(),
            (None, None) => default_host(port).to_owned(),
        };
        Ok(Host { name, ip, port, position: index + 1, login: Arc::clone(login) })
    };
    let mut hosts = (0..count).map(host).collect::<Result<Vec<_>, _>>()?;

    if parameters.get("requirepeer").is_some() && hosts.iter().any(|host| host.socket().is_some()) {
        return Err(parameters.refuse(
            "requirepeer",
            "keep the socket in a folder that only the server's user can write to",
        ));
    }
    if parameters.get("load_balance_hosts") == Some("random") {
        fastrand::shuffle(&mut hosts);
    }
    Ok(hosts)
}

fn default_host(port: u16) -> &'static str {
    let has_socket = |folder: &&str| Path::new(folder).join(format!(".s.PGSQL.{port}")).exists();
    SOCKET_FOLDERS.into_iter().find(has_socket).unwrap_or("localhost")
}

impl Login {
    fn new(
        parameters: &Parameters,
        environment: &Environment,
        has_stray_at: bool,
    ) -> Result<Self, String> {
        // sqlx takes `options` whole only from a URL. The empty password keeps it out of
        // ~/.pgpass, whose malformed lines it would log.
        let mut url = Url::parse("postgres:///?password=").expect("a valid URL");
        url.query_pairs_mut().extend_pairs(parameters.server_options());
        let mut options = PgConnectOptions::from_url(&url)
            .map_err(|_| "`options` is malformed")?
            .disable_statement_logging()
            // PgBouncer refuses it.
            .extra_float_digits(None);
        if let Some(user) = parameters.get("user") {
            options = options.username(user);
        }
        let fallback_name = || parameters.get("fallback_application_name");
        if let Some(name) = parameters.get("application_name").or_else(fallback_name) {
            options = options.application_name(name);
        }
        if let Some(capacity) = parameters.number("statement-cache-capacity")? {
            options = options.statement_cache_capacity(capacity);
        }

        let user = options.get_username().to_owned();
        let database = parameters.get("dbname").unwrap_or(&user).to_owned();
        // To libpq, zero and less mean no limit. We always have one.
        let seconds = parameters.number::<i32>("connect_timeout")?.filter(|seconds| *seconds > 0);
        let default_file = || environment.user_file(".pgpass", "pgpass.conf");
        Ok(Self {
            options: options.database(&database),
            database,
            password: parameters.get("password").map(str::to_owned),
            password_file: parameters.get("passfile").map(PathBuf::from).or_else(default_file),
            needs_password_file: parameters.is_explicit("passfile"),
            tls: Tls::new(parameters, environment)?,
            demands: Demands::new(parameters)?,
            timeout: seconds.map_or(DEFAULT_TIMEOUT, |seconds| {
                Duration::from_secs(seconds.unsigned_abs().into())
            }),
            redaction: Redaction { user, has_stray_at },
            downgrade_warning: Once::new(),
        })
    }

    /// A fault in a file that was named is an error in every mode, and never leads to a second
    /// attempt without TLS.
    fn check_named_files(&self, mode: Mode) -> Result<(), String> {
        let is_missing = self.password_file.as_ref().is_some_and(|file| !file.is_file());
        if self.needs_password_file && self.password.is_none() && is_missing {
            return Err("the file of `passfile` does not exist".into());
        }
        if mode == Mode::Disable { Ok(()) } else { self.tls.check_named_files() }
    }

    /// Whether sqlx can be left to log in by itself.
    fn suits_sqlx(&self, password: &str) -> bool {
        self.demands.are_none() && scram::suits_sqlx(self.options.get_username(), password)
    }

    fn warn_of_downgrade(&self, cause: &str) {
        self.downgrade_warning.call_once(|| {
            tracing::warn!(
                cause,
                "TLS to the database failed, and sslmode=prefer goes on without it"
            );
        });
    }
}

impl Host {
    /// Makes one connection, with TLS or without as `sslmode` says.
    pub(super) async fn connect(&self) -> Result<PgConnection, Error> {
        within(self.login.timeout, self.negotiate()).await
    }

    async fn negotiate(&self) -> Result<PgConnection, Error> {
        let Login { tls, redaction, .. } = &*self.login;
        let password = self.password().await.unwrap_or_default();
        // PostgreSQL offers no TLS on a socket.
        let mode = if self.socket().is_some() { Mode::Disable } else { tls.mode };
        let login = Arc::clone(&self.login);
        let checked = spawn_blocking(move || login.check_named_files(mode)).await;
        let misnamed = |problem: String| redaction.one(sqlx::Error::Configuration(problem.into()));
        checked.map_err(Error::database)?.map_err(misnamed)?;

        let with_tls = !matches!(mode, Mode::Disable | Mode::Allow);
        match self.attempt(with_tls, &password).await {
            Err(first) if matches!(mode, Mode::Allow | Mode::Prefer) && is_refusal(&first) => {
                let second = self.attempt(!with_tls, &password).await;
                if second.is_ok() && tls::has_failed(&first) {
                    self.login.warn_of_downgrade(&first.to_string());
                }
                second.map_err(|second| redaction.both(first, second))
            }
            outcome => outcome.map_err(|error| redaction.one(error)),
        }
    }

    async fn attempt(&self, with_tls: bool, password: &str) -> sqlx::Result<PgConnection> {
        match with_tls {
            true => self.connect_with_tls(password).await,
            false => self.connect_without_tls(password).await,
        }
    }

    async fn connect_with_tls(&self, password: &str) -> sqlx::Result<PgConnection> {
        let login = Arc::clone(&self.login);
        let connector =
            spawn_blocking(move || login.tls.load()).await.map_err(io::Error::other)??;
        // Built without TLS, sqlx would take `prefer` for `disable`.
        let sqlx_has_tls = cfg!(feature = "tls-ring");
        if sqlx_has_tls && connector.only_encrypts && self.login.suits_sqlx(password) {
            // sqlx can do that by itself, which saves a hop, unless the certificate is version 1.
            let optional = self.login.tls.mode == Mode::Prefer;
            let mode = if optional { PgSslMode::Prefer } else { PgSslMode::Require };
            match self.connect_directly(mode, password).await.map_err(tls::classify) {
                Err(sqlx::Error::Tls(_)) => {}
                outcome => return outcome,
            }
        }
        let server = connector.handshake(self.dial().await?, &self.name).await?;
        let certificate = server.get_ref().1.peer_certificates().and_then(<[_]>::first);
        let certificate = certificate.and_then(|der| Certificate::parse(der).ok());
        self.relay(server, password, certificate.as_ref()).await.map_err(tls::classify)
    }

    async fn connect_without_tls(&self, password: &str) -> sqlx::Result<PgConnection> {
        if self.login.suits_sqlx(password) {
            return self.connect_directly(PgSslMode::Disable, password).await;
        }
        #[cfg(unix)]
        if let Some(folder) = self.socket() {
            let path = format!("{folder}/.s.PGSQL.{}", self.port);
            return self.relay(tokio::net::UnixStream::connect(path).await?, password, None).await;
        }
        self.relay(self.dial().await?, password, None).await
    }

    async fn connect_directly(
        &self,
        mode: PgSslMode,
        password: &str,
    ) -> sqlx::Result<PgConnection> {
        let options = self.login.options.clone().password(password).port(self.port).ssl_mode(mode);
        let options = match (self.socket(), self.ip) {
            (Some(folder), _) => options.socket(folder),
            // sqlx would take a folder for a socket, even with an address beside it.
            (None, Some(ip)) if self.name.starts_with('/') => {
                options.host("localhost").hostaddr(ip)
            }
            (None, Some(ip)) => options.host(&self.name).hostaddr(ip),
            (None, None) => options.host(&self.name),
        };
        options.connect().await
    }

    async fn dial(&self) -> io::Result<TcpStream> {
        let socket = match self.ip {
            Some(ip) => TcpStream::connect((ip, self.port)).await?,
            None => TcpStream::connect((self.name.as_str(), self.port)).await?,
        };
        socket.set_nodelay(true)?;
        Ok(socket)
    }

    async fn relay(
        &self,
        server: impl AsyncRead + AsyncWrite + Send + Unpin + 'static,
        password: &str,
        certificate: Option<&Certificate>,
    ) -> sqlx::Result<PgConnection> {
        let Login { options, database, demands, .. } = &*self.login;
        let scram = Scram::new(password, certificate);
        let relay = Relay { database: database.clone(), demands: demands.clone(), scram };
        relay.connect(server, options.clone().password(password)).await
    }

    /// The file is read for each connection, so a password can be changed while we run.
    async fn password(&self) -> Option<String> {
        let Login { password: None, password_file, database, options, .. } = &*self.login else {
            return self.login.password.clone();
        };
        let mut hosts = vec![self.name.as_str()];
        hosts.extend(self.socket().map(|_| "localhost"));
        let file = password_file::read(password_file.as_deref()?).await?;
        password_file::find(&file, &hosts, self.port, database, options.get_username())
    }

    /// The folder of the socket, if the host is one. `@` stands for Linux's abstract namespace.
    fn socket(&self) -> Option<String> {
        match self.name.strip_prefix('@') {
            _ if self.ip.is_some() => None,
            Some(name) => Some(format!("\0{name}")),
            None => self.name.starts_with('/').then(|| self.name.clone()),
        }
    }
}

/// Whether the server might take the same login with TLS where it had none, or the reverse.
fn is_refusal(error: &sqlx::Error) -> bool {
    match error {
        sqlx::Error::Tls(_) => true,
        // PostgreSQL refuses a login with class 28, and PgBouncer with class 08.
        sqlx::Error::Database(error) => {
            error.code().is_some_and(|code| code.starts_with("28") || code.starts_with("08"))
        }
        _ => false,
    }
}

impl fmt::Display for Host {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = self.name.escape_debug();
        let port = self.port;
        if self.login.redaction.has_stray_at {
            write!(f, "host {} of the URL", self.position)
        } else if self.socket().is_some() {
            write!(f, "{name}/.s.PGSQL.{port}")
        } else if self.name.contains(':') {
            write!(f, "[{name}]:{port}")
        } else {
            write!(f, "{name}:{port}")
        }
    }
}

impl fmt::Debug for Host {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
