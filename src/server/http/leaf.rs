//! Meituan Leaf's three routes, with Leaf's reply formats. They never create a tag.

use hyper::StatusCode;
use jiff::tz::TimeZone;
use percent_encoding::percent_decode_str;

use super::response::{JSON, Response, TEXT, response};
use crate::engine::{DrawRequest, Operation, Registry, Source, TagKind, timestamp};
use crate::server::refusal::{Code, Refusal};
use crate::server::service::auth::User;
use crate::server::wording::{about, tag_name};

/// `/api/segment/get/KEY`: one ID of the segment tag or member whose name is `key`, percent-encoded.
pub async fn segment_id(registry: &Registry, user: &User, key: &str) -> Result<Response, Refusal> {
    let key: Vec<u8> = percent_decode_str(key).collect();
    let source = open(registry, user, tag_name(&key)?, TagKind::Segment).await?;
    draw(registry, source).await
}

/// `/api/snowflake/get/KEY`: one ID of the tag that `leaf.snowflake_tag` names. Leaf ignores the
/// key here, so its callers may count on IDs being unique across keys.
pub async fn snowflake_id(
    registry: &Registry,
    user: &User,
    tag: Option<&str>,
) -> Result<Response, Refusal> {
    let source = open(registry, user, tag.ok_or_else(not_configured)?, TagKind::Snowflake).await?;
    draw(registry, source).await
}

/// `/decodeSnowflakeId`: the time, worker number and sequence of an ID of that same tag.
pub async fn decode(
    registry: &Registry,
    user: &User,
    tag: Option<&str>,
    id: &str,
) -> Result<Response, Refusal> {
    let tag = open(registry, user, tag.ok_or_else(not_configured)?, TagKind::Snowflake).await?.tag;
    let decoded = tag.state().settings.layout().and_then(|layout| {
        let id = id.parse().ok()?;
        let (unix_ms, _) = layout.decode(id)?;
        // Leaf prints the server's local time.
        let time = timestamp(unix_ms)
            .to_zoned_datetime(TimeZone::system())
            .strftime("%Y-%m-%d %H:%M:%S%.3f");
        Some(serde_json::json!({
            "timestamp": format!("{unix_ms}({time})"),
            "workerId": layout.worker_of(id).to_string(),
            "sequenceId": layout.sequence_of(id).to_string(),
        }))
    });
    let decoded = decoded
        .ok_or_else(|| Code::Err.because("snowflakeId is not one of its IDs").about(&tag.name))?;
    Ok(response(StatusCode::OK, JSON, decoded.to_string()))
}

async fn open(
    registry: &Registry,
    user: &User,
    name: &str,
    kind: TagKind,
) -> Result<Source, Refusal> {
    user.check_sees(name)?;
    let source = registry.open(name).await.map_err(about(name))?;
    let found =
        if source.member.is_some() { TagKind::Segment } else { source.tag.state().settings.kind() };
    if found != kind {
        return Err(Code::WrongKind
            .because(format!("this route needs a {} tag", kind.name()))
            .about(name));
    }
    Ok(source)
}

async fn draw(registry: &Registry, source: Source) -> Result<Response, Refusal> {
    let drawn = registry.begin(source.clone(), Operation::Draw(DrawRequest::UpTo(1))).await;
    let ids = drawn.map_err(about(source.name()))?.ids;
    Ok(response(StatusCode::OK, TEXT, ids.last().expect("one was wanted").to_string()))
}

fn not_configured() -> Refusal {
    Code::NoTag.because(
        "set leaf.snowflake_tag in the config file to the snowflake tag that serves this route",
    )
}
