//! Turns what the client reports into errors that name the server and hold no secret.
//!
//! Only words that are known to mean a wrong setting count as one, since that stops a start-up.
//! `ERR` alone proves nothing: it is also what a proxy says while its server is down.

use std::{error::Error, fmt, io, sync::Arc};

use dispatch_cache_core::{CacheError, CacheErrorKind as Kind};
use redis::{ErrorKind, RedisError};

use crate::address::Address;

/// What a server says when it is not of the kind that the URL names, or lacks its database.
const WRONG_SERVER: [&str; 8] = [
    "unknown command",
    "unknown subcommand",
    "unsupported command",
    "wrong number of arguments",
    "not allowed",
    "not supported",
    "cluster support disabled",
    "db index",
];
const NO_ROOM: &str = "max number of clients";
const CROSS_SLOT: &str = "the server refuses a command whose keys are in different slots: \
    put a hash tag in the key prefix, as in {fleet-a}, or use a redis+cluster:// URL for a Cluster";

type Source = Box<dyn Error + Send + Sync>;

/// The cause of a [`CacheError`] that the client or the credentials callback gave rise to.
#[derive(Debug)]
struct Fault {
    message: String,
    source: Source,
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl Error for Fault {
    fn source(&self) -> Option<&(dyn Error + 'static)> {
        Some(&*self.source)
    }
}

fn fault(kind: Kind, message: String, source: impl Into<Source>) -> CacheError {
    CacheError::new(kind, Fault { message, source: source.into() })
}

pub(crate) fn misconfigured(message: impl Into<String>) -> CacheError {
    CacheError::new(Kind::Config, message.into())
}

pub(crate) fn unavailable(message: impl Into<String>) -> CacheError {
    CacheError::new(Kind::Unavailable, message.into())
}

#[cfg(not(all(feature = "cluster", feature = "sentinel", feature = "tls-no-provider")))]
pub(crate) fn needs_feature(name: &str) -> CacheError {
    misconfigured(format!("this URL needs the `{name}` feature of dispatch-cache-redis"))
}

pub(crate) fn from_callback(cause: Source) -> CacheError {
    fault(Kind::Unavailable, format!("cannot get credentials: {cause}"), cause)
}

pub(crate) fn from_redis(server: &Address, cause: RedisError) -> CacheError {
    let (kind, reason) = match (cause.kind(), cause.code()) {
        (ErrorKind::AuthenticationFailed, _) => return from_login(server, &cause),
        (ErrorKind::Parse, _) => {
            let message = format!("{server}: the server does not speak the Redis protocol");
            return fault(Kind::Config, message, withheld(ErrorKind::Parse));
        }
        (_, Some(code)) => explain_refusal(code, &cause),
        _ if cause.is_timeout() => {
            (Kind::Timeout, "no answer within the backend's own `timeout`".into())
        }
        _ => match tls_failure(&cause) {
            Some(failure) => (Kind::Config, format!("TLS failed: {}", explain_tls(failure))),
            None => (Kind::Unavailable, cause.to_string()),
        },
    };
    fault(kind, format!("{server}: {reason}"), cause)
}

/// The error for a refused `AUTH`.
pub(crate) fn from_login(server: &Address, refusal: &RedisError) -> CacheError {
    let is_rejection = matches!(refusal.code(), Some("WRONGPASS" | "NOAUTH" | "NOPERM" | "DENIED"))
        || says(refusal, &["password"])
        || says(refusal, &WRONG_SERVER);
    let (kind, reason) = if is_rejection {
        (Kind::Config, "the server rejected the user name or password")
    } else if says(refusal, &[NO_ROOM]) {
        (Kind::Unavailable, "max number of clients reached")
    } else {
        (Kind::Unavailable, "the server could not check the password")
    };
    fault(kind, format!("{server}: {reason}"), withheld(ErrorKind::AuthenticationFailed))
}

/// Says that the server which an error names is a Sentinel.
#[cfg(feature = "sentinel")]
pub(crate) fn from_sentinel(error: CacheError) -> CacheError {
    let message = format!("Sentinel at {}", error.cause());
    match client_error(&error) {
        Some(source) => fault(error.kind(), message, source.clone()),
        None => CacheError::new(error.kind(), message),
    }
}

pub(crate) fn blames_settings(error: &CacheError) -> bool {
    error.kind() == Kind::Config
}

/// Whether the connection should be replaced. One that is only refusing a command is still good.
pub(crate) fn needs_reconnect(error: &CacheError) -> bool {
    error.kind() != Kind::Refused
}

pub(crate) fn is_io_failure(error: &CacheError) -> bool {
    client_error(error).is_some_and(RedisError::is_io_error)
}

pub(crate) fn is_cross_slot(refusal: &RedisError) -> bool {
    refusal.code() == Some("CROSSSLOT") || says(refusal, &["crossslot", "same slot"])
}

fn client_error(error: &CacheError) -> Option<&RedisError> {
    error.source()?.downcast_ref()
}

/// Stands in for an error whose words can quote what was sent.
fn withheld(kind: ErrorKind) -> RedisError {
    (kind, "the reply is withheld, since it can quote a password").into()
}

/// Whether a refusal has any of these lower-case phrases. Some proxies leave the code out, so the
/// first word counts too.
fn says(refusal: &RedisError, phrases: &[&str]) -> bool {
    let words = words_of(refusal).to_ascii_lowercase();
    phrases.iter().any(|phrase| words.contains(phrase))
}

fn words_of(refusal: &RedisError) -> String {
    format!("{} {}", refusal.code().unwrap_or_default(), refusal.detail().unwrap_or_default())
}

fn explain_refusal(code: &str, refusal: &RedisError) -> (Kind, String) {
    let own_words = |kind, reason: &str| (kind, reason.to_owned());
    let kind = match code {
        "NOAUTH" => return own_words(Kind::Config, "the server needs a password"),
        "MOVED" | "ASK" => {
            let reason = "the server is part of a Cluster, which needs a redis+cluster:// URL";
            return own_words(Kind::Config, reason);
        }
        "READONLY" => {
            return own_words(Kind::Unavailable, "the server is a replica, not a primary");
        }
        _ if is_cross_slot(refusal) => return own_words(Kind::Config, CROSS_SLOT),
        "NOPERM" | "DENIED" => Kind::Config,
        "LOADING" | "MASTERDOWN" | "CLUSTERDOWN" => Kind::Unavailable,
        // Redis 6 reports as `ERR` whatever stops a script, such as being full.
        "ERR" if says(refusal, &["user_script"]) => Kind::Refused,
        _ if code != "ERR" && code.bytes().all(|byte| byte.is_ascii_uppercase()) => Kind::Refused,
        _ if says(refusal, &WRONG_SERVER) => Kind::Config,
        _ => Kind::Unavailable,
    };
    (kind, words_of(refusal))
}

/// rustls reports a bad certificate or handshake as invalid data, which plain TCP never does.
fn tls_failure(cause: &RedisError) -> Option<&io::Error> {
    let source = cause.source()?.downcast_ref::<Arc<dyn Error + Send + Sync>>()?;
    source.downcast_ref::<io::Error>().filter(|io| io.kind() == io::ErrorKind::InvalidData)
}

/// Adds to rustls's words, which do not say whose certificate is at fault, or what to do.
#[cfg(feature = "tls-no-provider")]
fn explain_tls(failure: &io::Error) -> String {
    use dispatch_tls::Flaw;
    use rustls::{
        AlertDescription as Alert,
        CertificateError::{NotValidForName, NotValidForNameContext, Other, UnknownIssuer},
        Error::{AlertReceived, InvalidCertificate},
    };
    const SET_NAME: &str =
        "; if this is the right server, set the server name to one that its certificate has";

    if let Some(flaw) = Flaw::behind(failure) {
        let advice = if matches!(flaw, Flaw::Misnamed { .. }) { SET_NAME } else { "" };
        return format!("invalid peer certificate: it {flaw}{advice}");
    }
    let advice = match failure.get_ref().and_then(|inner| inner.downcast_ref()) {
        Some(AlertReceived(Alert::CertificateRequired)) => {
            "; the server needs a client certificate"
        }
        // All that TLS 1.2 can say for it.
        Some(AlertReceived(Alert::HandshakeFailure)) => {
            "; the server may need a client certificate"
        }
        Some(AlertReceived(
            Alert::UnknownCA
            | Alert::BadCertificate
            | Alert::CertificateExpired
            | Alert::CertificateRevoked
            | Alert::CertificateUnknown
            | Alert::UnsupportedCertificate,
        )) => "; the server rejected the client certificate",
        Some(InvalidCertificate(NotValidForName | NotValidForNameContext { .. })) => SET_NAME,
        Some(InvalidCertificate(UnknownIssuer | Other(_))) => {
            "; if no public authority issued it, give its CA, or itself if it is self-signed"
        }
        _ => "",
    };
    format!("{failure}{advice}")
}

#[cfg(not(feature = "tls-no-provider"))]
fn explain_tls(failure: &io::Error) -> String {
    failure.to_string()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn kind(classify: fn(&Address, RedisError) -> CacheError, reply: &str) -> Kind {
        let reply = redis::parse_redis_value(format!("-{reply}\r\n").as_bytes()).unwrap();
        let server = Address { host: "cache".into(), port: 6379 };
        classify(&server, reply.extract_error().unwrap_err()).kind()
    }

    #[test]
    fn only_known_words_blame_the_settings() {
        for (reply, expected) in [
            ("ERR Connection refused", Kind::Unavailable),
            ("ERR", Kind::Unavailable),
            ("no upstream host", Kind::Unavailable),
            ("ERR max number of clients reached", Kind::Unavailable),
            ("ERR DB index is out of range", Kind::Config),
            ("ERR SELECT is not allowed in cluster mode", Kind::Config),
            ("unsupported command 'eval'", Kind::Config),
            ("ERR 'EVAL' command keys must in same slot", Kind::Config),
            ("OOM command not allowed when used memory > 'maxmemory'.", Kind::Refused),
            ("ERR Error running script: @user_script:3: -OOM command not allowed", Kind::Refused),
        ] {
            assert_eq!(kind(from_redis, reply), expected, "{reply}");
        }
    }

    #[test]
    fn a_refused_login_is_not_always_a_wrong_password() {
        for (reply, expected) in [
            ("WRONGPASS no", Kind::Config),
            ("ERR invalid password", Kind::Config),
            ("ERR Connection timed out", Kind::Unavailable),
            ("LOADING the dataset", Kind::Unavailable),
        ] {
            assert_eq!(
                kind(|server, cause| from_login(server, &cause), reply),
                expected,
                "{reply}"
            );
        }
    }
}
