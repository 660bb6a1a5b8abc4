//! Verifies a server's certificate against the file that `sslrootcert` names.
//!
//! The file may hold the server's own certificate. `openssl req -x509` marks such a one as an authority's, and
//! puts the host's name only in its subject. libpq accepts both, and rustls neither.

use std::path::Path;

use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{CertificateError, Error, RootCertStore};
use x509_cert::der::Decode;
use x509_cert::der::oid::db::rfc4519::COMMON_NAME;
use x509_cert::ext::pkix::SubjectAltName;
use x509_cert::{Certificate, TbsCertificate};

use crate::common::pem;
use crate::common::trust::Trust;

/// Trusts the certificates in one file, and those that they have signed.
#[derive(Debug)]
pub struct RootFile {
    certificates: Vec<CertificateDer<'static>>,
    roots: RootCertStore,
    checks_name: bool,
}

impl RootFile {
    /// Reads the file. Without `checks_name`, a certificate may be for any host.
    pub fn read(path: &Path, checks_name: bool) -> anyhow::Result<Self> {
        Ok(Self { certificates: pem::certificates(path)?, roots: pem::roots(path)?, checks_name })
    }

    /// The certificate's fields, if the file has this very one.
    fn listed(&self, certificate: &CertificateDer<'_>) -> Option<TbsCertificate> {
        let listed = self.certificates.iter().find(|listed| *listed == certificate)?;
        Some(Certificate::from_der(listed).ok()?.tbs_certificate)
    }
}

impl Trust for RootFile {
    fn check(
        &self,
        certificate: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        host: &ServerName<'_>,
        now: UnixTime,
    ) -> Result<(), Error> {
        let parsed = ParsedCertificate::try_from(certificate)?;
        let listed = self.listed(certificate);
        if let Some(fields) = &listed {
            check_dates(fields, now)?;
        } else {
            let all = pem::provider().signature_verification_algorithms.all;
            verify_server_cert_signed_by_trust_anchor(
                &parsed,
                &self.roots,
                intermediates,
                now,
                all,
            )?;
        }
        if !self.checks_name || listed.is_some_and(|fields| has_only_common_name(&fields, host)) {
            return Ok(());
        }
        verify_server_name(&parsed, host)
    }
}

fn check_dates(fields: &TbsCertificate, now: UnixTime) -> Result<(), CertificateError> {
    if now.as_secs() < fields.validity.not_before.to_unix_duration().as_secs() {
        Err(CertificateError::NotValidYet)
    } else if now.as_secs() > fields.validity.not_after.to_unix_duration().as_secs() {
        Err(CertificateError::Expired)
    } else {
        Ok(())
    }
}

/// Whether the certificate lists no hosts, and its subject's common name is this one.
fn has_only_common_name(fields: &TbsCertificate, host: &ServerName<'_>) -> bool {
    let lists_no_hosts = matches!(fields.get::<SubjectAltName>(), Ok(None));
    let mut parts = fields.subject.0.iter().flat_map(|part| part.0.iter());
    let name = parts.find(|part| part.oid == COMMON_NAME).map(|part| part.value.value());
    lists_no_hosts && name.is_some_and(|name| name.eq_ignore_ascii_case(host.to_str().as_bytes()))
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use rcgen::{BasicConstraints, CertificateParams, DnType, IsCa, KeyPair, date_time_ymd};

    use super::*;

    /// As `openssl req -x509 -subj /CN=db` makes it, with these further hosts, for the year 2000.
    fn self_signed(hosts: &[&str]) -> rcgen::Certificate {
        let hosts: Vec<_> = hosts.iter().map(|host| host.to_string()).collect();
        let mut params = CertificateParams::new(hosts).unwrap();
        params.distinguished_name.push(DnType::CommonName, "db");
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params.not_before = date_time_ymd(2000, 1, 1);
        params.not_after = date_time_ymd(2001, 1, 1);
        params.self_signed(&KeyPair::generate().unwrap()).unwrap()
    }

    #[test]
    fn a_listed_certificate_must_still_have_the_name_and_the_date() {
        let (plain, named, unlisted) = (self_signed(&[]), self_signed(&["db2"]), self_signed(&[]));
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, plain.pem() + &named.pem()).unwrap();
        for (certificate, checks_name, host, year, is_trusted) in [
            (&plain, true, "DB", 2000, true),
            (&plain, true, "other", 2000, false),
            (&plain, false, "other", 2000, true),
            (&plain, false, "db", 1999, false),
            (&plain, false, "db", 2001, false),
            (&named, true, "db2", 2000, true),
            (&named, true, "db", 2000, false),
            (&unlisted, false, "db", 2000, false),
        ] {
            let june = date_time_ymd(year, 6, 1).unix_timestamp() as u64;
            let now = UnixTime::since_unix_epoch(Duration::from_secs(june));
            let roots = RootFile::read(file.path(), checks_name).unwrap();
            let checked = roots.check(certificate.der(), &[], &host.try_into().unwrap(), now);
            assert_eq!(checked.is_ok(), is_trusted, "{host} in {year}: {checked:?}");
        }
    }
}
