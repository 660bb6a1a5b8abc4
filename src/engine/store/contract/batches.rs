//! What every back end must do with several tags at once, and what `Store` makes of that.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

use futures_util::FutureExt;
use futures_util::future::try_join_all;
use tokio::time::timeout;

use super::*;
use crate::engine::store::roster::receipts::ReceiptVerdict;

/// Not in the order of their bytes, and with what a list of values would have to quote.
const NAMES: [&str; 6] = ["b/z", "b/\"{,}\\", "b/订单", "b/A", "NULL", "b/a"];

/// Runs every check of batches. `stores` are handles on one store.
pub async fn contract(stores: &[Arc<Store>]) {
    let store = &stores[0];
    // Galera takes one swap at a time.
    if store.link.backend.batch_limits().swaps > 1 {
        each_definition_wins_or_loses_alone(store).await;
        each_mark_wins_or_loses_alone(store).await;
        the_fence_and_the_receipt_hold_for_the_whole_batch(store).await;
        overlapping_batches_never_both_win(stores).await;
    }
    polling_misses_no_definition(stores).await;
    if store.is_shared() {
        each_first_segment_wins_or_loses_alone(stores).await;
    }
}

async fn each_first_segment_wins_or_loses_alone(stores: &[Arc<Store>]) {
    let (store, other) = (&stores[0], &stores[stores.len() - 1]);
    let mut names = numbered("first/", 40);
    names.extend(NAMES.map(|name| format!("first/{name}")));
    join_all(names.iter().map(|tag| define(other, tag, "old"))).await;
    let (since, stale) = (store.probe().await.unwrap(), load_all(store, &names).await);
    // Meanwhile one tag is changed, and another gets a mark.
    define(other, &names[3], "changed").await;
    while !other.move_mark(&other.load(&names[7]).await.unwrap(), Slot::Segment, 5).await.unwrap() {
    }
    let firsts = (10..).zip(&stale).map(|(end, at)| store.reserve_first(at, &at.tag, 1..end));
    let reserved = try_join_all(firsts).await.unwrap();
    let latest = store.probe().await.unwrap();
    for (index, (after, reserved)) in load_all(store, &names).await.iter().zip(reserved).enumerate()
    {
        let expected = match index {
            3 => ("changed", None, None),
            7 => ("old", Some(5), None),
            _ => (&*after.tag, Some(10 + index as u64), Some(1..10 + index as u64)),
        };
        let definition = after.record.definition.as_deref().unwrap();
        assert_eq!(
            (definition, after.mark(Slot::Segment), reserved.map(|it| it.range())),
            expected
        );
    }
    assert_eq!(store.changes(since).await.unwrap().len(), names.len() - 1);
    define(store, &names[0], "later").await;
    assert_eq!(store.changes(latest).await.unwrap(), [(names[0].clone(), "later".into())]);
}

/// Loads the tags at the same time, so that they can share a batch.
pub async fn load_all(store: &Store, tags: &[impl AsRef<str>]) -> Vec<LoadedTag> {
    try_join_all(tags.iter().map(|tag| store.load(tag.as_ref()))).await.unwrap()
}

fn numbered(prefix: &str, count: usize) -> Vec<String> {
    (0..count).map(|number| format!("{prefix}{number}")).collect()
}

/// Checks that one read of all of [`NAMES`] agrees with a read of each.
async fn records(store: &Store) -> Vec<Record> {
    let together = store.link.backend.load(&NAMES).await.unwrap();
    assert_eq!(together, join_all(NAMES.map(|tag| record(store, tag))).await);
    together
}

async fn each_definition_wins_or_loses_alone(store: &Store) {
    join_all(NAMES[..3].iter().map(|tag| define(store, tag, "old"))).await;
    let (before, since) = (load_all(store, &NAMES).await, store.probe().await.unwrap());
    let mut swaps: Vec<_> = before.iter().map(|at| definition_swap(at, &at.tag)).collect();
    // A stale change, a late creation, and a change to a tag that doesn't exist.
    swaps[0].revision = since + 1;
    swaps[2].revision = 0;
    swaps[4].revision = swaps[1].revision;
    let won = store.link.backend.swap_definitions(before[0].basis.fence(), &swaps).await.unwrap();
    assert_eq!(won, [false, true, false, true, false, true]);
    let latest = store.probe().await.unwrap();
    for ((before, after), won) in before.iter().zip(records(store).await).zip(won) {
        if won {
            assert_eq!(after.definition.as_ref(), Some(&before.tag));
            assert!((since + 1..=latest).contains(&after.revision));
        } else {
            assert_eq!(after, before.record);
        }
    }
    assert_eq!(store.changes(since).await.unwrap().len(), 3);
    define(store, NAMES[4], "old").await;
    assert_eq!(store.changes(latest).await.unwrap(), [(NAMES[4].into(), "old".into())]);
}

