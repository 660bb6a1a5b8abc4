//! Sends a batch of adds to the back end, with a receipt. The caller has gathered the batch.

use super::add::{Add, Found, Rise};
use super::link::Link;
use super::receipts::ADD_LANE;
use super::{LoadedTag, Receipt, Result};

/// One counter's part in a batch.
#[derive(Clone, Copy)]
pub struct CounterAdd<'a> {
    /// The tag or the family, as it was read.
    pub at: &'a LoadedTag,
    /// For a member, what follows the family's name in its own.
    pub member: Option<&'a str>,
    pub rise: Rise,
}

/// A batch that the store has committed. This process alone holds the IDs that its marks passed.
pub struct Added {
    /// What each add has found, in order.
    pub found: Vec<Found>,
    /// The receipt that rose in the same commit, if one did.
    pub receipt: Option<Receipt>,
}

/// Sends a sorted batch, with a step of this node's receipt if `with_receipt`. Returns `None` if the
/// tags must be read again.
pub(super) async fn add(
    link: &Link,
    batch: &[CounterAdd<'_>],
    with_receipt: bool,
) -> Result<Option<Added>> {
    let view = &batch[0].at.view;
    if !batch.iter().all(|add| add.at.view.is_same(view)) {
        return Ok(None);
    }
    let adds = batch.iter().map(|&CounterAdd { at, member, rise }| Add {
        tag: &at.tag,
        revision: at.record.revision,
        member,
        rise,
    });
    let adds: Vec<_> = adds.collect();
    assert!(adds.is_sorted_by(|a, b| (a.tag, a.member) < (b.tag, b.member)));
    let (backend, timeout) = (&*link.backend, link.settings.timeout);
    let added = if with_receipt && adds.iter().any(|add| add.rise.may_write()) {
        let writer = link.queue(link.receipts.writer(ADD_LANE)).await?;
        let now_ms = link.receipt_time_ms(&view.opened);
        let add = async {
            writer.prepare(backend, now_ms).await?;
            let Some(step) = writer.step(view.resets, now_ms) else { return Ok(None) };
            let found = backend.add(view.fence(), &adds, Some(step)).await?;
            Ok(found.map(|found| Added { found, receipt: Some(writer.confirm(step.new)) }))
        };
        link.call(timeout, add).await?
    } else {
        let found = link.call(timeout, backend.add(view.fence(), &adds, None)).await?;
        found.map(|found| Added { found, receipt: None })
    };
    if added.is_none() {
        link.check_after_lost_swap().await?;
    }
    Ok(added)
}
