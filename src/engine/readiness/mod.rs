//! Makes a tag ready to be used in one store.
//!
//! `need` says what the tag needs next, without I/O. A [`Preparer`] reads the tag and meets each need, until
//! there is none. Refills, strict draws and audits all go that way. `lost` meets one of the needs, and `unused`
//! reads a tag that nobody has drawn from.
//!
//! A loose tag is prepared before each reservation, and a strict one once for as long as its fence holds.

mod lost;
mod need;
mod preparer;
mod unused;

pub use lost::Recovery;
pub use need::Purpose;
pub use preparer::{Preparer, TagReading};
pub use unused::{is_blank, last_of_unused};
