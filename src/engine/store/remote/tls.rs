//! TLS towards a store, as the options of its URL ask for it.

use std::path::{Path, PathBuf};

/// The files for TLS towards a store. The server's certificate and name are always verified.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Tls {
    /// The certificates to trust, in place of the usual roots.
    pub root: Option<PathBuf>,
    /// A client certificate and its key.
    pub identity: Option<(PathBuf, PathBuf)>,
}

impl Tls {
    /// Reads the options of a URL, whose paths start at `base`. Returns `None` if TLS is off.
    pub fn parse(query: &str, base: &Path) -> Result<Option<Self>, String> {
        let (mut on, mut root, mut certificate, mut key) = (None, None, None, None);
        for (name, value) in form_urlencoded::parse(query.as_bytes()) {
            match (&*name, &*value) {
                ("sslmode", "disable") => on = Some(false),
                ("sslmode", "require" | "verify-ca" | "verify-full") => on = Some(true),
                ("sslmode", _) => return Err("sslmode is disable or verify-full".into()),
                ("sslrootcert", path) => root = Some(base.join(path)),
                ("sslcert", path) => certificate = Some(base.join(path)),
                ("sslkey", path) => key = Some(base.join(path)),
                ("target_session_attrs", "read-write" | "primary") => {}
                _ => {
                    return Err(
                        "a URL's options are sslmode, sslrootcert, sslcert and sslkey".into()
                    );
                }
            }
        }
        if certificate.is_some() != key.is_some() {
            return Err("sslcert and sslkey go together".into());
        }
        let tls = Self { root, identity: certificate.zip(key) };
        Ok(on.unwrap_or(tls != Self::default()).then_some(tls))
    }
}

/// Builds the rustls settings for PostgreSQL or etcd; MySQL's driver makes its own. Without `tls`
/// they trust nobody, since they are then never used.
#[cfg(any(feature = "postgres", feature = "etcd"))]
pub fn client_config(tls: Option<&Tls>) -> crate::engine::store::Result<rustls::ClientConfig> {
    use crate::common::pem;
    let build = || -> anyhow::Result<_> {
        let mut roots = rustls::RootCertStore::empty();
        match tls.map(|tls| &tls.root) {
            Some(Some(root)) => roots = pem::roots(root)?,
            Some(None) => {
                roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
            }
            None => {}
        }
        let builder = rustls::ClientConfig::builder_with_provider(pem::provider())
            .with_safe_default_protocol_versions()?
            .with_root_certificates(roots);
        Ok(match tls.and_then(|tls| tls.identity.as_ref()) {
            Some((chain, key)) => {
                builder.with_client_auth_cert(pem::certificates(chain)?, pem::key(key)?)?
            }
            None => builder.with_no_client_auth(),
        })
    };
    build().map_err(|error| crate::engine::store::Error::Unusable(format!("{error:#}")))
}
