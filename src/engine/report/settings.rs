//! A tag's settings as reports show them.

use crate::engine::tag::TagState;

/// Every setting that applies, with its effective value. After a rotation, `token_key` is the latest.
pub fn settings_in_force(state: &TagState) -> impl Iterator<Item = (&'static str, String)> {
    let latest_key = state.rotations().finished().last().map(|it| &it.key);
    state.settings.list().into_iter().map(move |(name, value)| match latest_key {
        Some(key) if name == "token_key" => (name, key.clone()),
        _ => (name, value),
    })
}
