//! A sled directory that is copied, moved, or taken from under its node.

use super::*;

fn assert_noticed(back_up: &str, restore: &str) {
    let mut site = Site::new("data");
    site.back_up_and_restore(|node| shell(node, back_up), |node, ()| shell(node, restore));
    site.assert_needs_one_command();
}

#[test]
fn a_copy_in_a_new_directory_is_in_doubt() {
    assert_noticed("cp -a data backup", "rm -r data; cp -a backup data");
    assert_noticed("cp -a data backup", "rm -r data; mv backup data");
    assert_noticed("tar cf backup.tar data", "rm -r data; tar xf backup.tar");
}

/// The files that the backup lacks stay, and sled may take them for damage.
fn assert_noticed_over_the_old_files(back_up: &str, restore: &str) {
    let mut site = Site::new("data");
    site.back_up_and_restore(|node| shell(node, back_up), |node, ()| shell(node, restore));
    if site.node.try_start().is_err() {
        assert!(site.node.tool(&["repair"]).unwrap_err().contains("--skip 0"));
    }
    site.assert_needs_one_command();
}

#[test]
fn a_copy_over_the_old_files_is_in_doubt() {
    assert_noticed_over_the_old_files("cp -a data backup", "cp -a backup/. data");
    assert_noticed_over_the_old_files("tar cf backup.tar data", "tar xf backup.tar");
}

#[test]
fn a_copy_of_only_the_data_is_in_doubt() {
    let restore = "rm -r data/sled; cp -a backup/sled backup/witness data";
    assert_noticed("cp -a data backup", restore);
}

#[test]
#[ignore = "needs rsync"]
fn a_copy_by_rsync_is_in_doubt() {
    // A test is over too soon for rsync to tell files apart by their times.
    for flags in ["-aI", "-aI --delete", "-aI --inplace --delete"] {
        assert_noticed_over_the_old_files(
            "rsync -a data/ backup",
            &format!("rsync {flags} backup/ data"),
        );
    }
}

#[test]
fn a_copy_that_lacks_only_the_last_draw_before_a_kill_is_in_doubt() {
    let mut site = Site::new("data");
    site.node.process().signal(Signal::STOP);
    shell(&site.node, "cp -a data backup");
    site.node.process().signal(Signal::CONT);
    site.last.insert("invoice", site.node.client().id("invoice"));
    site.node.kill();
    shell(&site.node, "cp -a backup/. data");
    site.assert_needs_one_command();
}

#[test]
fn the_repair_of_a_damaged_copy_leaves_it_in_doubt() {
    for lose_marker in ["", "rm data/place-*"] {
        let mut site = Site::new("data");
        // As tar reads them from a busy node: each file from another moment.
        site.node.stop();
        shell(&site.node, "mkdir backup; cp -a data/sled backup");
        site.node.start();
        site.assert_issues();
        let restore = format!("rm -r data; mv backup data; {lose_marker}");
        site.back_up_and_restore(
            |node| shell(node, "cp -a data/witness data/place-* backup"),
            |node, ()| shell(node, &restore),
        );
        assert!(site.node.try_start().unwrap_err().contains("it is damaged"));
        for flags in [&["repair", "--dry-run"][..], &["repair"]] {
            let report = site.node.tool(flags).unwrap_err();
            assert!(report.contains("last written at") && report.contains("--skip 0"), "{report}");
        }
        site.assert_needs_one_command();
    }
}

#[test]
fn a_tar_of_a_busy_node_is_in_doubt_whether_or_not_it_is_whole() {
    let mut site = Site::new("data");
    site.node.expect("TAG CREATE busy step 1 max_step 1 => OK");
    let load = Load::start(site.node.address, "busy", None, &Arc::default());
    load.await_more(100);
    // It fails, since files change while it reads them.
    shell(&site.node, "tar cf backup.tar data || true");
    drop(load);
    site.assert_issues();
    site.node.kill();
    shell(&site.node, "rm -r data; tar xf backup.tar");
    if site.node.try_start().is_err() {
        site.node.tool(&["repair"]).unwrap_err();
        site.node.start();
    }
    assert!(NAMES.iter().all(|name| site.draw(name).to_string().starts_with("-UNSAFE")));
    site.node.expect("TAG SKIP * 100000 => […]");
    site.assert_needs_nothing();
}

