//! The contract on real servers, and how many commits they are sent.

use super::*;
use crate::testing::support::databases::{self, Database};

async fn contract_on(database: impl Database) {
    contract((0..6).map(|_| open(&database.url()).into()).collect()).await;
}

#[cfg(feature = "postgres")]
#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL"]
async fn postgres() {
    contract_on(databases::Postgres::new()).await;
}

#[cfg(feature = "postgres")]
#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL and PgBouncer"]
async fn postgres_without_privileges_behind_a_pooler() {
    let database = databases::Postgres::new();
    database.user("app");
    database.set("default_transaction_isolation", "serializable");
    let pooler = databases::PgBouncer::to(&database);
    let url = pooler.url().replace("//nextid:", "//app:");
    let stores: Vec<Arc<_>> = (0..6).map(|_| open(&url).into()).collect();
    let head = stores[0].link.backend.head().await.unwrap();
    let now_ms = jiff::Timestamp::now().as_millisecond() as u64;
    assert!(head.server.is_some() && head.clock_ms.unwrap().abs_diff(now_ms) < 3_600_000);
    contract(stores).await;
}

#[cfg(feature = "postgres")]
#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL"]
async fn postgres_shares_commits() {
    let database = databases::Postgres::new();
    // Each transaction that writes takes the next id.
    let sql = "SELECT pg_snapshot_xmax(pg_current_snapshot())";
    batches::tags_share_commits(&open(&database.url()), || database.sql(sql).parse().unwrap())
        .await;
}

#[cfg(feature = "postgres")]
#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL"]
async fn a_name_that_postgres_cannot_hold_fails_alone() {
    let database = databases::Postgres::new();
    database.sql("CREATE DATABASE latin ENCODING 'LATIN1' TEMPLATE template0");
    let store = open(
        &database
            .url()
            .replace(&format!("{}/postgres", database.port), &format!("{}/latin", database.port)),
    );
    enrol(&store).await;
    let loads = join_all(["a", "b", "c", "é", "订单", "d"].map(|tag| store.load(tag))).await;
    let rejected = loads.iter().map(|load| matches!(load, Err(Error::Rejected(_))));
    assert!(rejected.eq([false, false, false, false, true, false]));
    let swaps = loads
        .iter()
        .flatten()
        .map(|at| store.define(at, if at.tag == "c" { "订单" } else { "é" }, 0));
    let won = join_all(swaps).await.into_iter().map(Result::ok);
    assert!(won.eq([Some(true), Some(true), None, Some(true), Some(true)]));
    assert_eq!(store.fault(), None);
}

/// A reading from before a restore reserves nothing after it, although the backup has the same header,
/// marks and receipts.
async fn a_restore_fails_the_fence(url: &str, back_up_and_restore: impl Fn()) {
    let store = open(url);
    enrol(&store).await;
    define(&store, "t", "{}").await;
    for range in [0..1, 0..1] {
        store.reserve(&store.load("t").await.unwrap(), Slot::Segment, range).await.unwrap();
    }
    let before = store.load("t").await.unwrap();
    assert_eq!(before.mark(Slot::Segment), Some(1));
    back_up_and_restore();
    assert!(!matches!(store.reserve(&before, Slot::Segment, 1..2).await, Ok(Some(_))));
    store.probe().await.unwrap();
    assert!(store.header().unwrap().losses.unanswered_copy().is_some());
}

#[cfg(feature = "postgres")]
#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL"]
async fn a_restore_fails_the_fence_on_postgres() {
    let database = databases::Postgres::new();
    a_restore_fails_the_fence(&database.url(), || database.restore(&database.dump(&["--clean"])))
        .await;
}

#[cfg(feature = "etcd")]
#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs etcd"]
async fn a_restore_fails_the_fence_on_etcd() {
    let cluster = parking_lot::Mutex::new(databases::Etcd::new(1));
    let url = cluster.lock().url();
    let restore = || {
        cluster.lock().save_snapshot();
        cluster.lock().restore_snapshot("etcd-cluster");
    };
    a_restore_fails_the_fence(&url, restore).await;
}

#[cfg(feature = "mysql")]
mod mysql {
    use databases::{Flavor, Mysql};

    use super::*;

    #[tokio::test(flavor = "multi_thread")]
    #[ignore = "needs MariaDB and MySQL"]
    async fn a_restore_fails_the_fence_on_both() {
        for database in [Flavor::Mariadb, Flavor::Mysql].map(Mysql::new) {
            let restore = || {
                database.await_next_second();
                database.restore(&database.dump(&[]));
            };
            a_restore_fails_the_fence(&database.url(), restore).await;
        }
    }

