//! What a migration does for families. A family moves whole, with all its members, and no name may
//! change its owner on the way.

use std::collections::BTreeSet;

use anyhow::{Result, bail, ensure};

use crate::engine::definition::{Definition, Stage, StageEvent, StoreId, StoredTag, just_after};
use crate::engine::maintenance::names::{StoreNames, above};
use crate::engine::maintenance::steps::{for_each, retry, write};
use crate::engine::records::{Attempt, check_takeover};
use crate::engine::store::{CounterAdd, Found, Header, PAGE, Rise, Store};

/// The source's names, and which of them matter to families.
pub struct SourceFamilies {
    /// The names that move.
    names: Vec<String>,
    /// All the source's families.
    all: BTreeSet<String>,
    /// Those of them that move.
    moving: BTreeSet<String>,
    /// The names under a moving family that stay behind or were purged. They are no members, so
    /// the target must get a record of each.
    staying: Vec<String>,
}

impl SourceFamilies {
    /// Lists the source, of which the names that `moves` picks will move.
    pub async fn of(from: &Store, moves: impl Fn(&str) -> bool) -> Result<Self> {
        let has_none = from.with_header(Header::never_had_families);
        let StoreNames { all: names, families: all, purged } =
            if has_none { StoreNames::default() } else { StoreNames::of(from).await? };
        let moving: BTreeSet<_> = all.iter().filter(|name| moves(name)).cloned().collect();
        let (names, mut staying): (Vec<_>, Vec<_>) =
            names.into_iter().partition(|name| moves(name) && !purged.contains(name));
        staying.retain(|name| !above(&moving, name).is_empty());
        Ok(Self { names, all, moving, staying })
    }

    /// Refuses a name that would take over members: one of `moving` in the target, or one of the
    /// target's among the members that arrive.
    pub async fn check(&self, from: &Store, to: &Store, moving: &[String]) -> Result<()> {
        if self.moving.is_empty() && to.with_header(Header::never_had_families) {
            return Ok(());
        }
        let StoreNames { all: present, families, .. } = StoreNames::of(to).await?;
        for name in self.staying.iter().filter(|name| present.binary_search(name).is_ok()) {
            ensure!(
                families.contains(name) == self.all.contains(name),
                "'{name}' is a family in only one of the stores, so members would start again"
            );
        }
        // A record of the name shows that it is no member, but not that none starts with it.
        let differs = |name: &String| families.contains(name) != self.all.contains(name);
        let is_new = |name: &&String| present.binary_search(name).is_err() || differs(name);
        let arriving = moving.iter().chain(&self.staying).filter(is_new);
        let in_target = async |name: &str| {
            Ok(check_takeover(to, &above(&families, name), name, self.all.contains(name)).await?)
        };
        for_each(&arriving.cloned().collect::<Vec<_>>(), in_target).await?;
        let in_source = async |name: &str| {
            Ok(check_takeover(from, &above(&self.moving, name), name, families.contains(name))
                .await?)
        };
        let is_known = |name: &String| {
            self.names.binary_search(name).is_ok() || self.staying.binary_search(name).is_ok()
        };
        let only_there: Vec<_> =
            present.iter().filter(|name| !is_known(name) || differs(name)).cloned().collect();
        for_each(&only_there, in_source).await.map(drop)
    }

    /// Gives the target a record of each name that stays behind, and has its nodes read the families
    /// that it has got.
    pub async fn announce(&self, from: &Store, to: &Store) -> Result<()> {
        let Some(any) = self.moving.first() else { return Ok(()) };
        for_each(&self.staying, async |name| {
            retry(async || point_back(from, to, name).await).await
        })
        .await?;
        let lock = async || {
            let locked = to.lock_names(&to.load(any).await?).await?;
            Ok(locked.map_or(Attempt::Again, Attempt::Done))
        };
        let locked = retry(lock).await?;
        Ok(to.unlock_names(locked.header().names_version()).await?)
    }
}

/// Raises the mark of each of the family's members in the target to that in the source. Both stores
/// keep them as they are, since the family's shift goes along in its definition.
pub async fn copy_members(
    from: &Store,
    to: &Store,
    family: &str,
    definition: &Definition,
) -> Result<()> {
    let settings = definition.resolve(false)?;
    let rise = |mark: u64| {
        let period = settings.calendar.as_ref().map(|it| it.start_of(it.of_mark(mark)));
        Rise { most: i64::MAX as u64, floor: mark, period, ..Rise::default() }
    };
    let mut next = String::new();
    loop {
        let page = from.members(family, &next, PAGE).await?;
        let Some((last, _)) = page.last() else { return Ok(()) };
        for members in page.chunks(to.max_adds()) {
            let mut members: Vec<_> = members.iter().collect();
            // A database in another encoding than UTF-8 has another order.
            members.sort_unstable();
            let add = async || {
                let at = &to.load(family).await?;
                let adds = members.iter().map(|(name, mark)| CounterAdd {
                    at,
                    member: Some(name),
                    rise: rise(*mark),
                    shift: 0,
                });
                let found = to.add(&adds.collect::<Vec<_>>()).await?;
                Ok(found.map_or(Attempt::Again, Attempt::Done))
            };
            let found = retry(add).await?;
            if let Some(place) = found.iter().position(|found| *found == Found::OwnRecord) {
                bail!(
                    "the target has a tag with the name of its member '{family}{}'",
                    members[place].0
                );
            }
        }
        next = just_after(last);
    }
}

/// Says in the target where a name lives, unless it knows.
async fn point_back(from: &Store, to: &Store, name: &str) -> Result<Attempt> {
    let loaded = from.load(name).await?;
    let at = to.load(name).await?;
    let source = StoredTag::of(&loaded.record)?;
    let present = StoredTag::of(&at.record)?;
    if *present.stage() != Stage::Absent {
        return Ok(Attempt::Done(()));
    }
    let lives_in_source = source.stage().elsewhere().is_empty() && *source.stage() != Stage::Purged;
    let new = if lives_in_source {
        let mut claim = StoredTag::default();
        claim.definition.settings = source.definition.settings;
        claim.try_apply(StageEvent::Claim(vec![StoreId::of(loaded.header())]), to.name())?;
        claim
    } else {
        source.whereabouts()
    };
    write(to, &at, &present, &new).await
}
