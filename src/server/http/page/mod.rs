//! The status page's files, which are built into the program.

use hyper::{HeaderMap, StatusCode, header};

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

/// Takes the challenge off a refusal of the page's own poll. A browser holds a challenged request while
/// it asks for a password, and the page could not tell that from a node that hangs.
pub fn without_password_prompt(request: &HeaderMap, mut refusal: Response) -> Response {
    if request.get("x-requested-with").is_some_and(|sender| sender == "nextid") {
        refusal.headers_mut().remove(header::WWW_AUTHENTICATE);
    }
    refusal
}
