//! Replaces a tag's token key, so that every ID keeps exactly one token on every node.
//!
//! It takes two changes. The first marks the rotation as pending in all the tag's stores, which stops
//! the marks: it breaks the fence of any reservation under way, and no tag is ready for a new one. The
//! second sets the boundary above those marks. Any node that meets a pending rotation makes the
//! second change, so a crash between the two stops nothing.

use futures_util::future::select_ok;
use tokio::time::timeout;

use super::change::{Edit, Editor};
use super::lookup::open_tag;
use super::survey::Survey;
use crate::engine::catalog::{Catalog, STORE_WAIT, busy, store_error};
use crate::engine::definition::{
    Boundary, ChangeContext, Definition, GivenSettings, MAX_ROTATIONS, Rotation, Stage, StoredTag,
};
use crate::engine::error::Error;
use crate::engine::records::{Attempt, retry};
use crate::engine::tag::Tag;

/// Gives the tag's later IDs their tokens from the key of this name. Nothing changes if that is the
/// tag's latest key already.
pub async fn rotate(
    editor: &Editor,
    name: &str,
    key: &str,
    boundary: Boundary,
) -> Result<(), Error> {
    GivenSettings::default().set("token_key", key).map_err(Error::BadSetting)?;
    let tag = open_tag(editor, name).await?;
    finish_rotation(editor, name).await?;
    editor.change(name, |survey, at| begin(&editor.catalog, survey, key, boundary, at)).await?;
    finish_rotation(editor, name).await?;
    let state = tag.state();
    if state.definition().used_keys().last().is_none_or(|(latest, _)| latest != key) {
        return Err(Error::JustChanged);
    }
    let from = state.rotations().last_boundary();
    match boundary {
        // Nodes have reserved past `id` in the meantime, or the key was in use before.
        Boundary::At(id) | Boundary::Forced(id) if id != from => Err(Error::KeyBegins { from }),
        _ => Ok(()),
    }
}

/// Fixes the boundary of the tag's pending rotation, if it has one.
pub async fn finish_rotation(editor: &Editor, name: &str) -> Result<(), Error> {
    let catalog = &*editor.catalog;
    let attempt = || async {
        // A write may only have taken the first change to the stores that lacked it.
        let has_written = editor.change(name, |survey, at| finish(catalog, survey, at)).await?;
        Ok(if has_written { Attempt::Again } else { Attempt::Done(()) })
    };
    retry(attempt, || Err(busy(catalog.routes.first_store(name)))).await
}

/// Asks the tag's stores whether its key was replaced. Afterwards the tag's state has every rotation
/// that was finished before this call.
///
/// One store's answer is enough, since a rotation is pending in all before it is finished in any.
pub async fn confirm_keys(editor: &Editor, tag: &Tag) -> Result<(), Error> {
    let answers =
        select_ok(tag.route().iter().map(|index| Box::pin(read_keys(editor, tag, index))));
    timeout(STORE_WAIT, answers).await.unwrap_or(Err(Error::StoreSlow)).map(drop)
}

async fn read_keys(editor: &Editor, tag: &Tag, index: usize) -> Result<(), Error> {
    let catalog = &*editor.catalog;
    let store = catalog.routes.store(index);
    let asked = catalog.next_read_number();
    let loaded = store.load(&tag.name).await.map_err(|error| store_error(store, &error))?;
    let stored = StoredTag::of(&loaded.record)?;
    catalog.learn(&tag.name, index, asked, &stored)?;
    if !stored.stage().elsewhere().is_empty() {
        return Err(stored.stage().error(store.name()));
    }
    if stored.definition.rotations.pending().is_some() {
        return finish_rotation(editor, &tag.name).await;
    }
    // The store may have forgotten a key, and a command may have raised its marks past that key's first ID.
    stored.check_doubt(&loaded, store.name())?;
    let state = tag.state();
    state.note_reserved_below(state.settings.past_marks(&loaded.record.marks));
    Ok(())
}