    #[tokio::test(flavor = "multi_thread")]
    #[ignore = "needs MariaDB and MySQL"]
    async fn an_add_after_a_restore_loses_and_leaves_no_row() {
        for database in [Flavor::Mariadb, Flavor::Mysql].map(Mysql::new) {
            let store = open(&database.url());
            enrol(&store).await;
            define(&store, "f:", "family").await;
            let add_to = async |at: &LoadedTag, member: &str| {
                let rise = Rise { most: 100, floor: 1, count: 1, ..Rise::default() };
                store
                    .add(&[CounterAdd { at, member: Some(member), rise, shift: 0 }])
                    .await
                    .unwrap()
                    .is_some()
            };
            for (member, is_whole) in [("a", true), ("b", false)] {
                let before = store.load("f:").await.unwrap();
                assert!(add_to(&before, member).await);
                database.await_next_second();
                let empty_table = ["--no-data", "nextid_members"];
                database.restore(&database.dump(if is_whole { &[] } else { &empty_table }));
                assert!(!add_to(&before, "late").await);
                let rows = "SELECT COUNT(*) FROM nextid_members WHERE `member` = 'late'";
                assert_eq!(database.sql(rows), "0");
            }
        }
    }

    #[tokio::test(flavor = "multi_thread")]
    #[ignore = "needs MariaDB and MySQL"]
    async fn a_renewal_after_a_restore_leaves_the_time_of_the_dump() {
        for database in [Flavor::Mariadb, Flavor::Mysql].map(Mysql::new) {
            let store = open(&database.url());
            store.probe().await.unwrap();
            let backend = &store.link.backend;
            let place = async || backend.head().await.unwrap().place;
            let first = place().await;
            assert!(backend.renew_stamp(&first, 0).await.unwrap());
            let dumped = place().await;
            assert!(dumped.written_ms > first.written_ms && !dumped.is_foreign);
            database.await_next_second();
            database.restore(&database.dump(&[]));
            assert!(!backend.renew_stamp(&dumped, 0).await.unwrap());
            assert_eq!(place().await.written_ms, dumped.written_ms);
        }
    }

    fn stores(urls: [String; 2]) -> Vec<Arc<Store>> {
        (0..6).map(|index| open(&urls[index % 2]).into()).collect()
    }

    /// The replica runs each statement again, and must come to the same tables.
    async fn with_a_replica(flavor: Flavor) {
        let primary = Mysql::primary(flavor);
        let replica = primary.replica();
        primary.sql("SET GLOBAL binlog_format = STATEMENT");
        contract(stores([primary.url(), primary.url()])).await;
        replica.catch_up_with(&primary);
        assert_eq!(replica.checksums(), primary.checksums());
    }

    #[tokio::test(flavor = "multi_thread")]
    #[ignore = "needs MariaDB"]
    async fn on_mariadb() {
        with_a_replica(Flavor::Mariadb).await;
    }

    #[tokio::test(flavor = "multi_thread")]
    #[ignore = "needs MySQL"]
    async fn on_mysql() {
        with_a_replica(Flavor::Mysql).await;
    }

    async fn shares_commits(flavor: Flavor) {
        let database = Mysql::primary(flavor);
        let log = database.sql(database.pick("SHOW MASTER STATUS", "SHOW BINARY LOG STATUS"));
        let sql = format!("SHOW BINLOG EVENTS IN '{}'", log.split('\t').next().unwrap());
        let commits = || database.sql(&sql).matches("\tXid\t").count();
        batches::tags_share_commits(&open(&database.url()), commits).await;
    }

    #[tokio::test(flavor = "multi_thread")]
    #[ignore = "needs MariaDB"]
    async fn mariadb_shares_commits() {
        shares_commits(Flavor::Mariadb).await;
    }

    #[tokio::test(flavor = "multi_thread")]
    #[ignore = "needs MySQL"]
    async fn mysql_shares_commits() {
        shares_commits(Flavor::Mysql).await;
    }

