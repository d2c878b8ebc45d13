//! Keys, certificates and ciphers, for the server and its clients alike.

pub(crate) mod crypto;
pub(crate) mod pem_files;