#[test]
fn one_repair_with_a_skip_mends_a_damaged_copy() {
    let mut site = Site::new("data");
    let restore = "rm -r data; mv backup data; rm data/witness";
    site.back_up_and_restore(
        |node| shell(node, "cp -a data backup"),
        |node, ()| shell(node, restore),
    );
    let report = site.node.tool(&["repair", "--skip", "100000"]).unwrap();
    assert!(report.ends_with("Nothing is in doubt.\n"), "{report}");
    site.node.start();
    site.assert_needs_nothing();
}

#[test]
fn a_store_that_was_only_moved_goes_on_without_a_gap_after_a_skip_of_0() {
    let mut site = Site::new("data");
    site.node.stop();
    shell(&site.node, "cp -r data elsewhere; rm -r data");
    site.use_store("elsewhere");
    assert!(site.node.tool(&["tags"]).unwrap().contains("in_doubt"));
    let refusal = site.node.tool(&["migrate", "--from", "elsewhere", "--to", "new"]).unwrap_err();
    assert!(refusal.contains("the source is in doubt"), "{refusal}");
    site.node.tool(&["repair", "--skip", "0"]).unwrap();
    site.node.start();
    site.node.expect("INCR order => 21\nINCR invoice => 21\nINCR chat:1 => 21\nINCR chat:2 => 1");
}

#[test]
fn a_backup_that_was_taken_in_doubt_needs_all_its_answers_again() {
    let mut site = Site::new("data");
    site.back_up_and_restore(
        |node| shell(node, "cp -a data first"),
        |node, ()| shell(node, "rm -r data; mv first data"),
    );
    site.node.start();
    site.node.expect("TAG ADVANCE invoice 500 FORCE => OK\nINCR invoice => 501");
    site.node.tool(&["backup", "--to", "second"]).unwrap();
    site.node.expect("TAG SKIP * 100000 => […]");
    site.assert_issues();
    site.node.stop();
    shell(&site.node, "rm -r data; mv second data");
    site.node.start();
    site.assert_in_doubt();
}

#[test]
fn a_kill_and_a_move_raise_no_alarm() {
    let mut site = Site::new("data");
    for script in
        ["", "mv data moved; mv moved data", "chmod -R go= data; touch data/* data/place-names"]
    {
        site.node.kill();
        shell(&site.node, script);
        site.node.start();
        site.assert_needs_nothing();
    }
    assert!(site.node.path("data/place-names").exists());
    site.node.stop();
    shell(&site.node, "mkdir deeper; mv data deeper/store");
    site.use_store("deeper/store");
    site.node.start();
    site.assert_needs_nothing();
}

#[test]
#[ignore = "needs root and loop devices"]
fn a_new_owner_and_a_remount_raise_no_alarm() {
    let probe = node("data");
    let disk = crate::disks::Mounted::fresh(&probe);
    let mut site = Site::new(probe.path("disk/data").to_str().unwrap());
    shell(&probe, "chown -R nobody disk/data; mount -o remount,noatime disk");
    site.assert_needs_nothing();
    site.node.stop();
    drop(disk);
    let _disk = crate::disks::Mounted::new(&probe.path("image"), &probe);
    site.node.start();
    site.assert_needs_nothing();
}

