//! Remembers the hosts that can't be used with TLS, so that they are seldom asked for it.
//!
//! The driver can only hang up on such a host, and connect again. MySQL blocks a machine that has hung up
//! `max_connect_errors` times with no login between, by default 100. A node with a wrong password would get there in
//! two minutes, and lock out everything else on its machine.

use std::collections::HashMap;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

use crate::common::endpoint::Endpoint;

const FIRST_PAUSE: Duration = Duration::from_secs(1);

/// The hosts on which TLS has failed since their last login, by their addresses.
#[derive(Default)]
pub struct PlainHosts(Mutex<HashMap<String, TlsFailures>>);

/// When TLS first and last failed on one host.
struct TlsFailures {
    first: Instant,
    last: Instant,
    /// Why the last handshake failed. `None` if the host offered no TLS.
    handshake: Option<String>,
}

impl PlainHosts {
    /// Whether the next connection should ask for TLS. Each pause is as long as all before it together.
    pub fn should_try_tls(&self, host: &Endpoint) -> bool {
        let hosts = self.0.lock();
        let Some(TlsFailures { first, last, .. }) = hosts.get(&host.to_string()) else {
            return true;
        };
        last.elapsed() >= FIRST_PAUSE.max(*last - *first)
    }

    /// Why the host's last handshake failed, if it got to one.
    pub fn failed_handshake(&self, host: &Endpoint) -> Option<String> {
        self.0.lock().get(&host.to_string())?.handshake.clone()
    }

    /// Notes that the driver has hung up on the host, and why if that was in a `handshake`.
    pub fn note_failure(&self, host: &Endpoint, handshake: Option<String>) {
        let mut hosts = self.0.lock();
        let now = Instant::now();
        let first = hosts.get(&host.to_string()).map_or(now, |failures| failures.first);
        hosts.insert(host.to_string(), TlsFailures { first, last: now, handshake });
    }

    /// Notes a login, at which the server forgets who has hung up.
    pub fn note_login(&self, host: &Endpoint) {
        self.0.lock().remove(&host.to_string());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_week_of_failed_logins_stays_far_below_the_servers_limit() {
        let hosts = PlainHosts::default();
        let mut tries = 0;
        let [host, other] = ["a:1", "b:1"].map(|text| Endpoint::parse(text, None).unwrap());
        for _ in 0..7 * 24 * 3600 / 5 {
            if hosts.should_try_tls(&host) {
                tries += 1;
                hosts.note_failure(&host, None);
            }
            tokio::time::advance(Duration::from_secs(5)).await;
        }
        assert_eq!(tries, 18);
        assert!(hosts.should_try_tls(&other) && !hosts.should_try_tls(&host));
        hosts.note_login(&host);
        assert!(hosts.should_try_tls(&host));
    }
}
