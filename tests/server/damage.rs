//! A sled store whose files were damaged, rewound or restored, and the way back.

use std::fs;
use std::path::{Path, PathBuf};

use super::*;

const TAGS: usize = 12;

fn files(directory: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(directory).unwrap().map(|entry| entry.unwrap().path());
    let mut files: Vec<_> =
        entries.flat_map(|path| if path.is_dir() { files(&path) } else { vec![path] }).collect();
    files.sort();
    files
}

/// A store with a long history, as a crash leaves it, and the last ID of each tag.
fn used_store() -> (Node, Vec<(String, u64)>) {
    let mut node = Node::run("");
    let mut last = Vec::new();
    let mut client = node.client();
    client.expect("TAG CREATE t0 kind snowflake => OK");
    for n in 1..TAGS {
        client.expect(&format!("TAG CREATE t{n} step 1 max_step 1 start {} => OK", n * 1000));
    }
    for _ in 0..2 {
        node.restart();
        let mut client = node.client();
        for _ in 0..8 {
            last = (0..TAGS)
                .map(|n| (format!("t{n}"), client.call(&format!("NEXTIDS t{n} 5")).ids()[4]))
                .collect();
        }
    }
    node.kill();
    (node, last)
}

/// Returns what it did.
fn damage(file: &Path, random: &mut fastrand::Rng) -> String {
    let mut bytes = fs::read(file).unwrap();
    // Most of sled's log is room that it has not used yet.
    let used: Vec<_> = (0..bytes.len()).filter(|at| bytes[*at] > 1).collect();
    let at = used[random.usize(..used.len())];
    let kind = ["truncated", "zeroed", "bit-flipped", "bit-flipped", "zeroed whole", "deleted"]
        [random.usize(..6)];
    match kind {
        "truncated" => bytes.truncate(at),
        "zeroed" => bytes[at..].iter_mut().take(random.usize(1..4096)).for_each(|byte| *byte = 0),
        "bit-flipped" => bytes[at] ^= 1 << random.u8(..8),
        _ => bytes.fill(0),
    }
    if kind == "deleted" {
        fs::remove_file(file).unwrap();
    } else {
        fs::write(file, bytes).unwrap();
    }
    format!("{} {kind} at {at}", file.display())
}

/// Like [`used_store`], with a strict tag, members that span many of sled's values, and periods. A
/// repair has moved them once already, and some members are first used in the last commits.
fn used_store_with_members() -> (Node, Vec<(String, u64)>) {
    let mut node = Node::run("");
    let mut last = std::collections::BTreeMap::new();
    node.expect(
        "TAG CREATE strict order strict => OK
        TAG CREATE seq: kind family => OK
        TAG CREATE day period day => OK
        TAG CREATE shop: kind family period day => OK",
    );
    node.stop();
    node.tool(&["repair", "--skip", "1000"]).unwrap();
    for round in 0..12 {
        if round % 6 == 0 {
            node.start();
        }
        let members = (0..round * 12).map(|n| format!("{}:{n}", ["seq", "shop"][n % 2]));
        let names: Vec<_> = members.chain(["strict".into(), "day".into()]).collect();
        let replies = node.client().pipeline(names.iter().map(|name| format!("INCRBY {name} 9")));
        for (name, reply) in names.into_iter().zip(replies) {
            last.insert(name, reply.ids()[0]);
        }
    }
    node.kill();
    (node, last.into_iter().collect())
}

#[test]
fn no_damaged_copy_gives_a_lower_id() {
    start_damaged_copies(used_store(), 300);
}

#[test]
fn no_damaged_copy_gives_a_member_a_lower_id() {
    start_damaged_copies(used_store_with_members(), 200);
}

