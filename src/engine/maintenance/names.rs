//! Lists all the names in a store, for the commands that work on each.

use std::collections::BTreeSet;

use anyhow::{Context, Result};
use smol_str::SmolStr;

use super::steps::{FEW_AT_ONCE, for_each_of};
use crate::engine::definition::{Stage, StoredTag};
use crate::engine::records::check_takeover;
use crate::engine::store::{Header, Store};

/// The name of every tag, sorted. That includes dropped tags, and rows of Leaf's that have no
/// definition yet.
pub async fn names(store: &Store) -> Result<Vec<String>> {
    Ok(StoreNames::of(store).await?.all)
}

#[derive(Default)]
pub struct StoreNames {
    /// As [`names`] gives them.
    pub all: Vec<String>,
    /// Those that are families, or claims for one.
    pub families: BTreeSet<String>,
    pub purged: BTreeSet<String>,
}

impl StoreNames {
    pub async fn of(store: &Store) -> Result<Self> {
        // Bare rows first: one that a node adopts meanwhile then shows up in the other list.
        let mut names = Self { all: store.bare_tags().await?, ..Self::default() };
        let mut page = store.list(None).await?;
        while let Some((last, _)) = page.last() {
            let next = store.list(Some(last)).await?;
            for (name, definition) in std::mem::replace(&mut page, next) {
                let (is_family, is_purged) = match StoredTag::parse(&definition) {
                    Ok(it) => (it.definition.settings.is_family(), *it.stage() == Stage::Purged),
                    Err(_) => (StoredTag::is_family(&definition), false),
                };
                if is_family {
                    names.families.insert(name.clone());
                }
                if is_purged {
                    names.purged.insert(name.clone());
                }
                names.all.push(name);
            }
        }
        names.all.sort_unstable();
        names.all.dedup();
        Ok(names)
    }
}

/// Those of the `families` that `name` starts with and is longer than.
pub fn above(families: &BTreeSet<String>, name: &str) -> Vec<SmolStr> {
    let prefixes = name.char_indices().map(|(end, _)| &name[..end]);
    prefixes.filter(|prefix| families.contains(*prefix)).map(Into::into).collect()
}

/// Refuses a row of Leaf's that has the name of a member. Giving it a definition would start that
/// member again.
pub async fn check_bare_rows(store: &Store) -> Result<()> {
    if store.with_header(Header::never_had_families) {
        return Ok(());
    }
    let rows = store.bare_tags().await?;
    if rows.is_empty() {
        return Ok(());
    }
    let families = &StoreNames::of(store).await?.families;
    let check =
        |name| async move { Ok(check_takeover(store, &above(families, name), name, false).await?) };
    for_each_of(FEW_AT_ONCE, &rows, check)
        .await
        .map(drop)
        .context("delete its row from Leaf's table first")
}
