//! `POST /v1/ids`: IDs for callers that can't hold a connection. docs/http.md describes it.

use std::iter::once;
use std::sync::Arc;

use bytes::Bytes;
use futures_util::{StreamExt, stream};
use http_body_util::{BodyExt, Limited};
use hyper::body::Incoming;
use hyper::{Method, Request, StatusCode, header};
use percent_encoding::percent_decode_str;
use serde_json::json;
use tokio::time::timeout;

use super::response::{JSON, Response, response, status_of_denial, streamed};
use crate::engine::{DrawRequest, Error, Ids, Operation, TagState, TextFormat, TokenCodec};
use crate::server::refusal::{Code, Refusal, excerpt};
use crate::server::service::Service;
use crate::server::service::auth::{Role, User};
use crate::server::wording::{about, tag_name};

pub const PATH: &str = "/v1/ids";

/// Many HTTP libraries send `{}` when they have nothing to send. A longer body was meant to say
/// something, and would be ignored.
const MAX_BODY_BYTES: usize = 2;

/// How many IDs or tokens are written before other connections get a turn.
const PIECE_IDS: usize = 256;

/// A refusal, with the status that it is sent with.
pub struct HttpRefusal {
    pub status: StatusCode,
    pub refusal: Refusal,
}

struct Query {
    tag: String,
    count: u64,
    tokens: bool,
}

/// Refuses any method but `POST`, and any request that a web page has made.
///
/// A browser adds `Origin` to every `POST`, and a page can't remove it. Comparing it with `Host`
/// would not do: a page's own name can be made to resolve to this server.
pub fn check_sender(request: &Request<Incoming>) -> Result<(), HttpRefusal> {
    if request.headers().contains_key(header::ORIGIN) {
        let cause = "a web page may not draw IDs; call from your server, with no Origin header";
        return Err(Code::Denied.because(cause).into());
    }
    if request.method() != Method::POST {
        let refusal = Code::Err.because("use POST, since each call consumes IDs");
        return Err(HttpRefusal { status: StatusCode::METHOD_NOT_ALLOWED, refusal });
    }
    Ok(())
}

/// Draws what the request asks for, as `NEXTIDS` does.
pub async fn draw(
    service: &Service,
    user: &User,
    request: Request<Incoming>,
) -> Result<Response, HttpRefusal> {
    user.require(Role::Issue, "nextids")?;
    let (head, body) = request.into_parts();
    let body = timeout(service.limits.stall_timeout, Limited::new(body, MAX_BODY_BYTES).collect());
    if !matches!(body.await, Ok(Ok(_))) {
        return Err(invalid(format!("send no body, and ask in the URL: {PATH}?tag=NAME")).into());
    }
    let Query { tag, count, tokens } = Query::parse(head.uri.query().unwrap_or_default())?;
    user.check_sees(tag_name(tag.as_bytes())?)?;
    service.limits.check_batch(count).map_err(about(&tag))?;
    let registry = &service.registry;
    let failed = |error| HttpRefusal::about(&tag, error);
    let codec = |state: &TagState| tokens.then(|| state.codec(&tag)).transpose().map_err(failed);

    let source = registry.open_to_draw(&tag, tokens).await.map_err(failed)?;
    // Asked before the draw too, so that a refusal consumes no ID.
    codec(&source.tag.state())?;
    let drawn = registry.begin(source.clone(), Operation::Draw(DrawRequest::Exactly(count)));
    let done = drawn.await.map_err(failed)?;
    let source = done.source.unwrap_or(source);
    let state = source.tag.state();
    Ok(reply(&tag, done.ids, state.format(source.suffix()), codec(&state)?))
}

impl HttpRefusal {
    /// The reply, whose body has the refusal's prefix and its message.
    pub fn into_response(self) -> Response {
        let Refusal { code, message } = self.refusal;
        let body = json!({ "error": code.prefix(), "message": message });
        let mut response = response(self.status, JSON, body.to_string());
        if self.status == StatusCode::METHOD_NOT_ALLOWED {
            response.headers_mut().insert(header::ALLOW, header::HeaderValue::from_static("POST"));
        }
        response
    }

