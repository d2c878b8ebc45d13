//! Why a server's certificate is refused.

use std::{error::Error, fmt, io, sync::Arc};

use rustls::{CertificateError, OtherError};

use super::Certificate;

/// A cause, with its fix, in words that follow "the certificate".
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Flaw {
    /// It cannot be read.
    Malformed,
    /// Its time is over, or has not begun. The text says which.
    OutOfDate(String),
    /// It is for another use, such as a client's.
    NotForServers,
    /// Nothing that is trusted vouches for it. The text says where the chain breaks.
    Untrusted(String),
    /// A signature in its chain is wrong, or of a kind that we cannot check. The text says which.
    Unverified(String),
    /// A revocation list has it.
    Revoked,
    /// It is for other hosts.
    Misnamed {
        /// The name that was called.
        host: String,
        /// The names that it has.
        names: Vec<String>,
    },
    /// The server does not hold its key.
    WrongKey,
}

impl Flaw {
    /// The flaw of a certificate whose issuer may not issue any.
    pub fn of_issuer(issuer: &Certificate) -> Self {
        Self::Untrusted(format!(
            "its CA {:?} is not allowed to issue it: a CA needs CA:TRUE, keyCertSign in any \
            keyUsage, serverAuth in any extendedKeyUsage, and no unknown critical extension",
            issuer.subject_name()
        ))
    }

    /// The flaw that caused this error, if one did.
    pub fn behind<'a>(error: &'a (dyn Error + 'static)) -> Option<&'a Self> {
        if let Some(rustls::Error::InvalidCertificate(CertificateError::Other(other))) =
            error.downcast_ref()
        {
            return other.0.downcast_ref();
        }
        // The source of an I/O error skips the error that it wraps.
        match error.downcast_ref::<io::Error>() {
            Some(wrapper) => Self::behind(wrapper.get_ref()?),
            None => Self::behind(error.source()?),
        }
    }
}

impl fmt::Display for Flaw {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Malformed => f.write_str("is malformed"),
            Self::OutOfDate(words) => f.write_str(words),
            Self::NotForServers => f.write_str(
                "has extensions that do not allow its use by a server: issue it with \
                extendedKeyUsage=serverAuth and keyUsage=digitalSignature",
            ),
            Self::Untrusted(cause) | Self::Unverified(cause) => {
                write!(f, "does not lead to a current root certificate: {cause}")
            }
            Self::Revoked => f.write_str("is revoked"),
            Self::Misnamed { host, names } => {
                write!(f, "is not valid for name {host:?}, since its names are {names:?}")
            }
            Self::WrongKey => f.write_str("is not for the key that the server used"),
        }
    }
}

impl Error for Flaw {}

impl From<Flaw> for rustls::Error {
    fn from(flaw: Flaw) -> Self {
        CertificateError::Other(OtherError(Arc::new(flaw))).into()
    }
}
