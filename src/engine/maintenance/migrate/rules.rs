//! What a migration may do with one tag, and what the target then holds. There is no I/O here.

use anyhow::{Result, bail, ensure};

use crate::engine::definition::{Stage, StageEvent, StoreId, StoredTag};
use crate::engine::store::Header;

/// The facts about the two stores that decide what may move. `source` and `target` are their
/// headers.
pub struct Rules {
    pub source: Header,
    pub target: Header,
    pub target_is_shared: bool,
}

/// What becomes of a name in the source.
#[derive(Clone, Copy, PartialEq)]
pub enum Disposition {
    /// The tag moves to the target.
    Moves,
    /// An earlier migration has taken the tag to a third store.
    Gone,
    /// The source only keeps the name for another store.
    Claim,
}

impl Rules {
    /// Refuses a pair of stores that no tag could move between safely. `no_tags` says that there is
    /// nothing to move.
    pub fn check_stores(&self, no_tags: bool, now_ms: u64) -> Result<()> {
        let Self { source, target, .. } = self;
        ensure!(
            source.id != target.id,
            "--from and --to are the same store, or one is a copy of the other"
        );
        // `0/2` can become `0/4` and `2/4`: the target's stripe lies within the source's. A stripe
        // can also go back into the wider store that it came from, if each tag shows that it did.
        let may_go_back = target.stripe.contains(source.stripe) && (target.retired || !no_tags);
        ensure!(source.stripe.contains(target.stripe) || may_go_back, self.not_within());
        if let Some(loss) = source.losses.first_open() {
            let doubt = loss.doubt(now_ms);
            bail!("the source is in doubt: it {doubt}; run `nextid repair` on it first");
        }
        Ok(())
    }

    /// What becomes of a name, judging by the source's record alone.
    pub fn disposition(&self, source: &StoredTag) -> Disposition {
        let target = StoreId::of(&self.target);
        match source.stage() {
            stage if stage.is_claim() => Disposition::Claim,
            stage if stage.elsewhere().iter().any(|other| other.rivals(&target)) => {
                Disposition::Gone
            }
            _ => Disposition::Moves,
        }
    }

    /// Whether the source has already given the tag up to the target.
    pub fn is_rerun(&self, source: &StoredTag) -> bool {
        source.stage().elsewhere().iter().any(|other| other.id == self.target.id)
    }

    /// Refuses a tag that can't move safely. `present` is what the target holds.
    pub fn judge(&self, source: &StoredTag, present: &StoredTag) -> Result<Disposition> {
        let disposition = self.disposition(source);
        let ours = &source.definition;
        let theirs = &present.definition;
        if disposition != Disposition::Moves {
            return Ok(disposition);
        }
        ours.check_stripe(self.target.stripe)?;
        let stage = present.stage();
        let from = StoreId::of(&self.source);
        if !self.source.stripe.contains(self.target.stripe) {
            let only_there = !stage.is_claim() && stage.elsewhere() == std::slice::from_ref(&from);
            let is_back = stage.is_open() && self.is_rerun(source);
            ensure!(only_there || is_back, self.not_within());
        }
        if *stage != Stage::Absent && !stage.is_claim() {
            let same = || ours.same_settings(theirs, self.target_is_shared);
            ensure!(
                ours.agrees_with(theirs) && (theirs.is_migrated() || !stage.is_open() || same()),
                "the target has it with other settings; make them the same, or leave it out with --tags"
            );
        }
        // The tag has been in the third store before the source. It may also have gone there again,
        // but only if it has left the source, and by way of the target.
        let may_be_later = !source.stage().is_open() && theirs.may_come_from(&from);
        let is_past = |other: &StoreId| match stage {
            Stage::Orphaned(_) => !may_be_later,
            Stage::Claimed(_) => {
                !other.stripe.overlaps(self.target.stripe) || ours.may_come_from(other)
            }
            _ => ours.came_from.contains(&other.id) && !may_be_later,
        };
        let is_own_claim = |other: &StoreId| stage.is_claim() && other.id == self.target.id;
        let third =
            stage.elsewhere().iter().find(|o| o.id != from.id && !is_own_claim(o) && !is_past(o));
        if let Some(StoreId { id, .. }) = third {
            bail!("the target says that it lives in a third store, {id}; migrate from that one");
        }
        Ok(disposition)
    }

    /// What the target should hold until the tag is opened there. `header` is the target's.
    pub fn held(
        &self,
        source: &StoredTag,
        present: &StoredTag,
        header: &Header,
    ) -> Result<StoredTag> {
        if self.judge(source, present)? != Disposition::Moves {
            // Only the whereabouts go along, so that nobody starts the tag afresh in the target.
            let is_needed = matches!(present.stage(), Stage::Absent | Stage::Purged)
                && *source.stage() != Stage::Purged
                && !self.is_rerun(source);
            return Ok(if is_needed { source.whereabouts() } else { present.clone() });
        }
        let mut new = present.clone();
        new.definition = match present.stage() {
            stage if *stage == Stage::Absent || stage.is_claim() => source.definition.clone(),
            _ => present.definition.merged(&source.definition),
        };
        new.definition.came_from.insert(self.source.id.clone());
        // If the source has given the tag up before, the target may have issued from it since and
        // forgotten that. Then its skips apply.
        if !present.stage().is_open() && !self.is_rerun(source) {
            new.owe_nothing(header);
        }
        let target = "target";
        new.try_apply(StageEvent::Hold(StoreId::of(&self.source)), target)?;
        // A halt goes along, unless an operator has lifted it in the target since an earlier run.
        // Only an open copy can show that: a damaged source may have lost versions.
        let is_open_copy = present.definition.is_migrated() && present.stage().is_open();
        let lifted = is_open_copy && present.definition.version > source.definition.version;
        if let Some(halt) = source.stage().halt()
            && !lifted
        {
            new.try_apply(StageEvent::Halt(halt), target)?;
        }
        Ok(new)
    }

    fn not_within(&self) -> String {
        format!(
            "the stripe {} is not within the source's, {}, so it would overlap the other stripes",
            self.target.stripe, self.source.stripe
        )
    }
}
