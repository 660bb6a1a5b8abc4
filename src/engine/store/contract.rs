//! What every back end must do. The ones that need a server run from `.ci/external`.

mod adds;
mod batches;
#[cfg(feature = "remote")]
mod remote;

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;

use super::backend::{DefinitionSwap, Fence, MarkSwap, ReceiptStep};
use super::memory::{Fate, Memory};
use super::*;
use crate::testing::support::history::History;

fn open(location: &str) -> Store {
    let location = Location::parse(location, Path::new("")).unwrap();
    let settings =
        StoreSettings { timeout: Duration::from_secs(30), ..StoreSettings::new("test", location) };
    Store::new(settings, crate::engine::clock::TestClock::new()).unwrap()
}

/// Opens the store and joins its roster, so that the first swap doesn't lose for that.
async fn enrol(store: &Store) {
    store.probe().await.unwrap();
    store.roster().keep_up().await.unwrap();
}

async fn define(store: &Store, tag: &str, definition: &str) {
    assert!(store.define(&store.load(tag).await.unwrap(), definition, 0).await.unwrap());
}

/// The swap of one of this tag's marks, from where it was read.
fn mark_swap(at: &LoadedTag, slot: Slot, new: u64) -> MarkSwap<'_> {
    MarkSwap { tag: &at.tag, revision: at.record.revision, slot, old: at.mark(slot), new }
}

fn definition_swap<'a>(at: &'a LoadedTag, new: &'a str) -> DefinitionSwap<'a> {
    DefinitionSwap { tag: &at.tag, revision: at.record.revision, new, shifted: 0 }
}

/// Sends a batch of one straight to the back end.
async fn swap_mark(
    store: &Store,
    at: Fence<'_>,
    swap: MarkSwap<'_>,
    step: Option<ReceiptStep<'_>>,
) -> bool {
    store.link.backend.swap_marks(at, &[swap], step).await.unwrap() == [true]
}

async fn swap_definition(store: &Store, at: Fence<'_>, swap: DefinitionSwap<'_>) -> bool {
    store.link.backend.swap_definitions(at, &[swap]).await.unwrap() == [true]
}

/// Reads a tag straight from the back end, which works on a retired store too.
async fn record(store: &Store, tag: &str) -> Record {
    store.link.backend.load(&[tag]).await.unwrap().remove(0)
}

/// Runs every check. `stores` are handles on one empty store.
async fn contract(stores: Vec<Arc<Store>>) {
    futures_util::future::try_join_all(stores.iter().map(|store| store.probe())).await.unwrap();
    assert!(stores.iter().all(|store| store.header() == stores[0].header()), "one creator wins");
    join_all(stores.iter().map(|store| enrol(store))).await;
    futures_util::future::try_join_all(stores.iter().map(|store| store.probe())).await.unwrap();
    if stores[0].is_shared() {
        assert_eq!(stores[0].roster().read().await.unwrap().len(), stores.len());
    }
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
    batches::contract(&stores).await;
    adds::contract(&stores).await;
    another_server_fences_every_swap(&stores[0]).await;
    retiring_fences_every_swap(&stores).await;
}

