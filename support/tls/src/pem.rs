//! Reading PEM text, however it was saved. An error follows the name of the file, and quotes none
//! of it, since it may hold a key.

use rustls::pki_types::{
    CertificateDer, CertificateRevocationListDer, PrivateKeyDer,
    pem::{Error, PemObject},
};

const DAMAGED: &str = "is damaged or cut short: copy it again, with every BEGIN and END line";

/// The certificates in the text, of which there is at least one.
pub fn certificates(pem: &[u8]) -> Result<Vec<CertificateDer<'static>>, &'static str> {
    let text = tidy(pem);
    let none = if text.contains("CERTIFICATE REQUEST-") {
        "holds a request, and no PEM certificate: have a CA sign it"
    } else if text.contains("PRIVATE KEY-") {
        "holds a private key, and no PEM certificate"
    } else {
        "holds no PEM certificate: convert DER with `openssl x509 -inform der`, PKCS#7 with \
        `openssl pkcs7 -print_certs`, or PKCS#12 with `openssl pkcs12 -nokeys`"
    };
    all(&text, none)
}

/// The revocation lists in the text, of which there is at least one.
pub fn revocation_lists(
    pem: &[u8],
) -> Result<Vec<CertificateRevocationListDer<'static>>, &'static str> {
    all(&tidy(pem), "holds no PEM revocation list: convert DER with `openssl crl -inform der`")
}

/// The first private key in the text.
pub fn private_key(pem: &[u8]) -> Result<PrivateKeyDer<'static>, &'static str> {
    let text = tidy(pem);
    if text.contains("BEGIN ENCRYPTED PRIVATE KEY") || text.contains("Proc-Type: 4,ENCRYPTED") {
        return Err("is encrypted: make an unencrypted copy with `openssl pkey -in OLD -out NEW`");
    }
    PrivateKeyDer::from_pem_slice(text.as_bytes()).map_err(|error| match error {
        Error::NoItemsFound => {
            "holds no PEM private key: convert DER with `openssl pkey -inform der`, or PKCS#12 \
            with `openssl pkcs12 -nocerts -nodes`"
        }
        _ => DAMAGED,
    })
}

fn all<T: PemObject>(text: &str, none: &'static str) -> Result<Vec<T>, &'static str> {
    let items: Vec<_> =
        T::pem_slice_iter(text.as_bytes()).collect::<Result<_, _>>().map_err(|_| DAMAGED)?;
    if items.is_empty() { Err(none) } else { Ok(items) }
}

/// The parser would pass in silence over a section that is indented, that follows a byte order
/// mark, or that was joined to a file with no last line end.
fn tidy(pem: &[u8]) -> String {
    let text = String::from_utf8_lossy(pem).replace("----------BEGIN", "-----\n-----BEGIN");
    text.split(['\r', '\n', '\u{feff}']).map(str::trim).collect::<Vec<_>>().join("\n")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_section_is_lost_to_the_way_it_was_saved() {
        let one = "-----BEGIN CERTIFICATE-----\nAAAA\n-----END CERTIFICATE-----";
        for text in [
            format!("{one}{one}"),
            format!("\u{feff}{one}\n\u{feff}{one}\n").replace('\n', "\r\n"),
            format!("Bag Attributes\n{one}\nsubject=x\n{one}").replace('\n', " \n  "),
        ] {
            assert_eq!(certificates(text.as_bytes()).unwrap().len(), 2, "{text}");
        }
        assert_eq!(certificates(format!("{one}\n{}", &one[..30]).as_bytes()), Err(DAMAGED));
    }
}
