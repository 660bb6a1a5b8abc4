//! Where the node listens: the RESP addresses, `[tls]`, and the HTTP address.

use std::net::SocketAddr;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Result, anyhow};

use super::inputs::Inputs;
use crate::server::http::HttpSettings;
use crate::server::net::{self, Address, TlsConfigs};

const DEFAULT_LISTEN: &str = "127.0.0.1:6390";

/// The RESP addresses: those of `--listen`, or else the file's, or else the default.
pub fn listen(inputs: &Inputs<'_>) -> Result<Vec<Address>> {
    let flag = |text: &str| {
        Address::parse(text, Path::new("")).map_err(|cause| anyhow!("--listen {text}: {cause}"))
    };
    let mistake = |at, cause| inputs.text.mistake(at, "server.listen", cause);
    if !inputs.overrides.listen.is_empty() {
        return inputs.overrides.listen.iter().map(|text| flag(text)).collect();
    }
    match &inputs.file.server.listen {
        None => Ok(vec![flag(DEFAULT_LISTEN)?]),
        Some(list) if list.get_ref().is_empty() => {
            Err(mistake(list.span(), "give at least one address".into()))
        }
        Some(list) => (list.get_ref().iter())
            .map(|text| {
                Address::parse(text.get_ref(), &inputs.text.base)
                    .map_err(|cause| mistake(text.span(), cause))
            })
            .collect(),
    }
}

/// The first address that another host can reach.
pub fn beyond_loopback(listen: &[Address], http: Option<&HttpSettings>) -> Option<SocketAddr> {
    let mut all = listen.iter().filter_map(Address::socket).chain(http.map(|http| http.address));
    all.find(|address| !net::is_loopback(*address))
}

/// Loads the certificate and the key, if the file has a `[tls]` section.
pub fn tls(inputs: &Inputs<'_>) -> Result<Option<Arc<TlsConfigs>>> {
    let Some(tls) = &inputs.file.tls else { return Ok(None) };
    let loaded = tls.get_ref().load(&inputs.text.base);
    loaded.map(Some).map_err(|cause| inputs.text.mistake(tls.span(), "tls", format!("{cause:#}")))
}

/// The HTTP server's settings, or `None` if it has no address and so is off.
pub fn http(inputs: &Inputs<'_>) -> Result<Option<HttpSettings>> {
    let parse = |text: &str| match Address::parse(text, Path::new("")) {
        Ok(Address::Tcp(address)) => Ok((address, false)),
        Ok(Address::Tls(address)) => Ok((address, true)),
        _ => Err("expected HOST:PORT or tls:HOST:PORT, with a host that resolves".to_owned()),
    };
    let (address, tls) = match (&inputs.overrides.http, &inputs.file.server.http) {
        (Some(text), _) => parse(text).map_err(|cause| anyhow!("--http {text}: {cause}"))?,
        (None, Some(text)) => parse(text.get_ref())
            .map_err(|cause| inputs.text.mistake(text.span(), "server.http", cause))?,
        (None, None) => return Ok(None),
    };
    let snowflake_tag = inputs.file.leaf.snowflake_tag.as_ref().map(|tag| tag.get_ref().clone());
    Ok(Some(HttpSettings {
        address,
        tls,
        hosts: inputs.file.server.http_hosts.clone(),
        snowflake_tag,
        metrics_tags: inputs.file.server.metrics_tags,
    }))
}
