//! Which counters exist, as code that was written for Redis means it.

use std::collections::BTreeSet;
use std::ops::Bound;

use tokio::task::coop::consume_budget;

use crate::engine::directory::field_name;
use crate::engine::editor::Editor;
use crate::engine::error::Error;
use crate::engine::readiness::is_blank;
use crate::engine::records::learn_new_families;
use crate::engine::report::list_members;
use crate::engine::tag::Tag;

/// Whether the tag is neither dropped nor blank.
pub async fn has_value(editor: &Editor, tag: &Tag) -> Result<bool, Error> {
    Ok(!tag.is_dropped() && !is_blank(editor, tag).await?)
}

/// The whole names of up to `most` counters that exist as fields of `key`, in order. Each is a tag, a
/// member of the family that covers all of them, or a member of a family that is itself under the key.
pub async fn fields(editor: &Editor, key: &str, most: usize) -> Result<Vec<String>, Error> {
    let catalog = &editor.catalog;
    catalog.check_listed()?;
    learn_new_families(catalog).await;
    let prefix = field_name(key, "");
    let mut names = BTreeSet::new();
    if let Some(family) = catalog.tags.family_of(&prefix) {
        let tag = catalog.tags.get(family.as_bytes()).ok_or(Error::JustChanged)?;
        if !tag.is_dropped() {
            names.extend(list_members(catalog, &tag, &prefix, most).await?);
            names.retain(|name| name.starts_with(&prefix));
        }
    }
    let mut from = Bound::Included(prefix.as_str().into());
    while names.len() < most
        && let Some(name) = catalog.tags.next_field(from).filter(|it| it.starts_with(&prefix))
    {
        match catalog.tags.get(name.as_bytes()) {
            Some(tag) if !has_value(editor, &tag).await? => {}
            Some(tag) if tag.state().settings.is_family => {
                names.extend(list_members(catalog, &tag, &name, most).await?);
            }
            Some(_) => {
                names.insert(name.to_string());
            }
            None => {}
        }
        from = Bound::Excluded(name);
        consume_budget().await;
    }
    Ok(names.into_iter().take(most).collect())
}
