//! Keeps web pages from using their visitor's browser against this node, which the page's own site can't reach.
//!
//! | A page can | It would | What stops it |
//! |---|---|---|
//! | Have its own name resolve to this node | Read all that needs no password | [`check_host`] |
//! | Name this node in an image, a form or a `fetch` | Draw IDs, even with a password that the browser has kept | [`check_site`] |

use std::net::IpAddr;

use hyper::HeaderMap;
use hyper::header::{ACCEPT_LANGUAGE, HOST, ORIGIN, USER_AGENT};
use serde::{Deserialize, Serialize};

use crate::common::endpoint::Endpoint;
use crate::server::refusal::{Code, Refusal, excerpt};

/// A name by which the HTTP listener is reached, in lower case and without a port or a last dot.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[serde(try_from = "String")]
pub struct HostName(String);

impl HostName {
    fn parse(text: &str) -> Option<Self> {
        let host = Endpoint::parse(text, Some(0))?.host.to_ascii_lowercase();
        if !text.trim().chars().all(|c| c.is_ascii_alphanumeric() || ".-_:[]".contains(c)) {
            return None;
        }
        Some(Self(host.trim_end_matches('.').into()))
    }

    /// Whether no name server has a say in where it leads.
    fn is_fixed(&self) -> bool {
        self.0.parse::<IpAddr>().is_ok() || self.0.rsplit('.').next() == Some("localhost")
    }
}

impl TryFrom<String> for HostName {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        Self::parse(&text)
            .ok_or("expected a name such as ids.example.com, with no http:// and no *")
    }
}

/// Refuses a request without a password, unless its `Host` is an address, `localhost` or one of the `listed` names.
///
/// With `nopass`, programs on other machines call the node by any name. So until some are listed, only browsers are
/// held to this there.
pub fn check_host(
    headers: &HeaderMap,
    listed: &[HostName],
    has_users: bool,
) -> Result<(), Refusal> {
    let Some(host) = headers.get(HOST) else { return Ok(()) };
    let name = host.to_str().ok().and_then(HostName::parse);
    if name.is_some_and(|name| name.is_fixed() || listed.contains(&name))
        || (has_users && listed.is_empty() && !is_browser(headers))
    {
        return Ok(());
    }
    Err(Code::Denied.because(format!(
        "without a password, this node answers only by its address or as localhost, and not as \
         '{}'; add that name to server.http_hosts",
        excerpt(host.as_bytes())
    )))
}

/// Refuses a draw that a page of another site may have asked for.
///
/// A browser says who asks only over TLS and to the usual loopback addresses. A page can pick another, such as
/// `[::ffff:127.0.0.1]`, so a browser that doesn't say is refused too.
pub fn check_site(headers: &HeaderMap) -> Result<(), Refusal> {
    let is_allowed = match headers.get("sec-fetch-site") {
        // The first is for an address that the user has typed.
        Some(site) => site == "none" || site == "same-origin",
        None => !headers.contains_key(ORIGIN) && !is_browser(headers),
    };
    if is_allowed {
        return Ok(());
    }
    Err(Code::Denied.because(
        "a web page may not draw IDs; call from your server, without a browser's Origin, \
         Sec-Fetch-Site and User-Agent headers",
    ))
}

/// A page of another site can't change these headers. Hutool, which many of Leaf's callers use, sends a browser's,
/// and adds its own name.
fn is_browser(headers: &HeaderMap) -> bool {
    let agent = headers.get(USER_AGENT).map_or(&[][..], |agent| agent.as_bytes());
    agent.starts_with(b"Mozilla/")
        && !agent.ends_with(b" Hutool")
        && headers.contains_key(ACCEPT_LANGUAGE)
}
