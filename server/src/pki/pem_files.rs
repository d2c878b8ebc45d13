//! Files of certificates and keys.

use std::{fs, path::Path};

use anyhow::{Context, Result, anyhow, ensure};
use dispatch_tls::Certificate;
use pem::{EncodeConfig, LineEnding, Pem};
use rustls::pki_types::{CertificateDer, PrivateKeyDer};

use crate::text_file::Text;

/// The certificates in a file, of which there is at least one.
pub(crate) fn certificates(file: &Path) -> Result<Vec<CertificateDer<'static>>> {
    let all = read(file, dispatch_tls::pem::certificates)?;
    let is_sound = all.iter().all(|der| Certificate::parse(der).is_ok());
    ensure!(is_sound, "{} holds a malformed certificate", file.display());
    Ok(all)
}

pub(crate) fn private_key(file: &Path) -> Result<PrivateKeyDer<'static>> {
    read(file, dispatch_tls::pem::private_key)
}

/// The text of a file with these certificates and nothing else.
pub(crate) fn text(certificates: &[CertificateDer]) -> String {
    let style = EncodeConfig::new().set_line_ending(LineEnding::LF);
    let section =
        |der: &CertificateDer| pem::encode_config(&Pem::new("CERTIFICATE", &**der), style);
    certificates.iter().map(section).collect()
}

/// A file's PEM text, for a parser, which refuses any section that did not decode.
pub(crate) fn contents(file: &Path) -> Result<Vec<u8>> {
    let bytes = fs::read(file).with_context(|| format!("cannot read {}", file.display()))?;
    Ok(Text::decode(&bytes).as_str().into())
}

fn read<T>(file: &Path, parse: fn(&[u8]) -> Result<T, &'static str>) -> Result<T> {
    parse(&contents(file)?).map_err(|problem| anyhow!("{} {problem}", file.display()))
}
