//! Keeps marks and definitions durably, in sled, PostgreSQL, MySQL or etcd.
//!
//! The rest of the engine talks to a [`Store`]. Only a `Store` can make a [`Reservation`], which a
//! generator needs before it may issue anything.
//!
//! A call passes down through these layers:
//!
//! | Module | Job |
//! |---|---|
//! | `api` | `Store`: the calls that the engine makes |
//! | `batches`, `group` | Turn the calls that wait at the same time into one call to the back end |
//! | `counters`, `add` | Send a batch of adds, for strict tags and members |
//! | `committer` | Commits either kind of batch with a receipt |
//! | `parts`, `add_each` | Find the item that fails a batch, so that the others succeed |
//! | `link`, `news` | Timeouts, a limit on calls in flight, the store's current state, and the log's lines on that |
//! | `opening`, `noticing`, `place` | Check that it is the right store, and record that it may have lost commits |
//! | `roster` | Who uses a shared store, and what this process has committed there |
//! | `names_lock` | Stops every add while a name that could be a member's is defined |
//! | `usage` | How full it is |
//! | `backend` | The trait that each kind of database implements |
//! | `sled`, `postgres`, `mysql`, `etcd` | The back ends. The last three share `remote`. |
//!
//! A refill and a strict draw commit in the same way. The one comes through `batches` and the other through
//! `counters`, and on a shared store both end in `committer`.
//!
//! `factory` makes the back end that a store's settings name.
//!
//! To add a kind of store:
//!
//! 1. Implement [`Backend`] in a module beside `postgres`. The trait says what each call must
//!    guarantee, and `place` what tells a copy. `remote` has a pool and the choice among several hosts, for any networked database.
//! 2. Give it a URL scheme in `remote/url/form.rs`, and a line in `factory.rs`.
//! 3. Give it a default feature in Cargo.toml that turns on `remote`, and list that in `.ci/run`. Some
//!    helpers in `remote` and `backend.rs` are compiled only for the features that use them.
//! 4. Start a real server for it in tests/support/databases, and install that in `.ci/external`. Add
//!    `#[ignore]`d tests to `contract/remote.rs`, and to `databases.rs` and `embedded.rs` in tests/server.
//! 5. Describe it in docs/stores.md. `git grep -i etcd` finds the other texts that list the stores.

mod add;
mod add_each;
mod api;
mod backend;
mod batches;
mod committer;
#[cfg(test)]
mod contract;
mod counters;
#[cfg(feature = "etcd")]
mod etcd;
mod factory;
mod group;
mod header;
mod link;
mod loaded;
mod location;
mod loss;
mod losses;
#[cfg(test)]
pub mod memory;
#[cfg(feature = "mysql")]
mod mysql;
mod names_lock;
mod news;
mod noticing;
mod opening;
mod parts;
mod place;
#[cfg(feature = "postgres")]
mod postgres;
mod random;
#[cfg(feature = "remote")]
mod remote;
mod roster;
mod settings;
pub mod sled;
mod typos;
mod usage;

pub use add::{Found, PeriodStart, Rise};
pub use add_each::add_each;
pub use api::{PAGE, Reservation, Store};
pub use backend::{ATTEMPTS, Backend, Error, Marks, Quota, Record, Result, Slot, empty};
pub use counters::CounterAdd;
pub use header::{FORMAT, Header, NamesVersion};
pub use loaded::LoadedTag;
pub use location::Location;
pub use loss::{Bound, Concerns, Loss, Skip};
pub use losses::Losses;
pub use news::{repair_command, store_advice};
pub use opening::Access;
pub use place::Place;
#[cfg(test)]
pub use roster::commits::COUNTERS_KEPT;
pub use roster::commits::{LostCommits, Receipt};
pub use roster::entry::{RosterEntry, host_name};
pub use settings::{
    DEFAULT_CACHE, DEFAULT_MAX_MEMBERS, DEFAULT_STORE, DEFAULT_TIMEOUT, StoreSettings, check_cache,
};
