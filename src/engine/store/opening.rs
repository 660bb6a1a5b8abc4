//! Decides whether what a back end holds is the store that was meant, and creates one that is new.
//!
//! A new store starts every tag again, so a missing header is not taken to show that the store is new. None is
//! created if this process has seen a header, if the settings name an `id`, or if the back end says that the
//! real one could be elsewhere, as on a silent host or in another schema.

use std::time::Duration;

use tracing::{info, warn};

use super::backend::Head;
use super::header::LEAF_TABLE;
use super::noticing::Findings;
use super::{ATTEMPTS, Backend, Error, Header, Place, Result, StoreSettings, empty};
use crate::engine::clock::{Clock, millis};
use crate::engine::stripe::Stripe;

/// A node's clock counts as wrong when it is this far ahead of the store's. It is more than any
/// mistake about time zones makes, on either machine.
const CLOCK_TOLERANCE: Duration = Duration::from_secs(24 * 3600);

/// What a process may do with a store.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    /// A node that issues IDs.
    Serve,
    /// `init` and `repair --lost`.
    Maintain,
    /// `migrate` and `repair --skip`, which accept a retired store.
    Migrate,
    /// Like `Migrate`, except that opening the store writes nothing, and that tags can be read before an
    /// upgrade has ended. A copy is in doubt all the same.
    Look,
}

/// What was found when the store's header was last read and accepted.
#[derive(Clone)]
pub(super) struct Opened {
    pub header: Header,
    /// The header exactly as it is stored, which is what a fence compares.
    pub text: String,
    pub server: Option<String>,
    pub place: Place,
    pub revision: u64,
    /// The store's clock, and this node's monotonic clock just after it was read.
    pub clock: Option<(u64, Duration)>,
}

/// Reads a store's header, and checks it against the settings and against what was seen before.
pub(super) struct Opener<'a> {
    pub backend: &'a dyn Backend,
    pub settings: &'a StoreSettings,
    pub access: Access,
    pub clock: &'a dyn Clock,
}

/// Whether the store was found as it should be.
#[derive(PartialEq, Eq)]
enum Update {
    NotNeeded,
    /// This process has written the header or a stamp, or another has come first.
    ReadAgain,
}

impl Opened {
    /// The time on the store's server, counted on from its last reading. `None` if it doesn't tell.
    pub fn store_time_ms(&self, clock: &dyn Clock) -> Option<u64> {
        self.clock.map(|(unix_ms, read)| unix_ms + millis(clock.monotonic().saturating_sub(read)))
    }

    /// How far this node's clock is ahead of the store's, if that is too far.
    pub fn clock_error(&self, clock: &dyn Clock) -> Option<Duration> {
        let ahead_ms = clock.unix_ms().checked_sub(self.store_time_ms(clock)?)?;
        Some(Duration::from_millis(ahead_ms)).filter(|ahead| *ahead > CLOCK_TOLERANCE)
    }

    /// The later of this node's clock and the store's, or the store's alone if this node's is too
    /// far ahead.
    pub fn now_ms(&self, clock: &dyn Clock) -> u64 {
        match self.store_time_ms(clock) {
            Some(store_ms) if self.clock_error(clock).is_some() => store_ms,
            Some(store_ms) => store_ms.max(clock.unix_ms()),
            None => clock.unix_ms(),
        }
    }
}

