//! A tag before its first draw. One that a command has created is *unused*, so that it can be purged.
//! A counter that has no value yet is *blank*, so that it looks absent to code that would seed it.

use tokio::time::timeout;

use super::need::Purpose;
use super::preparer::Preparer;
use crate::engine::catalog::STORE_WAIT;
use crate::engine::editor::Editor;
use crate::engine::error::Error;
use crate::engine::store::{LoadedTag, Slot};
use crate::engine::tag::Tag;

/// Whether the tag is blank. Another node may have used it just now, so every store of its route has to
/// say so.
pub async fn is_blank(editor: &Editor, tag: &Tag) -> Result<bool, Error> {
    for index in tag.route().iter() {
        if tag.is_blank() {
            read_afresh(editor, tag, index).await?;
        }
    }
    Ok(tag.is_blank())
}

/// One below the first ID of a loose segment tag, if its store says that it is still unused. Nothing is
/// reserved.
pub async fn last_of_unused(editor: &Editor, tag: &Tag) -> Result<Option<i64>, Error> {
    let may_be_unused = || {
        let state = tag.state();
        state.is_unused() && state.settings.snowflake().is_none() && !state.settings.is_strict
    };
    // The first store that answers decides.
    let mut failure = None;
    for index in tag.route().iter() {
        if !may_be_unused() {
            break;
        }
        match read_afresh(editor, tag, index).await {
            Ok(loaded) => {
                let last = last_before_next(tag, &loaded);
                return Ok(if may_be_unused() { Some(last) } else { None });
            }
            Err(error) => failure = Some(error),
        }
    }
    failure.map_or(Ok(None), Err)
}

/// One below the next ID that this store would give, or the tag's last ID if it has none left.
fn last_before_next(tag: &Tag, loaded: &LoadedTag) -> i64 {
    let state = tag.state();
    let mark = loaded.mark(Slot::Segment).unwrap_or(0);
    match state.counter_rules().next_id(loaded.now_ms, mark, loaded.header().stripe) {
        Some(next) => next as i64 - 1,
        None => state.settings.max_id() as i64,
    }
}

/// Reads the tag from one store, which also brings this node's state of it up to date.
async fn read_afresh(editor: &Editor, tag: &Tag, index: usize) -> Result<LoadedTag, Error> {
    let preparer = Preparer { editor, tag, index };
    let reading = timeout(STORE_WAIT, preparer.prepare(Purpose::Look)).await;
    Ok(reading.unwrap_or(Err(Error::StoreSlow))?.loaded)
}
