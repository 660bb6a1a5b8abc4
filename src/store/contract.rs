//! What every back end must do. The ones that need a server run from `.ci/external`.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;

use super::backend::ReceiptStep;
use super::memory::{Fate, Memory};
use super::*;
use crate::testing::support::history::History;

fn open(location: &str) -> Store {
    let location = Location::parse(location, Path::new("")).unwrap();
    let settings = Settings { timeout: Duration::from_secs(30), ..Settings::new("test", location) };
    Store::new(settings, crate::clock::TestClock::new()).unwrap()
}

async fn define(store: &Store, tag: &str, definition: &str) {
    assert!(store.define(&store.load(tag).await.unwrap(), definition).await.unwrap());
}

/// `stores` are views of one empty store.
async fn contract(stores: Vec<Arc<Store>>) {
    futures_util::future::try_join_all(stores.iter().map(|store| store.probe())).await.unwrap();
    assert!(stores.iter().all(|store| store.header() == stores[0].header()), "one creator wins");
    swaps_compare(&stores[0]).await;
    names_stay_apart(&stores[0]).await;
    changes_are_listed(&stores[0]).await;
    pages_list_each_tag_once(&stores[0]).await;
    one_of_competing_creators_wins(&stores).await;
    competing_reservers_never_overlap(&stores).await;
    if stores[0].is_shared() {
        receipts_rise_with_their_marks(&stores[0]).await;
        competing_steps_move_both_or_neither(&stores).await;
    }
    another_server_fences_every_swap(&stores[0]).await;
    retiring_fences_every_swap(&stores).await;
}

async fn swaps_compare(store: &Store) {
    let absent = store.load("a").await.unwrap();
    assert_eq!(absent.record, Record::default());
    define(store, "a", "one").await;
    assert!(!store.define(&absent, "late").await.unwrap());
    for slot in [Slot::Segment, Slot::Worker(0), Slot::Worker((1 << 24) - 1)] {
        for to in [10, i64::MAX as u64, 5] {
            let before = store.load("a").await.unwrap();
            assert!(store.move_mark(&before, slot, to).await.unwrap());
            assert!(!store.move_mark(&before, slot, 7).await.unwrap());
            assert_eq!(store.load("a").await.unwrap().mark(slot), Some(to));
        }
    }
    let before = store.load("a").await.unwrap();
    define(store, "a", "two").await;
    assert!(!store.define(&before, "late").await.unwrap());
    for slot in [Slot::Segment, Slot::Worker(0), Slot::Worker(9)] {
        assert!(
            !store.move_mark(&before, slot, 99).await.unwrap(),
            "a new definition fences {slot:?}"
        );
    }
    let after = store.load("a").await.unwrap().record;
    assert_eq!((after.definition.as_deref(), &after.marks), (Some("two"), &before.record.marks));
    assert!(after.revision > before.record.revision);
}

async fn names_stay_apart(store: &Store) {
    let longest = "😀".repeat(128);
    let names = [
        "n",
        "N",
        "n/",
        "n/1",
        "nd",
        "é",
        "e",
        "订单",
        "'; DROP TABLE x; --",
        "%_\\",
        ":tag ?",
        &longest,
    ];
    for (index, name) in (1..).zip(names) {
        define(store, name, name).await;
        for slot in [Slot::Segment, Slot::Worker(1)] {
            assert!(store.move_mark(&store.load(name).await.unwrap(), slot, index).await.unwrap());
        }
    }
    for (index, name) in (1..).zip(names) {
        let record = store.load(name).await.unwrap().record;
        assert_eq!(record.definition.as_deref(), Some(name));
        assert_eq!(record.marks, [(Slot::Segment, index), (Slot::Worker(1), index)].into());
    }
    assert_eq!(store.bare_tags().await.unwrap(), [""; 0]);
}

async fn changes_are_listed(store: &Store) {
    for tag in ["a", "b"] {
        let since = store.probe().await.unwrap();
        assert_eq!(store.changes(since).await.unwrap(), []);
        define(store, tag, "new").await;
        assert!(store.probe().await.unwrap() > since);
        assert_eq!(store.changes(since).await.unwrap(), [(tag.into(), "new".into())]);
    }
    assert_eq!(store.changes(0).await.unwrap().len(), 14);
}