#[test]
fn a_node_stops_reserving_when_its_files_are_taken_from_under_it() {
    for script in [
        "rm -r data",
        "mv data old; cp -a old data",
        "rm -r data/sled",
        "rm data/wal",
        "cp -a backup/. data",
        "cp data/witness new; mv new data/witness",
    ] {
        let mut site = Site::new("data");
        site.node.tool(&["backup", "--to", "backup"]).unwrap();
        site.assert_issues();
        // It is held still, or its marker could be renamed while the script reads the directory.
        site.node.process().signal(Signal::STOP);
        shell(&site.node, script);
        site.node.process().signal(Signal::CONT);
        until(script, || site.node.get("/readyz").0 == 503);
        site.node.expect("INCR invoice => -UNSAFE …removed or replaced…restart nextid");
        assert!(site.node.get("/status.json").1.contains("restart this node"));
        site.node.stop();
        assert_eq!(site.node.path("data").exists(), script != "rm -r data");
    }
}

#[test]
fn a_node_that_others_can_reach_makes_no_store_unless_told_to() {
    let creates = |more: &str| {
        let node = Node::new(&format!("[server]\nlisten = ['0.0.0.0:0']\n[store]\n{more}"));
        node.tool(&["check"]).unwrap().parse::<toml::Table>().unwrap()["store"]["create"].as_bool()
    };
    assert_eq!(creates(""), Some(false));
    assert_eq!(creates("create = true"), Some(true));
    for listener in ["listen = ['0.0.0.0:0']", "http = '0.0.0.0:0'"] {
        let mut node = Node::new(&format!("[server]\n{listener}"));
        assert!(node.try_start().unwrap_err().contains("run `nextid init`"));
        assert!(!node.path("data").exists());
        node.tool(&["init"]).unwrap();
        node.tool(&["migrate", "--from", "data", "--to", "new"]).unwrap();
    }
    let node = Node::run("");
    let line = node.log().lines().find(|line| line.contains("a new store")).unwrap().to_owned();
    assert!(line.contains(node.path("data").to_str().unwrap()), "{line}");
}

#[test]
fn a_backup_that_lands_in_a_subdirectory_starts_no_new_store() {
    let mut site = Site::new("data");
    let restore = "rm -r data/*; mkdir -p data/var/lib; cp -a backup data/var/lib";
    site.back_up_and_restore(
        |node| shell(node, "cp -a data backup"),
        |node, ()| shell(node, restore),
    );
    assert!(site.node.try_start().unwrap_err().contains(r#"in its subdirectory "var/lib/backup""#));
    shell(&site.node, "mv data/var/lib/backup/* data");
    site.assert_needs_one_command();
    let other = node("outer");
    other.tool(&["init", "--store", "outer/inner"]).unwrap();
    assert!(other.tool(&["init"]).unwrap().contains("was created"));
}

#[test]
#[ignore = "needs root and bindfs"]
fn a_network_file_system_is_refused_by_name_at_the_first_start() {
    let mut node = node("far/data");
    shell(&node, "mkdir near far; bindfs -o subtype=sshfs near far");
    let outcomes = [node.try_start().err(), node.tool(&["init"]).err()];
    node.kill();
    shell(&node, "umount far");
    for refusal in outcomes.map(Option::unwrap) {
        assert!(refusal.contains("fuse.sshfs") && refusal.contains("postgres://"), "{refusal}");
    }
    assert!(!node.path("near/data/witness").exists());
}

#[test]
fn a_program_finds_a_copy_in_doubt() {
    let mut site = Site::new("data");
    site.back_up_and_restore(|node| shell(node, "cp -a data backup"), |_, ()| {});
    tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(async {
        let engine =
            nextid::Engine::open(site.node.path("backup").to_str().unwrap()).await.unwrap();
        let order = engine.tag("order").await.unwrap();
        let refusal = order.next().await.unwrap_err();
        assert_eq!(refusal.kind(), nextid::ErrorKind::Unsafe);
        assert!(refusal.to_string().contains("last written at"), "{refusal}");
        engine.skip("*", 1000).await.unwrap();
        assert_eq!(order.next().await.unwrap(), 1021);
        engine.close().await.unwrap();
    });
}
