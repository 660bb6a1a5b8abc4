//! A restored store for which no one skip suits all tags: primary keys, chats and daily numbers.

use super::common::{HTTP, config};
use super::support::databases::{Database, Etcd, Mysql, Postgres};
use super::*;

const TAGS: &str = "TAG CREATE order => OK
    TAG CREATE chat: kind family => OK
    TAG CREATE shop: kind family period day digits 4 start 280001010001 => OK";

/// A stopped node whose store has lost the IDs up to order 5010, chat:1 30, chat:2 7 and shop:1 60.
fn restored(config: &str) -> Node {
    let mut node = Node::run(config);
    node.expect(TAGS);
    node.expect("INCRBY order 10 => 10\nINCRBY chat:1 10 => 10\nINCRBY shop:1 10 => 280001010010");
    node.stop();
    copy_tree(&node.path("data"), &node.path("backup"));
    node.start();
    node.expect("INCRBY order 5000 => 5010\nINCRBY chat:1 20 => 30\nINCRBY chat:2 7 => 7");
    node.expect("INCRBY shop:1 50 => 280001010060");
    node.kill();
    copy_tree(&node.path("backup"), &node.path("data"));
    node
}

fn repair(node: &Node, flags: &str) -> Result<String, String> {
    node.tool(&["repair"].into_iter().chain(flags.split_whitespace()).collect::<Vec<_>>())
}

#[test]
fn a_dry_run_shows_what_a_skip_would_do_and_changes_nothing() {
    let node = restored("");
    let before = std::fs::read(node.path("data/sled/db")).unwrap();
    assert_eq!(
        repair(&node, "--skip 1000000000 --dry-run").unwrap_err(),
        "Would move 1 segment tag forward by 1000000000.\n\
         Would move 1 family and its members forward by 1000000000.\n\
         A forgotten tag would look new, so from now on a new tag in this store begins 1000000000 above its \
         start, unless it matches a pattern with a skip of its own, or TAG CREATE has a start \
         and FORCE.\n\
         Still in doubt: 1 tag.\n  \
         \"shop:\": a skip of 1000000000 would use it up\n    \
         nextid repair --config nextid.toml --skip N --tags=shop:\n\
         This was a dry run, and nothing was changed.\n\
         nextid: the doubt above would need a skip\n"
    );
    assert!(std::fs::read(node.path("data/sled/db")).unwrap() == before);
}

#[test]
fn each_pattern_gets_its_own_skip_and_only_the_general_run_fails_in_doubt() {
    let mut node = restored("");
    let report = repair(&node, "--skip 500 --tags shop:*").unwrap();
    assert!(
        report.contains("Still in doubt: 2 tags") && report.contains("--tags=order"),
        "{report}"
    );
    assert!(repair(&node, "").unwrap_err().contains("Last, give one skip to all the rest"));
    assert!(repair(&node, "--skip 5 --tags chat:1").unwrap_err().contains("use 'chat:*'"));
    repair(&node, "--skip 100 --tags chat:*").unwrap();
    let report = repair(&node, "--skip 1000000000").unwrap();
    assert!(
        report.ends_with("Nothing is in doubt.\n") && !report.contains("snowflake"),
        "{report}"
    );
    node.start();
    node.expect(
        "INCR order => 1000000011
        INCR chat:1 => 111
        INCR chat:2 => 101
        INCR shop:1 => 280001010511",
    );
}

