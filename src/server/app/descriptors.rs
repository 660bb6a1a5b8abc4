//! Shares the process's open files between its clients and its own work. A store that can't open a file or a
//! connection is down, so all clients together must never be able to take them all.

use std::num::NonZeroU64;

use tracing::warn;

/// For the listeners, the log, the runtime and the sentinel's peers.
const OF_THE_PROCESS: u64 = 64;
const OF_EACH_STORE: u64 = 32;

/// The most connections of each protocol.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Connections {
    pub resp: NonZeroU64,
    /// 0 without an HTTP listener.
    pub http: u64,
}

/// Raises the limit on open files to what the `wanted` connections need, or failing that allows fewer.
pub fn make_room(wanted: Connections, stores: usize) -> Connections {
    let own = OF_THE_PROCESS + OF_EACH_STORE * stores as u64;
    let needed = wanted.total().saturating_add(own);
    let available = rlimit::increase_nofile_limit(needed).unwrap_or(needed);
    if available >= needed {
        return wanted;
    }
    // What is set aside is generous, so under a very low limit the clients still get half.
    let allowed = wanted.within(available - own.min(available / 2));
    warn!(
        connections = allowed.resp.get(),
        http_connections = allowed.http,
        "the limit on open files allows fewer connections; raise it to {needed}"
    );
    allowed
}

impl Connections {
    fn total(self) -> u64 {
        self.resp.get().saturating_add(self.http)
    }

    /// Cuts the two down to `most` together. Neither protocol can crowd the other out: each keeps at least a
    /// quarter, if it wants that many.
    fn within(self, most: u64) -> Self {
        let quarter = (most / 4).max(1);
        let resp = self.resp.get().min(most.saturating_sub(self.http.min(quarter)));
        let resp = NonZeroU64::new(resp).unwrap_or(NonZeroU64::MIN);
        let http = self.http.min(most.saturating_sub(resp.get()).max(1));
        Self { resp, http }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn connections(resp: u64, http: u64) -> Connections {
        Connections { resp: NonZeroU64::new(resp).unwrap(), http }
    }

    #[test]
    fn http_gets_a_quarter_unless_resp_leaves_more() {
        assert_eq!(connections(10_000, 1024).within(928), connections(696, 232));
        assert_eq!(connections(10_000, 0).within(928), connections(928, 0));
        assert_eq!(connections(100, 1024).within(928), connections(100, 828));
        assert_eq!(connections(u64::MAX, 1024).within(8000), connections(6976, 1024));
    }

    proptest! {
        #[test]
        fn together_they_take_what_there_is_and_no_more(
            resp in 1..20_000u64,
            http in prop_oneof![Just(0u64), Just(1024)],
            most in 2..30_000u64,
        ) {
            let wanted = connections(resp, http);
            let allowed = wanted.within(most);
            assert_eq!(allowed.total(), wanted.total().min(most));
            assert!(allowed.resp <= wanted.resp && allowed.http <= http);
            assert_eq!(allowed.http > 0, http > 0);
        }
    }
}
