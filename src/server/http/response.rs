//! What every HTTP reply has in common.

use std::convert::Infallible;

use bytes::Bytes;
use futures_util::{Stream, StreamExt};
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{Full, StreamBody};
use hyper::body::Frame;
use hyper::{StatusCode, header};

use crate::server::refusal::{Code, Refusal};
use crate::server::service::auth::too_many_logins;

pub const TEXT: &str = "text/plain; charset=utf-8";
pub const JSON: &str = "application/json";

/// A reply, whose body is in memory or is made as it is sent.
pub type Response = hyper::Response<Body>;

type Body = UnsyncBoxBody<Bytes, Infallible>;

/// Makes a reply whose whole body is in memory.
pub fn response(
    status: StatusCode,
    content_type: &'static str,
    body: impl Into<Bytes>,
) -> Response {
    with_headers(status, content_type, Body::new(Full::new(body.into())))
}

/// Makes a successful reply whose body comes in pieces.
pub fn streamed(
    content_type: &'static str,
    pieces: impl Stream<Item = Bytes> + Send + 'static,
) -> Response {
    let frames = pieces.map(|piece| Ok(Frame::data(piece)));
    with_headers(StatusCode::OK, content_type, Body::new(StreamBody::new(frames)))
}

/// The status of a refusal that is about who asks. It is the same on every route.
pub fn status_of_denial(refusal: &Refusal) -> Option<StatusCode> {
    match refusal.code {
        Code::NoAuth | Code::WrongPass => Some(StatusCode::UNAUTHORIZED),
        Code::NoPerm | Code::Denied => Some(StatusCode::FORBIDDEN),
        Code::Limit if *refusal == too_many_logins() => Some(StatusCode::TOO_MANY_REQUESTS),
        _ => None,
    }
}

/// Adds the headers that forbid caching, sniffing and framing, and to a 401, the challenge.
fn with_headers(status: StatusCode, content_type: &'static str, body: Body) -> Response {
    let mut builder = hyper::Response::builder();
    if status == StatusCode::UNAUTHORIZED {
        builder =
            builder.header(header::WWW_AUTHENTICATE, "Basic realm=\"nextid\", charset=\"UTF-8\"");
    }
    builder
        .status(status)
        .header(header::CONTENT_TYPE, content_type)
        // A cache that kept an ID would hand it out twice.
        .header(header::CACHE_CONTROL, "no-store")
        .header(header::X_CONTENT_TYPE_OPTIONS, "nosniff")
        .header(header::CONTENT_SECURITY_POLICY, "default-src 'self'; frame-ancestors 'none'")
        .body(body)
        .expect("the headers are constants")
}
