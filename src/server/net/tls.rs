//! The certificate that `tls:` listeners show, and the clients that they trust.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result};
use rustls::server::WebPkiClientVerifier;
use rustls::{ClientConfig, ServerConfig};
use serde::{Deserialize, Serialize};

use crate::common::{pem, trust};

/// The `[tls]` section.
#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub struct Tls {
    pub cert_file: PathBuf,
    pub key_file: PathBuf,
    /// Certificate authorities. If given, a client must show a certificate that one has signed.
    pub client_ca_file: Option<PathBuf>,
}

/// What is made from the `[tls]` section.
pub struct TlsConfigs {
    pub server: Arc<ServerConfig>,
    /// For asking peers whether they are ready. It shows this node's certificate if a peer wants one,
    /// and takes any from the peer: the question holds no secret, and clients check for themselves
    /// the server that they are sent to.
    pub probe: Arc<ClientConfig>,
}

impl Tls {
    /// Reads the files, and makes the TLS configurations. Relative paths start at `base`.
    pub fn load(&self, base: &std::path::Path) -> Result<Arc<TlsConfigs>> {
        let verifier = match &self.client_ca_file {
            Some(file) => WebPkiClientVerifier::builder_with_provider(
                pem::roots(&base.join(file))?.into(),
                pem::provider(),
            )
            .build()?,
            None => WebPkiClientVerifier::no_client_auth(),
        };
        let chain = pem::certificates(&base.join(&self.cert_file))?;
        let key = pem::key(&base.join(&self.key_file))?;
        let server = ServerConfig::builder_with_provider(pem::provider())
            .with_safe_default_protocol_versions()?
            .with_client_cert_verifier(verifier)
            .with_single_cert(chain.clone(), key.clone_key())
            .context("the key does not suit the certificate")?;
        let probe = ClientConfig::builder_with_provider(pem::provider())
            .with_safe_default_protocol_versions()?
            .dangerous()
            .with_custom_certificate_verifier(trust::verifier(trust::AnyCertificate))
            .with_client_auth_cert(chain, key)?;
        Ok(TlsConfigs { server: server.into(), probe: probe.into() }.into())
    }
}
