//! A replica is promoted under load. Unless a test is about a setting, no config file has more than the
//! store's URL and where to listen.

/// Makes a module of tests, one for each kind of pair, from a function that takes a pair.
macro_rules! on_each_pair {
    ($($name:ident),* $(,)?) => {$(
        mod $name {
            use crate::support::databases::{Flavor, Pair};

            #[test]
            #[ignore = "needs PostgreSQL"]
            fn on_postgres() {
                super::$name(Pair::postgres(false));
            }

            #[test]
            #[ignore = "needs PostgreSQL and PgBouncer"]
            fn behind_a_pooler() {
                super::$name(Pair::postgres(true));
            }

            #[test]
            #[ignore = "needs MariaDB"]
            fn on_mariadb() {
                super::$name(Pair::mysql(Flavor::Mariadb));
            }

            #[test]
            #[ignore = "needs MySQL"]
            fn on_mysql() {
                super::$name(Pair::mysql(Flavor::Mysql));
            }
        }
    )*};
}

mod healing;
mod roster;
mod settings;
mod synchronous;

use super::common::config;
use super::support::databases::Pair;
use super::*;

const SKIP: u64 = 1_000_000_000;

const NAMES: [&str; 4] = ["count", "time", "strict", "chat:1"];

/// A tag of each kind, and what all nodes have issued of each.
struct Tags {
    histories: [Arc<History>; 4],
}

/// Clients that draw from every tag on one node.
struct Clients([Load; 4]);

impl Tags {
    /// The reserves are so small that a node goes to the store all the time.
    fn create(node: &Node) -> Self {
        node.expect(
            "TAG CREATE count step 50 max_step 500 => OK
            TAG CREATE time kind snowflake reserve_for 500ms => OK
            TAG CREATE strict order strict => OK
            TAG CREATE chat: kind family => OK",
        );
        Self { histories: Default::default() }
    }

    /// Returns once every tag has issued IDs.
    fn load(&self, node: &Node) -> Clients {
        let start = |tag: usize| Load::start(node.address, NAMES[tag], None, &self.histories[tag]);
        let clients = Clients(std::array::from_fn(start));
        clients.await_reservations();
        clients
    }

    /// No ID came twice, and the strict ones came in order.
    #[track_caller]
    fn check(&self) {
        let [count, time, strict, member] = &self.histories;
        for history in [count, time] {
            history.check(1..=MAX_ID, 2000);
        }
        for history in [strict, member] {
            history.check_strict(1..=MAX_ID, 400);
        }
    }

    /// Nor has any counter jumped. The clients of a node have 40 IDs of a name in flight.
    #[track_caller]
    fn check_dense(&self, most_missing: u64) {
        self.check();
        let [count, _, strict, member] = &self.histories;
        count.check(1..=count.count() as u64 + 100_000, 2000);
        for history in [strict, member] {
            let missing = history.check_dense(400);
            assert!(missing <= most_missing, "{missing} IDs are missing");
        }
    }
}

impl Clients {
    /// Each tag issues more than its reserve can hold.
    #[track_caller]
    fn await_reservations(&self) {
        let [count, time, strict, member] = &self.0;
        [strict, member, time].iter().for_each(|load| load.await_more(200));
        count.await_more(2000);
    }

    #[track_caller]
    fn assert_only_loading(&self) {
        self.0.iter().for_each(Load::assert_only_loading);
    }
}

fn node(url: &str) -> Node {
    Node::run(&config(url, ""))
}

/// The first reply that doesn't say to try again.
#[track_caller]
fn settled(node: &Node, command: &str) -> String {
    node.call_past_loading(command).to_string()
}

/// How the roster names the node.
fn address(node: &Node) -> String {
    let host = rustix::system::uname().nodename().to_string_lossy().into_owned();
    format!("{host}:{}", node.address.port())
}
