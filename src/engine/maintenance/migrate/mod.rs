//! Moves tags to another store: hold the names in the target, retire the source, copy its final
//! marks, and open the copy last. Stopping at any point leaves each tag usable in at most one
//! place, and running again finishes the job.

mod families;
mod rules;

use anyhow::{Result, bail, ensure};
use families::{SourceFamilies, copy_members};
use rules::{Disposition, Rules};

use super::names::{StoreNames, check_bare_rows, names};
use super::opening::{open_to_plan, open_to_write, then_leave};
use super::outcome::{Migrated, MigrationPlan, StoreSummary, TargetState};
use super::steps::{for_each, raise_marks, retry, stored_or_adopted, write};
use crate::common::pattern::Pattern;
use crate::engine::catalog::check_segment;
use crate::engine::definition::{Halt, Stage, StageEvent, StoreId, StoredTag, check_name};
use crate::engine::error::HaltCause;
use crate::engine::records::Attempt;
use crate::engine::store::{self, Access, Bound, Header, LoadedTag, Slot, Store};
use crate::engine::stripe::Stripe;

/// Checks all that [`migrate`] checks and says what it would do, without changing or creating
/// anything. `create` says whether a missing target may be created.
pub async fn plan(
    from: Store,
    to: Store,
    create: bool,
    tags: Option<Pattern>,
) -> Result<MigrationPlan> {
    let (from, source) = open_to_plan(from).await?;
    let to = to.with_access(Access::Look);
    let is_new = create && to.probe().await == Err(store::empty());
    let (to, target) = if is_new {
        let stripe = to.settings().stripe.unwrap_or(Stripe::WHOLE);
        (to, Header::new(stripe)?)
    } else {
        open_to_plan(to).await?
    };
    let migration = Migration::new(from, source, to, target, tags);
    let moving = migration.check(is_new).await?.moving;
    let Migration { from, to, rules: Rules { source, target, .. }, tags } = migration;
    let target_state = if is_new {
        TargetState::Missing
    } else if target.retired {
        TargetState::Retired
    } else {
        TargetState::InUse
    };
    let source = StoreSummary::of(&from, &source);
    let target = StoreSummary::of(&to, &target);
    Ok(MigrationPlan { source, target, target_state, tags: moving, is_whole: tags.is_none() })
}

/// Moves the tags that match `tags`, or with `None` the whole store, and retires them in `from`. It
/// looks for every conflict before it retires anything.
pub async fn migrate(from: Store, to: Store, tags: Option<Pattern>) -> Result<Migrated> {
    let (from, source) = open_to_write(from.with_access(Access::Migrate)).await?;
    let (to, target) = open_to_write(to.with_access(Access::Migrate)).await?;
    let migration = Migration::new(from, source, to, target, tags);
    then_leave(&[&migration.from, &migration.to], carry_out(&migration)).await
}

async fn carry_out(migration: &Migration) -> Result<Migrated> {
    let Migration { from, to, rules: Rules { source, target, .. }, tags } = migration;
    let gone = migration.check(false).await?.gone;
    to.change_header(|header| header.losses.inherit(&source.losses)).await?;
    // What the target can't hold shows now, at no cost in downtime. And from here on, no node on
    // the target takes one of these names for a new tag.
    let mut names = migration.names().await?;
    for_each(&names, async |name| migration.hold(name).await).await?;
    migration.families().await?.announce(from, to).await?;
    if tags.is_none() {
        from.change_header(|header| header.retired = true).await?;
        let held = std::mem::replace(&mut names, migration.names().await?);
        let late: Vec<_> =
            names.iter().filter(|name| held.binary_search(name).is_err()).cloned().collect();
        for_each(&late, async |name| migration.hold(name).await).await?;
    }
    for_each(&names, async |name| retry(async || migration.retire(name).await).await).await?;
    // This is written on every run. Its commit also makes an earlier run's durable, even one that
    // was cut short while it waited for a standby.
    from.change_header(|header| header.partial_migrations += 1).await?;
    // No node can make another name under these families now.
    migration.families().await?.announce(from, to).await?;
    let moved = for_each(&names, async |name| retry(async || migration.open(name).await).await);
    let moved = moved.await?.into_iter().filter(|moved| *moved).count();
    to.change_header(|header| header.retired = false).await?;
    let source = StoreSummary::of(from, source);
    let target = StoreSummary::of(to, target);
    Ok(Migrated { source, target, moved, gone, is_whole: tags.is_none() })
}