fn start_damaged_copies((original, last): (Node, Vec<(String, u64)>), copies: usize) {
    let mut random = fastrand::Rng::with_seed(6390);
    let mut node = Node::new("");
    let mut outcomes = std::collections::BTreeMap::<_, usize>::new();
    let all = files(&original.path("data"));
    let mut names = all.iter().filter_map(|file| file.file_name()?.to_str());
    let marker = names.find(|name| name.starts_with("place-")).unwrap();
    for _ in 0..copies {
        node.kill();
        copy_tree(&original.path("data"), &node.path("data"));
        // With the original's own marker this is no copy, and no doubt can hide a lower ID.
        fs::remove_file(node.path("data").join(marker)).unwrap();
        let choices = [files(&node.path("data")), vec![node.path("data/sled/db"); 3]].concat();
        fs::hard_link(original.path("data").join(marker), node.path("data").join(marker)).unwrap();
        let what = damage(&choices[random.usize(..choices.len())], &mut random);
        let outcome = match node.try_start() {
            Ok(()) => "opened",
            Err(log) => {
                assert!(
                    log.contains("it is damaged: ") && log.contains("nextid repair"),
                    "{what}: {log}"
                );
                let plain = match node.tool(&["repair"]) {
                    Err(report) if report.contains("would use it up") => Ok(report),
                    other => other,
                };
                let report = plain.clone().or_else(|refusal| {
                    assert!(
                        what.contains("witness") && refusal.contains("--skip N"),
                        "{what}: {refusal}"
                    );
                    node.tool(&["repair", "--skip", "0"])
                });
                assert!(report.unwrap().contains("Kept the damaged files"), "{what}");
                node.try_start().unwrap_or_else(|log| panic!("{what}: {log}"));
                if plain.is_ok() { "repaired" } else { "repaired with --skip" }
            }
        };
        assert!(!node.log().contains("the store is in doubt"), "{what}: {}", node.log());
        let replies = node.client().pipeline(last.iter().map(|(tag, _)| format!("NEXTID {tag}")));
        let lost = |reply: &Reply| {
            outcome == "repaired" && reply.to_string().contains("may have forgotten it")
        };
        // The lost commits may include the leap to the day's first ID.
        let is_in_doubt = |reply: &Reply| {
            outcome == "repaired" && reply.to_string().contains("would use up this tag")
        };
        for (reply, (_, last)) in replies.iter().zip(&last) {
            assert!(
                reply.ids().first() > Some(last) || lost(reply) || is_in_doubt(reply),
                "{what}: {reply} after {last}"
            );
        }
        *outcomes.entry((outcome, replies.iter().any(lost))).or_default() += 1;
    }
    println!("outcome, and whether tags were lost: {outcomes:?}");
    assert!(outcomes[&("repaired", false)] > 10 && outcomes[&("repaired", true)] > 10);
}

#[test]
fn losing_the_end_of_the_file_loses_only_some_tags() {
    const COUNT: usize = 10_000;
    let mut node = Node::run("");
    let for_all = |node: &Node, command: &str| -> Vec<Reply> {
        node.client().pipeline((0..COUNT).map(|n| command.replace('%', &format!("t{n}"))))
    };
    for_all(&node, "TAG CREATE % description kept");
    for_all(&node, "INCRBY % 5");
    node.stop();
    node.tool(&["repair", "--skip", "1000"]).unwrap();
    let file = fs::File::options().write(true).open(node.path("data/sled/db")).unwrap();
    file.set_len(file.metadata().unwrap().len() / 10 * 9).unwrap();
    node.tool(&["repair"]).unwrap();
    let kept = node.tool(&["tags"]).unwrap().matches("description=kept").count();
    assert!(kept > COUNT * 7 / 10, "{kept}");
    node.start();
    assert!(for_all(&node, "INCR %").iter().all(|reply| reply.ids()[0] > 1005));
}

#[test]
fn a_rewound_store_is_refused_and_repaired() {
    let mut node = Node::run("");
    node.expect("NEXTID old => 1");
    node.stop();
    copy_tree(&node.path("data/sled"), &node.path("earlier"));
    node.start();
    node.expect("SET old 5000000 => OK\nNEXTID old => 5000001\nNEXTID young => 1");
    node.stop();
    assert!(node.tool(&["repair"]).unwrap().contains("not damaged"));
    copy_tree(&node.path("earlier"), &node.path("data/sled"));
    assert!(node.try_start().unwrap_err().contains("it is rewound"));
    let before = fs::read(node.path("data/sled/db")).unwrap();
    let tried = node.tool(&["repair", "--dry-run"]).unwrap();
    assert!(tried.contains("Would salvage 1 tags and lose 1"), "{tried}");
    let report = node.tool(&["repair"]).unwrap();
    assert!(report.contains("Salvaged 1 tags and lost 1"), "{report}");
    let kept = report.split("files in ").nth(1).unwrap().split(".\n").next().unwrap();
    assert!(fs::read(Path::new(kept).join("sled/db")).unwrap() == before);
    node.start();
    assert!(node.client().id("old") > 5_000_001);
    assert!(node.client().id("young") > 1);
}

#[test]
fn a_restored_backup_is_skipped_forward_with_the_tags_that_it_lacks() {
    let mut node = Node::run("[tags.time]\nkind = 'snowflake'\non_rollback = 'wait'");
    node.expect("NEXTID t => 1");
    node.stop();
    copy_tree(&node.path("data"), &node.path("backup"));
    node.configure("[tags.later]\nstart = 100");
    node.start();
    node.expect("INCRBY t 5000 => 5001\nNEXTID later => 100");
    let time = node.client().call("NEXTIDS time 1000000").ids()[999_999];
    node.kill();
    copy_tree(&node.path("backup"), &node.path("data"));
    let report = node.tool(&["repair", "--skip", "1000000"]).unwrap();
    assert!(
        report.contains("Moved 1 segment tag forward by 1000000.\nMoved 1 snowflake tag"),
        "{report}"
    );
    assert!(report.contains("begins 1000000 above"), "{report}");
    node.start();
    assert!(node.client().id("time") > time);
    node.expect(
        "NEXTID t => 1000002
        NEXTID later => 1000100
        NEXTID first-use => 1000001
        SETNX library 0 => 1
        NEXTID library => 1000001
        TAG CREATE plain => OK
        NEXTID plain => 1000001
        TAG CREATE members: kind family => OK
        NEXTID members:1 => 1000001
        TAG CREATE small max 999999 => -NOTAG …an admin must TAG CREATE it with a start…
        TAG CREATE small max 999999 start 70 => -NOTAG …and FORCE
        TAG CREATE small max 999999 start 70 FORCE => OK
        NEXTID small => 70
        SET other 40 => -UNSAFE …it is at 1000040…
        NEXTID other => 1000041",
    );
}