async fn swaps_compare(store: &Store) {
    let absent = store.load("a").await.unwrap();
    assert_eq!(absent.record, Record::default());
    define(store, "a", "one").await;
    assert!(!store.define(&absent, "late", 0).await.unwrap());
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
    assert!(!store.define(&before, "late", 0).await.unwrap());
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
    let fenced = Fence { header: "other", ..absent.basis.fence() };
    assert!(!swap_definition(store, fenced, definition_swap(&absent, "late")).await);
    let (whole, mut all) = (store.list(None).await.unwrap(), store.changes(0).await.unwrap());
    assert_eq!(store.list(Some(&whole[whole.len() - 1].0)).await.unwrap(), []);
    for most in [1, 3] {
        let mut listed: Vec<(String, String)> = Vec::new();
        loop {
            let after = listed.last().map(|(name, _)| name.as_str());
            let page = store.link.backend.list(after, most).await.unwrap();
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
    let swaps = join_all(stores.iter().map(|store| store.define(&absent, "mine", 0))).await;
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
    let (backend, basis) = (&store.link.backend, store.link.basis().unwrap());
    let at = basis.fence();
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
        let other_server = at.server.map(|_| Fence { server: Some("other"), ..at });
        for other in other_server.into_iter().chain([Fence { header: "other", ..at }]) {
            assert!(!backend.swap_receipt(other, name, old, new).await.unwrap(), "{other:?}");
        }
        assert_eq!(
            backend.swap_receipt(at, name, old, new).await.unwrap(),
            swapped,
            "{name} {old:?}"
        );
    }
    assert!(
        !backend
            .swap_receipt(Fence { header: "other", ..at }, "zz/1", Some(5), None)
            .await
            .unwrap()
    );
    assert_eq!(listed("zz/").await, [("zz/0".into(), 10), ("zz/1".into(), 5)]);
    assert!(listed("").await.contains(&("zzz".into(), 7)));
    assert!(backend.swap_receipt(at, "zz/1", Some(5), None).await.unwrap());
    for (slot, value) in [(Slot::Segment, 10), (Slot::Worker(0), 11)] {
        let loaded = store.load("a").await.unwrap();
        let (at, mark) = (loaded.basis.fence(), loaded.mark(slot).unwrap());
        let swap = mark_swap(&loaded, slot, mark + 9);
        let step = ReceiptStep { name: "zz/0", least: value - 1, new: value + 1 };
        for (at, swap, step, swapped) in [
            (at, MarkSwap { old: Some(mark + 1), ..swap }, step, false),
            (at, MarkSwap { revision: swap.revision + 1, ..swap }, step, false),
            (Fence { header: "other", ..at }, swap, step, false),
            (at, swap, ReceiptStep { name: "zz/1", least: 0, ..step }, false),
            (at, swap, ReceiptStep { least: value + 1, new: value + 2, ..step }, false),
            (at, swap, ReceiptStep { new: value, ..step }, false),
            (at, swap, step, true),
        ] {
            assert_eq!(
                swap_mark(store, at, swap, Some(step)).await,
                swapped,
                "{at:?} {swap:?} {step:?}"
            );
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
        let basis = admin.link.basis().unwrap();
        assert!(admin.link.backend.swap_receipt(basis.fence(), name, None, Some(0)).await.unwrap());
    }
    let compete = async |(index, store): (usize, &Arc<Store>)| {
        let (slot, name, mut won) = (slots[index % 2], names[index / 2 % 2], 0);
        for _ in 0..40 {
            let loaded = store.load("race").await.unwrap();
            let mark = loaded.mark(slot).unwrap();
            let least = store.link.backend.receipts(name).await.unwrap()[0].1;
            let step = ReceiptStep { name, least, new: least + 1 };
            let swap = mark_swap(&loaded, slot, mark + 1);
            won += u64::from(swap_mark(store, loaded.basis.fence(), swap, Some(step)).await);
        }
        won
    };
    let won: u64 = join_all(stores.iter().enumerate().map(compete)).await.iter().sum();
    let loaded = admin.load("race").await.unwrap();
    let marks: u64 = slots.iter().map(|slot| loaded.mark(*slot).unwrap()).sum();
    let receipts: u64 = admin.link.backend.receipts("yy/").await.unwrap().iter().map(|r| r.1).sum();
    assert!(won > 0 && (marks, receipts) == (won, won), "{won} won: {marks}, {receipts}");
}

/// Behind a proxy, a replica can take the primary's place without any connection breaking.
async fn another_server_fences_every_swap(store: &Store) {
    let loaded = store.load("a").await.unwrap();
    let fence = loaded.basis.fence();
    let at = Fence { server: fence.server.map(|_| "another"), ..fence };
    let named = store.header().unwrap().primary.map(|primary| primary.server);
    assert_eq!(named.as_deref(), fence.server);
    if at.server.is_some() {
        let step = ReceiptStep { name: "zzz", least: 0, new: 99 };
        for (slot, step) in
            [(Slot::Segment, None), (Slot::Worker(77), None), (Slot::Segment, Some(step))]
        {
            assert!(!swap_mark(store, at, mark_swap(&loaded, slot, 99), step).await);
        }
        assert!(!swap_definition(store, at, definition_swap(&loaded, "late")).await);
        assert!(!store.link.backend.swap_header(Some(at.header), "late", at.server).await.unwrap());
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
    let last = record(admin, "race").await;
    for end in join_all(reservers).await {
        assert!(end.unwrap() <= last.marks[&Slot::Segment]);
    }
    let mark = last.marks[&Slot::Segment];
    let (at, late) = (stale.basis.fence(), definition_swap(&stale, "late"));
    let swap = MarkSwap { old: Some(mark), ..mark_swap(&stale, Slot::Segment, mark + 1) };
    assert!(!swap_mark(admin, at, swap, None).await);
    assert!(!swap_definition(admin, at, late).await);
    assert!(!swap_definition(admin, at, DefinitionSwap { tag: "new", revision: 0, ..late }).await);
    assert_eq!(record(admin, "race").await, last);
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

#[tokio::test(start_paused = true)]
async fn an_unknown_outcome_owns_nothing() {
    let memory = Memory::default();
    let store = memory.store("test", true, None);
    enrol(&store).await;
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
