//! The status page's files, which are built into the program.

use hyper::StatusCode;

use super::response::{Response, response};

const SCRIPT: &str = "text/javascript";

/// Each file's path, content type and text.
const ASSETS: &[(&str, &str, &str)] = &[
    ("/", "text/html; charset=utf-8", include_str!("index.html")),
    ("/status.css", "text/css", include_str!("status.css")),
    ("/status.js", SCRIPT, include_str!("status.js")),
];

/// The page's file at this path, if there is one.
pub fn asset(path: &str) -> Option<Response> {
    let (_, content_type, body) = ASSETS.iter().find(|asset| asset.0 == path)?;
    Some(response(StatusCode::OK, content_type, *body))
}
