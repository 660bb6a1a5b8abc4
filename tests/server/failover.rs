//! An asynchronous replica is promoted, and lacks the last reservations.

use super::databases::{TAGS, TINY, config};
use super::support::databases::{Database, Flavor, Mysql, PgBouncer, Postgres, mysql_url};
use super::*;

const SKIP: u64 = 1_000_000_000;

/// A primary and its asynchronous replica.
enum Pair {
    Postgres { primary: Postgres, replica: Postgres, pooler: Option<PgBouncer> },
    Mysql { primary: Mysql, replica: Mysql },
}

impl Pair {
    fn postgres(pooled: bool) -> Self {
        let primary = Postgres::new();
        let (replica, pooler) =
            (primary.asynchronous_standby(), pooled.then(|| PgBouncer::to(&primary)));
        Self::Postgres { primary, replica, pooler }
    }

    fn mysql(flavor: Flavor) -> Self {
        let primary = Mysql::primary(flavor);
        Self::Mysql { replica: primary.replica(), primary }
    }

    fn url(&self) -> String {
        match self {
            Self::Postgres { pooler: Some(pooler), .. } => pooler.url(),
            Self::Postgres { primary, replica, .. } => {
                primary.url().replace("/postgres", &format!(",127.0.0.1:{}/postgres", replica.port))
            }
            Self::Mysql { primary, replica } => mysql_url(&[primary.port, replica.port]),
        }
    }

    /// The replica gets all commits so far, and none of the later ones.
    fn start_lagging(&self) {
        match self {
            Self::Postgres { primary, replica, .. } => {
                replica.catch_up_with(primary);
                replica.stop_replication();
            }
            Self::Mysql { primary, replica } => {
                replica.catch_up_with(primary);
                replica.stop_receiving();
            }
        }
    }

    fn fail_over(&mut self) {
        match self {
            Self::Postgres { primary, replica, pooler } => {
                primary.stop();
                replica.promote();
                pooler.iter().for_each(|pooler| pooler.lead_to(replica));
            }
            Self::Mysql { primary, replica } => {
                primary.stop();
                replica.promote();
            }
        }
    }
}

/// Makes a module of tests, one for each kind of pair, from a function that takes a pair.
macro_rules! on_each_pair {
    ($($name:ident),*) => {$(
        mod $name {
            use super::{Flavor, Pair};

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

on_each_pair!(a_holder_notices_a_loss_that_the_mark_hides, a_skip_repeats_nothing);

fn a_holder_notices_a_loss_that_the_mark_hides(mut pair: Pair) {
    let file = config(&pair.url(), "[tags.count]\nstep = 10000\nmax_step = 10000\n[tags.whole]");
    let busy = Node::run(&file);
    busy.client().id("count");
    pair.start_lagging();
    // It reserves for `count` alone.
    let mut holder = Node::run(&config(&pair.url(), ""));
    let lost = holder.client().id("count");
    holder.process().signal(Signal::STOP);
    pair.fail_over();
    until("the mark is past all that the holder has", || {
        busy.client().call("NEXTIDS count 10000").ids().first() > Some(&(lost + 100_000))
    });
    holder.process().signal(Signal::CONT);
    // No request has prompted this.
    holder.process().await_log("it is halted, because the store 'default' went backwards");
    holder.expect("NEXTID count => -UNSAFE …halted…TAG ADVANCE…");
    until("the other node has dropped its reserve too", || {
        busy.client().call("TAG INFO count").to_string().contains("halted")
    });
    busy.expect("NEXTID count => -UNSAFE …halted…\nNEXTID whole => 1");
    busy.expect(&format!("TAG ADVANCE count {SKIP} => OK"));
    let id = eventually("it resumes", || holder.client().call("NEXTID count").ids().pop());
    assert!(id > SKIP);
}

fn a_skip_repeats_nothing(mut pair: Pair) {
    let file = config(&pair.url(), &format!("failover_skip = {SKIP}\n{TINY}"));
    let (stays, mut dies) = (Node::run(&file), Node::run(&file));
    let histories = TAGS.map(|_| Arc::<History>::default());
    let load = |node: &Node| {
        let loads = [0, 1].map(|tag| Load::start(node.address, TAGS[tag], None, &histories[tag]));
        loads.iter().for_each(|load| load.await_more(3000));
        loads
    };
    let loads = load(&stays);
    pair.start_lagging();
    drop(load(&dies));
    dies.expect("TAG CREATE lost => OK\nNEXTID lost => 1");
    dies.kill();
    pair.fail_over();

    // Its file lacks the setting.
    let late = Node::run(&config(&pair.url(), TINY));
    let late_loads = load(&late);
    until("the old node is past the skip", || {
        stays.client().call("NEXTID count").ids().pop() > Some(SKIP)
    });
    loads.iter().for_each(|load| load.await_more(10_000));
    loads.iter().chain(&late_loads).for_each(Load::assert_only_loading);
    histories[0].check(1..=2 * SKIP, 19_000);
    histories[1].check(1..=MAX_ID, 19_000);
    late.expect(&format!("TAG CREATE lost => OK\nNEXTID lost => {}", SKIP + 1));
}
