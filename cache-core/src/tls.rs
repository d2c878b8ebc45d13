//! Certificates as people have them, judged as OpenSSL judges them.
//!
//! rustls is made for the web. It refuses kinds that private servers often have: version 1, one
//! that is its own authority, and one whose only name is its common name. Redis, PostgreSQL and
//! the server share this module, which is not part of the public API.

mod certificate;
mod flaw;
mod identity;
pub mod pem;
mod trust;
mod verifier;

pub use certificate::{Certificate, Moment};
pub use flaw::Flaw;
pub use identity::{Identity, IdentityError};
pub use trust::{Rules, Trust};
pub use verifier::Verifier;

/// The ways in which a signature can be checked.
type Algorithms<'a> = &'a [&'a dyn rustls::pki_types::SignatureVerificationAlgorithm];
