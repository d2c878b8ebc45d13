//! libpq's parameters: which there are, where their values come from, and which we cannot take.
//!
//! No message here holds a value, since any value might be a piece of a password.

use std::{collections::HashMap, fs, path::PathBuf, str::FromStr};

use super::syntax::Parts;

/// Each parameter, and the environment variable that it falls back on.
const PARAMETERS: &[(&str, Option<&str>)] = &[
    ("application_name", Some("PGAPPNAME")),
    ("channel_binding", Some("PGCHANNELBINDING")),
    ("connect_timeout", Some("PGCONNECT_TIMEOUT")),
    ("dbname", Some("PGDATABASE")),
    ("fallback_application_name", None),
    ("gssencmode", Some("PGGSSENCMODE")),
    ("host", Some("PGHOST")),
    ("hostaddr", Some("PGHOSTADDR")),
    ("load_balance_hosts", Some("PGLOADBALANCEHOSTS")),
    ("min_protocol_version", Some("PGMINPROTOCOLVERSION")),
    // sqlx reads PGOPTIONS itself, and cannot be told not to.
    ("options", None),
    ("passfile", Some("PGPASSFILE")),
    ("password", Some("PGPASSWORD")),
    ("port", Some("PGPORT")),
    ("replication", None),
    ("require_auth", Some("PGREQUIREAUTH")),
    ("requirepeer", Some("PGREQUIREPEER")),
    ("service", Some("PGSERVICE")),
    ("ssl_max_protocol_version", Some("PGSSLMAXPROTOCOLVERSION")),
    ("ssl_min_protocol_version", Some("PGSSLMINPROTOCOLVERSION")),
    ("sslcert", Some("PGSSLCERT")),
    ("sslcertmode", Some("PGSSLCERTMODE")),
    ("sslcrl", Some("PGSSLCRL")),
    ("sslcrldir", Some("PGSSLCRLDIR")),
    ("sslkey", Some("PGSSLKEY")),
    ("sslmode", Some("PGSSLMODE")),
    ("sslnegotiation", Some("PGSSLNEGOTIATION")),
    ("sslrootcert", Some("PGSSLROOTCERT")),
    ("sslsni", Some("PGSSLSNI")),
    ("statement-cache-capacity", None),
    ("target_session_attrs", Some("PGTARGETSESSIONATTRS")),
    ("user", Some("PGUSER")),
];

/// These ask for no check, and tune what the store decides for itself or does not use.
const WITHOUT_EFFECT: &[&str] = &[
    "client_encoding",
    "gssdelegation",
    "gsslib",
    "keepalives",
    "keepalives_count",
    "keepalives_idle",
    "keepalives_interval",
    "krbsrvname",
    "max_protocol_version",
    "sslcompression",
    "sslpassword",
    "tcp_user_timeout",
];

/// Parameters of which we take only some values, or none, and the way round the others.
const LIMITED: &[(&str, &[&str], &str)] = &[
    ("gssencmode", &["disable", "prefer"], "encrypt with sslmode=verify-full"),
    ("load_balance_hosts", &["disable", "random"], "the hosts are then tried in order"),
    ("min_protocol_version", &["3.0"], "every server speaks version 3.0"),
    ("replication", &["0", "false", "no", "off"], "the store needs an ordinary session"),
    ("sslcertmode", &["allow", "disable"], "have pg_hba.conf ask for the certificate"),
    ("sslcrldir", &[], "put the lists in one file, and name it in `sslcrl`"),
    ("sslnegotiation", &["postgres"], "PostgreSQL takes the usual negotiation too"),
    (
        "target_session_attrs",
        &["any", "prefer-standby", "primary", "read-write"],
        "the store writes, so it uses only the primary",
    ),
];

/// What libpq reads besides the URL.
pub(super) struct Environment<'a> {
    pub(super) variable: &'a dyn Fn(&str) -> Option<String>,
    pub(super) home: Option<PathBuf>,
}

impl Environment<'_> {
    /// Where libpq looks for one of the user's files.
    pub(super) fn user_file(&self, on_unix: &str, on_windows: &str) -> Option<PathBuf> {
        if cfg!(windows) {
            Some(PathBuf::from((self.variable)("APPDATA")?).join("postgresql").join(on_windows))
        } else {
            Some(self.home.as_ref()?.join(on_unix))
        }
    }
}

/// The value of each parameter: from the URL, or else the service file, or else the environment.
#[derive(Default)]
pub(super) struct Parameters {
    values: HashMap<&'static str, Value>,
    /// sqlx's `options[name]=value`.
    settings: Vec<(String, String)>,
}

struct Value {
    text: String,
    /// The environment variable that it came from.
    variable: Option<&'static str>,
}

