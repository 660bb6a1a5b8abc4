//! What every back end must do with adds and members.

use std::collections::BTreeMap;

use super::*;
use crate::engine::store::add::Add;

const TOP: u64 = i64::MAX as u64;

pub async fn contract(stores: &[Arc<Store>]) {
    for family in ["f:", "f:g:", "F:"] {
        define(&stores[0], family, "family").await;
    }
    for tag in ["strict", "f:tag"] {
        define(&stores[0], tag, "tag").await;
    }
    a_rise_keeps_to_its_terms(&stores[0]).await;
    one_broken_fence_stops_the_whole_batch(&stores[0]).await;
    members_are_listed_in_order(&stores[0]).await;
    members_are_counted_and_a_least_mark_makes_none(&stores[0]).await;
    competing_adds_leave_no_gap_and_no_overlap(stores).await;
    a_lock_on_the_names_fences_adds(&stores[0]).await;
}

fn draw(count: u64) -> Rise {
    Rise { most: TOP - count, floor: 1, count, ..Rise::default() }
}

async fn add(store: &Store, tag: &str, member: Option<&str>, rise: Rise) -> Found {
    let at = &store.load(tag).await.unwrap();
    store.add(&[CounterAdd { at, member, rise, shift: 0 }]).await.unwrap().unwrap()[0]
}

async fn a_rise_keeps_to_its_terms(store: &Store) {
    assert_eq!(add(store, "strict", None, draw(1)).await, Found::NoMark);
    let at = store.load("strict").await.unwrap();
    assert!(at.record.marks.is_empty(), "an add never makes a tag's mark");
    assert!(store.move_mark(&at, Slot::Segment, 6).await.unwrap());
    assert_eq!(add(store, "f:", Some("1"), Rise::default()).await, Found::NoMark);
    assert_eq!(add(store, "f:", Some("1"), draw(5)).await, Found::NoMark, "a read made no mark");
    for (tag, member) in [("strict", None), ("f:", Some("1"))] {
        for (rise, old) in [
            (draw(2), 6),
            (Rise { most: 7, ..draw(1) }, 8),
            (Rise { least: 9, ..draw(1) }, 8),
            (Rise { least: 8, most: 8, floor: 100, ..draw(1) }, 8),
            (Rise { floor: 50, ..draw(0) }, 101),
            (Rise { floor: TOP - 3, ..draw(0) }, 101),
            (draw(3), TOP - 3),
            (draw(1), TOP),
            (Rise::default(), TOP),
        ] {
            assert_eq!(add(store, tag, member, rise).await, Found::Mark(old), "{tag} {rise:?}");
        }
    }
    assert_eq!(add(store, "f:", Some("tag"), draw(1)).await, Found::OwnRecord);
    assert_eq!(store.members("f:", "", 10).await.unwrap(), [("1".into(), TOP)]);
    assert!(store.move_mark(&store.load("strict").await.unwrap(), Slot::Segment, 1).await.unwrap());
}

async fn one_broken_fence_stops_the_whole_batch(store: &Store) {
    let (family, tag) = (store.load("f:").await.unwrap(), store.load("strict").await.unwrap());
    let (backend, at) = (&store.link.backend, tag.basis.fence());
    let adds = [
        Add { tag: "f:", revision: family.record.revision, member: Some("2"), rise: draw(1) },
        Add { tag: "strict", revision: tag.record.revision, member: None, rise: draw(1) },
    ];
    for stale in 0..2 {
        let mut adds = adds;
        adds[stale].revision += 1000;
        assert_eq!(backend.add(at, &adds, None).await.unwrap(), None);
    }
    assert_eq!(backend.add(Fence { header: "other", ..at }, &adds, None).await.unwrap(), None);
    let mut step = None;
    if store.is_shared() {
        let other_server = Fence { server: Some("other"), ..at };
        if at.server.is_some() {
            assert_eq!(backend.add(other_server, &adds, None).await.unwrap(), None);
        }
        assert!(backend.swap_receipt(at, "adds", None, Some(10)).await.unwrap());
        let fallen = ReceiptStep { name: "adds", least: 11, new: 20 };
        assert_eq!(backend.add(at, &adds, Some(fallen)).await.unwrap(), None);
        step = Some(ReceiptStep { least: 10, ..fallen });
    }
    let found = backend.add(at, &adds, step).await.unwrap();
    assert_eq!(found, Some(vec![Found::NoMark, Found::Mark(1)]), "none of those had moved a mark");
    let receipts = backend.receipts("adds").await.unwrap();
    assert_eq!(receipts.first().map(|receipt| receipt.1), step.map(|step| step.new));
}

