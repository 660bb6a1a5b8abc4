//! What every HTTP reply has in common.

use bytes::Bytes;
use http_body_util::Full;
use hyper::{StatusCode, header};

/// The content type of plain text.
pub const TEXT: &str = "text/plain; charset=utf-8";
/// The content type of JSON.
pub const JSON: &str = "application/json";

/// A reply whose whole body is in memory.
pub type Response = hyper::Response<Full<Bytes>>;

/// Makes a reply, with the headers that forbid caching, sniffing and framing.
pub fn response(
    status: StatusCode,
    content_type: &'static str,
    body: impl Into<Bytes>,
) -> Response {
    hyper::Response::builder()
        .status(status)
        .header(header::CONTENT_TYPE, content_type)
        // A cache that kept an ID would hand it out twice.
        .header(header::CACHE_CONTROL, "no-store")
        .header(header::X_CONTENT_TYPE_OPTIONS, "nosniff")
        .header(header::CONTENT_SECURITY_POLICY, "default-src 'self'; frame-ancestors 'none'")
        .body(Full::new(body.into()))
        .expect("the headers are constants")
}
