//! A tag's definition, which is what all its stores agree on, and the rules for changing it.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::given::{FEATURES, GivenSettings, SETTINGS, Setting};
use super::rotation::{Rotation, Rotations};
use super::settings::{KindSettings, TagSettings};
use super::snowflake::WorkerPin;
use super::stage::StoreId;
use super::terms::{CounterRules, MemberShift};
use crate::engine::defaults::is_default;
use crate::engine::error::Error;
use crate::engine::ids::{MAX_ID, MAX_NARROW_ID};
use crate::engine::stripe::Stripe;
use crate::engine::token::{self, TokenKey, TokenMethod};

/// The keys for tokens, by name.
pub type TokenKeys = BTreeMap<String, TokenKey>;

/// Stands in [`Definition::came_from`] for a store whose id was not recorded.
pub const UNKNOWN_STORE: &str = "unknown";

/// The part of a tag that is the same in every store that holds it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
pub struct Definition {
    /// Counts the changes. Between stores or readings, the highest is the true one.
    pub version: u64,
    #[serde(default, skip_serializing_if = "is_default")]
    pub settings: GivenSettings,
    /// The lowest ID that may still be issued. It never falls.
    pub floor: u64,
    #[serde(default, skip_serializing_if = "is_default")]
    pub dropped: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    pub key_fingerprint: Option<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub rotations: Rotations,
    #[serde(default, skip_serializing_if = "is_default")]
    pub ff1_width: usize,
    /// The ids of the stores that it was migrated from.
    #[serde(default, skip_serializing_if = "is_default")]
    pub came_from: BTreeSet<String>,
    /// How far skips have moved a family's members. It never falls.
    #[serde(default, skip_serializing_if = "is_default")]
    pub shift: MemberShift,
    /// It is certain that nobody has reserved from the tag, so it may be purged. Only creation sets
    /// this, and whatever casts doubt on it clears it for good.
    #[serde(default, skip_serializing_if = "is_default")]
    pub unused: bool,
    /// The counter has no `start`, was never set, and has issued nothing, so it looks absent. Only
    /// creation sets this. Unlike `unused`, it outlasts a loss: a counter that looks absent only gets
    /// raised.
    #[serde(default, skip_serializing_if = "is_default")]
    pub blank: bool,
    /// How often the name was purged before this tag got it. Versions compare only if this is equal.
    #[serde(default, skip_serializing_if = "is_default")]
    pub purges: u32,
}

/// What a change depends on, besides the definition itself.
#[derive(Clone, Copy)]
pub struct ChangeContext<'a> {
    pub now_ms: u64,
    pub keys: &'a TokenKeys,
    pub shared: bool,
}

impl Definition {
    /// The settings that the definition stands for. `shared` says whether its store is a shared
    /// one.
    pub fn resolve(&self, shared: bool) -> Result<TagSettings, Error> {
        TagSettings::resolve(&self.settings, self.floor, shared).map_err(Error::unreadable)
    }

    /// The definition of a new tag, or of a dropped one that is made again. It issues nothing below
    /// `floor`.
    pub fn create(
        given: &GivenSettings,
        dropped: Option<&Self>,
        floor: u64,
        at: ChangeContext<'_>,
    ) -> Result<Self, Error> {
        let new = Self::draft(given, dropped, floor, at)?;
        new.check_lifetime(at.now_ms, Error::EpochTooLate)?;
        Ok(new)
    }

    /// Like [`Definition::create`], but it accepts a snowflake tag whose time has ended or not
    /// begun.
    pub fn draft(
        given: &GivenSettings,
        dropped: Option<&Self>,
        floor: u64,
        at: ChangeContext<'_>,
    ) -> Result<Self, Error> {
        let mut new = dropped.cloned().unwrap_or_default();
        // An `ff1` token's width was made for the old `max`.
        let kept = new
            .settings
            .only(|setting| setting.fixed || (setting.name == "max" && new.ff1_width > 0));
        new.settings = kept.with(&new.with_first_key(given));
        new.dropped = false;
        new.floor = new.floor.max(floor);
        new.blank &= floor == 0;
        if let Some(old) = dropped {
            old.check_fixed(&new.settings, at)?;
        }
        let settings = new.resolve_new(at)?;
        let has_max = settings.snowflake().is_none() && settings.calendar.is_none();
        if has_max && new.floor.max(settings.start) > MAX_NARROW_ID {
            new.settings.set_default("max", MAX_ID);
        }
        new.complete(None, at)?;
        Ok(new)
    }