impl Opener<'_> {
    /// Reads and checks the header, and creates the store if it is empty and that is allowed.
    ///
    /// `known` is the header that this process saw last. On a new primary or in a new place, this
    /// returns only once the header records that. So it does if the process `has_lost_commits`.
    pub async fn open(
        &self,
        known: Option<&Header>,
        has_lost_commits: impl Fn(&Header) -> bool,
    ) -> Result<Opened> {
        let mut created = false;
        for _ in 0..ATTEMPTS {
            let head = self.backend.head().await.map_err(|error| self.explain(error))?;
            let Some(text) = head.header.clone() else {
                if known.is_some() {
                    return Err(Error::Unusable(
                        "it is empty now; restore it and run `nextid repair`".into(),
                    ));
                }
                created |= self.create(head).await?;
                continue;
            };
            let mut opened = Opened {
                header: Header::parse(&text)?,
                text,
                server: head.server.clone(),
                place: head.place.clone(),
                revision: head.revision,
                clock: head.clock_ms.map(|unix_ms| (unix_ms, self.clock.monotonic())),
            };
            self.check_identity(&opened.header, known)?;
            if !opened.header.has_old_format() {
                let now_ms = opened.now_ms(self.clock);
                let mut header = opened.header.clone();
                self.record_failover_skip(&mut header, known);
                if head.is_read_only {
                    header.record_place(&head.place, now_ms);
                } else {
                    let findings = Findings { backend: self.backend, head: &head, known, now_ms };
                    findings.record(&mut header, &has_lost_commits).await?;
                }
                if self.access == Access::Look {
                    opened.header = header;
                } else if self.update(&opened, &header, now_ms).await? == Update::ReadAgain {
                    continue;
                }
            }
            if known.is_none() {
                self.log_opening(&opened, created);
            }
            return Ok(opened);
        }
        Err(Error::Down("its header keeps changing".into()))
    }

    fn log_opening(&self, opened: &Opened, created: bool) {
        let StoreSettings { name: store, location, failover_skip, .. } = self.settings;
        let Header { id, stripe, .. } = &opened.header;
        let state = describe(&opened.header, created);
        info!(store, %location, id, %stripe, "store {state}");
        if failover_skip.is_some_and(|skip| skip > 0) && opened.server.is_none() {
            warn!(store, "failover_skip does nothing: this store doesn't name its primary");
        }
    }

    /// Writes the header and the stamps, where they differ from what was `opened`.
    async fn update(&self, opened: &Opened, header: &Header, now_ms: u64) -> Result<Update> {
        let is_changed = *header != opened.header;
        if is_changed {
            let server = opened.server.as_deref();
            if !self.backend.swap_header(Some(&opened.text), &header.encode(), server).await? {
                return Ok(Update::ReadAgain);
            }
        }
        // The stamp may be the only sign of a copy. It is replaced only once the header has the loss, so that
        // a crash in between hides nothing.
        if opened.place.needs_stamp() {
            self.backend.stamp(&opened.place, now_ms).await?;
            return Ok(Update::ReadAgain);
        }
        Ok(if is_changed { Update::ReadAgain } else { Update::NotNeeded })
    }

    fn record_failover_skip(&self, header: &mut Header, known: Option<&Header>) {
        if self.settings.is_shared()
            && let Some(skip) = self.settings.failover_skip
        {
            let is_starting =
                self.access == Access::Serve && known.is_none_or(Header::has_old_format);
            header.set_failover_skip(skip, is_starting);
        }
    }

    /// Writes the first header. Returns `false` if another node came first.
    async fn create(&self, head: Head) -> Result<bool> {
        if let Some(cause) = head.may_not_be_new
            && !self.settings.create_anyway
        {
            return Err(cause);
        }
        if !self.settings.may_create() {
            return Err(self.explain(empty()));
        }
        let stripe = self.settings.stripe.unwrap_or(Stripe::WHOLE);
        let table = self.settings.location.renamed_table();
        if stripe != Stripe::WHOLE && !self.backend.bare_tags().await?.is_empty() {
            return Err(Error::Unusable(format!(
                "it shares {} with Leaf, which knows no stripes; remove `stripe`",
                table.unwrap_or(LEAF_TABLE)
            )));
        }
        let mut header = Header::new(stripe)?;
        header.table = table.map(Into::into);
        self.backend.swap_header(None, &header.encode(), None).await
    }

    /// Rewords the error for an empty store if the settings name an `id`. It is then the wrong
    /// store, and `init` is no remedy.
    fn explain(&self, error: Error) -> Error {
        match &self.settings.id {
            Some(id) if error == empty() => Error::Unusable(format!(
                "it is empty, and {} expects the store {id}; check the URL",
                self.settings.origin
            )),
            _ => error,
        }
    }

    /// Refuses a store that is not the expected one, or is retired.
    fn check_identity(&self, header: &Header, known: Option<&Header>) -> Result<()> {
        let Header { id, stripe, .. } = header;
        let table = self.settings.location.renamed_table();
        let cause = if known.is_some_and(|known| known.id != *id) {
            format!("another store, {id}, has taken its place; check the URL")
        } else if let Some(wanted) = self.settings.id.as_ref().filter(|wanted| *wanted != id) {
            let origin = self.settings.origin;
            format!("it is the store {id}, and {origin} expects {wanted}; check the URL")
        } else if let Some(wanted) = self.settings.stripe.filter(|wanted| wanted != stripe) {
            format!("its stripe is {stripe} for good, not {wanted}; migrate it into a new store")
        } else if header.table.as_deref() != table {
            let recorded = header.table.as_deref().unwrap_or(LEAF_TABLE);
            let wanted = table.unwrap_or(LEAF_TABLE);
            format!(
                "it keeps its marks in {recorded} for good, and counting in {wanted} too would \
                 repeat IDs; give the URL table={recorded}"
            )
        } else if header.retired && matches!(self.access, Access::Serve | Access::Maintain) {
            "`nextid migrate` has retired it; use the store that it was migrated to, or migrate \
             that one back into it"
                .into()
        } else {
            return Ok(());
        };
        Err(Error::Unusable(cause))
    }
}

/// How the log tells of a store that this process has opened for the first time.
fn describe(header: &Header, created: bool) -> &'static str {
    if !created {
        "resumed"
    } else if header.losses.first_open().is_some() {
        // A stamp has outlived its store.
        "created: there was none, but an earlier one has left a trace, and may have issued IDs"
    } else {
        "created: there was none, so this is a new store, and no ID counts as issued"
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::engine::clock::TestClock;
    use crate::engine::store::{Location, Store};

    #[tokio::test]
    async fn a_store_that_is_created_beside_an_old_marker_is_not_called_new() {
        for has_marker in [false, true] {
            let directory = tempfile::tempdir().unwrap();
            if has_marker {
                std::fs::write(directory.path().join("place-7-1000"), "").unwrap();
            }
            let settings = StoreSettings::new("test", Location::Directory(directory.path().into()));
            let store = Store::new(settings, TestClock::new()).unwrap();
            store.probe().await.unwrap();
            let header = store.header().unwrap();
            assert_eq!(header.losses.first_doubt().is_some(), has_marker);
            assert_eq!(describe(&header, true).contains("this is a new store"), !has_marker);
        }
    }
}
