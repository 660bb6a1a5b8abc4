//! Someone else's open transaction holds rows of the store. Only their own counters may stop.

use std::io::Write;
use std::process::{Command, Stdio};

use super::databases::config;
use super::mysql::on_both_servers;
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
