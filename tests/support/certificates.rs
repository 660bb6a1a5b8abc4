//! A throwaway certificate authority.

use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use base64::prelude::{BASE64_STANDARD, Engine};
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use x509_cert::der::{Decode, Encode};

/// Writes `ca.pem`, and `server` and `client` each as `.pem` and `.key`, all good for loopback. There
/// is also `misnamed`, which is only good for `elsewhere.test`, and `other-ca.pem`, which signed none.
/// `self-signed` is as `openssl req -x509` makes it, and `self-signed-leaf` is no authority's, and lists its hosts.
/// `version-1.pem` is the first of these in X.509 version 1, and its signature is no longer right.
pub fn write(directory: &Path) {
    let params = |name: &str| {
        let hosts = match name {
            "misnamed" => vec!["elsewhere.test".into()],
            "127.0.0.1" => Vec::new(),
            _ => vec!["localhost".into(), "127.0.0.1".into()],
        };
        let mut params = CertificateParams::new(hosts).unwrap();
        params.distinguished_name.push(DnType::CommonName, name);
        params
    };
    let [authority, _] =
        [("test authority", "ca.pem"), ("other", "other-ca.pem")].map(|(name, file)| {
            let mut params = params(name);
            params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
            let issuer =
                CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap();
            std::fs::write(directory.join(file), issuer.pem()).unwrap();
            issuer
        });
    for name in ["server", "client", "misnamed", "self-signed", "self-signed-leaf"] {
        let (key, path) = (KeyPair::generate().unwrap(), directory.join(name));
        let certificate = match name {
            "self-signed" => {
                let mut params = params("127.0.0.1");
                params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
                params.self_signed(&key)
            }
            "self-signed-leaf" => params(name).self_signed(&key),
            _ => params(name).signed_by(&key, &authority),
        };
        let certificate = certificate.unwrap();
        if name == "self-signed" {
            std::fs::write(directory.join("version-1.pem"), as_version_1(certificate.der()))
                .unwrap();
        }
        std::fs::write(path.with_extension("pem"), certificate.pem()).unwrap();
        std::fs::write(path.with_extension("key"), key.serialize_pem()).unwrap();
        std::fs::set_permissions(path.with_extension("key"), PermissionsExt::from_mode(0o600))
            .unwrap();
    }
}

fn as_version_1(der: &[u8]) -> String {
    let mut certificate = x509_cert::Certificate::from_der(der).unwrap();
    certificate.tbs_certificate.version = x509_cert::Version::V1;
    certificate.tbs_certificate.extensions = None;
    let text = BASE64_STANDARD.encode(certificate.to_der().unwrap());
    format!("-----BEGIN CERTIFICATE-----\n{text}\n-----END CERTIFICATE-----\n")
}