#[test]
fn a_doubt_shows_everywhere_until_the_highest_ids_and_a_skip_of_0_end_it() {
    let mut node = restored(HTTP);
    repair(&node, "--skip 500 --tags shop:*").unwrap();
    let listing = node.tool(&["tags", "--json", "--match", "order"]).unwrap();
    assert!(listing.contains(r#""state":"in_doubt""#) && listing.contains("TAG SKIP"), "{listing}");
    node.start();
    node.expect(
        r#"
        INCR order => -UNSAFE …in doubt…restore…TAG SKIP "order" <ids>…
        GET order => -UNSAFE …in doubt…
        MGET chat:1 => -UNSAFE …in doubt…
        INCR chat:2 => -UNSAFE …TAG SKIP "chat:" <ids>…
        TAG INFO order => […"in_doubt", "it is in doubt…TAG SKIP…", "warning", "it is in doubt…"]
        TAG INFO shop: => […"in_doubt", nil, …]
        "#,
    );
    let shows = |path, texts: &[&str]| {
        let body = node.get(path).1;
        texts.iter().for_each(|text| assert!(body.contains(text), "{text} is not in {body}"));
    };
    shows("/metrics", &["nextid_tags_in_doubt 2", "nextid_store_in_doubt{store=\"default\"} 1"]);
    shows(
        "/status.json",
        &[r#""kind":"store_in_doubt""#, r#""kind":"in_doubt""#, "TAG SKIP * <ids>"],
    );
    node.expect(
        r#"
        SET chat:1 30 => OK
        TAG IMPORT chat:2 7 => ["member", nil]
        INCR chat:1 => -UNSAFE …in doubt…
        TAG SKIP chat:* 0 DRYRUN => ["moved", ["chat:"], "moved_count", 1, "in_doubt", ["order"], "in_doubt_count", 1, "needs_general_skip", 1]
        INCR chat:1 => -UNSAFE …in doubt…
        TAG SKIP chat:* -1 => -ERR …negative…
        TAG SKIP chat:* 0 => ["moved", ["chat:"], …]
        TAG SKIP chat:* 0 => -ERR nothing that matches is in doubt…repair --store <store> --skip…
        INCR chat:1 => 31
        INCR chat:2 => 8
        INCR chat:3 => 1
        TAG SKIP * 1000000 => ["moved", ["order"], "moved_count", 1, "in_doubt", [], "in_doubt_count", 0, "needs_general_skip", 0]
        INCR order => 1000011
        INCR chat:4 => 1
        "#,
    );
    shows("/metrics", &["nextid_tags_in_doubt 0", "nextid_tags_failing 0"]);
    shows("/status.json", &[r#""alarms":[]"#]);
    assert!(node.log().contains(r#"tag="chat:*" change="skip""#), "{}", node.log());
}

#[test]
fn a_report_hides_no_doubt_no_second_restore_and_no_store() {
    let mut node = Node::run("[stores.other]\nurl = 'other'\ntags = ['far']");
    node.expect("TAG CREATE gone max 99 => OK\nTAG DROP gone => OK\nNEXTID a => 1\nNEXTID b => 1");
    node.stop();
    repair(&node, "--skip 5 --tags a").unwrap();
    let corrected = repair(&node, "--skip 50 --tags a").unwrap();
    assert!(corrected.contains("counts as another restore"), "{corrected}");
    let report = repair(&node, "--skip 1000").unwrap_err();
    for words in [
        "2 restores or failovers were waiting",
        "\"gone\": a skip of 1000 would",
        "repair it with --store other",
    ] {
        assert!(report.contains(words), "{report}");
    }
    assert!(repair(&node, "--skip 0 --tags gone").unwrap().contains("Nothing is in doubt"));
    node.start();
    node.expect("NEXTID a => 57\nNEXTID b => 2002");
}

#[test]
fn a_node_is_unready_while_every_tag_is_in_doubt() {
    let mut node = restored(HTTP);
    let report = repair(&node, "--skip 1 --tags oder").unwrap();
    assert!(report.contains("Moved no tag.\nThe skip is recorded"), "{report}");
    node.start();
    assert_eq!(node.get("/readyz").0, 503);
    assert_eq!(node.get("/readyz").1, "every store is in doubt, and waits for a skip\n");
    node.expect("TAG SKIP order 10000 => […]");
    assert_eq!(node.get("/readyz").0, 200);
}

#[test]
fn only_an_admin_who_sees_every_tag_gives_a_skip() {
    let users = "[users.app]\npassword = 'a'\n[users.team]\npassword = 'b'\nrole = 'admin'\ntags = ['chat:*']";
    Node::run(users).expect(
        "AUTH app a => OK\nTAG SKIP * 0 => -NOPERM …\nAUTH team b => OK\nTAG SKIP chat:* 0 => -NOPERM …every tag",
    );
}

#[test]
fn a_program_ends_a_doubt() {
    let node = restored("");
    repair(&node, "--skip 500 --tags shop:*").unwrap();
    tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(async {
        let engine = nextid::Engine::open(node.path("data").to_str().unwrap()).await.unwrap();
        let order = engine.tag("order").await.unwrap();
        assert!(order.next().await.unwrap_err().to_string().contains("Engine::skip"));
        assert_eq!(engine.skip("*", 10_000).await.unwrap().moved, ["chat:", "order"]);
        assert_eq!(order.next().await.unwrap(), 10_011);
        assert_eq!(engine.skip("*", 10_000).await.unwrap_err().kind(), nextid::ErrorKind::Invalid);
        engine.close().await.unwrap();
    });
}

fn one_node_answers_for_all(url: &str) {
    let [first, second] = [(); 2].map(|()| Node::run(&config(url, "")));
    first.expect(TAGS);
    first.expect("TAG ALTER order order strict => OK\nINCR order => 1\nINCR chat:1 => 1");
    let report =
        second.tool(&["repair", "--store", url, "--skip", "500", "--tags", "shop:*"]).unwrap();
    assert!(report.contains("--store URL --skip N") && !report.contains(url), "{report}");
    for node in [&first, &second] {
        node.expect("INCR order => -UNSAFE …in doubt…\nINCR chat:1 => -UNSAFE …in doubt…");
    }
    first.expect("SET chat:1 30 => OK\nTAG SKIP chat:* 0 => […]\nTAG SKIP * 1000 => […]");
    until("the other node follows", || second.client().map("TAG INFO order")["in_doubt"] == "nil");
    second.expect(
        "INCR order => 1002\nINCR chat:1 => 31\nINCR chat:2 => 1\nINCR shop:1 => 280001010501",
    );
}

#[test]
#[ignore = "needs PostgreSQL"]
fn on_postgres() {
    one_node_answers_for_all(&Postgres::new().url());
}

#[test]
#[ignore = "needs MariaDB"]
fn on_mariadb() {
    one_node_answers_for_all(&Mysql::mariadb().url());
}

#[test]
#[ignore = "needs MariaDB"]
fn a_skip_moves_leafs_rows_and_a_retry_finishes_that() {
    let database = Mysql::mariadb();
    let node = Node::run(&config(&database.url(), ""));
    node.expect("TAG CREATE t order strict => OK\nINCR t => 1");
    node.tool(&["repair", "--skip", "0", "--tags", "none"]).unwrap();
    let row = || database.sql("SELECT max_id FROM leaf_alloc WHERE biz_tag = 't'");
    // The power is out of range, which is an error.
    database.sql(
        "CREATE TRIGGER no BEFORE UPDATE ON leaf_alloc FOR EACH ROW
        SET NEW.max_id = IF(NEW.biz_tag = 't', EXP(NEW.max_id), NEW.max_id)",
    );
    node.expect("TAG SKIP * 1000 => -…");
    assert_eq!(row(), "2");
    database.sql("DROP TRIGGER no");
    until("a retry gets through", || {
        node.client().call("TAG SKIP * 1000").to_string().contains("nothing")
    });
    assert_eq!(row(), "1002");
}

#[test]
#[ignore = "needs etcd"]
fn on_etcd() {
    one_node_answers_for_all(&Etcd::new(1).url());
}