/// The first change: checks the request, and adds its rotation.
fn begin(
    catalog: &Catalog,
    survey: &Survey,
    name: &str,
    boundary: Boundary,
    at: ChangeContext<'_>,
) -> Result<Edit, Error> {
    let old = survey.existing()?;
    let settings = old.resolve(at.shared)?;
    let rotations = old.rotations.all();
    if !settings.can_rotate() {
        return Err(if settings.token.is_none() { Error::NoTokens } else { Error::CannotRotate });
    }
    let key = at.keys.get(name).ok_or_else(|| Error::UnknownKey { key: name.into() })?;
    let fingerprint = key.fingerprint();
    let used: Vec<_> = old.used_keys().collect();
    let mut earlier = old.rotations.clone();
    if used.last() == Some(&(name, &fingerprint)) {
        match (boundary, rotations.last()) {
            (Boundary::Forced(id), Some(last)) if id != last.from => {
                earlier = earlier.without_last()
            }
            _ => return Ok(Edit::Nothing),
        }
    } else if let Some((key, _)) = used.iter().find(|it| it.0 == name || it.1 == fingerprint) {
        return Err(Error::KeyUsed { key: key.to_string() });
    } else if old.rotations.pending().is_some() {
        return Err(Error::JustChanged);
    } else if rotations.len() >= MAX_ROTATIONS {
        return Err(Error::TooManyRotations { most: MAX_ROTATIONS });
    }
    let unreserved = first_unreserved(catalog, survey, old, at)?;
    let max = settings.max_id();
    let checked = |id, least: u64| {
        let least = least.max(earlier.last_boundary()).max(1);
        settings.check_position(id, at.now_ms)?;
        if id < least { Err(Error::TokensWouldChange { least }) } else { Ok(id) }
    };
    let (from, pending) = match boundary {
        Boundary::Next if !survey.has_all_stripes() => return Err(Error::StripesMissing),
        // Advancing would discard the last IDs that the tag has.
        Boundary::Next if unreserved > max => return Err(Error::MaxReached { max }),
        Boundary::Next => (0, true),
        Boundary::At(id) => (checked(id, unreserved)?, true),
        Boundary::Forced(id) => (checked(id, 0)?, false),
    };
    let rotations = earlier.followed_by(Rotation { key: name.into(), fingerprint, from, pending });
    Ok(Edit::Write(Definition { rotations, ..old.clone() }))
}

/// The second change: sets the boundary, once every store has the pending rotation.
fn finish(catalog: &Catalog, survey: &Survey, at: ChangeContext<'_>) -> Result<Edit, Error> {
    let old = survey.definition.as_ref().ok_or(Error::NoSuchTag)?;
    let Some(pending) = old.rotations.pending() else { return Ok(Edit::Nothing) };
    // The first change may have reached only some of the stores.
    if survey.routed.iter().any(|answer| answer.stored.definition.rotations != old.rotations) {
        return Ok(Edit::Write(old.clone()));
    }
    let unreserved = first_unreserved(catalog, survey, old, at)?;
    let is_next = pending.from == 0;
    let from = unreserved.max(pending.from).max(old.rotations.last_boundary());
    if is_next && !survey.has_all_stripes() {
        return Err(Error::Rotating);
    }
    let advances = is_next && old.resolve(at.shared)?.snowflake().is_none();
    Ok(Edit::Write(Definition {
        rotations: old.rotations.followed_by(Rotation { from, pending: false, ..pending.clone() }),
        floor: if advances { unreserved } else { old.floor },
        ..old.clone()
    }))
}

/// The first ID above all that a node holds, has given back, or may have got from a lost commit.
fn first_unreserved(
    catalog: &Catalog,
    survey: &Survey,
    old: &Definition,
    at: ChangeContext<'_>,
) -> Result<u64, Error> {
    survey.check_route_answered()?;
    let settings = old.resolve(at.shared)?;
    let mut first = old.floor;
    for answer in &survey.routed {
        let stored = answer.corrected.clone()?;
        let loaded = &answer.loaded;
        let store = catalog.routes.store(answer.index).name();
        if !matches!(stored.stage(), Stage::Live | Stage::Dropped) {
            return Err(stored.stage().error(store));
        }
        stored.check_doubt(loaded, store)?;
        let marks = &loaded.record.marks;
        let windows = settings.floor_past_windows(loaded.now_ms, marks);
        first = first.max(windows).max(stored.position(Some(settings.past_marks(marks))));
    }
    Ok(first)
}
