//! Works out what TLS a URL asks for. Each family of clients has its own words for that.

use std::path::Path;

use super::form::{Form, Scheme};
use super::known::OptionKey;
use super::options::Options;
use crate::engine::store::remote::tls::{Check, ClientTls, Roots};

#[derive(Clone, Copy, PartialEq, Eq)]
enum Mode {
    Off,
    IfOffered,
    Required(Check),
}

/// The values of `sslmode`. In libpq, `require` and `verify-ca` check less than they do here, but
/// URLs that were written for nextid rely on the full check.
const MODES: [(&str, Mode); 8] = [
    ("disable", Mode::Off),
    ("allow", Mode::IfOffered),
    ("prefer", Mode::IfOffered),
    ("no-verify", Mode::Required(Check::Nothing)),
    ("verify-ca-only", Mode::Required(Check::Issuer)),
    ("require", Mode::Required(Check::IssuerAndName)),
    ("verify-ca", Mode::Required(Check::IssuerAndName)),
    ("verify-full", Mode::Required(Check::IssuerAndName)),
];

/// The further values that a MySQL URL can have. They mean what they do to MySQL's clients, and
/// `trust` to MariaDB's JDBC driver.
const MYSQL_MODES: [(&str, Mode); 6] = [
    ("DISABLED", Mode::Off),
    ("PREFERRED", Mode::IfOffered),
    ("REQUIRED", Mode::Required(Check::Nothing)),
    ("trust", Mode::Required(Check::Nothing)),
    ("VERIFY_CA", Mode::Required(Check::Issuer)),
    ("VERIFY_IDENTITY", Mode::Required(Check::IssuerAndName)),
];

/// Returns `None` if TLS is off. `binds_channel` says that the login can't do without TLS. The paths
/// of files start at `base`.
pub fn read(
    form: Form,
    options: &Options,
    binds_channel: bool,
    base: &Path,
) -> Result<Option<ClientTls>, String> {
    let file = |key| options.get(key).map(|path| base.join(path));
    let (certificate, key) = (file(OptionKey::Certificate), file(OptionKey::PrivateKeyFile));
    if certificate.is_some() != key.is_some() {
        return Err("sslcert and sslkey go together; give the server's authority, which Prisma \
            calls sslcert, as sslrootcert"
            .into());
    }
    let roots = match options.get(OptionKey::Root).or(options.get(OptionKey::MysqlRoot)) {
        None => Roots::Usual,
        Some("system") if !base.join("system").is_file() => Roots::System,
        Some(path) => Roots::File(base.join(path)),
    };
    let mode = match mode_name(form.scheme, options) {
        Some(name) => named(form.scheme, name)?,
        None => from_flags(form, options)?.unwrap_or_else(|| implied(form.scheme, options)),
    };
    let mode = with_own_check(form.scheme, mode, options)?;
    let asked = match mode {
        Mode::Off if binds_channel => return Err("channel_binding=require needs TLS".into()),
        Mode::Off => return Ok(None),
        Mode::IfOffered if form.scheme == Scheme::Etcd => {
            return Err("etcd has a port either with TLS or without; choose another sslmode".into());
        }
        Mode::IfOffered => Check::Nothing,
        Mode::Required(check) => check,
    };
    let allows_1_2 =
        |list: &str| list.split(',').any(|it| it.trim().eq_ignore_ascii_case("TLSv1.2"));
    if !options.get(OptionKey::TlsVersions).is_none_or(allows_1_2) {
        return Err("nextid uses TLS 1.2 or 1.3, so tlsVersions must list TLSv1.2".into());
    }
    let check = match (&roots, asked) {
        (Roots::Usual, Check::Nothing) => Check::Nothing,
        // Roots that were given are never ignored.
        (Roots::File(_), Check::Nothing | Check::Issuer) => Check::Issuer,
        // A public authority signs for anyone, so its signature alone proves nothing.
        _ => Check::IssuerAndName,
    };
    let is_required = mode != Mode::IfOffered || binds_channel;
    Ok(Some(ClientTls { is_required, check, roots, identity: certificate.zip(key) }))
}