impl Parameters {
    pub(super) fn gather(parts: &Parts, environment: &Environment) -> Result<Self, String> {
        let mut parameters = Self::default();
        // What follows a password may be the rest of it, cut off by an `&`.
        let mut may_be_secret = parts.has_stray_at;
        for (index, (name, value)) in parts.pairs.iter().enumerate() {
            let position = (index + 1).saturating_sub(parts.before_query);
            if !parameters.set(name, value) {
                return Err(match may_be_secret {
                    true => format!(
                        "parameter {position} is not supported: remove it, or write an `&` in a \
                         password as %26"
                    ),
                    false => format!("`{}` is not supported: remove it", name.escape_debug()),
                });
            }
            may_be_secret |= position > 0 && name.ends_with("password");
        }

        let service = parameters.get("service").map(str::to_owned);
        if let Some(service) = service.or_else(|| (environment.variable)("PGSERVICE")) {
            for (name, value) in read_service(&service, environment)?.values {
                parameters.values.entry(name).or_insert(value);
            }
        }
        for &(name, variable) in PARAMETERS {
            if let Some(text) = variable.and_then(environment.variable) {
                parameters.values.entry(name).or_insert(Value { text, variable });
            }
        }
        if (environment.variable)("PGREQUIRESSL").is_some_and(|value| value.starts_with('1')) {
            let value = Value { text: "require".into(), variable: Some("PGREQUIRESSL") };
            parameters.values.entry("sslmode").or_insert(value);
        }

        for &(name, taken, way_round) in LIMITED {
            if parameters.get(name).is_some_and(|value| !taken.contains(&value)) {
                return Err(match taken.join(" or ") {
                    taken if taken.is_empty() => parameters.refuse(name, way_round),
                    taken => format!(
                        "{} can only be {taken}: remove it; {way_round}",
                        parameters.label(name)
                    ),
                });
            }
        }
        Ok(parameters)
    }

    /// Returns whether there is such a parameter.
    fn set(&mut self, name: &str, value: &str) -> bool {
        let (name, value) = match (name, value) {
            // sqlx's spellings, then JDBC's and early libpq's.
            ("ssl-mode", _) => ("sslmode", value),
            ("ssl-ca" | "ssl-root-cert", _) => ("sslrootcert", value),
            ("ssl-cert", _) => ("sslcert", value),
            ("ssl-key", _) => ("sslkey", value),
            ("ssl", "true") | ("requiressl", "1") => ("sslmode", "require"),
            ("requiressl", "0") => ("sslmode", "prefer"),
            _ => (name, value),
        };
        if let Some(&(name, _)) = PARAMETERS.iter().find(|(known, _)| *known == name) {
            self.values.insert(name, Value { text: value.to_owned(), variable: None });
        } else if name.starts_with("options[") && name.ends_with(']') {
            self.settings.push((name.to_owned(), value.to_owned()));
        } else {
            return WITHOUT_EFFECT.contains(&name);
        }
        true
    }

    /// An empty value hides the environment's, and asks for the default.
    pub(super) fn get(&self, name: &str) -> Option<&str> {
        self.get_even_if_empty(name).filter(|text| !text.is_empty())
    }

    pub(super) fn get_even_if_empty(&self, name: &str) -> Option<&str> {
        self.values.get(name).map(|value| value.text.as_str())
    }

    /// Whether it was set for this connection, and not in the environment that all programs share.
    pub(super) fn is_explicit(&self, name: &str) -> bool {
        self.values.get(name).is_some_and(|it| it.variable.is_none() && !it.text.is_empty())
    }

    pub(super) fn list(&self, name: &str) -> Vec<&str> {
        self.get(name).into_iter().flat_map(|list| list.split(',')).collect()
    }

    pub(super) fn number<T: FromStr>(&self, name: &str) -> Result<Option<T>, String> {
        let number = self.get(name).map(|text| text.trim().parse()).transpose();
        number.map_err(|_| format!("{} must be a whole number", self.label(name)))
    }

    /// The settings for the server's session, as pairs of a URL for sqlx.
    pub(super) fn server_options(&self) -> impl Iterator<Item = (&str, &str)> {
        let settings = self.settings.iter().map(|(name, value)| (name.as_str(), value.as_str()));
        self.get("options").map(|options| ("options", options)).into_iter().chain(settings)
    }

    /// How to name a parameter so that the user finds where it was set.
    pub(super) fn label(&self, name: &str) -> String {
        match self.values.get(name).and_then(|value| value.variable) {
            Some(variable) => format!("`{name}` (from {variable})"),
            None => format!("`{name}`"),
        }
    }

    pub(super) fn refuse(&self, name: &str, way_round: &str) -> String {
        format!("{} is not supported: remove it; {way_round}", self.label(name))
    }
}

/// The `[service]` section of the user's service file, or else of the system's.
fn read_service(service: &str, environment: &Environment) -> Result<Parameters, String> {
    let path = |variable| (environment.variable)(variable).map(PathBuf::from);
    let default = || environment.user_file(".pg_service.conf", ".pg_service.conf");
    let system = path("PGSYSCONFDIR").map(|folder| folder.join("pg_service.conf"));
    if path("PGSERVICEFILE").is_some_and(|file| !file.exists()) {
        return Err("the file of PGSERVICEFILE does not exist".into());
    }
    let header = format!("[{service}]");
    for file in [path("PGSERVICEFILE").or_else(default), system].into_iter().flatten() {
        let text = fs::read_to_string(&file).unwrap_or_default();
        let mut lines = text.lines().map(str::trim).zip(1..);
        if !lines.any(|(line, _)| line == header) {
            continue;
        }
        let mut parameters = Parameters::default();
        for (line, number) in lines.take_while(|(line, _)| !line.starts_with('[')) {
            let is_blank = line.is_empty() || line.starts_with('#');
            let mut set = |(name, value)| name != "service" && parameters.set(name, value);
            if !is_blank && !line.split_once('=').is_some_and(&mut set) {
                let file = file.display();
                return Err(format!("line {number} of {file} sets no parameter that we support"));
            }
        }
        return Ok(parameters);
    }
    Err("no service file defines the `service` (or PGSERVICE): name one in PGSERVICEFILE".into())
}
