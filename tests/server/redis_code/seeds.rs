//! Code that gives a new counter its start, from several connections at once.

use std::sync::Barrier;

use super::*;

const KEYS: usize = 12;

/// Each starts `k` at 1000, the highest ID in a table, and returns a new ID.
const SCRIPTS: [&str; 7] = [
    "local v = redis.call('nextid', k) if v == 1 then v = 1001 redis.call('set', k, v) end return v",
    "local v = redis.call('incr', k) if v == 1 then v = 1001 redis.call('set', k, v) end return v",
    "local v = redis.call('incr', k) if v == 1 then v = redis.call('incrby', k, 1000) end return v",
    "if redis.call('setnx', k, 0) == 1 then redis.call('incrby', k, 1000) end return redis.call('incr', k)",
    "if redis.call('exists', k) == 0 then redis.call('set', k, 1001) return 1001 end \
        return redis.call('incr', k)",
    "local v = redis.call('get', k) if not v then v = 1000 redis.call('set', k, v) end \
        redis.call('set', k, v + 1) return v + 1",
    "local v = redis.call('get', k) if not v then v = 1000 redis.call('set', k, v) end \
        redis.call('incr', k) return v + 1",
];

/// The replies to two calls on each of four connections, which begin together.
fn race(nodes: [&Node; 2], call: impl Fn(&mut Client, usize) -> Reply + Sync) -> Vec<Reply> {
    let barrier = &Barrier::new(4);
    let call = &call;
    std::thread::scope(|scope| {
        let threads = [0, 1, 2, 3].map(|index| {
            let mut client = nodes[index % 2].client();
            scope.spawn(move || {
                barrier.wait();
                [index, index + 4].map(|turn| call(&mut client, turn))
            })
        });
        threads.into_iter().flat_map(|thread| thread.join().unwrap()).collect()
    })
}

fn sorted_ids(replies: &[Reply]) -> Vec<u64> {
    let mut ids: Vec<_> = replies.iter().flat_map(Reply::ids).collect();
    ids.sort_unstable();
    ids
}

/// On strict tags, loose ones and members. The nodes may be the same.
pub fn no_draw_overtakes_a_seed(node: &Node, other: &Node) {
    node.expect("TAG CREATE seeded: kind family => OK");
    for (index, script) in SCRIPTS.iter().enumerate() {
        for key in 0..KEYS {
            let kind = ["strict", "loose", "seeded:"][key % 3];
            let name = format!("{kind}{index}.{key}");
            if kind != "seeded:" {
                node.expect(&format!("TAG CREATE {name} order {kind} => OK"));
            }
            let command = format!("EVAL `local k = KEYS[1] {script}` 1 {name}");
            let mut replies = race([node, other], |client, _| client.call(&command));
            let is_loose = kind == "loose";
            replies.retain(|reply| !(is_loose && reply.to_string().contains("order strict")));
            let ids = sorted_ids(&replies);
            assert!(ids.len() == replies.len() && ids[0] > 1000, "{name}: {replies:?}");
            assert!(ids.is_sorted_by(|a, b| a < b), "{name}: {ids:?}");
            assert!(is_loose || ids[7] == 1008, "{name}: {ids:?}");
        }
    }
}

/// The nodes may be the same.
pub fn a_rerun_does_not_see_what_it_has_created(node: &Node, other: &Node) {
    node.expect("TAG CREATE once: kind family => OK");
    let script = "if redis.call('setnx', KEYS[2], 1) == 0 then return 0 end \
        local v = (redis.call('get', KEYS[1]) or 0) + 1 redis.call('set', KEYS[1], v) return v";
    for key in 0..KEYS {
        let replies = race([node, other], |client, turn| {
            client.call(&format!("EVAL `{script}` 2 once:{key} once:{key}.{turn}"))
        });
        assert_eq!(sorted_ids(&replies), Vec::from_iter(1..=8));
    }
}

#[test]
fn scripts_seed_on_one_node() {
    let node = Node::run("[server]\nthreads = 4");
    no_draw_overtakes_a_seed(&node, &node);
    a_rerun_does_not_see_what_it_has_created(&node, &node);
}

#[test]
fn a_read_between_a_seed_and_a_draw_belongs_to_that_draw() {
    let node = Node::run("[server]\nthreads = 4");
    for (index, read) in ["GET", "EVAL `return redis.call('get', KEYS[1])` 1"].iter().enumerate() {
        for name in (0..KEYS).map(|key| format!("k{index}.{key}")) {
            let commands = format!("MULTI\nSETNX {name} 1001\n{read} {name}\nINCR {name}\nEXEC");
            for reply in race([&node; 2], |client, _| {
                client.pipeline(commands.lines().map(String::from)).pop().unwrap()
            }) {
                let items = reply.items();
                let is_refused =
                    index == 1 && items[1].to_string().ends_with("let the script draw");
                assert!(is_refused || items[1].ids()[0] + 1 == items[2].ids()[0], "{items:?}");
            }
        }
    }
}

