//! Migrations that are undone, or run again after a restore.

use super::*;

async fn source_with_ids() -> Setup {
    let source = Setup::shared();
    let node = source.start().await;
    for (tag, settings) in [("t", ""), ("time", "kind snowflake")] {
        node.create(tag, settings).await.unwrap();
        node.id(tag).await;
    }
    source
}

#[tokio::test(start_paused = true)]
async fn a_migration_that_is_run_again_takes_the_restored_targets_skip() {
    // The backup is from before the migration, from each moment of it, and from after it.
    for backup_at in 0.. {
        let source = source_with_ids().await;
        let target = Setup::shared();
        target.store(0).probe().await.unwrap();
        let mut calls = 0..;
        target.memory().decide(move || {
            if calls.next() >= Some(backup_at) { Fate::Fails } else { Fate::Works }
        });
        let interrupted = migrate(source.store(0), target.store(0), None).await.is_err();
        target.memory().decide(|| Fate::Works);
        let backup = target.snapshot();
        migrate(source.store(0), target.store(0), None).await.unwrap();
        let node = target.start().await;
        let last = node.draw("t", DrawRequest::Exactly(50_000)).await.unwrap()[49_999];
        let last_time = node.draw("time", DrawRequest::Exactly(50_000)).await.unwrap()[49_999];
        drop(node);
        target.put_back(backup);
        skip_ahead(target.store(0), 1_000_000).await.unwrap();
        migrate(source.store(0), target.store(0), None).await.unwrap();
        let node = target.start().await;
        for (tag, last) in [("t", last), ("time", last_time)] {
            assert!(node.id(tag).await > last, "{tag}, from a backup at call {backup_at}");
        }
        if !interrupted {
            assert!(backup_at > 10);
            return;
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_first_migration_into_a_repaired_store_skips_nothing() {
    let source = source_with_ids().await;
    let target = Setup::shared();
    skip_ahead(target.store(0), 1_000_000).await.unwrap();
    migrate(source.store(0), target.store(0), None).await.unwrap();
    assert_eq!(target.start().await.id("t").await, source.mark("t", Slot::Segment));
}

#[tokio::test(start_paused = true)]
async fn a_retired_store_is_used_again_once_it_is_migrated_back_into() {
    for stripe in [None, Some(stripe("1/2"))] {
        let production = source_with_ids().await;
        let mut typo = Setup::shared();
        typo.stores[0].stripe = stripe;
        let old = production.start().await;
        migrate(production.store(0), typo.store(0), None).await.unwrap();
        let node = typo.start().await;
        node.alter("t", "step 7").await.unwrap();
        let last = node.id("t").await;
        assert_eq!(old.drain("t").await.code, Code::Unsafe);
        let refusal = migrate(typo.store(0), production.store(0), Some(pattern("t"))).await;
        assert!(refusal.unwrap_err().to_string().contains("only the whole store"));
        let refusal = migrate(source_with_ids().await.store(0), production.store(0), None).await;
        assert!(format!("{:#}", refusal.unwrap_err()).contains("third store"));
        for _ in 0..2 {
            migrate(typo.store(0), production.store(0), None).await.unwrap();
        }
        pass_ms(2500).await;
        assert!(old.id("t").await > last);
        assert_eq!(node.drain("t").await.code, Code::Unsafe);
    }
}

#[tokio::test(start_paused = true)]
async fn a_stripe_cannot_go_back_while_another_has_the_tag() {
    let source = source_with_ids().await;
    let stripes = Setup::striped();
    for stripe in [0, 1] {
        migrate(source.store(0), stripes.store(stripe), None).await.unwrap();
    }
    let refusal = migrate(stripes.store(0), source.store(0), None).await.unwrap_err();
    assert!(format!("{refusal:#}").contains("not within"));
}

#[tokio::test(start_paused = true)]
async fn migrations_in_both_directions_at_once_never_open_both_stores() {
    for delay_ms in 0..120 {
        let a = source_with_ids().await;
        let b = Setup::shared();
        b.store(0).probe().await.unwrap();
        for (setup, ms) in [(&a, 2), (&b, 4)] {
            setup.memory().decide(move || Fate::Slow(Duration::from_millis(ms)));
        }
        let back = async {
            pass_ms(delay_ms).await;
            migrate(b.store(0), a.store(0), Some(Pattern::any())).await
        };
        drop(tokio::join!(migrate(a.store(0), b.store(0), Some(Pattern::any())), back));
        assert!(!(a.stage(0, "t").is_open() && b.stage(0, "t").is_open()), "{delay_ms}");
        migrate(a.store(0), b.store(0), Some(Pattern::any())).await.unwrap();
        assert_eq!(b.start().await.id("t").await, a.mark("t", Slot::Segment));
    }
}

#[tokio::test(start_paused = true)]
async fn a_plan_changes_nothing() {
    let source = source_with_ids().await;
    let mut target = Setup::shared();
    source.memory().data.lock().head.server = Some("a new primary".into());
    target.create = false;
    let before = source.snapshot();
    let plan = plan(source.store(0), target.store(0), true, Some(pattern("ti*"))).await.unwrap();
    let text = crate::server::reports::planned(&plan);
    assert!(text.contains("DOES NOT EXIST") && text.contains("Tags: 1 (\"time\")"), "{text}");
    let after = source.snapshot();
    assert_eq!((after.head.header, after.records), (before.head.header, before.records));
    assert_eq!(target.snapshot().head.header, None);
}

#[tokio::test(start_paused = true)]
async fn a_migration_home_by_way_of_two_stores_can_be_run_again_only_after_a_restore() {
    let home = source_with_ids().await;
    let first = Setup::shared();
    let second = Setup::shared();
    let move_t = |from: &Setup, to: &Setup| migrate(from.store(0), to.store(0), Some(pattern("t")));
    move_t(&home, &first).await.unwrap();
    move_t(&first, &second).await.unwrap();
    let backup = home.snapshot();
    move_t(&second, &home).await.unwrap();
    let last = home.start().await.id("t").await;
    home.put_back(backup);
    skip_ahead(home.store(0), 5000).await.unwrap();
    move_t(&second, &home).await.unwrap();
    assert!(home.start().await.id("t").await > last);
    move_t(&home, &first).await.unwrap();
    let refusal = move_t(&second, &home).await.unwrap_err();
    assert!(format!("{refusal:#}").contains("third store"), "{refusal:#}");
}

#[tokio::test(start_paused = true)]
async fn an_old_migration_does_not_bring_back_a_tag_whose_last_store_is_lost() {
    let first = source_with_ids().await;
    let second = Setup::shared();
    let lost = Setup::shared();
    migrate(first.store(0), second.store(0), None).await.unwrap();
    migrate(second.store(0), lost.store(0), Some(pattern("t"))).await.unwrap();
    lost.start().await.id("t").await;
    release_claims(second.store(0), &header_of(lost.memory()).id).await.unwrap();
    migrate(first.store(0), second.store(0), None).await.unwrap_err();
    assert_eq!(second.start().await.refusal("t").await, Code::NoTag);
}

#[tokio::test(start_paused = true)]
async fn lost_stripes_are_released_one_at_a_time() {
    let source = source_with_ids().await;
    let lost = Setup::striped();
    let mut new = Setup::striped();
    for index in 0..2 {
        migrate(source.store(0), lost.store(index), Some(pattern("t"))).await.unwrap();
    }
    release_claims(source.store(0), &header_of(&lost.stores[0].memory).id).await.unwrap();
    migrate(source.store(0), new.store(0), Some(pattern("t"))).await.unwrap();
    new.stores.pop();
    assert_eq!(new.start().await.refusal("t").await, Code::Unsafe, "its marks were stale");
    for gone in [&lost.stores[1].memory, &new.stores[0].memory] {
        release_claims(source.store(0), &header_of(gone).id).await.unwrap();
    }
    let node = source.start().await;
    node.create("t", "start 9000000").await.unwrap();
    assert_eq!(node.id("t").await, 9_000_000);
}

#[tokio::test(start_paused = true)]
async fn a_migration_that_is_run_again_hides_no_deleted_mark() {
    let source = source_with_ids().await;
    let target = Setup::shared();
    migrate(source.store(0), target.store(0), None).await.unwrap();
    target.start().await.id("t").await;
    target.marks("t").clear();
    migrate(source.store(0), target.store(0), None).await.unwrap();
    assert_eq!(target.start().await.refusal("t").await, Code::Unsafe);
}
