//! `TAG INFO`.

use super::call::{Call, Outcome, later};
use super::caller::Caller;
use super::id_parts::id_frame;
use crate::engine::{Registry, Source, TagReport, rfc3339, settings_in_force};
use crate::server::health::warning;
use crate::server::resp::{self, Frame};
use crate::server::service::auth::User;
use crate::server::wording::{about, message};

/// `TAG INFO`: the tag's settings, its highest mark, and this node's figures for it. A member has
/// its own mark, next ID and used share, and the rest from its family, if the user may see that.
pub fn info<'a>(caller: &mut Caller<'a>, call: Call<'_>) -> Outcome<'a> {
    let name = caller.tag_name(call.args.at(2))?;
    let registry = &caller.service.registry;
    let user = caller.user()?.clone();
    later(async move {
        let source = registry.open(&name).await.map_err(about(&name))?;
        let (report, mark) = registry.report_afresh(&source).await;
        Ok(describe(registry, &source, &report, mark, &user))
    })
}

/// The reply to `TAG INFO`. Settings are text, as they are given. Figures are integers, or null
/// where they are unknown.
fn describe(
    registry: &Registry,
    source: &Source,
    report: &TagReport,
    mark: Option<u64>,
    user: &User,
) -> Frame {
    let tag = &*source.tag;
    let state = tag.state();
    let id = |id: Option<u64>| id.map_or(Frame::Null, |id| id_frame(id, &state));
    let number = |value: Option<u64>| value.map_or(Frame::Null, resp::integer);
    let seconds = |value: Option<f64>| number(value.map(|seconds| seconds.min(1e15) as u64));
    let traffic = |value: u64| number(user.sees_traffic(report).then_some(value));
    let mut fields = vec![("name", resp::bulk(source.name()))];
    if source.member.is_some() {
        fields.push(("family", resp::bulk(&*tag.name)));
    }
    fields.extend(settings_in_force(&state).map(|(name, value)| (name, resp::bulk(value))));
    let rotations = state.rotations().finished();
    if !rotations.is_empty()
        && let Some(first) = state.given_settings().get("token_key")
    {
        let keys = [(first, 0)].into_iter().chain(rotations.iter().map(|it| (&*it.key, it.from)));
        let pair = |(key, from)| resp::array([resp::bulk(key), id_frame(from, &state)]);
        fields.push(("token_keys", resp::array(keys.map(pair))));
    }
    fields.push(("wide", resp::bulk(state.settings.is_wide().to_string())));
    fields.push(("stores", resp::array(registry.store_names(tag).into_iter().map(resp::bulk))));
    fields.push(("next_id", id(report.next_id)));
    match state.settings.layout() {
        None => fields.push(("mark", id(mark))),
        Some(layout) => fields.extend([
            ("mark", number(mark)),
            ("worker", number(report.worker.map(Into::into))),
            ("drift_ms", resp::integer(report.drift_ms)),
            ("clock_steps", resp::integer(report.clock_steps)),
            ("ends", resp::bulk(rfc3339(layout.end_ms()))),
        ]),
    }
    fields.extend([
        ("issued", traffic(report.issued)),
        ("waits", traffic(report.waits)),
        ("rate", traffic(report.rate_per_second.round() as u64)),
        ("reserve", resp::integer(report.reserve_ids)),
        ("reserve_seconds", seconds(report.reserve_seconds)),
        ("used_percent", number(report.used_percent())),
        ("forecast", resp::bulk(report.forecast.name())),
        ("life_seconds", seconds(report.forecast.seconds())),
        ("in_doubt", report.in_doubt.as_ref().map(message).map_or(Frame::Null, resp::bulk)),
        ("warning", warning(report, user).map_or(Frame::Null, resp::bulk)),
    ]);
    resp::map(fields)
}
