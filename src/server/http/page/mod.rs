//! The status page's files, which are built into the program.
//!
//! The page is plain ES modules, starting at `status.js`. To add one, give it a row in `ASSETS`.

use hyper::{HeaderMap, StatusCode, header};

use super::response::{Response, response};

const SCRIPT: &str = "text/javascript";

/// Each file's path, content type and text.
const ASSETS: &[(&str, &str, &str)] = &[
    ("/", "text/html; charset=utf-8", include_str!("index.html")),
    ("/icon.svg", "image/svg+xml", include_str!("icon.svg")),
    ("/status.css", "text/css", include_str!("status.css")),
    ("/address.js", SCRIPT, include_str!("address.js")),
    ("/alarms.js", SCRIPT, include_str!("alarms.js")),
    ("/detail.js", SCRIPT, include_str!("detail.js")),
    ("/dom.js", SCRIPT, include_str!("dom.js")),
    ("/empty.js", SCRIPT, include_str!("empty.js")),
    ("/figures.js", SCRIPT, include_str!("figures.js")),
    ("/format.js", SCRIPT, include_str!("format.js")),
    ("/nodes.js", SCRIPT, include_str!("nodes.js")),
    ("/parts.js", SCRIPT, include_str!("parts.js")),
    ("/plots.js", SCRIPT, include_str!("plots.js")),
    ("/poll.js", SCRIPT, include_str!("poll.js")),
    ("/status.js", SCRIPT, include_str!("status.js")),
    ("/stores.js", SCRIPT, include_str!("stores.js")),
    ("/tags.js", SCRIPT, include_str!("tags.js")),
    ("/verdict.js", SCRIPT, include_str!("verdict.js")),
];

/// The page's file at this path, if there is one.
pub fn asset(path: &str) -> Option<Response> {
    let (_, content_type, body) = ASSETS.iter().find(|(its_path, ..)| *its_path == path)?;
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
