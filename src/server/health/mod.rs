//! Turns reports into *alarms*: what is wrong, how pressing it is, and what to do about it. `TAG INFO`
//! and the status page show the same words.

mod alarm;
mod stores;
mod tags;

pub use alarm::{Alarm, AlarmKind, Severity};
pub use stores::{store_alarms, store_fault};
pub use tags::{AlarmRank, Trouble, tag_alarm, warning};
