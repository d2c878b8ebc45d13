//! Certificates as people have them, judged as OpenSSL judges them.
//!
//! rustls is made for the web. It refuses kinds that private servers often have: version 1, one
//! that is its own authority, and one whose only name is its common name. The Redis backend, the
//! PostgreSQL driver and the server share this crate, which any release may change.

mod certificate;
mod flaw;
mod identity;
pub mod pem;
mod trust_store;
mod verifier;

pub use certificate::{Certificate, Moment};
pub use flaw::Flaw;
pub use identity::{Identity, IdentityError};
pub use trust_store::{Rules, TrustStore};
pub use verifier::Verifier;

/// The ways in which a signature can be checked.
type Algorithms<'a> = &'a [&'a dyn rustls::pki_types::SignatureVerificationAlgorithm];