#[test]
fn members_that_a_backup_or_a_rewound_store_never_knew_go_on_above_their_ids() {
    for (restored, repair) in
        [("data", &["repair", "--skip", "501"][..]), ("data/sled", &["repair"])]
    {
        let mut node = Node::run(
            "[tags.'seq:']\nkind = 'family'\n[tags.'shop:']\nkind = 'family'\nperiod = 'year'",
        );
        node.expect("INCR seq:old => 1");
        node.stop();
        copy_tree(&node.path(restored), &node.path("backup"));
        node.start();
        node.expect("INCRBY seq:old 100 => 101\nINCRBY seq:new 300 => 300");
        let shop = node.client().call("INCRBY shop:new 100").ids()[0];
        node.kill();
        copy_tree(&node.path("backup"), &node.path(restored));
        assert!(node.tool(repair).unwrap().contains(" 501"));
        node.start();
        node.expect("INCR seq:old => 503\nINCR seq:new => 502");
        let next = node.client().id("shop:new");
        assert!(next > shop && next % 1_000_000 <= 502, "{next} after {shop}");
    }
}

#[test]
fn a_rewind_that_loses_a_familys_shift_is_repaired() {
    let family = "[tags.'seq:']\nkind = 'family'\n";
    let mut node = Node::run(family);
    node.expect("INCRBY seq:1 100000 => 100000");
    node.stop();
    node.tool(&["repair", "--skip", "1000"]).unwrap();
    node.start();
    node.expect("GET seq:1 => \"101000\"");
    node.stop();
    copy_tree(&node.path("data/sled"), &node.path("earlier"));
    // A higher start takes the skip again, which moves every member.
    node.configure(&format!("{family}start = 50000"));
    node.start();
    node.expect("INCR seq:1 => 102001");
    node.kill();
    copy_tree(&node.path("earlier"), &node.path("data/sled"));
    node.tool(&["repair"]).unwrap();
    node.configure(family);
    node.start();
    node.expect("INCR seq:1 => 102002");
}

#[test]
fn a_skip_that_would_fill_a_period_leaves_the_tag_in_doubt() {
    let mut node = Node::run("[tags.t]\nperiod = 'day'\nstart = 28000101000001");
    node.stop();
    let report = node.tool(&["repair", "--skip", "1000000"]).unwrap_err();
    assert!(report.contains("\"t\": a skip of 1000000 would use it up"), "{report}");
    node.start();
    node.expect(
        "INCR t => -UNSAFE …in doubt…\nTAG ADVANCE t 28000102000000 FORCE => OK\nINCR t => 28000102000001",
    );
}

#[test]
fn a_skip_counts_a_stripes_own_ids() {
    let mut node = Node::run("[store]\nstripe = '0/2'\n[tags.small]\nmax = 999999");
    node.expect("NEXTID t => 1");
    node.stop();
    node.tool(&["repair", "--skip", "2500000"]).unwrap_err();
    node.start();
    node.expect("NEXTID t => 4597154\nNEXTID small => -UNSAFE …in doubt…");
}

#[test]
fn a_repair_does_not_reopen_a_tag_that_was_migrated_away() {
    let mut node = Node::run("");
    node.expect("NEXTID moved => 1\nNEXTID stayed => 1");
    node.stop();
    copy_tree(&node.path("data/sled"), &node.path("earlier"));
    node.tool(&["migrate", "--from", "data", "--to", "other", "--tags", "moved"]).unwrap();
    copy_tree(&node.path("earlier"), &node.path("data/sled"));
    assert!(node.tool(&["repair"]).unwrap().contains("all are halted"));
    node.start();
    node.expect(
        "SET moved 0 => -UNSAFE …halted…
        SET moved 5000 => -UNSAFE …halted…
        NEXTID moved => -UNSAFE …halted…
        TAG ADVANCE stayed 1 => OK
        NEXTID stayed => -UNSAFE …halted…with FORCE…
        TAG ADVANCE stayed 1 FORCE => OK
        NEXTID stayed => 2",
    );
    node.stop();
    node.tool(&["repair", "--skip", "10"]).unwrap();
    node.start();
    node.expect("NEXTID moved => -UNSAFE …migrated out…\nNEXTID stayed => 13");
}