async fn pages_list_each_tag_once(store: &Store) {
    // On MySQL, a creation that loses leaves a row without a definition.
    let absent = store.load("never").await.unwrap();
    let fenced = Fence { header: "other", ..absent.fence() };
    assert!(!store.backend.swap_definition(fenced, "late").await.unwrap());
    let (whole, mut all) = (store.list(None).await.unwrap(), store.changes(0).await.unwrap());
    assert_eq!(store.list(Some(&whole[whole.len() - 1].0)).await.unwrap(), []);
    for most in [1, 3] {
        let mut listed: Vec<(String, String)> = Vec::new();
        loop {
            let after = listed.last().map(|(name, _)| name.as_str());
            let page = store.backend.list(after, most).await.unwrap();
            assert!(page.len() <= most && listed.len() <= whole.len());
            if page.is_empty() {
                break;
            }
            listed.extend(page);
        }
        assert_eq!(listed, whole);
    }
    assert_eq!(store.list(Some("m")).await.unwrap()[0].0, "n", "`after` need not be a tag");
    all.sort();
    assert_eq!(whole, all);
}

async fn one_of_competing_creators_wins(stores: &[Arc<Store>]) {
    let absent = stores[0].load("race").await.unwrap();
    let swaps = join_all(stores.iter().map(|store| store.define(&absent, "mine"))).await;
    assert_eq!(swaps.into_iter().filter(|won| *won.as_ref().unwrap()).count(), 1);
}

/// Returns how far this reserver got before the store refused it.
async fn reserve(store: Arc<Store>, history: Arc<History>, times: usize) -> u64 {
    let (mut end, mut won) = (0, 0);
    while won < times {
        let started = history.start();
        let Ok(loaded) = store.load("race").await else { break };
        let mark = loaded.mark(Slot::Segment).unwrap_or(0);
        let Ok(reserved) = store.reserve(&loaded, Slot::Segment, mark..mark + 3).await else {
            break;
        };
        if let Some(reservation) = reserved {
            history.record(Some(0), started, &reservation.range().collect::<Vec<_>>());
            (end, won) = (reservation.range().end, won + 1);
        }
    }
    end
}

async fn competing_reservers_never_overlap(stores: &[Arc<Store>]) {
    let history = Arc::new(History::default());
    let reservers =
        stores.iter().map(|store| tokio::spawn(reserve(store.clone(), history.clone(), 25)));
    assert!(join_all(reservers).await.iter().all(|end| end.is_ok()));
    let total = stores.len() * 25 * 3;
    history.check(0..=total as u64 - 1, total);
}

async fn receipts_rise_with_their_marks(store: &Store) {
    let backend = &store.backend;
    let listed = async |prefix| {
        let mut receipts = backend.receipts(prefix).await.unwrap();
        receipts.sort();
        receipts
    };
    for (name, old, new, swapped) in [
        ("zz/0", Some(1), Some(2), false),
        ("zz/0", None, Some(9), true),
        ("zz/0", None, Some(1), false),
        ("zz/0", Some(9), Some(10), true),
        ("zz/1", None, Some(5), true),
        ("zzz", None, Some(7), true),
        ("zz/1", Some(4), None, false),
    ] {
        assert_eq!(backend.swap_receipt(name, old, new).await.unwrap(), swapped, "{name} {old:?}");
    }
    assert_eq!(listed("zz/").await, [("zz/0".into(), 10), ("zz/1".into(), 5)]);
    assert!(listed("").await.contains(&("zzz".into(), 7)));
    assert!(backend.swap_receipt("zz/1", Some(5), None).await.unwrap());
    for (slot, value) in [(Slot::Segment, 10), (Slot::Worker(0), 11)] {
        let loaded = store.load("a").await.unwrap();
        let (at, mark) = (loaded.fence(), loaded.mark(slot).unwrap());
        let step = ReceiptStep { name: "zz/0", least: value - 1, new: value + 1 };
        for (at, old, step, swapped) in [
            (at, mark + 1, step, false),
            (Fence { revision: at.revision + 1, ..at }, mark, step, false),
            (Fence { header: "other", ..at }, mark, step, false),
            (at, mark, ReceiptStep { name: "zz/1", least: 0, ..step }, false),
            (at, mark, ReceiptStep { least: value + 1, new: value + 2, ..step }, false),
            (at, mark, ReceiptStep { new: value, ..step }, false),
            (at, mark, step, true),
        ] {
            let swap = backend.swap_mark_and_receipt(at, slot, old, mark + 9, step);
            assert_eq!(swap.await.unwrap(), swapped, "{at:?} {old} {step:?}");
            let moved = u64::from(swapped);
            assert_eq!(store.load("a").await.unwrap().mark(slot), Some(mark + 9 * moved));
            assert_eq!(listed("zz/").await, [("zz/0".into(), value + moved)]);
        }
    }
    assert_eq!(store.load("zz/0").await.unwrap().record, Record::default());
    assert_eq!(store.bare_tags().await.unwrap(), [""; 0]);
}

