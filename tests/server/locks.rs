//! Someone else's open transaction holds rows of the store. Only their own counters may stop.

use std::io::Write;
use std::process::{Command, Stdio};

use super::common::{config, on_both_servers};
use super::support::databases::{Database, Flavor, Mysql, PgBouncer, Postgres};
use super::*;

const TAGS: &str = "[tags.held]\norder = 'strict'\n[tags.free]\norder = 'strict'\n\
    [tags.'chat:']\nkind = 'family'\n[tags.held_loose]\nmax_step = 1000\n[tags.free_loose]\nmax_step = 1000";

const LOCKED: &str = "another transaction has locked its row";

const HELD: [&str; 3] = ["INCR held", "INCR chat:held", "NEXTIDS held_loose 9000"];
const FREE: [&str; 3] = ["INCR free", "INCR chat:free", "NEXTIDS free_loose 9000"];

/// `client` is the database's own program, which runs `locks` in one transaction. `waits` counts the waits for a lock.
fn only_the_locked_counters_stop(
    url: &str,
    mut client: Command,
    locks: &str,
    waits: impl Fn() -> usize,
) {
    let nodes = [(); 2].map(|()| Node::run(&config(url, TAGS)));
    let draw = |node: &Node, command: &str| node.client().call(command);
    let mut last = HELD.map(|command| *draw(&nodes[0], command).ids().last().unwrap());
    FREE.iter().for_each(|command| assert!(!draw(&nodes[0], command).ids().is_empty()));

    let many = || (0..250).map(|n| format!("INCR chat:held{n}"));
    assert!(nodes[0].client().pipeline(many()).iter().all(|reply| reply.ids() == [1]));

    let mut holder = client.stdin(Stdio::piped()).stdout(Stdio::null()).spawn().unwrap();
    writeln!(holder.stdin.as_ref().unwrap(), "BEGIN; {locks}").unwrap();
    for (command, last) in HELD.iter().zip(&mut last) {
        until("the lock is named", || {
            let reply = draw(&nodes[0], command);
            *last = reply.ids().pop().unwrap_or(*last);
            reply.to_string().contains(LOCKED)
        });
    }
    for node in &nodes {
        // These share their batches with the locked ones.
        let mixed = [HELD[0], FREE[0], HELD[1], FREE[1]].repeat(3);
        let replies = node.client().pipeline(mixed.iter().map(ToString::to_string));
        for (command, reply) in mixed.iter().zip(replies) {
            assert_eq!(
                reply.ids().len(),
                usize::from(FREE.contains(command)),
                "{command}: {reply}"
            );
        }
        until("a loose tag is refilled", || !draw(node, FREE[2]).ids().is_empty());
    }
    // However many they are, they are found at once, and so within the store's timeout.
    let mut replies = nodes[0].client().pipeline(many().chain([FREE[1].into()]));
    assert_eq!(replies.pop().unwrap().ids().len(), 1);
    replies.iter().for_each(|reply| assert!(reply.to_string().contains(LOCKED), "{reply}"));
    // A refill that has met the lock doesn't wait for it again.
    let waits_before = waits();
    assert!(waits_before > 0);
    for _ in 0..20 {
        until("the lock is named", || draw(&nodes[0], HELD[2]).to_string().contains(LOCKED));
    }
    assert_eq!(waits(), waits_before);
    drop(holder.stdin.take());
    holder.wait().unwrap();

    for (command, last) in HELD.iter().zip(last) {
        let ids = eventually("it goes on", || {
            Some(draw(&nodes[0], command).ids()).filter(|it| !it.is_empty())
        });
        assert!(if ids.len() == 1 { ids[0] == last + 1 } else { ids[0] > last }, "{command}");
    }
    for log in nodes.iter().map(Node::log) {
        let mut failures = log.lines().filter(|line| line.contains("failed"));
        assert!(failures.all(|line| line.contains("held")), "{log}");
    }
    assert!(nodes[0].log().contains("the tag has failed: another transaction has locked its row"));
}

