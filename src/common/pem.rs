//! What both TLS clients and TLS servers need: the cryptography provider, and readers of PEM files
//! whose errors name the file.

use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, anyhow, ensure};
use rustls::RootCertStore;
use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::{Error, PemObject};
use rustls::pki_types::{CertificateDer, PrivateKeyDer};

/// The cryptography for all TLS, from `ring`. It has no post-quantum key exchange, but the
/// alternative is a far heavier C build.
#[allow(deprecated)]
pub fn provider() -> Arc<CryptoProvider> {
    rustls::crypto::ring::default_provider().into()
}

/// Reads all the certificates in a PEM file. Fails if there is none.
pub fn certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>> {
    let chain: Vec<_> = CertificateDer::pem_file_iter(path)
        .and_then(Iterator::collect)
        .with_context(|| format!("can't read the certificates in {}", path.display()))?;
    ensure!(!chain.is_empty(), "{} holds no PEM certificate", path.display());
    Ok(chain)
}

/// Reads the certificates in a PEM file as roots to trust.
pub fn roots(path: &Path) -> Result<RootCertStore> {
    let mut roots = RootCertStore::empty();
    for certificate in certificates(path)? {
        roots.add(certificate).with_context(|| format!("bad certificate in {}", path.display()))?;
    }
    Ok(roots)
}

/// Reads an unencrypted private key from a PEM file. An error never quotes the file's contents.
pub fn key(path: &Path) -> Result<PrivateKeyDer<'static>> {
    PrivateKeyDer::from_pem_file(path).map_err(|error| match error {
        Error::Io(error) => anyhow!("can't read the key in {}: {error}", path.display()),
        // The other errors quote lines of the file.
        _ => anyhow!("{} holds no unencrypted PEM private key", path.display()),
    })
}
