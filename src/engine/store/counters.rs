//! Sends a batch of adds to the back end, with a receipt. The caller has gathered the batch.

use super::add::{Add, Found, Rise, by_tag};
use super::backend::{Backend, Fence, MarkName, ReceiptStep};
use super::committer::{Write, commit};
use super::link::Link;
use super::roster::commits::{Commit, MarkKey};
use super::roster::receipts::ADD_LANE;
use super::{LoadedTag, Result, Slot};

/// One counter's part in a batch.
#[derive(Clone, Copy)]
pub struct CounterAdd<'a> {
    /// The tag or the family, as it was read.
    pub at: &'a LoadedTag,
    /// For a member, what follows the family's name in its own.
    pub member: Option<&'a str>,
    pub rise: Rise,
    /// How far the IDs are above the mark as it is stored.
    pub shift: u64,
}

impl CounterAdd<'_> {
    /// Whether it has made a new member, having found this.
    pub(super) fn makes_member(&self, found: Found) -> bool {
        found == Found::NoMark && self.member.is_some() && self.rise.of(0).is_some()
    }

    pub(super) fn mark_name(&self) -> MarkName<'_> {
        MarkName { tag: &self.at.tag, slot: Slot::Segment, member: self.member }
    }
}

/// Sends a sorted batch, with a step of this node's receipt if `with_receipt`. Returns what each add has
/// found, or `None` if the tags must be read again.
pub(super) async fn add(
    link: &Link,
    batch: &[CounterAdd<'_>],
    with_receipt: bool,
) -> Result<Option<Vec<Found>>> {
    let basis = &batch[0].at.basis;
    let mut by_reading = batch.chunk_by(|a, b| std::ptr::eq(a.at, b.at));
    if !by_reading.all(|adds| adds[0].at.basis.is_same(basis)) {
        return Ok(None);
    }
    let adds = batch.iter().map(|&CounterAdd { at, member, rise, .. }| Add {
        tag: &at.tag,
        revision: at.record.revision,
        member,
        rise,
    });
    let adds: Vec<_> = adds.collect();
    assert!(is_sorted(&adds), "no counter comes twice");
    let found = if with_receipt && adds.iter().any(|add| add.rise.may_write()) {
        let committed = commit(link, ADD_LANE, basis, Adds { batch, adds: &adds }).await?;
        committed.map(|(found, _)| found)
    } else {
        link.call(link.settings.timeout, link.backend.add(basis.fence(), &adds, None)).await?
    };
    if found.is_none() {
        link.recheck().await?;
    }
    Ok(found)
}

fn is_sorted(adds: &[Add<'_>]) -> bool {
    by_tag(adds).is_sorted_by(|a, b| a[0].tag < b[0].tag)
        && by_tag(adds).all(|adds| adds.is_sorted_by(|a, b| a.member < b.member))
}

/// A batch as the caller has given it, and as the back end takes it.
struct Adds<'a> {
    batch: &'a [CounterAdd<'a>],
    adds: &'a [Add<'a>],
}

impl Write for Adds<'_> {
    type Outcome = Vec<Found>;

    async fn send(
        &self,
        backend: &dyn Backend,
        at: Fence<'_>,
        step: ReceiptStep<'_>,
    ) -> Result<Option<Vec<Found>>> {
        backend.add(at, self.adds, Some(step)).await
    }

    fn commits(&self, found: &Vec<Found>) -> impl Iterator<Item = Commit> {
        self.adds.iter().zip(found).zip(self.batch).filter_map(|((add, found), counter)| {
            let end = add.new_mark(*found)? + counter.shift;
            let key = match add.member {
                Some(name) => MarkKey::Member(name.into()),
                None => MarkKey::Slot(Slot::Segment),
            };
            Some(Commit { tag: add.tag.into(), key, end })
        })
    }
}