#[test]
#[ignore = "needs PostgreSQL and PgBouncer"]
fn on_postgres() {
    for has_pooler in [false, true] {
        let database = Postgres::new();
        let pooler = has_pooler.then(|| PgBouncer::to(&database));
        let url = pooler.as_ref().map_or_else(|| database.url(), PgBouncer::url);
        let mut client = database.psql(&database.url(), "SELECT");
        client.args(["-f", "-"]);
        let locks = "SELECT FROM nextid_marks WHERE tag LIKE 'held%' FOR UPDATE;
            SELECT FROM nextid_members WHERE member LIKE 'held%' FOR UPDATE;";
        let waits = || database.log().matches("due to lock timeout").count();
        only_the_locked_counters_stop(&url, client, locks, waits);
    }
}

on_both_servers!(on_leafs_table);

fn on_leafs_table(flavor: Flavor) {
    let database = Mysql::new(flavor);
    let mut client = database.client();
    client.arg("ids");
    let locks = "SELECT 1 FROM leaf_alloc WHERE biz_tag = 'held' FOR UPDATE;
        SELECT 1 FROM leaf_alloc WHERE biz_tag = 'held_loose' FOR UPDATE;
        SELECT 1 FROM nextid_members WHERE family = 'chat:' AND `member` LIKE 'held%' FOR UPDATE;";
    let waits = || {
        let status = database.sql("SHOW GLOBAL STATUS LIKE 'Innodb_row_lock_waits'");
        status.split_whitespace().last().unwrap().parse().unwrap()
    };
    only_the_locked_counters_stop(&database.url(), client, locks, waits);
}

on_both_servers!(a_locked_gap_stops_only_new_members_of_its_family);

/// InnoDB also locks the gap where a row would go.
fn a_locked_gap_stops_only_new_members_of_its_family(flavor: Flavor) {
    let database = Mysql::new(flavor);
    let node = Node::run(&config(&database.url(), TAGS));
    node.expect("INCR chat:a => 1\nINCR chat:m => 1\nINCR chat:x => 1\nINCR free => 1");
    let mut client = database.client();
    let mut holder = client.arg("ids").stdin(Stdio::piped()).stdout(Stdio::null()).spawn().unwrap();
    let lock = "SELECT 1 FROM nextid_members WHERE family = 'chat:' AND `member` = 'c' FOR UPDATE";
    writeln!(holder.stdin.as_ref().unwrap(), "BEGIN; {lock}; SELECT GET_LOCK('held', 0);").unwrap();
    until("it holds the gap", || database.sql("SELECT IS_FREE_LOCK('held')").trim() == "0");

    let waits = || database.sql("SHOW GLOBAL STATUS LIKE 'Innodb_row_lock_time'");
    node.expect("TAG CREATE shop: kind family => OK");
    let mut last = [0; 3];
    let mut round = 0;
    let mut is_isolated = || {
        round += 1;
        let held = (0..100).map(|n| format!("INCR chat:c{round}-{n}"));
        let free = ["INCR chat:a", "INCR chat:m", "INCR free"].map(String::from);
        let replies =
            node.client().pipeline(held.chain([format!("INCR shop:{round}")]).chain(free));
        let (held, free) = replies.split_at(100);
        assert!(held.iter().all(|reply| reply.ids().is_empty()));
        assert!(free.iter().all(|reply| !reply.to_string().contains(LOCKED)));
        for (reply, last) in free[1..].iter().zip(&mut last) {
            for id in reply.ids() {
                assert!(id > *last);
                *last = id;
            }
        }
        held.iter().all(|reply| reply.to_string().contains(LOCKED))
            && free.iter().all(|reply| reply.ids().len() == 1)
    };
    until("the lock is named", &mut is_isolated);
    until("no insert waits for it", || {
        let waits_before = waits();
        is_isolated() && waits() == waits_before
    });
    assert!(
        node.log().contains("keeps new members out of the family tag=\"chat:\""),
        "{}",
        node.log()
    );

    drop(holder.stdin.take());
    holder.wait().unwrap();
    assert_eq!(eventually("it goes on", || node.client().call("INCR chat:c").ids().pop()), 1);
}