#[test]
fn a_script_that_fails_creates_nothing() {
    Node::run("").expect(
        r#"EVAL `if redis.call('incr', 't') == 1 then redis.pcall('set', 't', 9, 'ex', 5) end` 0 => -UNSAFE …
        EVAL `redis.call('setnx', 't', 0) error('no')` 0 => -SCRIPT …
        EVAL `redis.call('incrby', 't', 5) redis.call('set', 't', 4)` 0 => -UNSAFE …it is at 5…
        EXISTS t => 0
        EVAL `redis.call('setnx', 't', 7) return redis.call('nextid', 't')` 0 => 8"#,
    );
}

#[test]
fn a_script_cannot_keep_an_id_in_another_counter() {
    let assign = "`local id = redis.call('get', KEYS[2]) if id then return id end \
        id = redis.call('incr', KEYS[1]) redis.call('set', KEYS[2], id) return id`";
    Node::run("").expect(&format!(
        "EVAL {assign} 2 users alice => -UNSAFE tag 'alice': …keep other data in Redis
        EXISTS users alice => 0
        INCR users => 1
        EVAL {assign} 2 users alice => -UNSAFE tag 'alice': …
        EVAL `redis.call('setnx', 'eve', 0) redis.call('set', 'eve', redis.call('incr', 'users'))` 0 => -UNSAFE …
        EVAL `redis.call('set', 'bob', redis.call('incr', 'users'))` 0 => -UNSAFE tag 'bob': …
        EVAL `redis.call('incr', 'users') redis.call('setnx', 'b', 0) return redis.call('incr', 'b')` 0 => 1"
    ));
}

#[test]
fn a_tag_whose_first_ids_a_script_took_cannot_be_purged() {
    Node::run("").expect(
        "EVAL `return redis.call('incrby', 't', 5)` 0 => 5
        TAG DROP t => OK
        TAG PURGE t => -UNSAFE …",
    );
}

#[test]
fn a_value_below_a_skip_or_on_a_stripe_is_not_taken_for_new() {
    let one_or_next = "`if redis.call('setnx', KEYS[1], 1) == 1 then return 1 end \
        return redis.call('incr', KEYS[1])`";
    let node = Node::run("[tags.'f:']\nkind = 'family'\nstart = 500");
    node.expect(&format!(
        "SETNX f:1 1 => 0
        SETNX f:2 0 => 1
        SETNX f:3 499 => 1
        EVAL {one_or_next} 1 f:4 => 500
        EVAL `return redis.call('incrby', KEYS[1], 10)` 1 f:5 => 509
        EVAL `if redis.call('incr', 'f:6') == 1 then redis.call('set', 'f:6', 9000) end` 0 => nil
        INCR f:6 => 9002"
    ));
    let striped = Node::run("[store]\nstripe = '1/2'");
    let id = striped.client().call(&format!("EVAL {one_or_next} 1 t")).ids()[0];
    assert_eq!(striped.client().id("t"), id + 1);
}

#[test]
fn a_scripts_set_does_not_vouch_for_a_name_that_a_restore_may_have_lost() {
    let mut node = Node::run("");
    node.stop();
    node.tool(&["repair", "--skip", "100000"]).unwrap();
    node.start();
    node.expect(
        "EVAL `redis.call('set', 't', 1000) return redis.call('incr', 't')` 0 => -UNSAFE …it is at 101001…
        SETNX u 1 => 0
        INCR u => 100002",
    );
}

#[test]
fn a_seed_that_goes_with_another_write_is_refused_and_leaves_nothing() {
    let node = Node::run("");
    node.expect("SET old 1 => OK");
    for script in [
        "if redis.call('setnx', 'done', 1) == 1 then redis.call('set', 'k', 1000) end",
        "if redis.call('setnx', 'done', 1) == 1 then redis.call('incrby', 'k', 1000) end",
        "redis.call('setnx', 'k', 1000) redis.call('set', 'done', 1)",
        "redis.call('set', 'k', 1000) redis.call('incr', 'old')",
        "if redis.call('exists', 'h') == 0 then redis.call('hset', 'h', 'a', 9, 'b', 9) end",
    ] {
        node.expect(&format!(
            "EVAL `{script}` 0 => -UNSAFE …with SETNX or HSETNX first
            EXISTS k done h => 0
            GET old => \"1\""
        ));
    }
    node.expect(
        "EVAL `return {redis.call('incrby', 'a', 5), redis.call('incrby', 'b', 7)}` 0 => [5, 7]
        SETNX k 1000 => 1
        EVAL `redis.call('setnx', 'k', 1000) redis.call('set', 'done', 1) return redis.call('incr', 'k')` 0 => 1001",
    );
}