/// Each of two marks is paired with each of two receipts, so a swap can lose on either alone.
async fn competing_steps_move_both_or_neither(stores: &[Arc<Store>]) {
    let (admin, slots, names) = (&stores[0], [Slot::Worker(0), Slot::Worker(1)], ["yy/0", "yy/1"]);
    for (slot, name) in slots.into_iter().zip(names) {
        assert!(admin.move_mark(&admin.load("race").await.unwrap(), slot, 0).await.unwrap());
        assert!(admin.backend.swap_receipt(name, None, Some(0)).await.unwrap());
    }
    let compete = async |(index, store): (usize, &Arc<Store>)| {
        let (slot, name, mut won) = (slots[index % 2], names[index / 2 % 2], 0);
        for _ in 0..40 {
            let loaded = store.load("race").await.unwrap();
            let mark = loaded.mark(slot).unwrap();
            let least = store.backend.receipts(name).await.unwrap()[0].1;
            let step = ReceiptStep { name, least, new: least + 1 };
            let swap =
                store.backend.swap_mark_and_receipt(loaded.fence(), slot, mark, mark + 1, step);
            won += u64::from(swap.await.unwrap());
        }
        won
    };
    let won: u64 = join_all(stores.iter().enumerate().map(compete)).await.iter().sum();
    let loaded = admin.load("race").await.unwrap();
    let marks: u64 = slots.iter().map(|slot| loaded.mark(*slot).unwrap()).sum();
    let receipts: u64 = admin.backend.receipts("yy/").await.unwrap().iter().map(|r| r.1).sum();
    assert!(won > 0 && (marks, receipts) == (won, won), "{won} won: {marks}, {receipts}");
}

/// Behind a proxy, a replica can take the primary's place without any connection breaking.
async fn another_server_fences_every_swap(store: &Store) {
    let (backend, loaded) = (&store.backend, store.load("a").await.unwrap());
    let at = Fence { server: loaded.fence().server.map(|_| "another"), ..loaded.fence() };
    let named = store.header().unwrap().primary.map(|primary| primary.server);
    assert_eq!(named.as_deref(), loaded.fence().server);
    if at.server.is_some() {
        let (mark, step) =
            (loaded.mark(Slot::Segment), ReceiptStep { name: "zzz", least: 0, new: 99 });
        assert!(!backend.swap_mark(at, Slot::Segment, mark, 99).await.unwrap());
        assert!(!backend.swap_mark(at, Slot::Worker(77), None, 99).await.unwrap());
        let swap = backend.swap_mark_and_receipt(at, Slot::Segment, mark.unwrap(), 99, step);
        assert!(!swap.await.unwrap());
        assert!(!backend.swap_definition(at, "late").await.unwrap());
        assert_eq!(store.load("a").await.unwrap().record, loaded.record);
    }
}

