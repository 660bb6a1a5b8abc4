//! `[tags.NAME]`, and the other settings of the registry.

use anyhow::{Context, Result};
use toml::{Spanned, Value};

use super::access;
use super::file::{Named, ORIGIN};
use super::inputs::Inputs;
use super::stores::{RoutedStore, route};
use crate::engine::{
    ChangeContext, DeclaredTags, Definition, EngineSettings, Error, GivenSettings, WorkerPin,
    check_name,
};
use crate::server::wording;

/// The registry's settings: the file's tags, each of them checked, the keys, `[node]` and the limit
/// on tags.
pub fn engine_settings(inputs: &Inputs<'_>, stores: &[RoutedStore]) -> Result<EngineSettings> {
    let mut declared = DeclaredTags {
        origin: ORIGIN,
        keys: access::keys(inputs)?,
        auto_create: inputs.file.server.auto_create.clone(),
        ..DeclaredTags::default()
    };
    let node = worker_pin(inputs)?;
    let at = ChangeContext { now_ms: inputs.now_ms, keys: &declared.keys, shared: false };
    for (name, table) in &inputs.file.tags {
        let given = given_settings(inputs, name, table)?;
        check_tag(name.get_ref(), &given, at, node, stores).map_err(|error| {
            inputs.text.mistake(name.span(), section(name), wording::message(&error))
        })?;
        declared.tags.insert(name.get_ref().clone(), given);
    }
    if let Some(name) = &inputs.file.leaf.snowflake_tag {
        let checked = wording::tag_name(name.get_ref().as_bytes());
        checked.map_err(|refusal| {
            inputs.text.mistake(name.span(), "leaf.snowflake_tag", refusal.message)
        })?;
    }
    Ok(EngineSettings {
        declared,
        node,
        max_tags: inputs.file.limits.tags.get(),
        stops_old_nodes: true,
    })
}

/// A warning for each snowflake tag whose time has ended or not begun, and for each name that looks
/// like a pattern. Neither is an error, because such a tag stops no other.
pub fn tag_warnings(inputs: &Inputs<'_>, declared: &DeclaredTags) -> Vec<String> {
    let at = ChangeContext { now_ms: inputs.now_ms, keys: &declared.keys, shared: false };
    let mut warnings = Vec::new();
    for (name, given) in &declared.tags {
        if let Err(error) = Definition::create(given, None, 0, at) {
            warnings.push(format!("the tag {name:?} gives no IDs: {}", wording::message(&error)));
        }
    }
    warnings.extend(declared.tags.keys().filter_map(|name| star_warning(name)));
    warnings
}

/// Refuses settings that can't work with this name, this node or the stripes of the tag's stores.
fn check_tag(
    name: &str,
    given: &GivenSettings,
    at: ChangeContext<'_>,
    node: WorkerPin,
    stores: &[RoutedStore],
) -> Result<(), Error> {
    given.check_for_name(check_name(name.as_bytes())?)?;
    let definition = Definition::draft(given, None, 0, at)?;
    let stripes = || route(stores, name).map(|store| store.stripe);
    for stripe in stripes().flatten() {
        definition.check_stripe(stripe)?;
    }
    definition.check_workers(node, stripes())
}

/// What messages call the tag's section.
fn section(tag: &Spanned<String>) -> String {
    format!("tags.{:?}", tag.get_ref())
}

fn star_warning(name: &str) -> Option<String> {
    let (prefix, _) = name.split_once('*')?;
    Some(format!(
        "[tags.{name:?}] is one tag with a star in its name, and no pattern; for a counter for each \
         name that starts so, write [tags.{prefix:?}] with kind = \"family\""
    ))
}

fn given_settings(
    inputs: &Inputs<'_>,
    tag: &Spanned<String>,
    table: &Named<Value>,
) -> Result<GivenSettings> {
    let mut given = GivenSettings::default();
    for (setting, value) in table {
        let text = match value {
            Value::String(text) => Ok(text.clone()),
            Value::Table(_) => {
                Err(format!("a name with a dot needs quotes: [tags.\"{tag}.{setting}\"]"))
            }
            Value::Array(_) => Err(format!("{setting}: expected one value, not a list")),
            other => Ok(other.to_string()),
        };
        text.and_then(|text| given.set(setting.get_ref(), &text))
            .map_err(|cause| inputs.text.mistake(setting.span(), section(tag), cause))?;
    }
    Ok(given)
}

fn worker_pin(inputs: &Inputs<'_>) -> Result<WorkerPin> {
    let variable = inputs.environment.get("NEXTID_WORKER").map(|worker| worker.expose().parse());
    let worker = variable.transpose().context("NEXTID_WORKER must be a whole number")?;
    Ok(WorkerPin { worker: worker.or(inputs.file.node.worker), ..inputs.file.node })
}
