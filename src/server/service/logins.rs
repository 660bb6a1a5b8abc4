//! Slows the logins from an address that keeps giving wrong passwords.
//!
//! A right password waits as long as a wrong one, or a guesser would take the lack of a quick answer for a no. Wrong
//! ones also take turns, so that many connections guess no faster than a few.

use std::collections::HashMap;
use std::net::IpAddr;
use std::time::Duration;

use parking_lot::Mutex;

/// An address may fail this often before its logins wait. That allows for typing mistakes.
const FREE_FAILURES: u32 = 5;

/// The wait doubles with each further failure. The longest is below the usual timeouts of clients, since one that has
/// the right password may share its address with one that hasn't.
const FIRST_WAIT: Duration = Duration::from_millis(125);
const LAST_WAIT: Duration = Duration::from_secs(1);

/// The time between two turns of one address, and the longest wait for one.
const TURN: Duration = Duration::from_millis(250);
const LONGEST_LINE: Duration = Duration::from_secs(10);

/// An address is forgotten once it hasn't failed for one or two of these, or sooner if so many others have.
const MEMORY: Duration = Duration::from_secs(60);
const MOST_ADDRESSES: usize = 50_000;

/// Where a login comes from. All Unix sockets count as `None`.
pub type Origin = Option<IpAddr>;

/// The addresses that have failed lately.
#[derive(Default)]
pub struct LoginBrake(Mutex<Generations>);

#[derive(Default)]
struct Generations {
    recent: HashMap<Origin, FailedLogins>,
    older: HashMap<Origin, FailedLogins>,
    /// When `recent` was begun.
    since: Duration,
}

#[derive(Clone, Copy, Default)]
struct FailedLogins {
    count: u32,
    next_turn: Duration,
}

impl LoginBrake {
    /// Notes a login at the monotonic time `now`, and returns how long its answer must wait. `None` if too many wait
    /// already: it must then be refused, whether it `is_right` or not.
    pub fn wait_for(&self, origin: Origin, is_right: bool, now: Duration) -> Option<Duration> {
        let mut known = self.0.lock();
        known.forget_old(now);
        let failures = known.recent.get(&origin).or(known.older.get(&origin));
        let FailedLogins { count, next_turn } = failures.copied().unwrap_or_default();
        let wait = match count.checked_sub(FREE_FAILURES) {
            None => Duration::ZERO,
            Some(more) => {
                let least = LAST_WAIT.min(FIRST_WAIT * 2u32.pow(more.min(16)));
                least.max(next_turn.saturating_sub(now))
            }
        };
        if wait > LONGEST_LINE {
            return None;
        }
        if !is_right {
            let next_turn = if wait.is_zero() { now } else { next_turn.max(now) + TURN };
            known.recent.insert(origin, FailedLogins { count: count.saturating_add(1), next_turn });
        }
        Some(wait)
    }
}

impl Generations {
    fn forget_old(&mut self, now: Duration) {
        let age = now.saturating_sub(self.since);
        if age >= 2 * MEMORY {
            self.recent.clear();
        }
        if age >= MEMORY || self.recent.len() >= MOST_ADDRESSES {
            self.older = std::mem::take(&mut self.recent);
            self.since = now;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn address(number: u32) -> Origin {
        Some(std::net::Ipv4Addr::from(number).into())
    }

    #[test]
    fn no_number_of_connections_gets_more_than_four_answers_a_second() {
        let (brake, mut answered) = (LoginBrake::default(), 0);
        let end = Duration::from_secs(600);
        for now in (0..end.as_millis() as u64).map(Duration::from_millis) {
            let for_right = brake.wait_for(address(1), true, now);
            assert_eq!(brake.wait_for(address(1), false, now), for_right);
            answered += u32::from(for_right.is_some_and(|wait| now + wait < end));
            assert_eq!(brake.wait_for(address(2), true, now), Some(Duration::ZERO));
        }
        assert_eq!(answered, FREE_FAILURES + 4 * 600);
        assert_eq!(brake.wait_for(address(1), true, end + 2 * MEMORY), Some(Duration::ZERO));
    }

    #[test]
    fn one_client_with_a_wrong_password_delays_its_neighbours_by_a_second() {
        let (brake, mut now) = (LoginBrake::default(), Duration::ZERO);
        for _ in 0..1000 {
            now += brake.wait_for(None, false, now).unwrap();
        }
        assert_eq!(brake.wait_for(None, true, now), Some(LAST_WAIT));
    }

    #[test]
    fn the_addresses_take_bounded_memory() {
        let brake = LoginBrake::default();
        for number in 0..5 * MOST_ADDRESSES as u32 {
            brake.wait_for(address(number), false, Duration::ZERO);
        }
        let known = brake.0.lock();
        assert_eq!(known.recent.len() + known.older.len(), 2 * MOST_ADDRESSES);
    }
}
