//! The settings as they take effect, for `nextid check` to print and for a reload to compare.

use anyhow::Result;
use toml::{Table, Value};

use super::inputs::Inputs;
use super::stores::{RoutedStore, route};
use crate::common::secret::HIDDEN;
use crate::engine::{ChangeContext, DEFAULT_STORE, Definition, EngineSettings, StoreSettings};
use crate::server::http::HttpSettings;
use crate::server::net::Address;
use crate::server::service::auth::DEFAULT_USER;

/// The file's settings, with defaults filled in and secrets hidden. The other arguments replace the
/// file's values, since a flag or a variable may have set them.
pub fn table(
    inputs: &Inputs<'_>,
    listen: &[Address],
    http: Option<&HttpSettings>,
    threads: usize,
    stores: &[RoutedStore],
    engine: &EngineSettings,
) -> Result<Table> {
    let mut table = Table::try_from(inputs.file)?;
    let mut set = |path: &[&str], value: Value| put(&mut table, path, value);
    set(&["server", "listen"], listen.iter().map(ToString::to_string).collect::<Vec<_>>().into());
    set(&["server", "threads"], (threads as i64).into());
    set(&["node"], Value::try_from(engine.node)?);
    if let Some(http) = http {
        let kind = if http.tls { Address::Tls } else { Address::Tcp };
        set(&["server", "http"], kind(http.address).to_string().into());
    }
    for (StoreSettings { name, location, create, .. }, _) in stores {
        let section: &[&str] = if name == DEFAULT_STORE { &["store"] } else { &["stores", name] };
        set(&[section, &["url"]].concat(), location.to_string().into());
        set(&[section, &["create"]].concat(), (*create).into());
    }
    if inputs.default_password().is_some() {
        set(&["users", DEFAULT_USER, "password"], HIDDEN.into());
        set(&["users", DEFAULT_USER, "nopass"], false.into());
        if !inputs.file.users.contains_key(DEFAULT_USER) {
            set(&["users", DEFAULT_USER, "role"], "admin".into());
        }
    }
    for (name, given) in &engine.declared.tags {
        let shared = route(stores, name).any(StoreSettings::is_shared);
        let at = ChangeContext { now_ms: inputs.now_ms, keys: &engine.declared.keys, shared };
        for (setting, value) in Definition::draft(given, None, 0, at)?.resolve(shared)?.list() {
            set(&["tags", name, setting], value.into());
        }
    }
    table.retain(|_, section| section.as_table().is_none_or(|section| !section.is_empty()));
    Ok(table)
}

/// The sections in which `new` differs from `old` in a way that only a restart applies.
pub fn need_restart(old: &Table, new: &Table) -> Vec<&'static str> {
    let fixed = |table: &Table, section: &str| {
        let mut section = table.get(section)?.as_table()?.clone();
        section.remove("auto_create");
        Some(section)
    };
    let sections = ["server", "limits", "log", "sentinel", "store", "stores", "node", "leaf"];
    sections.into_iter().filter(|section| fixed(old, section) != fixed(new, section)).collect()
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
