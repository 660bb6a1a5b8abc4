//! How far a loss moves one tag. There is no I/O here.
//!
//! [`Taker::take`] is the one rule, and it judges each loss by itself. A stored tag goes through it for
//! the losses that it has yet to take, and a new name for all of them: that a store lacks a name doesn't show
//! that it is new. So a repair or a skip is one write to the header, however many tags there are.

use super::settings::{TagSettings, default_reserve_ms};
use super::snowflake::SnowflakeSettings;
use crate::engine::error::{Doubt, Error, Forgotten, LossCause};
use crate::engine::ids::MAX_ID;
use crate::engine::store::{Bound, Concerns, Header, LoadedTag, Loss, Losses, Marks};
use crate::engine::stripe::Stripe;

/// A switchover that lost nothing skips too, and must not use a tag up. So the store's
/// `failover_skip` applies only where it is at most one part in this many of what is left.
const PARTS_LEFT: u64 = 20;

/// A skip counts as made this much later, since other nodes' clocks may have been in the next period
/// already.
const CLOCKS_DIFFER_MS: u64 = 60_000;

/// What a snowflake tag with the default settings may borrow, and a tick of up to a second.
const DEFAULT_BORROW_MS: u64 = 2000;

/// A tag in one store, as far as that decides how a loss moves it.
///
/// Its *position* is the first ID that the store shows as free, and for a snowflake tag its floor.
#[derive(Clone, Copy)]
pub struct Taker<'a> {
    pub name: &'a str,
    pub settings: &'a TagSettings,
    pub marks: &'a Marks,
    pub stripe: Stripe,
    pub now_ms: u64,
    /// How much further ahead a snowflake tag may have been than its settings allow.
    pub lead_ms: u64,
}

/// How a name that looks new is created, which decides what the store's losses do to its floor.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Creation {
    Ordinary,
    /// The tag takes the store's own losses afterwards, as a stored one does.
    InDoubt,
    /// An admin has named the start, and so answers for what the store has forgotten.
    ByAdmin,
}

impl<'a> Taker<'a> {
    /// The tag that was read in `at`, with these settings.
    pub fn of(at: &'a LoadedTag, settings: &'a TagSettings) -> Self {
        Self {
            name: &at.tag,
            settings,
            marks: &at.record.marks,
            stripe: at.header().stripe,
            now_ms: at.now_ms,
            lead_ms: 0,
        }
    }

    /// The tag's position after the loss, or why it can't take it yet.
    pub fn take(&self, position: u64, loss: &Loss) -> Result<u64, Doubt> {
        let mut position = position;
        let mut has_skipped = true;
        for _ in 0..loss.count {
            let ids = self.standing_skip(position, loss);
            if ids == 0 {
                has_skipped = false;
                break;
            }
            position = self.skip(position, ids, loss.noticed_ms);
        }
        // Each of these is an admin's word, so any would do. The largest is the safest.
        let skips = loss.skips_for(self.name);
        let is_covered = has_skipped && loss.is_recent_promotion() && skips.is_empty();
        if is_covered || loss.bound == Bound::NothingLost {
            return Ok(position);
        }
        let ends =
            skips.iter().map(|skip| self.skip(position, skip.ids, skip.at_ms + self.lead_ms));
        if let Some(end) = ends.filter(|end| *end == position || self.has_ids_from(*end)).max() {
            return Ok(end);
        }
        // The loss can't have reached into a later period than that of its first skip.
        if let (Some(calendar), Some(first)) = (&self.settings.calendar, skips.first()) {
            let period = calendar.of_mark(self.skip(position, u64::MAX, first.at_ms));
            if calendar.at(self.now_ms) > period {
                return Ok(period.limit);
            }
        }
        Err(Doubt { too_large: skips.iter().map(|skip| skip.ids).min(), ..loss.doubt(self.now_ms) })
    }

    /// Like [`Taker::take`], for a tag whose position an admin has named, and so answers for.
    pub fn take_by_admin(&self, position: u64, loss: &Loss) -> u64 {
        // No ID can name the windows that nodes may still hold.
        let at_ms = if loss.is_open() { self.now_ms } else { loss.noticed_ms };
        self.take(position, loss).unwrap_or_else(|_| self.skip(position, 0, at_ms + self.lead_ms))
    }

    /// Where the tag ends up if it skips `ids` at the moment `unix_ms`. A snowflake tag skips a window,
    /// whatever the number.
    ///
    /// With a period, the skip counts from the start of that moment's period at least, and stops at its
    /// end. Otherwise a backup from yesterday would start today at 1 again.
    pub fn skip(&self, position: u64, ids: u64, unix_ms: u64) -> u64 {
        if let Some(snowflake) = self.settings.snowflake() {
            let floor = snowflake.layout.position_above(position);
            let end_ms = SnowflakeSettings { floor, ..snowflake.clone() }
                .windows_end_ms(unix_ms, self.marks);
            return position.max(snowflake.layout.first_id_from(end_ms));
        }
        let end = match &self.settings.calendar {
            Some(calendar) if ids > 0 => {
                let period =
                    calendar.at(unix_ms + CLOCKS_DIFFER_MS).max(calendar.of_mark(position));
                position.max(period.first).saturating_add(ids).min(period.limit)
            }
            _ => self.stripe.end_of(position, ids),
        };
        end.min(MAX_ID + 1)
    }