/// Half of the tags use each kind of slot.
fn slot(index: usize) -> Slot {
    if index.is_multiple_of(2) { Slot::Segment } else { Slot::Worker(3) }
}

/// Moves each tag's mark to `base` plus its index.
fn moves(loads: &[LoadedTag], base: u64) -> Vec<MarkSwap<'_>> {
    let swap = |(index, at)| mark_swap(at, slot(index), base + index as u64);
    loads.iter().enumerate().map(swap).collect()
}

async fn marks(store: &Store) -> Vec<u64> {
    let mark = |(index, record): (_, &Record)| record.marks.get(&slot(index)).copied();
    records(store).await.iter().enumerate().map(|pair| mark(pair).unwrap_or(0)).collect()
}

async fn each_mark_wins_or_loses_alone(store: &Store) {
    let (backend, bare) = (&store.link.backend, load_all(store, &NAMES).await);
    let (at, mut swaps) = (bare[0].basis.fence(), moves(&bare, 10));
    swaps[..2].iter_mut().for_each(|swap| swap.revision += 1);
    let won = backend.swap_marks(at, &swaps, None).await.unwrap();
    assert_eq!(won, [false, false, true, true, true, true]);
    let won = backend.swap_marks(at, &moves(&bare, 20), None).await.unwrap();
    assert_eq!(won, [true, true, false, false, false, false]);
    assert_eq!(marks(store).await, [20, 21, 12, 13, 14, 15]);
    let mut steps = vec![(30, None)];
    if store.is_shared() {
        assert!(backend.swap_receipt(at, "xx/0", None, Some(5)).await.unwrap());
        steps.push((40, Some(ReceiptStep { name: "xx/0", least: 5, new: 6 })));
    }
    for (base, step) in steps {
        let loads = load_all(store, &NAMES).await;
        let mut swaps = moves(&loads, base);
        swaps[0].old = Some(1);
        swaps[3].old = Some(1);
        swaps[4].revision += 1;
        swaps[5].slot = Slot::Worker(4);
        let won = backend.swap_marks(at, &swaps, step).await.unwrap();
        assert_eq!(won, [false, true, true, false, false, false]);
        assert_eq!(marks(store).await, [20, base + 1, base + 2, 13, 14, 15]);
        assert!(records(store).await.iter().all(|record| record.marks.len() == 1));
    }
}

async fn the_fence_and_the_receipt_hold_for_the_whole_batch(store: &Store) {
    let (backend, loads) = (&store.link.backend, load_all(store, &NAMES).await);
    let (at, before, none) = (loads[0].basis.fence(), records(store).await, Ok(vec![false; 6]));
    let step = ReceiptStep { name: "xx/0", least: 6, new: 7 };
    let first: Vec<_> = loads.iter().map(|at| mark_swap(at, Slot::Worker(8), 1)).collect();
    let definitions: Vec<_> = loads.iter().map(|at| definition_swap(at, "late")).collect();
    let other_server = at.server.map(|_| Fence { server: Some("another"), ..at });
    for at in other_server.into_iter().chain([Fence { header: "other", ..at }]) {
        assert_eq!(backend.swap_marks(at, &first, None).await, none);
        assert_eq!(backend.swap_marks(at, &moves(&loads, 90), None).await, none);
        assert_eq!(backend.swap_definitions(at, &definitions).await, none);
    }
    if store.is_shared() {
        for lost in [
            ReceiptStep { name: "xx/1", least: 0, ..step },
            ReceiptStep { least: 7, new: 8, ..step },
            ReceiptStep { least: 5, new: 6, ..step },
        ] {
            assert_eq!(backend.swap_marks(at, &moves(&loads, 90), Some(lost)).await, none);
        }
        assert_eq!(backend.receipts("xx/").await.unwrap(), [("xx/0".into(), 6)]);
        let fenced = Fence { header: "other", ..at };
        assert_eq!(backend.swap_marks(fenced, &moves(&loads, 90), Some(step)).await, none);
    }
    assert_eq!(records(store).await, before);
}

