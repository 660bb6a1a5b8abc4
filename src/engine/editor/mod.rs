//! Finds, creates and changes tags, in all their stores.
//!
//! Every change goes through [`Editor::change`]: `survey` asks each store about the name, an *edit* decides
//! what to write, `claims` claims the name, and `difference` words the change for the journal. The edits are in
//! `edits`, `lookup`, `declared` and `rotate`. `purge` alone writes by itself, since it removes a definition.
//! `creation`, `asker`, `limits` and `new_name` have rules that several edits share.

mod asker;
mod change;
mod claims;
mod creation;
mod declared;
mod difference;
mod edits;
mod limits;
mod lookup;
mod new_name;
mod purge;
mod rotate;
mod survey;

pub use asker::Asker;
pub use change::Editor;
pub use claims::{claim_pending, keep_claiming};
pub use declared::{StartError, check_declared, write_declared};
pub use edits::{advance, alter, create, drop_tag, import, last_stored, set, set_if_new, start};
pub use lookup::{find, may_create, open, open_or_create, open_tag};
pub use purge::purge;
pub use rotate::{confirm_keys, finish_rotation, rotate};