struct Migration {
    from: Store,
    to: Store,
    rules: Rules,
    tags: Option<Pattern>,
}

/// The tags of a migration that has no conflict.
struct CheckedTags {
    moving: Vec<String>,
    /// How many more an earlier migration has taken elsewhere.
    gone: usize,
}

impl Migration {
    fn new(from: Store, source: Header, to: Store, target: Header, tags: Option<Pattern>) -> Self {
        Self { rules: Rules { source, target, target_is_shared: to.is_shared() }, from, to, tags }
    }

    async fn names(&self) -> Result<Vec<String>> {
        let mut names = names(&self.from).await?;
        names.retain(|name| self.includes(name));
        Ok(names)
    }

    async fn families(&self) -> Result<SourceFamilies> {
        SourceFamilies::of(&self.from, |name| self.includes(name)).await
    }

    fn includes(&self, name: &str) -> bool {
        self.tags.as_ref().is_none_or(|pattern| pattern.matches(name))
    }

    /// Looks for every conflict, and changes nothing. `is_new` says that the target doesn't exist yet.
    async fn check(&self, is_new: bool) -> Result<CheckedTags> {
        let all = self.names().await?;
        self.rules.check_stores(all.is_empty(), self.from.now_ms())?;
        check_bare_rows(&self.from).await?;
        if self.rules.target.retired {
            // Its old nodes could start a tag again that has been made elsewhere since it retired.
            let StoreNames { all: there, purged, .. } = StoreNames::of(&self.to).await?;
            let returning =
                there.iter().all(|name| all.binary_search(name).is_ok() || purged.contains(name));
            ensure!(
                returning && self.tags.is_none(),
                "`nextid migrate` has retired the target; only the whole store that it was \
                 migrated to can be migrated back into it"
            );
        }
        let check = async |name: &str| {
            check_name(name.as_bytes())?;
            let (loaded, source) = self.read_source(name).await?;
            source.check_doubt(&loaded, self.from.name())?;
            let present = if is_new {
                StoredTag::default()
            } else {
                self.read_target(name, &source).await?.1
            };
            Ok((self.rules.judge(&source, &present)?, *present.stage() == Stage::Absent))
        };
        let judged = for_each(&all, check).await?;
        let has_unknown_there = judged.iter().any(|(_, is_unknown_there)| *is_unknown_there);
        let mut moving = Vec::new();
        let mut gone = 0;
        for (name, (disposition, _)) in all.into_iter().zip(judged) {
            match disposition {
                Disposition::Moves => moving.push(name),
                Disposition::Gone => gone += 1,
                Disposition::Claim => {}
            }
        }
        if !is_new {
            self.families().await?.check(&self.from, &self.to, &moving).await?;
        }
        // A store in use may hold nothing but pointers to other stores, and still be moved whole.
        let is_in_use = self.tags.is_none() && !self.rules.source.retired;
        ensure!(
            gone == 0 || !moving.is_empty() || is_in_use || !has_unknown_there,
            "these tags were already migrated to another store, whose stripe overlaps this one's; \
             migrate from that one"
        );
        Ok(CheckedTags { moving, gone })
    }

    async fn read_source(&self, name: &str) -> Result<(LoadedTag, StoredTag)> {
        let loaded = self.from.load(name).await?;
        let mut stored = stored_or_adopted(&loaded)?;
        if self.rules.disposition(&stored) == Disposition::Moves {
            check_segment(&stored.definition.resolve(false)?, &loaded, &self.from)?;
            // A purge in one store would know nothing of what the other holds.
            stored.definition.unused = false;
            stored.check_mark(&loaded)?;
        }
        Ok((loaded, stored))
    }

    async fn read_target(&self, name: &str, source: &StoredTag) -> Result<(LoadedTag, StoredTag)> {
        let loaded = self.to.load(name).await?;
        if self.rules.disposition(source) == Disposition::Moves {
            check_segment(&source.definition.resolve(false)?, &loaded, &self.to)?;
        }
        let stored = StoredTag::of(&loaded.record)?;
        Ok((loaded, stored))
    }

