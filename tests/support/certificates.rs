//! A throwaway certificate authority.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use base64::prelude::{BASE64_STANDARD, Engine};
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use x509_cert::der::{Decode, Encode};

const LOOPBACK: &[&str] = &["localhost", "127.0.0.1"];

/// Writes these, each as `.pem`, and with a `.key` unless it is one of the first three:
///
/// - `ca`, the authority, and `other-ca`, which signed none.
/// - `version-1`, which is `self-signed` in X.509 version 1, with a signature that is no longer right.
/// - `server` and `client`, which are good for loopback, and `misnamed`, only for `elsewhere.test`.
/// - `self-signed`, as `openssl req -x509` makes it: an authority with its host as its common name.
/// - `self-signed-leaf`, which is no authority, and lists its hosts.
pub fn write(directory: &Path) {
    let authority = write_authority(&directory.join("ca.pem"), "test authority");
    write_authority(&directory.join("other-ca.pem"), "other");
    for (name, hosts) in
        [("server", LOOPBACK), ("client", LOOPBACK), ("misnamed", &["elsewhere.test"])]
    {
        let key = write_key(directory, name);
        let certificate = params(name, hosts).signed_by(&key, &authority).unwrap();
        fs::write(directory.join(format!("{name}.pem")), certificate.pem()).unwrap();
    }

    let key = write_key(directory, "self-signed");
    let certificate = authority_params("127.0.0.1", &[]).self_signed(&key).unwrap();
    fs::write(directory.join("self-signed.pem"), certificate.pem()).unwrap();
    fs::write(directory.join("version-1.pem"), as_version_1(certificate.der())).unwrap();

    let key = write_key(directory, "self-signed-leaf");
    let certificate = params("self-signed-leaf", LOOPBACK).self_signed(&key).unwrap();
    fs::write(directory.join("self-signed-leaf.pem"), certificate.pem()).unwrap();
}

fn params(common_name: &str, hosts: &[&str]) -> CertificateParams {
    let hosts: Vec<_> = hosts.iter().map(|host| host.to_string()).collect();
    let mut params = CertificateParams::new(hosts).unwrap();
    params.distinguished_name.push(DnType::CommonName, common_name);
    params
}

fn authority_params(common_name: &str, hosts: &[&str]) -> CertificateParams {
    let mut params = params(common_name, hosts);
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    params
}

fn write_authority(path: &Path, common_name: &str) -> CertifiedIssuer<'static, KeyPair> {
    let params = authority_params(common_name, LOOPBACK);
    let authority = CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap();
    fs::write(path, authority.pem()).unwrap();
    authority
}

fn write_key(directory: &Path, name: &str) -> KeyPair {
    let key = KeyPair::generate().unwrap();
    let path = directory.join(format!("{name}.key"));
    fs::write(&path, key.serialize_pem()).unwrap();
    fs::set_permissions(&path, PermissionsExt::from_mode(0o600)).unwrap();
    key
}

fn as_version_1(der: &[u8]) -> String {
    let mut certificate = x509_cert::Certificate::from_der(der).unwrap();
    certificate.tbs_certificate.version = x509_cert::Version::V1;
    certificate.tbs_certificate.extensions = None;
    let text = BASE64_STANDARD.encode(certificate.to_der().unwrap());
    format!("-----BEGIN CERTIFICATE-----\n{text}\n-----END CERTIFICATE-----\n")
}