/// Each store sends the same swaps in an order of its own. A deadlock would be an error or a loss.
async fn overlapping_batches_never_both_win(stores: &[Arc<Store>]) {
    let names = numbered("overlap", 16);
    for round in 0..16 {
        let loads = load_all(&stores[0], &names).await;
        let at = loads[0].basis.fence();
        let compete = async |(index, store): (usize, &Arc<Store>)| {
            let mut own: Vec<_> = loads.iter().collect();
            fastrand::Rng::with_seed(round * 10 + index as u64).shuffle(&mut own);
            let (backend, name) = (&store.link.backend, format!("ww/{round}/{index}"));
            let won = if round % 4 == 0 {
                let swaps: Vec<_> = own.iter().map(|at| definition_swap(at, &name)).collect();
                backend.swap_definitions(at, &swaps).await
            } else {
                let with_receipt = round % 4 > 1 && store.is_shared();
                if with_receipt {
                    assert!(backend.swap_receipt(at, &name, None, Some(0)).await.unwrap());
                }
                let step = with_receipt.then_some(ReceiptStep { name: &name, least: 0, new: 1 });
                let swaps = own.iter().map(|at| mark_swap(at, slot(round as usize / 8), round));
                backend.swap_marks(at, &swaps.collect::<Vec<_>>(), step).await
            };
            own.into_iter().zip(won.unwrap()).filter_map(|(at, won)| won.then_some(&at.tag))
        };
        let winners = join_all(stores.iter().enumerate().map(compete)).await.into_iter().flatten();
        let (mut winners, mut each): (Vec<_>, Vec<_>) = (winners.collect(), names.iter().collect());
        winners.sort();
        each.sort();
        assert_eq!(winners, each, "round {round}");
    }
}

/// A node asks for the changes since the revision that it saw last, while the others define tags.
async fn polling_misses_no_definition(stores: &[Arc<Store>]) {
    let (poller, done) = (&stores[0], AtomicBool::new(false));
    let mut since = poller.probe().await.unwrap();
    let write = async |(index, store): (usize, &Arc<Store>)| {
        let twice = async |tag| {
            define(store, tag, "first").await;
            define(store, tag, "second").await;
        };
        join_all(numbered(&format!("polled{index}/"), 20).iter().map(|tag| twice(tag))).await;
    };
    let writers = join_all(stores.iter().enumerate().map(write)).map(|_| done.store(true, Relaxed));
    let poll = async {
        let mut seen = BTreeMap::new();
        loop {
            let (is_last, latest) = (done.load(Relaxed), poller.probe().await.unwrap());
            seen.extend(poller.changes(since).await.unwrap());
            since = latest;
            if is_last {
                return seen;
            }
        }
    };
    let ((), seen) = tokio::join!(writers, poll);
    assert_eq!(seen.into_values().collect::<Vec<_>>(), vec!["second"; 20 * stores.len()]);
}

/// Checks that many tags at once take few commits. `commits` counts the store's commits so far.
pub async fn tags_share_commits(store: &Store, commits: impl Fn() -> usize) {
    enrol(store).await;
    let names = numbered("tag", 1000);
    for stage in ["definitions", "first marks", "moves", "reservations", "giving back"] {
        let (loads, before) = (load_all(store, &names).await, commits());
        let swap = async |at| match stage {
            "definitions" => store.define(at, "one", 0).await,
            "first marks" => store.move_mark(at, Slot::Segment, 1).await,
            "moves" => store.move_mark(at, Slot::Segment, 5).await,
            "reservations" => store.reserve(at, Slot::Segment, 5..20).await.map(|r| r.is_some()),
            _ => store.give_back(at, Slot::Segment, 9..20).await.map(|()| true),
        };
        assert!(try_join_all(loads.iter().map(swap)).await.unwrap().iter().all(|won| *won));
        let used = commits() - before;
        assert!((1..100).contains(&used), "{stage} took {used} commits");
    }
    assert!(load_all(store, &names).await.iter().all(|at| at.mark(Slot::Segment) == Some(9)));
}

