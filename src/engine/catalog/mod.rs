//! Keeps this node's knowledge of the tags in step with the stores, and carries changes to them.
//!
//! [`Catalog`] holds what the node has learnt, and its own methods do no I/O. The functions around
//! it read and write the stores, and pass every definition that they see to [`Catalog::learn`]:
//!
//! - `watcher` and `audit` follow each store in the background, and `pacing` spreads such work out;
//! - `inspect` checks one tag before a refill reserves for it;
//! - `answer` is this node's part in a roll call, and `lost` puts back one tag's commits or halts it;
//! - `lookup`, `edits` and `declared` say what a request wants changed, and `change` writes that,
//!   after `survey` has asked every store and `claims` has claimed the name, and `difference` words
//!   it for the journal;
//! - `new_name` and `members` keep a new name from taking over a family's member;
//! - `rotate` replaces a tag's token key;
//! - `unused` keeps the proof that a tag was never used, and `purge` forgets such a tag;
//! - `upgrade` rewrites the tags of an earlier format, and `write` is how every tag reaches a store.

mod answer;
mod asker;
mod audit;
mod change;
mod claims;
mod correction;
mod creation;
mod declared;
mod difference;
mod edits;
mod errors;
mod inspect;
mod known;
mod lookup;
mod lost;
mod marks;
mod members;
mod new_name;
mod pacing;
mod progress;
mod purge;
mod rotate;
mod routes;
mod settings;
mod survey;
mod traces;
mod unused;
mod upgrade;
mod watcher;
mod write;

pub use answer::{Answerer, await_answer};
pub use asker::Asker;
pub use claims::{claim_pending, keep_claiming};
pub use correction::{check_segment, drop_unsafe_reserve};
pub use declared::{StartError, check_declared, write_declared};
pub use edits::{advance, alter, create, drop_tag, last_stored, set, set_if_new, start};
pub use errors::{busy, check_clock, log_error, note_failure, note_recovery, store_error};
pub use inspect::{inspect, inspect_despite_doubt};
pub use known::Catalog;
pub use lookup::{STORE_WAIT, find, may_create, open, open_or_create, open_tag};
pub use marks::raise_mark;
pub use members::{await_names, check_takeover, learn_new_families};
pub use pacing::paced;
pub use purge::purge;
pub use rotate::{confirm_keys, rotate};
pub use routes::Routes;
pub use settings::{DEFAULT_MAX_TAGS, DeclaredTags, EngineSettings};
pub use unused::{is_blank, last_of_unused, note_use};
pub use upgrade::{AT_ONCE, check_no_old_nodes, upgrade};
pub use watcher::Watcher;
pub use write::write_tag;
