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
    let last_in = |loaded: LoadedTag| {
        let (state, mark) = (tag.state(), loaded.mark(Slot::Segment).unwrap_or(0));
        let next = state.counter_rules().next_id(loaded.now_ms, mark, loaded.header().stripe);
        let last = next.map_or(state.settings.max_id() as i64, |next| next as i64 - 1);
        may_be_unused().then_some(last)
    };
    let mut answer = Ok(None);
    for index in tag.route().iter().filter(|_| may_be_unused()) {
        answer = read_afresh(editor, tag, index).await.map(last_in);
        if answer.is_ok() {
            break;
        }
    }
    answer
}

/// Reads the tag from one store, which also brings this node's state of it up to date.
async fn read_afresh(editor: &Editor, tag: &Tag, index: usize) -> Result<LoadedTag, Error> {
    let preparer = Preparer { editor, tag, index };
    let reading = timeout(STORE_WAIT, preparer.prepare(Purpose::Look)).await;
    Ok(reading.unwrap_or(Err(Error::StoreSlow))?.loaded)
}