/// An open store with these tags, each with its mark at 1, and a count of the calls to its back end.
async fn counted(memory: &Memory, names: &[String]) -> (Store, Arc<AtomicUsize>) {
    let (store, calls) = (memory.store("test", true, None), Arc::new(AtomicUsize::new(0)));
    enrol(&store).await;
    for tag in names {
        define(&store, tag, "one").await;
        assert!(store.move_mark(&store.load(tag).await.unwrap(), Slot::Segment, 1).await.unwrap());
    }
    let count = calls.clone();
    memory.decide(move || {
        count.fetch_add(1, Relaxed);
        Fate::Slow(Duration::from_millis(10))
    });
    (store, calls)
}

#[tokio::test(start_paused = true)]
async fn calls_in_memory_share_commits() {
    let memory = Memory::default();
    let (store, calls) = counted(&memory, &[]).await;
    tags_share_commits(&store, || calls.load(Relaxed)).await;
}

#[tokio::test(start_paused = true)]
async fn the_losers_of_a_batch_check_the_header_once() {
    let (memory, names) = (Memory::default(), numbered("tag", 20));
    let (store, calls) = counted(&memory, &names).await;
    let loads = load_all(&store, &names).await;
    join_all(names[10..].iter().map(|tag| define(&store, tag, "two"))).await;
    calls.store(0, Relaxed);
    let won = try_join_all(loads.iter().map(|at| store.define(at, "three", 0))).await.unwrap();
    assert_eq!(won, [[true; 10], [false; 10]].concat());
    assert_eq!(
        calls.load(Relaxed),
        4,
        "the first swap, the batch of the rest, and one check's two reads"
    );
}

#[tokio::test(start_paused = true)]
async fn a_swap_keeps_the_fence_of_its_own_read() {
    let (memory, names) = (Memory::default(), numbered("tag", 100));
    let (store, _) = counted(&memory, &names).await;
    let reserve_all = async |stale: Vec<LoadedTag>| {
        let fresh = load_all(&store, &names).await;
        let mixed = (0..100).map(|index| [&stale, &fresh][index % 2].get(index).unwrap());
        let reserve = |at| store.reserve(at, Slot::Segment, 1..2);
        let won = try_join_all(mixed.map(reserve)).await.unwrap();
        assert!(won.iter().enumerate().all(|(index, won)| won.is_some() == (index % 2 == 1)));
    };
    let (stale, records) = (load_all(&store, &names).await, memory.data.lock().records.clone());
    store.change_header(|header| header.partial_migrations += 1).await.unwrap();
    reserve_all(stale).await;
    // These reads have the present header, and are stale only in that they came before a reset.
    memory.data.lock().records = records;
    let stale = load_all(&store, &names).await;
    let reading = store.link.receipts.read(&*store.link.backend).await.unwrap();
    assert!(store.link.receipts.apply(&reading, ReceiptVerdict::Loss { since_ms: 1 }));
    reserve_all(stale).await;
}

#[tokio::test(start_paused = true)]
async fn the_followers_of_a_dropped_leader_read_again_and_own_nothing() {
    let (memory, names) = (Memory::default(), numbered("tag", 4));
    let (store, _) = counted(&memory, &names).await;
    // Two calls take the turns. The third leads the fourth from 10 ms to 20 ms.
    let limit = |index| Duration::from_millis(if index == 2 { 17 } else { 1000 });
    let load = |index: usize| timeout(limit(index), store.load(&names[index % 3]));
    let loads = join_all([0, 1, 2, 3, 4].map(load)).await;
    assert!(loads[2].is_err() && loads.iter().flatten().flatten().count() == 4);
    let loads = load_all(&store, &names).await;
    let limit = |index| Duration::from_millis(if index == 1 { 17 } else { 1000 });
    let swap = |index: usize| timeout(limit(index), store.define(&loads[index], "two", 0));
    let swaps = join_all([0, 1, 2].map(swap)).await;
    assert!(matches!(swaps[..], [Ok(Ok(true)), Err(_), Ok(Err(Error::Down(_)))]), "{swaps:?}");
    assert_eq!(store.fault(), None);
}