/// A warning if the URL has a mode of MySQL's that verifies less than libpq's spelling of it does here.
pub fn warning(scheme: Scheme, options: &Options, tls: Option<&ClientTls>) -> Option<&'static str> {
    match (&*mode_name(scheme, options)?.to_ascii_uppercase(), tls?.check) {
        ("REQUIRED", Check::Nothing) => Some(
            "the mode REQUIRED verifies nothing, unlike require; write sslmode=verify-full, or if \
             that is meant, sslmode=no-verify",
        ),
        ("REQUIRED" | "VERIFY_CA", Check::Issuer) => Some(
            "the modes REQUIRED and VERIFY_CA don't verify the host's name, unlike require and \
             verify-ca; write sslmode=verify-full, or if that is meant, sslmode=verify-ca-only",
        ),
        _ => None,
    }
}

/// The mode that the URL names, if any. asyncpg takes it as `ssl`.
fn mode_name(scheme: Scheme, options: &Options) -> Option<&str> {
    let as_ssl = options.get(OptionKey::Ssl).filter(|value| named(scheme, value).is_ok());
    options.get(OptionKey::SslMode).or(as_ssl)
}

/// Applies the options by which Prisma, PyMySQL and Rails say what to verify, apart from the mode.
fn with_own_check(scheme: Scheme, mode: Mode, options: &Options) -> Result<Mode, String> {
    let verifies_identity =
        options.flag(OptionKey::VerifyIdentity, "ssl_verify_identity")? == Some(true);
    let is_require = mode_name(scheme, options) == Some("require");
    Ok(match options.get(OptionKey::SslAccept) {
        _ if mode == Mode::Off => Mode::Off,
        _ if verifies_identity => Mode::Required(Check::IssuerAndName),
        Some("strict") => Mode::Required(Check::IssuerAndName),
        // On MySQL it is also how Prisma asks for TLS.
        Some("accept_invalid_certs")
            if is_require || (scheme == Scheme::Mysql && mode == Mode::IfOffered) =>
        {
            Mode::Required(Check::Nothing)
        }
        Some("accept_invalid_certs") | None => mode,
        Some(_) => return Err("sslaccept is strict or accept_invalid_certs".into()),
    })
}

fn named(scheme: Scheme, wanted: &str) -> Result<Mode, String> {
    let mut modes = MODES.to_vec();
    if scheme == Scheme::Mysql {
        modes.extend(MYSQL_MODES);
    }
    if let Some((_, mode)) = modes.iter().find(|(name, _)| name.eq_ignore_ascii_case(wanted)) {
        return Ok(*mode);
    }
    let names: Vec<_> = modes.iter().map(|(name, _)| *name).collect();
    Err(format!("sslmode is one of {}", names.join(", ")))
}

/// The mode that the JDBC drivers' older options ask for, if any is given.
fn from_flags(form: Form, options: &Options) -> Result<Option<Mode>, String> {
    let is_set = |key, name| options.flag(key, name).map(|flag| flag == Some(true));
    let on = options.flag(OptionKey::UseSsl, "useSSL")?;
    let required = options.flag(OptionKey::RequireSsl, "requireSSL")?;
    let verified = options.flag(OptionKey::VerifyCertificate, "verifyServerCertificate")?;
    let full_check = if is_set(OptionKey::TrustCertificate, "trustServerCertificate")? {
        Check::Nothing
    } else if is_set(OptionKey::SkipHostName, "disableSslHostnameVerification")? {
        Check::Issuer
    } else {
        Check::IssuerAndName
    };
    Ok(match (on, required, verified) {
        _ if is_set(OptionKey::Ssl, "ssl")? => Some(Mode::Required(full_check)),
        (None, None, None) => None,
        (Some(false), ..) => Some(Mode::Off),
        (Some(true), ..) if form.is_mariadb_jdbc() => Some(Mode::Required(full_check)),
        (_, _, Some(true)) => Some(Mode::Required(Check::Issuer)),
        (_, Some(true), _) => Some(Mode::Required(Check::Nothing)),
        _ => Some(Mode::IfOffered),
    })
}

/// The mode of a URL that names none.
fn implied(scheme: Scheme, options: &Options) -> Mode {
    let has = |key| options.get(key).is_some();
    if has(OptionKey::MysqlRoot) && !has(OptionKey::Root) {
        Mode::Required(Check::Issuer)
    } else if has(OptionKey::Root) || has(OptionKey::Certificate) {
        Mode::Required(Check::IssuerAndName)
    } else if scheme == Scheme::Etcd {
        Mode::Off
    } else {
        Mode::IfOffered
    }
}