    /// Refuses a snowflake tag whose time has ended. One whose time has not begun gets the error
    /// `early`.
    pub fn check_lifetime(&self, now_ms: u64, early: Error) -> Result<(), Error> {
        match self.resolve(false)?.layout() {
            Some(layout) if layout.epoch_ms > now_ms => Err(early),
            Some(layout) if layout.end_ms() <= now_ms => {
                Err(Error::EpochTooEarly { end_ms: layout.end_ms() })
            }
            _ => Ok(()),
        }
    }

    /// The definition for a mark that has none, because Leaf or a person made it.
    pub fn adopted(mark: u64) -> Result<Self, Error> {
        let at = ChangeContext { now_ms: 0, keys: &TokenKeys::new(), shared: true };
        Ok(Self { version: 1, ..Self::create(&GivenSettings::default(), None, mark, at)? })
    }

    /// The definition after `changes` to its settings, if they are allowed.
    pub fn altered(&self, changes: &GivenSettings, at: ChangeContext<'_>) -> Result<Self, Error> {
        let old = self.resolve(at.shared)?;
        let settings = self.settings.with(&self.with_first_key(changes));
        let mut new = Self { settings, ..self.clone() };
        self.check_fixed(&new.settings, at)?;
        let settings = new.complete(Some(&old), at)?;
        if settings.is_wide() != old.is_wide() && !changes.has("reply") {
            if settings.is_wide() {
                return Err(Error::WouldBeWide { limit: MAX_NARROW_ID });
            }
            new.settings.set_default("reply", "string");
        }
        Ok(new)
    }

    /// Checks whether `changes` lower `max` below the floor. If so, returns the ID just below the
    /// floor, which may have been issued.
    pub fn floor_above_max(&self, changes: &GivenSettings) -> Option<u64> {
        let max: u64 = changes.get("max")?.parse().ok()?;
        let old_max = self.resolve(false).ok()?.max_id();
        let highest = self.floor.checked_sub(1)?;
        if max < old_max && max < highest { Some(highest) } else { None }
    }

    /// The definition with a floor that makes all later IDs higher than `id`.
    pub fn advanced(&self, id: u64, at: ChangeContext<'_>) -> Result<Self, Error> {
        self.resolve(at.shared)?.check_position(id, at.now_ms)?;
        Ok(Self { floor: self.floor.max(id + 1), blank: false, ..self.clone() })
    }

    /// Whether the store must record the tag's first use before anything is reserved.
    pub fn awaits_first_use(&self) -> bool {
        self.unused || self.blank
    }

    /// Raises the floor to where a skip has ended. A family's members all move as far as it does.
    pub fn skip_to(&mut self, floor: u64, settings: &TagSettings) {
        if floor > self.floor && settings.is_family {
            self.shift = self.counter_rules(settings).shift_after(floor);
        }
        self.floor = self.floor.max(floor);
    }