async fn members_are_listed_in_order(store: &Store) {
    let (at, mut random) = (&store.load("F:").await.unwrap(), fastrand::Rng::with_seed(1));
    let odd = ["n", "N", "n ", "é", "e", "订单", "'; --", "%_\\", "NULL", "{,}", &"😀".repeat(126)];
    let mut marks = BTreeMap::new();
    for _ in 0..6 {
        let numbers =
            (0..store.max_adds().min(400) - odd.len()).map(|_| random.u32(..900).to_string());
        let names: std::collections::BTreeSet<_> = numbers.chain(odd.map(Into::into)).collect();
        let each =
            |name| CounterAdd { at, member: Some(name), rise: draw(name.len() as u64), shift: 0 };
        let batch: Vec<_> = names.iter().map(String::as_str).map(each).collect();
        for (name, found) in names.iter().zip(store.add(&batch).await.unwrap().unwrap()) {
            let old = marks.get(name).copied();
            assert_eq!(found, old.map_or(Found::NoMark, Found::Mark), "{name}");
            marks.insert(name.clone(), old.unwrap_or(1) + name.len() as u64);
        }
    }
    let (mut listed, mut from) = (Vec::new(), String::new());
    while let page @ [.., (last, _)] = &store.members("F:", &from, 70).await.unwrap()[..] {
        assert!(page.len() <= 70);
        from = format!("{last}\u{1}");
        listed.extend_from_slice(page);
    }
    assert_eq!(listed, Vec::from_iter(marks));
    assert_eq!(store.members("f:g:", "", 10).await.unwrap(), []);
    assert_eq!(store.members("F", "", 10).await.unwrap(), []);
}

async fn members_are_counted_and_a_least_mark_makes_none(store: &Store) {
    let only_old = Rise { least: 1, ..draw(1) };
    assert_eq!(add(store, "f:", Some("counted"), only_old).await, Found::NoMark);
    assert_eq!(add(store, "f:", Some("counted"), draw(1)).await, Found::NoMark);
    assert_eq!(add(store, "f:", Some("counted"), only_old).await, Found::Mark(2));
    let mut listed = 0;
    for family in ["f:", "F:"] {
        listed += store.members(family, "", 10_000).await.unwrap().len() as u64;
    }
    assert_eq!(store.link.backend.count_members().await.unwrap(), listed);
}

async fn competing_adds_leave_no_gap_and_no_overlap(stores: &[Arc<Store>]) {
    const ROUNDS: usize = 20;
    let compete = |store: Arc<Store>| async move {
        let (family, tag) =
            (store.load("f:g:").await.unwrap(), store.load("strict").await.unwrap());
        let mut drawn = Vec::new();
        while drawn.len() < ROUNDS {
            let new = format!("new{}", drawn.len());
            let counters = [(&family, Some("hot")), (&family, Some(&*new)), (&tag, None)];
            let batch =
                counters.map(|(at, member)| CounterAdd { at, member, rise: draw(1), shift: 0 });
            drawn.extend(store.add(&batch).await.unwrap());
        }
        drawn
    };
    let tasks = stores.iter().map(|store| tokio::spawn(compete(store.clone())));
    let drawn: Vec<_> = join_all(tasks).await.into_iter().flat_map(|task| task.unwrap()).collect();
    let ids = |place: usize, every: usize| {
        let id = |found: &Vec<Found>| if let Found::Mark(id) = found[place] { id } else { 1 };
        let mut ids: Vec<_> = drawn.iter().step_by(every).map(id).collect();
        ids.sort_unstable();
        ids
    };
    let total = drawn.len() as u64;
    assert_eq!(ids(0, 1), Vec::from_iter(1..=total));
    assert_eq!(ids(1, ROUNDS), Vec::from_iter(1..=stores.len() as u64));
    assert_eq!(ids(2, 1), Vec::from_iter(2..=total + 1));
}

async fn a_lock_on_the_names_fences_adds(store: &Store) {
    let (family, new) = (store.load("f:").await.unwrap(), store.load("f:new").await.unwrap());
    let locked = store.lock_names(&new).await.unwrap().unwrap();
    assert!(store.lock_names(&new).await.unwrap().is_none(), "its header is out of date");
    let batch = [CounterAdd { at: &family, member: Some("new"), rise: draw(1), shift: 0 }];
    assert!(store.add(&batch).await.unwrap().is_none() && !store.is_current(&family));
    store.unlock_names(locked.header().names_version()).await.unwrap();
    assert!(!store.header().unwrap().names_version().is_locked());
    assert!(!store.define(&locked, "late", 0).await.unwrap(), "the lock has ended");
}