/// What migration rests on: a mark that is read after retiring is final.
async fn retiring_fences_every_swap(stores: &[Arc<Store>]) {
    let (history, admin) = (Arc::new(History::default()), &stores[0]);
    let stale = admin.load("race").await.unwrap();
    let reservers: Vec<_> = stores
        .iter()
        .map(|store| tokio::spawn(reserve(store.clone(), history.clone(), 10_000)))
        .collect();
    while history.count() < 30 {
        assert!(!reservers.iter().all(|reserver| reserver.is_finished()), "the reservers gave up");
        admin.load("race").await.unwrap();
    }
    assert!(matches!(
        admin.change_header(|header| header.retired = true).await,
        Err(Error::Unusable(_))
    ));
    let last = admin.backend.load("race").await.unwrap();
    for end in join_all(reservers).await {
        assert!(end.unwrap() <= last.marks[&Slot::Segment]);
    }
    let mark = last.marks[&Slot::Segment];
    let late = admin.backend.swap_mark(stale.fence(), Slot::Segment, Some(mark), mark + 1);
    assert!(!late.await.unwrap());
    assert!(!admin.backend.swap_definition(stale.fence(), "late").await.unwrap());
    assert!(
        !admin
            .backend
            .swap_definition(Fence { tag: "new", revision: 0, ..stale.fence() }, "late")
            .await
            .unwrap()
    );
    assert_eq!(admin.backend.load("race").await.unwrap(), last);
}

#[tokio::test]
async fn memory() {
    let memory = Memory::default();
    contract((0..6).map(|client| memory.client(client).store("test", true, None).into()).collect())
        .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn sled() {
    let directory = tempfile::tempdir().unwrap();
    let store = Arc::new(open(directory.path().to_str().unwrap()));
    store.probe().await.unwrap();
    contract(vec![store; 6]).await;
}

#[cfg(feature = "remote")]
mod remote {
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
        let head = stores[0].backend.head().await.unwrap();
        let now_ms = jiff::Timestamp::now().as_millisecond() as u64;
        assert!(head.server.is_some() && head.clock_ms.unwrap().abs_diff(now_ms) < 3_600_000);
        contract(stores).await;
    }

    #[cfg(feature = "mysql")]
    mod mysql {
        use databases::{Flavor, Mysql};

        use super::*;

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

        /// Competitors are on different members, where no lock of one holds up the other.
        #[tokio::test(flavor = "multi_thread")]
        #[ignore = "needs MariaDB with Galera"]
        async fn on_galera() {
            let members = Mysql::galera::<2>();
            let pair = stores(members.each_ref().map(Mysql::url));
            a_change_fences_a_swap_under_way(&pair[0], &pair[1]).await;
            members[0].sql("DROP TABLE nextid_store, nextid_tags, nextid_workers, leaf_alloc");
            contract(stores(members.each_ref().map(Mysql::url))).await;
        }

        /// The marks that are read after a change of the header or the definition are final.
        async fn a_change_fences_a_swap_under_way(node: &Store, admin: &Store) {
            admin.probe().await.unwrap();
            define(admin, "a", "one").await;
            let mut late = 0;
            for round in 0..600 {
                node.probe().await.unwrap();
                let (planned, seen) =
                    (node.load("a").await.unwrap(), admin.load("a").await.unwrap());
                let slot = if round % 3 == 0 { Slot::Worker(round) } else { Slot::Segment };
                let change = async {
                    let (backend, at) = (&admin.backend, seen.fence());
                    let mut header = seen.header().clone();
                    header.partial_migrations += 1;
                    let changed = match round % 2 {
                        0 => backend.swap_definition(at, "two").await,
                        _ => backend.swap_header(Some(at.header), &header.encode()).await,
                    };
                    assert!(changed.unwrap());
                    backend.load("a").await.unwrap().marks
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
}

#[tokio::test(start_paused = true)]
async fn an_unknown_outcome_owns_nothing() {
    let memory = Memory::default();
    let store = memory.store("test", true, None);
    store.probe().await.unwrap();
    define(&store, "a", "one").await;
    while store
        .reserve(&store.load("a").await.unwrap(), Slot::Segment, 0..1)
        .await
        .unwrap()
        .is_none()
    {}
    for (fate, mark) in
        [(Fate::Fails, Some(1)), (Fate::Hangs, Some(1)), (Fate::Unanswered, Some(10))]
    {
        let loaded = store.load("a").await.unwrap();
        memory.decide(move || fate);
        assert!(matches!(store.reserve(&loaded, Slot::Segment, 1..10).await, Err(Error::Down(_))));
        memory.decide(|| Fate::Works);
        assert!(store.load("a").await.is_err(), "it stays down until it is probed");
        store.probe().await.unwrap();
        assert_eq!(store.load("a").await.unwrap().mark(Slot::Segment), mark);
    }
}