    fn about(tag: &str, error: Error) -> Self {
        // This is the one limit that a retry can get past.
        let is_overload = error == Error::Overloaded;
        let mut failure = Self::from(about(tag)(error));
        if is_overload {
            failure.status = StatusCode::SERVICE_UNAVAILABLE;
        }
        failure
    }
}

impl From<Refusal> for HttpRefusal {
    fn from(refusal: Refusal) -> Self {
        let status = status_of_denial(&refusal).unwrap_or(match refusal.code {
            Code::NoTag => StatusCode::NOT_FOUND,
            Code::Unsafe | Code::Exhausted => StatusCode::CONFLICT,
            Code::Loading | Code::Clock => StatusCode::SERVICE_UNAVAILABLE,
            _ => StatusCode::BAD_REQUEST,
        });
        Self { status, refusal }
    }
}

impl Query {
    fn parse(text: &str) -> Result<Self, Refusal> {
        // The parser would replace bad bytes, and so give two different names one tag.
        percent_decode_str(text).decode_utf8().map_err(|_| invalid("the query is not UTF-8"))?;
        let (mut tag, mut count, mut tokens) = (None, None, None);
        for (name, value) in form_urlencoded::parse(text.as_bytes()) {
            let slot = match &*name {
                "tag" => &mut tag,
                "count" => &mut count,
                "tokens" => &mut tokens,
                other => {
                    let other = excerpt(other.as_bytes());
                    return Err(invalid(format!(
                        "unknown parameter '{other}'; there are tag, count and tokens"
                    )));
                }
            };
            if slot.replace(value).is_some() {
                return Err(invalid(format!("{name} is given twice")));
            }
        }
        let count = count.map_or(Some(1), |count| count.parse().ok().filter(|count| *count > 0));
        // Python's libraries write `True`.
        let tokens = tokens.map_or(Ok(false), |tokens| tokens.to_ascii_lowercase().parse());
        Ok(Self {
            tag: tag.ok_or_else(|| invalid(format!("name a tag: {PATH}?tag=NAME")))?.into(),
            count: count.ok_or_else(|| invalid("count is a whole number, from 1"))?,
            tokens: tokens.map_err(|_| invalid("tokens is true or false"))?,
        })
    }
}

fn invalid(cause: impl Into<String>) -> Refusal {
    Code::Err.because(cause)
}

/// The reply to a draw. A long one is made as the caller reads it, so a million IDs take neither
/// much memory nor a long turn.
fn reply(
    tag: &str,
    ids: Ids,
    format: Option<Arc<TextFormat>>,
    codec: Option<Arc<TokenCodec>>,
) -> Response {
    let is_short = ids.remaining() <= PIECE_IDS as u64;
    let tokens =
        codec.map(|it| array_field("tokens", ids.clone().map(move |id| it.encode_to_string(id))));
    let text = move |id: u64| format.as_ref().map_or_else(|| id.to_string(), |it| it.write(id));
    let mut parts = once(format!("{{\"tag\":{}", json!(tag)))
        .chain(array_field("ids", ids.map(text)))
        .chain(tokens.into_iter().flatten())
        .chain(once("}".into()));
    if is_short {
        return response(StatusCode::OK, JSON, parts.collect::<String>());
    }
    let pieces = std::iter::from_fn(move || {
        let piece: String = parts.by_ref().take(PIECE_IDS).collect();
        if piece.is_empty() { None } else { Some(piece) }
    });
    let take_turns = |piece| async {
        tokio::task::yield_now().await;
        Bytes::from(piece)
    };
    streamed(JSON, stream::iter(pieces).then(take_turns))
}

/// The parts of one more field of a JSON object, whose value is an array of strings.
fn array_field<I: Iterator<Item = String>>(
    name: &str,
    items: I,
) -> impl Iterator<Item = String> + use<I> {
    let item = |(index, text)| format!("{}{}", if index == 0 { "" } else { "," }, json!(text));
    once(format!(",\"{name}\":[")).chain(items.enumerate().map(item)).chain(once("]".into()))
}
