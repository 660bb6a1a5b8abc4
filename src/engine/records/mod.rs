//! Writes one tag's definition or mark to one store, with the checks that every such write needs.
//!
//! `write` asserts what may follow what, `names` keeps a new name from taking over a family's member, `marks`
//! raises a mark without reserving, and `upgrade` rewrites the tags of an earlier format. A write loses
//! if the tag has changed since it was read, and [`retry()`] then starts again from the read.

mod marks;
mod names;
mod retry;
mod upgrade;
mod write;

pub use marks::raise_mark;
pub use names::{
    LOCK_LIFE, await_names, check_takeover, define, families_above, learn_new_families,
};
pub use retry::{Attempt, retry};
pub use upgrade::{TAGS_AT_ONCE, check_no_old_nodes, upgrade};
pub use write::{write_tag, write_tag_and_reserve};
