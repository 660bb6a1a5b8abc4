//! TLS towards a store, as the options of its URL ask for it.

use std::path::PathBuf;

use rustls::pki_types::CertificateDer;

use crate::engine::store::Error;

/// How rustls starts the text of every error about a server's certificate. Each driver wraps the
/// error itself in another way.
const BAD_CERTIFICATE: &str = "invalid peer certificate";

/// How rustls refuses an authority's certificate as a server's own.
const IS_AUTHORITY: &str = "CaUsedAsEndEntity";

/// How it refuses a certificate of X.509 version 1.
const IS_VERSION_1: &str = "UnsupportedCertVersion";

/// The terms of TLS towards a store. A Unix socket never has TLS.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ClientTls {
    /// If not, a server that offers no TLS is used without.
    pub is_required: bool,
    pub check: Check,
    pub roots: Roots,
    /// A client certificate and its key.
    pub identity: Option<(PathBuf, PathBuf)>,
}

/// What is verified of the server's certificate.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Check {
    Nothing,
    Issuer,
    IssuerAndName,
}

/// The issuers to trust.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Roots {
    /// The system's, except that MySQL's driver has Mozilla's built in.
    Usual,
    System,
    File(PathBuf),
}

impl ClientTls {
    /// The `sslmode` that asks for these terms.
    pub fn mode(&self) -> &'static str {
        match self.check {
            _ if !self.is_required => "prefer",
            Check::Nothing => "no-verify",
            Check::Issuer => "verify-ca-only",
            Check::IssuerAndName => "verify-full",
        }
    }

    /// Whether a server is used without TLS if that fails. A certificate that was to be verified never is.
    #[cfg(any(feature = "postgres", feature = "mysql"))]
    pub fn may_fail(&self) -> bool {
        !self.is_required && self.check == Check::Nothing
    }

    /// Adds the ways out to an error that is about the server's certificate.
    pub fn explain(&self, error: Error) -> Error {
        let cause = match error {
            Error::Down(cause) if cause.contains(BAD_CERTIFICATE) => cause,
            error => return error,
        };
        let advice = match self.check {
            _ if cause.contains(IS_AUTHORITY) => {
                "it is marked as an authority's. On PostgreSQL and etcd, give that very \
                 certificate as sslrootcert=FILE. On MySQL, make it again with -addext \
                 basicConstraints=CA:FALSE. To encrypt without verifying, use sslmode=no-verify \
                 without a file of roots"
            }
            _ if cause.contains(IS_VERSION_1) => {
                "the server's certificate is of X.509 version 1. Replace it with one of version 3"
            }
            Check::IssuerAndName => {
                "nextid verifies the certificate and the host's name, even with sslmode=require or \
                 verify-ca. Give the issuer's certificate as sslrootcert=FILE, and to skip the name, \
                 use sslmode=verify-ca-only with it. To encrypt without verifying, use \
                 sslmode=no-verify without it"
            }
            Check::Issuer => {
                "sslrootcert or ssl-ca must be the certificate of its issuer. To encrypt without \
                 verifying, remove that option and use sslmode=no-verify"
            }
            Check::Nothing => {
                "the server's certificate must be readable, even if it isn't verified"
            }
        };
        Error::Down(format!("{cause}; {advice}"))
    }
}

/// Passes on the `outcome` of a plain login to a host on which TLS has failed, with that `cause` in a warning or in
/// the error.
#[cfg(any(feature = "postgres", feature = "mysql"))]
pub fn report_fallback<T>(
    host: &crate::common::endpoint::Endpoint,
    cause: &str,
    outcome: Result<T, Error>,
) -> Result<T, Error> {
    use crate::engine::journal::NOTICE;
    match outcome {
        Ok(connection) => {
            tracing::warn!(target: NOTICE, "connected to {host} without TLS, since that failed: {cause}");
            Ok(connection)
        }
        Err(error) if error.to_string() == cause => Err(error),
        Err(error) => Err(Error::Down(format!("{cause}; and without TLS: {error}"))),
    }
}

/// Those of the system's roots that rustls can use.
pub fn system_roots() -> Vec<CertificateDer<'static>> {
    let mut roots = rustls_native_certs::load_native_certs().certs;
    roots.retain(|root| rustls::RootCertStore::empty().add(root.clone()).is_ok());
    roots
}

/// Builds the rustls settings for PostgreSQL or etcd; MySQL's driver makes its own. Without `tls`
/// they trust nobody, since they are then never used.
#[cfg(any(feature = "postgres", feature = "etcd"))]
pub fn client_config(
    tls: Option<&ClientTls>,
) -> crate::engine::store::Result<rustls::ClientConfig> {
    use super::root_file::RootFile;
    use crate::common::{pem, trust};
    let build = || -> anyhow::Result<_> {
        let builder = rustls::ClientConfig::builder_with_provider(pem::provider())
            .with_safe_default_protocol_versions()?;
        let mut roots = rustls::RootCertStore::empty();
        let builder = match tls {
            None => builder.with_root_certificates(roots),
            Some(ClientTls { check: Check::Nothing, .. }) => builder
                .dangerous()
                .with_custom_certificate_verifier(trust::verifier(trust::AnyCertificate)),
            Some(ClientTls { roots: Roots::File(path), check, .. }) => {
                let file = RootFile::read(path, *check == Check::IssuerAndName)?;
                builder.dangerous().with_custom_certificate_verifier(trust::verifier(file))
            }
            Some(_) => {
                roots.add_parsable_certificates(system_roots());
                builder.with_root_certificates(roots)
            }
        };
        Ok(match tls.and_then(|tls| tls.identity.as_ref()) {
            Some((chain, key)) => {
                builder.with_client_auth_cert(pem::certificates(chain)?, pem::key(key)?)?
            }
            None => builder.with_no_client_auth(),
        })
    };
    build().map_err(|error| Error::Unusable(format!("{error:#}")))
}
