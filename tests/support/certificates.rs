//! A throwaway certificate authority.

use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};

/// Writes `ca.pem`, and `server` and `client` each as `.pem` and `.key`, all good for loopback.
pub fn write(directory: &Path) {
    let params = |name: &str| {
        let mut params = CertificateParams::new(["localhost".into(), "127.0.0.1".into()]).unwrap();
        params.distinguished_name.push(DnType::CommonName, name);
        params
    };
    let mut authority = params("test authority");
    authority.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    let authority = CertifiedIssuer::self_signed(authority, KeyPair::generate().unwrap()).unwrap();
    std::fs::write(directory.join("ca.pem"), authority.pem()).unwrap();
    for name in ["server", "client"] {
        let (key, path) = (KeyPair::generate().unwrap(), directory.join(name));
        std::fs::write(
            path.with_extension("pem"),
            params(name).signed_by(&key, &authority).unwrap().pem(),
        )
        .unwrap();
        std::fs::write(path.with_extension("key"), key.serialize_pem()).unwrap();
        std::fs::set_permissions(path.with_extension("key"), PermissionsExt::from_mode(0o600))
            .unwrap();
    }
}
