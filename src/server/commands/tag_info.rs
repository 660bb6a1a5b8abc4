//! `TAG INFO`.

use super::call::{Call, Outcome, later};
use super::caller::Caller;
use super::ids::id_frame;
use crate::engine::{Operation, Registry, Source, rfc3339};
use crate::server::health::warning;
use crate::server::resp::{self, Frame};
use crate::server::wording::about;

/// `TAG INFO`: the tag's settings, its highest mark, and this node's figures for it. A member has
/// its own mark, and the rest from its family.
pub fn info<'a>(caller: &mut Caller<'a>, call: Call<'_>) -> Outcome<'a> {
    let (name, registry) = (caller.tag_name(call.args.at(2))?, &caller.service.registry);
    later(async move {
        let source = registry.open(&name).await.map_err(about(&name))?;
        let mark = if source.member.is_some() {
            let read = registry.begin(source.clone(), Operation::Read).await;
            read.ok().and_then(|done| done.last).map(|last| (last + 1) as u64)
        } else {
            registry.highest_mark(&source.tag, registry.report(&source.tag).worker).await
        };
        Ok(describe(registry, &source, mark))
    })
}

/// The reply to `TAG INFO`. Settings are text, as they are given. Figures are integers, or null
/// where they are unknown.
fn describe(registry: &Registry, source: &Source, mark: Option<u64>) -> Frame {
    let tag = &*source.tag;
    let (state, report) = (tag.state(), registry.report(tag));
    let number = |value: Option<u64>| value.map_or(Frame::Null, resp::integer);
    let seconds = |value: Option<f64>| number(value.map(|seconds| seconds.min(1e15) as u64));
    let mut fields = vec![("name", resp::bulk(source.name()))];
    fields.extend(source.member.as_ref().map(|_| ("family", resp::bulk(&*tag.name))));
    let rotations = state.definition.rotations.finished();
    fields.extend(state.settings.list().into_iter().map(|(name, value)| {
        let latest_key = rotations.last().filter(|_| name == "token_key").map(|it| &it.key);
        (name, resp::bulk(latest_key.unwrap_or(&value)))
    }));
    if let Some(first) =
        state.definition.settings.get("token_key").filter(|_| !rotations.is_empty())
    {
        let keys = [(first, 0)].into_iter().chain(rotations.iter().map(|it| (&*it.key, it.from)));
        let pair = |(key, from)| resp::array([resp::bulk(key), id_frame(from, &state)]);
        fields.push(("token_keys", resp::array(keys.map(pair))));
    }
    fields.push(("wide", resp::bulk(state.settings.is_wide().to_string())));
    fields.push(("stores", resp::array(registry.store_names(tag).into_iter().map(resp::bulk))));
    match state.settings.layout() {
        None => fields.push(("mark", mark.map_or(Frame::Null, |mark| id_frame(mark, &state)))),
        Some(layout) => fields.extend([
            ("mark", number(mark)),
            ("worker", number(report.worker.map(Into::into))),
            ("drift_ms", resp::integer(report.drift_ms)),
            ("clock_steps", resp::integer(report.clock_steps)),
            ("ends", resp::bulk(rfc3339(layout.end_ms()))),
        ]),
    }
    fields.extend([
        ("issued", resp::integer(report.issued)),
        ("waits", resp::integer(report.waits)),
        ("rate", resp::integer(report.rate_per_second.round() as u64)),
        ("reserve", resp::integer(report.reserve_ids)),
        ("reserve_seconds", seconds(report.reserve_seconds)),
        ("life_seconds", seconds(report.life_seconds)),
        ("warning", warning(&report).map_or(Frame::Null, resp::bulk)),
    ]);
    resp::map(fields)
}
