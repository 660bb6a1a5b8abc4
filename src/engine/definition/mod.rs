//! What a tag is: its settings, the rules for changing them, and its stages in a store.
//!
//! There is no I/O here. The callers read a tag from a store, ask this module what the store should
//! hold, and write that.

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

pub use calendar::{Period, PeriodLength};
pub use format::TextFormat;
#[cfg(test)]
pub use given::SETTINGS;
pub use given::{GivenSettings, check_name, just_after};
pub use rotation::{Boundary, MAX_ROTATIONS, Rotation, Rotations};
pub use rules::{ChangeContext, Definition, Keys, UNKNOWN_STORE};
pub use segment::SegmentSettings;
pub use settings::{KindSettings, TagSettings};
pub use skip::{Taker, is_left_out, largest_usable_skip};
#[cfg(test)]
pub use snowflake::PRESETS;
pub use snowflake::{
    DecodedId, Fields, Layout, RollbackPolicy, SnowflakeSettings, WorkerPin, Workers, mark_of,
};
pub use stage::{Event, Halt, Stage, StoreId};
pub use stored::{PURGED_MARK, StoredTag};
pub use terms::{CounterRules, Terms};
pub use values::TagKind;
