//! The hosts of a URL. They stand before its path, or in options, which win as they do in libpq.

use std::net::IpAddr;

use super::form::{BACKSLASHES, Form, Scheme};
use super::known::OptionKey;
use super::options::{Options, decode};
use crate::common::endpoint::Endpoint;

const EXPECTED: &str = "expected host or host:port in the URL, with commas between several";

/// The hosts before the path, with their ports. A host may be empty.
pub type Listed = (Vec<String>, Vec<u16>);

/// Splits `hosts/path`. MySQL's clients write a socket as `(/tmp/mysql.sock)/path`.
pub fn split(text: &str) -> (&str, &str) {
    if text.starts_with("(/")
        && let Some(end) = text.find(")/")
    {
        return (&text[..=end], &text[end + 2..]);
    }
    text.split_once('/').unwrap_or((text, ""))
}

/// Reads the hosts that stand before the path.
pub fn listed(form: Form, text: &str) -> Result<Listed, String> {
    if text.contains('\\') {
        return Err(BACKSLASHES.into());
    } else if text.contains(['$', '{']) {
        return Err("the URL's host has a variable that was not replaced by its value".into());
    }
    let one = |text: &str| {
        let (host, port) = text.trim().split_once(':').unwrap_or((text.trim(), ""));
        let host = decode(without_parentheses(host))?;
        if host.is_empty() || host.starts_with('/') {
            return Ok((host, read_port(form, port)?));
        }
        let endpoint = Endpoint::parse(text, Some(form.default_port())).ok_or(EXPECTED)?;
        Ok((endpoint.host, endpoint.port))
    };
    text.split(',').map(one).collect()
}

/// Applies the options. Returns where to connect, and the name that each host's certificate must
/// have.
pub fn resolve(
    form: Form,
    (mut names, mut ports): Listed,
    options: &Options,
) -> Result<(Vec<Endpoint>, Vec<String>), String> {
    let list =
        |key| options.get(key).map(|text| text.split(',').map(|item| item.trim().to_owned()));
    if let Some(socket) = options.get(OptionKey::Socket).map(without_parentheses) {
        if !socket.starts_with('/') || names.len() > 1 {
            return Err("a socket is an absolute path, and stands for the URL's only host".into());
        }
        names = vec![socket.into()];
    } else if let Some(given) = list(OptionKey::Host) {
        names = given.collect();
    }
    if let Some(given) = list(OptionKey::Port) {
        ports = given.map(|port| read_port(form, &port)).collect::<Result<_, _>>()?;
    }
    let addresses: Option<Vec<_>> = list(OptionKey::HostAddress).map(Iterator::collect);
    if names == [""] {
        names = match &addresses {
            Some(addresses) => addresses.clone(),
            None if form.is_jdbc => vec!["localhost".into()],
            None => return Err(no_host(form.scheme).into()),
        };
    }
    if addresses.iter().flatten().any(|address| address.parse::<IpAddr>().is_err()) {
        return Err("hostaddr is an IP address, with commas between several".into());
    }
    let targets = addresses.unwrap_or_else(|| names.clone());
    if targets.len() != names.len() || ![1, names.len()].contains(&ports.len()) {
        return Err(
            "give each host a port, or all the same one, and each or none a hostaddr".into()
        );
    }
    let is_valid = |name: &String| {
        if name.starts_with('/') {
            form.scheme != Scheme::Etcd
        } else {
            !name.is_empty() && name.chars().all(is_in_host_name)
        }
    };
    if !names.iter().all(is_valid) {
        return Err(EXPECTED.into());
    }
    let hosts = targets.into_iter().zip(ports.into_iter().cycle());
    Ok((hosts.map(|(host, port)| Endpoint { host, port }).collect(), names))
}

fn is_in_host_name(character: char) -> bool {
    character.is_ascii_alphanumeric() || ".-_:%".contains(character)
}

fn read_port(form: Form, text: &str) -> Result<u16, String> {
    match text {
        "" => Ok(form.default_port()),
        _ => text.parse().map_err(|_| "a port in the URL is not a number up to 65535".into()),
    }
}

fn without_parentheses(text: &str) -> &str {
    text.strip_prefix('(').and_then(|text| text.strip_suffix(')')).unwrap_or(text)
}

/// Each build of libpq has its own default socket, and a guess could lead to another server.
fn no_host(scheme: Scheme) -> &'static str {
    match scheme {
        Scheme::Postgres => {
            "the URL names no host; for a Unix socket, give its directory, as in \
             ?host=/var/run/postgresql"
        }
        Scheme::Mysql => {
            "the URL names no host; for a Unix socket, give its path, as in \
             ?socket=/run/mysqld/mysqld.sock"
        }
        Scheme::Etcd => EXPECTED,
    }
}
