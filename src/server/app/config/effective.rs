//! The settings as they take effect, for `nextid check` to print and for a reload to compare.

use anyhow::Result;
use toml::{Table, Value};

use super::stores::{DEFAULT_STORE, route};
use super::{Config, Inputs};
use crate::common::secret::HIDDEN;
use crate::engine::{ChangeContext, Definition, StoreSettings};
use crate::server::service::auth::DEFAULT_USER;

pub(super) fn table(config: &Config, inputs: &Inputs<'_>) -> Result<Table> {
    let mut table = Table::try_from(inputs.file)?;
    let mut set = |path: &[&str], value: Value| put(&mut table, path, value);
    set(
        &["server", "listen"],
        config.listen.iter().map(ToString::to_string).collect::<Vec<_>>().into(),
    );
    set(&["server", "threads"], (config.threads as i64).into());
    set(&["node"], Value::try_from(config.tags.node)?);
    if let Some(http) = &config.http {
        set(&["server", "http"], http.address.to_string().into());
    }
    for (StoreSettings { name, location, .. }, _) in &config.stores {
        let path: &[&str] =
            if name == DEFAULT_STORE { &["store", "url"] } else { &["stores", name, "url"] };
        set(path, location.to_string().into());
    }
    if inputs.default_password().is_some() {
        set(&["users", DEFAULT_USER, "password"], HIDDEN.into());
        set(&["users", DEFAULT_USER, "nopass"], false.into());
        if !inputs.file.users.contains_key(DEFAULT_USER) {
            set(&["users", DEFAULT_USER, "role"], "admin".into());
        }
    }
    for (name, spec) in &config.tags.declared.tags {
        let shared = route(&config.stores, name).any(|store| store.location.directory().is_none());
        let at = ChangeContext { now_ms: inputs.now_ms, keys: &config.tags.declared.keys, shared };
        for (setting, value) in Definition::draft(spec, None, 0, at)?.resolve(shared)?.list() {
            set(&["tags", name, setting], value.into());
        }
    }
    table.retain(|_, section| section.as_table().is_none_or(|section| !section.is_empty()));
    Ok(table)
}

fn put(table: &mut Table, path: &[&str], value: Value) {
    match path {
        [] => {}
        [key] => drop(table.insert((*key).into(), value)),
        [key, rest @ ..] => {
            if let Value::Table(inner) = table.entry(*key).or_insert(Table::new().into()) {
                put(inner, rest, value);
            }
        }
    }
}

/// The sections in which `new` differs from `old` in a way that only a restart applies.
pub fn need_restart(old: &Table, new: &Table) -> Vec<&'static str> {
    let fixed = |table: &Table, section: &str| {
        let mut section = table.get(section).and_then(Value::as_table).cloned();
        section.iter_mut().for_each(|section| drop(section.remove("auto_create")));
        section
    };
    let sections = ["server", "limits", "log", "sentinel", "store", "stores", "node", "leaf"];
    sections.into_iter().filter(|section| fixed(old, section) != fixed(new, section)).collect()
}