    /// Puts a copy in the target that no node can use. A tag that is in use there stays so.
    async fn hold(&self, name: &str) -> Result<()> {
        let (loaded, source) = self.read_source(name).await?;
        let moves = self.rules.disposition(&source) == Disposition::Moves;
        if moves && source.definition.settings.is_family() {
            self.to.members(name, "", 1).await?;
        }
        let hold = async || {
            let (at, present) = self.read_target(name, &source).await?;
            write(&self.to, &at, &present, &self.rules.held(&source, &present, at.header())?).await
        };
        retry(hold).await?;
        if moves { raise_marks(&self.to, name, &loaded.record.marks).await } else { Ok(()) }
    }

    /// Closes the tag in the source, so that its marks are final.
    async fn retire(&self, name: &str) -> Result<Attempt> {
        let (loaded, mut stored) = self.read_source(name).await?;
        if self.rules.disposition(&stored) != Disposition::Moves {
            return Ok(Attempt::Done(()));
        }
        if stored.stage().is_open() {
            stored.check_doubt(&loaded, self.from.name())?;
            stored.catch_up(&loaded)?;
            stored.owe_nothing(loaded.header());
        }
        stored.try_apply(StageEvent::Retire(StoreId::of(&self.rules.target)), self.from.name())?;
        write(&self.from, &loaded, &StoredTag::of(&loaded.record)?, &stored).await
    }

    /// Copies the tag's final marks, and opens it in the target. Returns whether the tag has moved.
    async fn open(&self, name: &str) -> Result<Attempt<bool>> {
        // The target is read first. A migration in the other direction would have to change it
        // before it could open the source again, and that fails the swap below.
        let at = self.to.load(name).await?;
        let present = StoredTag::of(&at.record)?;
        let (loaded, source) = self.read_source(name).await?;
        if self.rules.disposition(&source) != Disposition::Moves {
            return Ok(Attempt::Done(false));
        }
        let is_retired =
            matches!(source.stage(), Stage::Moved { .. }) && self.rules.is_rerun(&source);
        let arriving = matches!(present.stage(), Stage::Arriving { .. });
        if !is_retired || !(arriving || present.stage().is_open()) {
            bail!("another migration or a failover has changed it; run the command again");
        }
        if loaded.record.marks.iter().any(|(slot, mark)| at.mark(*slot) < Some(*mark)) {
            raise_marks(&self.to, name, &loaded.record.marks).await?;
            return Ok(Attempt::Again);
        }
        if source.definition.settings.is_family() {
            copy_members(&self.from, &self.to, name, &source.definition).await?;
        }
        let mut new = self.rules.held(&source, &present, at.header())?;
        // A node that already serves this name from the target discards what it holds below.
        new.definition.floor = new.definition.floor.max(loaded.mark(Slot::Segment).unwrap_or(0));
        new.try_apply(StageEvent::Open, self.to.name())?;
        if arriving {
            // Either store may have been restored since, and have forgotten that it had the tag.
            let taken_ms = std::mem::replace(&mut new.taken_ms, source.taken_ms);
            let doubt = new.take_losses(&at, &loaded.header().losses, 0)?;
            new.taken_ms = taken_ms;
            new.catch_up(&at)?;
            if doubt.is_some()
                || has_unknown_loss(&source, &loaded)
                || has_unknown_loss(&present, &at)
            {
                let settings = new.definition.resolve(at.shared)?;
                let windows = settings.floor_past_windows(at.now_ms, &at.record.marks);
                let halt =
                    Halt { below: new.definition.floor.max(windows), cause: HaltCause::Rewound };
                new.try_apply(StageEvent::Halt(halt), self.to.name())?;
            }
        }
        Ok(write(&self.to, &at, &present, &new).await?.map(|()| true))
    }
}

/// Whether the store has had a loss of unknown size since it closed the tag.
fn has_unknown_loss(closed: &StoredTag, at: &LoadedTag) -> bool {
    let mut losses = at.header().losses.all().iter();
    losses.any(|loss| loss.bound == Bound::Unknown && loss.noticed_ms > closed.taken_ms)
}