    /// What decides the IDs of a segment tag or a member. `settings` are this definition's.
    pub fn counter_rules<'a>(&self, settings: &'a TagSettings) -> CounterRules<'a> {
        CounterRules { settings, floor: self.floor, shift: self.shift }
    }

    /// Refuses a strict tag or a family in a store with this stripe, unless that is the whole.
    pub fn check_stripe(&self, stripe: Stripe) -> Result<(), Error> {
        if stripe != Stripe::WHOLE && self.resolve(false)?.is_strict {
            Err(Error::Striped)
        } else {
            Ok(())
        }
    }

    /// Refuses a snowflake tag that leaves the node no worker number in any of the stripes.
    pub fn check_workers(
        &self,
        node: WorkerPin,
        stripes: impl Iterator<Item = Option<Stripe>>,
    ) -> Result<(), Error> {
        let settings = self.resolve(false)?;
        let Some(snowflake) = settings.snowflake() else { return Ok(()) };
        let workers = snowflake.workers.on_node(node, &snowflake.layout);
        for stripe in stripes {
            if workers.in_stripe(stripe.unwrap_or(Stripe::WHOLE)).next().is_some() {
                return Ok(());
            }
        }
        Err(Error::WouldLeaveNoWorker)
    }

    /// Whether two stores can mean the same tag by these definitions: their kinds, layouts,
    /// periods, formats and tokens match.
    pub fn agrees_with(&self, other: &Self) -> bool {
        let (Ok(ours), Ok(theirs)) = (self.resolve(false), other.resolve(false)) else {
            return false;
        };
        let has_same_format = ours.format == theirs.format;
        let has_same_tokens = ours.token == theirs.token
            && self.key_fingerprint == other.key_fingerprint
            && self.ff1_width == other.ff1_width;
        ours.kind() == theirs.kind()
            && ours.layout() == theirs.layout()
            && ours.calendar == theirs.calendar
            && (ours.format.is_none() || theirs.format.is_none() || has_same_format)
            && (ours.token.is_none() || theirs.token.is_none() || has_same_tokens)
            && self.rotations.agree_with(&other.rotations)
    }

    /// Whether the settings mean the same, however they were written.
    pub fn same_settings(&self, other: &Self, shared: bool) -> bool {
        let list =
            |definition: &Self| definition.resolve(shared).ok().map(|settings| settings.list());
        list(self) == list(other)
    }

    /// Whether a purge lies between the two definitions, and `other` is the one to forget.
    ///
    /// That is the earlier one, unless a failover has lost the purge and that tag was used after all.
    /// A tag that was used is never forgotten.
    pub fn replaces(&self, other: &Self) -> bool {
        self.purges != other.purges && other.unused && (self.purges > other.purges || !self.unused)
    }

    /// Whether this unused tag was purged before the store wrote `stored`.
    pub fn is_purged_by(&self, stored: &Self) -> bool {
        self.unused && self.purges < stored.purges
    }

    /// The newer of the two definitions, with the higher of their floors.
    pub fn merged(&self, other: &Self) -> Self {
        if self.replaces(other) {
            return self.clone();
        } else if other.replaces(self) {
            return other.clone();
        }
        let (newer, older) =
            if other.version > self.version { (other, self) } else { (self, other) };
        Self {
            rotations: newer.rotations.furthest(&older.rotations),
            floor: self.floor.max(other.floor),
            shift: self.shift.max(other.shift),
            came_from: &self.came_from | &other.came_from,
            unused: self.unused && other.unused,
            blank: self.blank && other.blank,
            purges: self.purges.max(other.purges),
            ..newer.clone()
        }
    }

    /// Whether it has issued IDs from an earlier store, so that no store may start it without that one's
    /// marks.
    pub fn is_migrated(&self) -> bool {
        !self.came_from.is_empty()
    }

    /// Whether a migration may have brought the tag here from `store`.
    pub fn may_come_from(&self, store: &StoreId) -> bool {
        self.came_from.contains(&store.id) || self.came_from.iter().eq([UNKNOWN_STORE])
    }

    /// Finds the tag's keys among `keys`, oldest first, each with the first ID that it is for. Checks
    /// that they are the ones that made its tokens.
    pub fn keys<'a>(&self, keys: &'a TokenKeys) -> Result<Vec<(u64, &'a TokenKey)>, Error> {
        let mut found = Vec::new();
        let mut missing = Vec::new();
        let mut find = |from: u64, name: &str, fingerprint: Option<&String>| {
            match keys.get(name) {
                Some(key) if fingerprint.is_some_and(|known| *known != key.fingerprint()) => {
                    return Err(Error::KeyChanged { key: name.into() });
                }
                Some(key) => found.push((from, key)),
                // A missing key must not hide a wrong one, so the search goes on.
                None => missing.push(Error::UnknownKey { key: name.into() }),
            }
            Ok(())
        };
        if let Some(first) = self.settings.get("token_key") {
            find(0, first, self.key_fingerprint.as_ref())?;
        }
        for rotation in self.rotations.finished() {
            find(rotation.from, &rotation.key, Some(&rotation.fingerprint))?;
        }
        match missing.into_iter().next() {
            Some(error) => Err(error),
            None => Ok(found),
        }
    }

    /// The same settings, with the tag's first key if they name one of its later keys. So a config
    /// file may name any of them.
    pub fn with_first_key(&self, given: &GivenSettings) -> GivenSettings {
        let named = given.get("token_key");
        if self.rotations.all().iter().any(|later| Some(later.key.as_str()) == named) {
            given.with(&self.settings.only(|setting| setting.name == "token_key"))
        } else {
            given.clone()
        }
    }

    /// The rotations to write to a store that holds `found`, and whose marks end at the ID `reserved`.
    ///
    /// If a failover has lost a rotation, a node that never knew of it may have gone on with the old
    /// key, from the floor that the skip gave the tag. Those IDs keep that key, and the new one takes
    /// over a second time.
    pub fn rotations_after_loss(&self, found: &Self, reserved: u64) -> Rotations {
        let known = &self.rotations;
        let from = found.floor.max(known.last_boundary());
        let is_lost = known.finished().len() > found.rotations.all().len() && reserved > from;
        match (found.used_keys().last(), known.all().last()) {
            (Some((key, fingerprint)), Some(latest)) if is_lost => {
                let old = Rotation {
                    key: key.into(),
                    fingerprint: fingerprint.into(),
                    from,
                    pending: false,
                };
                let again = Rotation { from: 0, pending: true, ..latest.clone() };
                known.followed_by(old).followed_by(again)
            }
            _ => known.clone(),
        }
    }

    /// The name and the fingerprint of each key that the tag has had, oldest first.
    pub fn used_keys(&self) -> impl Iterator<Item = (&str, &str)> {
        let first = self.settings.get("token_key").zip(self.key_fingerprint.as_deref());
        let later = self.rotations.all().iter().map(|it| (&*it.key, &*it.fingerprint));
        first.into_iter().chain(later)
    }

    /// The features that a node must know to serve the tag.
    pub fn needs(&self) -> impl Iterator<Item = &'static str> {
        let is_used = |feature: &&str| match *feature {
            "family" => self.settings.is_family(),
            "rotation" => !self.rotations.all().is_empty(),
            setting => self.settings.has(setting),
        };
        FEATURES.into_iter().filter(is_used)
    }

    /// Like [`Definition::resolve`], for settings that were just given. A fault in them is then the
    /// caller's, and not the store's.
    fn resolve_new(&self, at: ChangeContext<'_>) -> Result<TagSettings, Error> {
        TagSettings::resolve(&self.settings, self.floor, at.shared)
    }

    fn check_fixed(&self, new: &GivenSettings, at: ChangeContext<'_>) -> Result<(), Error> {
        let list = |given: GivenSettings| {
            TagSettings::resolve(&given, 0, at.shared).map(|settings| settings.list())
        };
        // Its marks and skips would be read as dates.
        if new.has("period") && !self.settings.has("period") {
            return Err(Error::FixedSetting { setting: "period", value: "none".into() });
        }
        // `kind` is compared first. Under another kind the other settings may not resolve, which
        // would give a less telling error.
        let groups: [fn(&Setting) -> bool; 2] =
            [|setting| setting.name == "kind", |setting| setting.fixed];
        for group in groups {
            let old = list(self.settings.only(group)).map_err(Error::unreadable)?;
            let new = list(new.only(group))?;
            let fixed =
                |name| SETTINGS.iter().any(|setting| setting.name == name && group(setting));
            if let Some((name, value)) = old.iter().find(|old| fixed(old.0) && !new.contains(old)) {
                return Err(Error::FixedSetting { setting: name, value: value.clone() });
            }
        }
        Ok(())
    }

    /// Raises the floor to `start`, and records what must stay the same for the tokens to stay the
    /// same.
    fn complete(
        &mut self,
        old: Option<&TagSettings>,
        at: ChangeContext<'_>,
    ) -> Result<TagSettings, Error> {
        let settings = self.resolve_new(at)?;
        let start = settings.start;
        let max = settings.max_id();
        let new_start = old.is_none_or(|old| start > old.start);
        // A tag that a repair has pushed past its end is exhausted, and no reason not to start.
        let new_max = old.is_none_or(|old| max != old.max_id());
        match &settings.of_kind {
            KindSettings::Segment(_) if start > max || (new_max && self.floor > max + 1) => {
                return Err(Error::BadSetting(format!(
                    "it would go on from {}, above its max, {max}",
                    start.max(self.floor)
                )));
            }
            KindSettings::Snowflake(snowflake) if new_start && start > 1 => {
                let present = snowflake.layout.first_id_from(at.now_ms);
                if present < start {
                    return Err(Error::BelowStart { present });
                }
            }
            _ => {}
        }
        if settings.calendar.is_some() {
            let checked = settings.check_position(start, at.now_ms);
            checked.map_err(|cause| Error::BadSetting(format!("start: {cause}")))?;
        }
        self.floor = self.floor.max(start);
        self.blank &= !self.settings.has("start");
        if self.key_fingerprint.is_none() {
            self.key_fingerprint = self.keys(at.keys)?.first().map(|(_, key)| key.fingerprint());
        }
        if let Some(token) = &settings.token
            && token.method == TokenMethod::Ff1
        {
            let needed = token::ff1_width(token.alphabet, max);
            if self.ff1_width == 0 {
                self.ff1_width = needed;
            } else if needed > self.ff1_width {
                return Err(Error::TokensTooShort { width: self.ff1_width });
            }
        }
        Ok(settings)
    }
}
