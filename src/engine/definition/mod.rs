//! What a tag is: its settings, the rules for changing them, and its stages in a store.
//!
//! Nothing here uses a store. The callers read a tag from one, ask this module what the store should
//! hold, and write that.
//!
//! A tag has these forms: [`GivenSettings`] are the text that a person gave, and [`TagSettings`] what
//! that means. A [`Definition`] adds what else all its stores agree on, and a [`StoredTag`] what concerns
//! only one of them.

mod calendar;
mod format;
mod given;
mod rotation;
mod rules;
mod segment;
mod settings;
mod skip;
mod snowflake;
mod stage;
mod stored;
mod terms;
mod values;

pub use calendar::{PeriodIds, PeriodLength};
pub use format::TextFormat;
#[cfg(test)]
pub use given::SETTINGS;
pub use given::{GivenSettings, check_name, just_after};
pub use rotation::{Boundary, MAX_ROTATIONS, Rotation, Rotations};
pub use rules::{ChangeContext, Definition, TokenKeys, UNKNOWN_STORE};
pub use segment::SegmentSettings;
pub use settings::{KindSettings, TagSettings};
pub use skip::{Creation, Taker, is_left_out, largest_usable_skip};
#[cfg(test)]
pub use snowflake::PRESETS;
pub use snowflake::{
    BitFields, DecodedId, Layout, RollbackPolicy, SnowflakeSettings, WorkerPin, Workers, mark_of,
};
pub use stage::{Halt, Stage, StageEvent, StoreId};
pub use stored::{PURGED_MARK, StoredTag};
pub use terms::{CounterRules, Terms};
pub use values::TagKind;
