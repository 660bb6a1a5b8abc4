//! `nextid migrate`: hold the names in the target, retire the source, copy its final marks, and open
//! the copy last. Stopping at any point leaves each tag usable in at most one place, and running
//! again finishes the job.

use anyhow::{Result, ensure};

use super::{for_each, names, open, raise_marks, retry, stored_or_adopted};
use crate::pattern::Pattern;
use crate::store::{Header, Loaded, Settings, Slot, Store};
use crate::tag::{Definition, Destination, Stored, check_name};

pub async fn migrate(from: Settings, to: Settings, tags: Option<Pattern>) -> Result<String> {
    ensure!(!from.location.is_same_store(&to.location), "--from and --to are the same store");
    let from = Store::new(Settings { create: false, ..from })?;
    between(from, Store::new(to)?, tags).await
}

pub async fn between(from: Store, to: Store, tags: Option<Pattern>) -> Result<String> {
    let (from, source) = open(from.accepting_retired()).await?;
    let (to, target) = open(to).await?;
    ensure!(
        source.id != target.id,
        "--from and --to are the same store, or one is a copy of the other"
    );
    ensure!(
        source.stripe.contains(target.stripe),
        "the stripe {} is not within the source's, {}, so it would overlap the other stripes",
        target.stripe,
        source.stripe
    );
    let migration = Migration { from, to, source, target, tags };
    let mut names = migration.names().await?;
    let gone = for_each(&names, async |name| migration.check(name).await).await?;
    let gone_count = gone.iter().filter(|gone| **gone).count();
    ensure!(
        gone_count == 0 || gone_count < gone.len(),
        "these tags were already migrated to another store, whose stripe overlaps this one's"
    );
    // What the target can't hold shows now, at no cost in downtime. And from here on, no node on
    // the target takes one of these names for a new tag.
    for_each(&names, async |name| migration.copy(name, Access::Closed).await).await?;
    if let Some(until_ms) = migration.source.forgot_until_ms {
        migration.to.change_header(|header| header.may_have_forgotten(until_ms)).await?;
    }
    if migration.tags.is_none() {
        migration.from.change_header(|header| header.retired = true).await?;
        names = migration.names().await?;
    }
    for_each(&names, async |name| retry(async || migration.retire(name).await).await).await?;
    if migration.tags.is_some() {
        migration.from.change_header(|header| header.partial_migrations += 1).await?;
    }
    for_each(&names, async |name| migration.copy(name, Access::Open).await).await?;
    let Migration { from, to, target, tags, .. } = migration;
    let retired = if tags.is_some() { "They are" } else { "The whole source is" };
    let left = if gone_count > 0 {
        format!(" {gone_count} more already live in another store.")
    } else {
        String::new()
    };
    Ok(format!(
        "Moved {} tags from {} to {} (id {}, stripe {}).{left}\n{retired} retired: point the nodes at the new store.",
        names.len() - gone_count,
        from.settings.location,
        to.settings.location,
        target.id,
        target.stripe
    ))
}

#[derive(Clone, Copy, PartialEq)]
enum Access {
    /// The copy points back at the source, so no node can use it. One that is in use stays so.
    Closed,
    Open,
}

struct Migration {
    from: Store,
    to: Store,
    source: Header,
    target: Header,
    tags: Option<Pattern>,
}

impl Migration {
    async fn names(&self) -> Result<Vec<String>> {
        let mut names = names(&self.from).await?;
        names.retain(|name| self.tags.as_ref().is_none_or(|pattern| pattern.matches(name)));
        Ok(names)
    }

    /// Returns whether an earlier migration has taken the tag to another store.
    async fn check(&self, name: &str) -> Result<bool> {
        check_name(name.as_bytes())?;
        let source = stored_or_adopted(&self.from.load(name).await?)?;
        self.merged(&source, &self.to.load(name).await?)?;
        Ok(self.lives_elsewhere(&source))
    }

    fn lives_elsewhere(&self, source: &Stored) -> bool {
        source.moved_to.iter().any(|other| overlap(other, &self.target))
    }

    async fn retire(&self, name: &str) -> Result<Option<()>> {
        let loaded = self.from.load(name).await?;
        let mut stored = stored_or_adopted(&loaded)?;
        let destination = destination(&self.target);
        if stored.moved_to.contains(&destination) || self.lives_elsewhere(&stored) {
            return Ok(Some(()));
        }
        stored.moved_to.push(destination);
        Ok(self.from.define(&loaded, &stored.encode()).await?.then_some(()))
    }

    async fn copy(&self, name: &str, access: Access) -> Result<()> {
        let loaded = self.from.load(name).await?;
        let mut source = stored_or_adopted(&loaded)?;
        if access == Access::Open {
            // A node that already serves this name from the target discards what it holds below.
            source.definition.floor =
                source.definition.floor.max(loaded.mark(Slot::Segment).unwrap_or(0));
        }
        retry(async || self.define(name, &source, Access::Closed).await).await?;
        raise_marks(&self.to, name, &loaded.record.marks).await?;
        if access == Access::Open {
            retry(async || self.define(name, &source, access).await).await?;
        }
        Ok(())
    }

    async fn define(&self, name: &str, source: &Stored, access: Access) -> Result<Option<()>> {
        let present = self.to.load(name).await?;
        let (old, mut new) = (Stored::of(&present.record)?, self.merged(source, &present)?);
        let was_open = old.as_ref().is_some_and(|old| old.moved_to.is_empty());
        if access == Access::Closed && !was_open && new.moved_to.is_empty() {
            new.moved_to.push(destination(&self.source));
        }
        Ok((old.as_ref() == Some(&new) || self.to.define(&present, &new.encode()).await?)
            .then_some(()))
    }

    /// What the target should hold in the end.
    fn merged(&self, source: &Stored, present: &Loaded) -> Result<Stored> {
        let mut new = Stored::of(&present.record)?.unwrap_or_default();
        let is_new = present.record.definition.is_none();
        if self.lives_elsewhere(source) {
            // Only a signpost goes along, so that nobody starts the tag afresh in the target.
            return Ok(if is_new { source.clone() } else { new });
        }
        if !is_new {
            let (ours, theirs) = (&source.definition, &new.definition);
            let agree = ours.agrees_with(theirs)
                && (theirs.migrated || ours.same_settings(theirs, self.to.is_shared()));
            ensure!(
                agree,
                "the target has it with other settings; make them the same, or leave it out with --tags"
            );
        }
        let onward = new.moved_to.iter().any(|other| other.store_id != self.source.id);
        ensure!(
            !onward,
            "the target has since been migrated to a third store; migrate from that one"
        );
        // A halt goes along, unless an operator has lifted it in the target since an earlier run.
        // Only an open copy can show that: a damaged source may have lost versions.
        let is_open_copy = new.definition.migrated && new.moved_to.is_empty();
        let lifted = is_open_copy && new.definition.version > source.definition.version;
        new.moved_to.clear();
        new.definition = Definition {
            migrated: true,
            ..if is_new {
                source.definition.clone()
            } else {
                new.definition.merged(&source.definition)
            }
        };
        new.halted_below = new.halted_below.max(source.halted_below.filter(|_| !lifted));
        new.may_have_moved |= source.may_have_moved && !lifted;
        Ok(new)
    }
}

fn destination(header: &Header) -> Destination {
    Destination { store_id: header.id.clone(), stripe: header.stripe }
}

fn overlap(other: &Destination, target: &Header) -> bool {
    other.store_id != target.id && other.stripe.overlaps(target.stripe)
}