    /// This table ignores case, can't hold an emoji, and takes names that start alike for duplicates.
    async fn leafs_table_judges_each_name_of_a_batch(flavor: Flavor) {
        let database = Mysql::new(flavor);
        database.sql(
            "CREATE TABLE leaf_alloc (
                biz_tag varchar(128) NOT NULL, max_id bigint NOT NULL, step int NOT NULL,
                UNIQUE (biz_tag(6))) DEFAULT CHARSET = utf8mb3;
            INSERT INTO leaf_alloc VALUES ('order', 5001, 20), ('prefix1', 1, 20)",
        );
        let store = open(&database.url());
        enrol(&store).await;
        let names = ["a", "b", "order", "Order", "user", "😀", "User", "prefix2", "z"];
        join_all(names.map(|tag| define(&store, tag, "one"))).await;
        let loads = batches::load_all(&store, &names).await;
        let unfit = loads.iter().filter(|at| at.record.no_segment.is_some()).map(|at| &at.tag);
        assert!(unfit.eq(["Order", "😀"]));
        let marks = loads.iter().filter_map(|at| Some((at.tag.as_str(), at.mark(Slot::Segment)?)));
        assert!(marks.eq([("order", 5001)]));
        let moves = loads.iter().map(|at| store.move_mark(at, Slot::Segment, 7000));
        let won: Vec<_> = join_all(moves).await.into_iter().map(Result::ok).collect();
        let (yes, no) = (Some(true), Some(false));
        assert_eq!(won, [yes, yes, yes, None, yes, None, no, no, yes]);
        let moved = database.sql("SELECT biz_tag FROM leaf_alloc WHERE max_id = 7000 ORDER BY 1");
        assert!(moved.lines().eq(["a", "b", "order", "user", "z"]), "{moved}");
    }

    #[tokio::test(flavor = "multi_thread")]
    #[ignore = "needs MariaDB and MySQL"]
    async fn a_name_that_is_unfit_for_leaf_fails_alone() {
        leafs_table_judges_each_name_of_a_batch(Flavor::Mariadb).await;
        leafs_table_judges_each_name_of_a_batch(Flavor::Mysql).await;
    }

    /// Competitors are on different members, where no lock of one holds up the other.
    #[tokio::test(flavor = "multi_thread")]
    #[ignore = "needs MariaDB with Galera"]
    async fn on_galera() {
        let members = Mysql::galera::<2>();
        let pair = stores(members.each_ref().map(Mysql::url));
        a_change_fences_a_swap_under_way(&pair[0], &pair[1]).await;
        each_change_of_a_receipt_writes_the_headers_row(&pair[0], &members[0]).await;
        members[0].sql(
            "DROP TABLE nextid_store, nextid_tags, nextid_workers, nextid_members, leaf_alloc",
        );
        contract(stores(members.each_ref().map(Mysql::url))).await;
    }

    /// Only then does Galera see that it competes with other members' writes. The race itself is too rare to test.
    async fn each_change_of_a_receipt_writes_the_headers_row(store: &Store, member: &Mysql) {
        store.probe().await.unwrap();
        let basis = store.link.basis().unwrap();
        let counter = "SELECT revision FROM nextid_store";
        for (old, new) in [(None, Some(1)), (Some(1), Some(2)), (Some(2), None)] {
            let before = member.sql(counter);
            assert!(store.link.backend.swap_receipt(basis.fence(), "r", old, new).await.unwrap());
            assert_ne!(member.sql(counter), before, "from {old:?} to {new:?}");
        }
    }

    /// The marks that are read after a change of the header or the definition are final.
    async fn a_change_fences_a_swap_under_way(node: &Store, admin: &Store) {
        // An enrolment changes the header, and so would compete with the first change.
        enrol(node).await;
        enrol(admin).await;
        define(admin, "a", "one").await;
        let mut late = 0;
        for round in 0..600 {
            node.probe().await.unwrap();
            let (planned, seen) = (node.load("a").await.unwrap(), admin.load("a").await.unwrap());
            let slot = if round % 3 == 0 { Slot::Worker(round) } else { Slot::Segment };
            let change = async {
                let (backend, at) = (&admin.link.backend, seen.basis.fence());
                let mut header = seen.header().clone();
                header.partial_migrations += 1;
                let changed = match round % 2 {
                    0 => Ok(swap_definition(admin, at, definition_swap(&seen, "two")).await),
                    _ => backend.swap_header(Some(at.header), &header.encode(), at.server).await,
                };
                assert!(changed.unwrap(), "round {round}");
                record(admin, "a").await.marks
            };
            let swap = node.move_mark(&planned, slot, round.into());
            let (marks, won) = tokio::join!(change, swap);
            late += usize::from(won.unwrap() != (marks.get(&slot) == Some(&round.into())));
            admin.probe().await.unwrap();
        }
        assert_eq!(late, 0, "swaps won after their fence had changed");
    }
}

#[cfg(feature = "etcd")]
#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs etcd"]
async fn etcd() {
    contract_on(databases::Etcd::new(1)).await;
}

#[cfg(feature = "etcd")]
#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs etcd"]
async fn etcd_shares_commits_within_its_limit_on_operations() {
    for limit in ["--max-txn-ops=128", "--max-txn-ops=40"] {
        let mut etcd = databases::Etcd::new(1);
        etcd.stop();
        etcd.options = vec![limit];
        etcd.start();
        let revision = || {
            let reply = etcd.run(&["get", "any", "--write-out=json"]);
            let reply: serde_json::Value = serde_json::from_str(&reply).unwrap();
            reply["header"]["revision"].as_u64().unwrap() as usize
        };
        batches::tags_share_commits(&open(&etcd.url()), revision).await;
    }
}
