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
//! | `link` | Timeouts, a limit on calls in flight, and the store's current fault |
//! | `opening`, `place`, `receipts` | Check that it is the right store, that it is no copy, and that it has lost no commit |
//! | `backend` | The trait that each kind of database implements |
//! | `sled`, `postgres`, `mysql`, `etcd` | The back ends. The last three share `remote`. |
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
mod api;
mod backend;
mod batches;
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
mod losses;
#[cfg(test)]
pub mod memory;
#[cfg(feature = "mysql")]
mod mysql;
mod opening;
mod place;
#[cfg(feature = "postgres")]
mod postgres;
mod random;
mod receipts;
#[cfg(feature = "remote")]
mod remote;
mod settings;
pub mod sled;
mod typos;

pub use add::{Found, PeriodStart, Rise};
pub use api::{PAGE, Reservation, Store};
pub use backend::{ATTEMPTS, Backend, Error, Marks, Record, Result, Slot, empty};
pub use counters::{Added, CounterAdd};
pub use header::{FORMAT, Header, NamesVersion};
pub use loaded::LoadedTag;
pub use location::Location;
pub use losses::{Bound, Concerns, Loss, Losses, Skip};
pub use opening::Access;
pub use place::{COPY_ADVICE, Place};
pub use receipts::{Fall, Receipt};
pub use settings::{DEFAULT_TIMEOUT, StoreSettings};