    /// Whether a skip that ends here leaves the tag any ID, in that period if it has periods.
    pub fn has_ids_from(&self, end: u64) -> bool {
        if self.settings.snowflake().is_some() {
            return true;
        }
        let limit = match &self.settings.calendar {
            Some(calendar) => calendar.of_mark(end).limit,
            None => self.settings.max_id() + 1,
        };
        !self.stripe.first_run(end..limit).is_empty()
    }

    /// How far a promotion moves the tag with no admin's word, even if it has lost nothing. 0 if it doesn't.
    pub fn standing_skip(&self, position: u64, loss: &Loss) -> u64 {
        match loss.cause {
            LossCause::Promotion => {
                failover_skip(self.settings, position, self.stripe, loss.standing)
            }
            LossCause::Copy | LossCause::Damage => 0,
        }
    }

    /// The floor of a tag that looks new, and would begin at `start`. The store may have had the tag and
    /// forgotten it, so it takes every loss.
    pub fn first_floor(
        &self,
        start: u64,
        losses: &Losses,
        creation: Creation,
    ) -> Result<u64, Error> {
        let is_by_admin = creation == Creation::ByAdmin;
        let mut floor = start;
        for loss in losses.of_new_names() {
            // An earlier format had no roll call to show that its failovers lost nothing.
            let is_left_out = is_left_out(self.settings, floor, self.stripe, loss.standing);
            if is_left_out && loss.roll_call.is_none() && !is_by_admin {
                return Err(Error::MayBeForgotten(Forgotten::FailedOver));
            }
            let is_taken_later = creation == Creation::InDoubt && loss.concerns == Concerns::All;
            if !is_by_admin && !is_taken_later {
                floor =
                    self.take(floor, loss).or(Err(Error::MayBeForgotten(Forgotten::Repaired)))?;
            } else if self.settings.snowflake().is_some() {
                floor = self.take_by_admin(floor, loss);
            }
        }
        Ok(floor)
    }

    /// Like [`Taker::first_floor`], for a store outside the tag's route. A restore of that store may have
    /// forgotten a tag from a node with other routes.
    pub fn first_floor_beside(&self, start: u64, losses: &Losses) -> Result<u64, Error> {
        let mut floor = start;
        for repair in losses.of_new_names().filter(|loss| loss.is_repair()) {
            floor = self.take(floor, repair).or(Err(Error::MayBeForgotten(Forgotten::Repaired)))?;
        }
        Ok(floor)
    }

    /// The floor of a tag that has got to `position`, and whose settings a program changes from `old`.
    ///
    /// The store may have had this change before, and forgotten it. So a higher `start` takes all the
    /// losses, as a new tag's does, and so does a tag that the old settings kept from skipping as far.
    /// These skips come on top of those of the tag's other stores, which end at `skipped_to`.
    pub fn floor_after_change(
        &self,
        old: &TagSettings,
        position: u64,
        skipped_to: u64,
        header: &Header,
    ) -> u64 {
        let new = self.settings;
        let next_skip =
            |settings| failover_skip(settings, position, self.stripe, header.failover_skip);
        let from = if next_skip(new) > next_skip(old) {
            position.max(new.start)
        } else if new.start > old.start {
            new.start
        } else {
            return 0;
        };
        let from = from.max(skipped_to);
        let mut floor = from;
        for loss in header.losses.of_new_names() {
            floor = self.take(floor, loss).unwrap_or(floor);
        }
        if floor > from { floor } else { 0 }
    }

    /// The same tag, if the store may have forgotten it. Its settings may then have been the defaults.
    pub fn forgotten(self, shared: bool) -> Self {
        let has_windows = self.settings.snowflake().is_some();
        let lead_ms = if has_windows { default_reserve_ms(shared) + DEFAULT_BORROW_MS } else { 0 };
        Self { lead_ms, ..self }
    }
}

/// Whether a failover leaves the tag where it is, because the store's skip is too large for it or doesn't
/// apply, and it has none of its own.
pub fn is_left_out(
    settings: &TagSettings,
    position: u64,
    stripe: Stripe,
    stores_skip: u64,
) -> bool {
    stores_skip > 0
        && settings.failover_skip.is_none()
        && failover_skip(settings, position, stripe, stores_skip) == 0
}

/// The largest `failover_skip` of a store that is small enough for a tag at this position.
pub fn largest_usable_skip(settings: &TagSettings, position: u64, stripe: Stripe) -> u64 {
    match settings.snowflake() {
        Some(_) => u64::MAX,
        None => stripe.count_in(position..settings.max_id() + 1) / PARTS_LEFT,
    }
}

/// How far one failover moves the tag: by its own skip, or else by the store's if that suits it.
fn failover_skip(settings: &TagSettings, position: u64, stripe: Stripe, stores_skip: u64) -> u64 {
    match settings.failover_skip {
        Some(own) => own,
        None if settings.skips_only_by_its_own() => 0,
        None if stores_skip > largest_usable_skip(settings, position, stripe) => 0,
        None => stores_skip,
    }
}
