//! Work on stores without serving: creating, listing, backing up, upgrading, migrating and repairing them.
//!
//! Each function returns what it did as facts, and leaves the report to the caller. The short ones are in
//! `stores`. `opening`, `names` and `steps` have what the others share.

mod effects;
mod fold;
mod listing;
mod migrate;
mod names;
mod opening;
mod outcome;
mod repair;
mod skip;
mod steps;
mod stores;

pub use listing::{ListedStore, ListedTag, Listing};
pub use migrate::{migrate, plan};
pub use opening::{existing, target};
pub use outcome::{
    BackedUp, Effects, Initialized, ListedNodes, Migrated, MigrationPlan, NewTags, Rebuilt,
    Repaired, TargetState, Upgraded, WitnessLost,
};
#[cfg(test)]
pub use repair::skip_ahead;
pub use repair::{AskedSkip, release_claims, repair};
pub(super) use skip::{SkipPlan, WithoutDoubt};
pub use stores::{back_up, init, nodes, upgrade};
