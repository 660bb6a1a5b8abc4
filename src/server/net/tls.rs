//! The certificate that `tls:` listeners show, and the clients that they trust.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result};
use rustls::ServerConfig;
use rustls::server::WebPkiClientVerifier;
use serde::{Deserialize, Serialize};

use crate::common::pem;

/// The `[tls]` section.
#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub struct Tls {
    pub cert_file: PathBuf,
    pub key_file: PathBuf,
    /// Certificate authorities. If given, a client must show a certificate that one has signed.
    pub client_ca_file: Option<PathBuf>,
}

impl Tls {
    /// Reads the files, and makes the TLS configuration. Relative paths start at `base`.
    pub fn load(&self, base: &std::path::Path) -> Result<Arc<ServerConfig>> {
        let verifier = match &self.client_ca_file {
            Some(file) => WebPkiClientVerifier::builder_with_provider(
                pem::roots(&base.join(file))?.into(),
                pem::provider(),
            )
            .build()?,
            None => WebPkiClientVerifier::no_client_auth(),
        };
        let (chain, key) = (
            pem::certificates(&base.join(&self.cert_file))?,
            pem::key(&base.join(&self.key_file))?,
        );
        let config = ServerConfig::builder_with_provider(pem::provider())
            .with_safe_default_protocol_versions()?
            .with_client_cert_verifier(verifier)
            .with_single_cert(chain, key);
        Ok(config.context("the key does not suit the certificate")?.into())
    }
}
