//! Names that were made after the backup, and that clients go on asking for.

use super::*;

/// A node on a backup that was taken before these commands.
fn restored_to_before(commands: &str) -> Node {
    restored_to_between("", commands)
}

fn restored_to_between(kept: &str, lost: &str) -> Node {
    let mut node = Node::run("");
    node.expect(kept);
    node.tool(&["backup", "--to", "backup"]).unwrap();
    node.expect(lost);
    node.stop();
    shell(&node, "rm -r data; mv backup data");
    node.start();
    node
}

#[test]
fn a_request_in_doubt_leaves_a_forgotten_name_to_be_created_as_it_was() {
    let create = "TAG CREATE time kind snowflake => OK
        TAG CREATE ticket period day digits 4 => OK
        TAG CREATE chat: kind family => OK";
    let node = restored_to_before(create);
    for name in ["time", "ticket", "chat:1"] {
        node.expect(&format!(
            "NEXTID {name} => -UNSAFE …in doubt…
            INCRBY {name} 5 => -UNSAFE …in doubt…
            SET {name} 0 => -UNSAFE …in doubt…
            SETNX {name} 0 => -UNSAFE …in doubt…
            SETNX {name} 1 => -UNSAFE …in doubt…
            EVAL `return redis.call('incr', KEYS[1])` 1 {name} => -UNSAFE …in doubt…
            EVAL `return redis.call('incrby', KEYS[1], 5)` 1 {name} => -UNSAFE …in doubt…"
        ));
    }
    node.expect("TAG LIST => []\nTAG SKIP * 500 => […]");
    node.expect(create);
    node.expect("INCR chat:1 => 501\nTAG LIST => [\"chat:\", \"ticket\", \"time\"]");
}

#[test]
fn code_that_seeds_a_missing_counter_with_set_goes_on_and_repeats_no_id() {
    let node = restored_to_before("");
    node.expect("TAG SKIP * 1000 => […]\nTAG CREATE chat: kind family => OK");
    node.expect("TAG CREATE blank0 => OK\nTAG CREATE blank1 => OK");
    for (name, next) in [("plain", 1002), ("blank", 1001), ("chat:", 1001), ("hash#", 1002)] {
        let last = next - 1;
        node.expect(&format!(
            "EXISTS {name}0 => 0
            SET {name}0 0 => OK
            INCR {name}0 => 1001
            EXISTS {name}1 => 0
            SET {name}1 1 => -UNSAFE …it is at {last}…
            EXISTS {name}1 => 1
            INCR {name}1 => {next}"
        ));
    }
    node.expect(
        "MULTI => OK
        SET other 1 => QUEUED
        GET other => QUEUED
        EXEC => [-UNSAFE …, -UNSAFE …]",
    );
}

#[test]
fn an_import_puts_a_forgotten_counter_back_without_a_gap() {
    restored_to_before("INCRBY order 100 => 100").expect(
        "TAG IMPORT order 100 => […]
        INCR order => -UNSAFE …in doubt…
        TAG SKIP * 0 => […]
        INCR order => 101",
    );
}

#[test]
fn a_tag_that_is_created_again_with_its_old_start_repeats_no_id() {
    let node = restored_to_before(
        "TAG CREATE early start 5000 => OK
        TAG CREATE late start 5000 => OK
        INCRBY early 60 => 5059
        INCRBY late 60 => 5059",
    );
    node.expect(
        "TAG CREATE early start 5000 => OK
        INCR early => -UNSAFE …in doubt…
        TAG SKIP * 1000 => […]
        INCR early => 6000
        TAG CREATE late start 5000 => OK
        INCR late => 6000",
    );
}

#[test]
fn only_force_starts_a_new_tag_below_its_skips() {
    restored_to_before("").expect(
        "TAG CREATE early start 7 FORCE => OK
        INCR early => 7
        TAG SKIP * 1000 => […]
        TAG CREATE late FORCE => -ERR tag 'late': FORCE needs a start
        TAG CREATE late FORCE start 7 => -ERR wrong number of arguments…
        TAG CREATE late start 7 force => OK
        INCR late => 7
        TAG CREATE named start 7 description FORCE => OK
        INCR named => 1007",
    );
}

#[test]
fn no_list_in_doubt_shows_a_forgotten_member_as_absent() {
    let node = restored_to_between("TAG CREATE h# kind family => OK", "HINCRBY h a 2 => 2");
    node.expect(
        "EXISTS h => -UNSAFE …in doubt…
        HGETALL h => -UNSAFE …in doubt…
        SCAN 0 MATCH h#* => -UNSAFE …in doubt…
        TAG SKIP * 1000 => […]
        EXISTS h => 0
        HSET h a 1 => -UNSAFE …it is at 1000…",
    );
}

#[test]
fn an_advance_that_is_sent_again_ends_no_doubt() {
    let script = "TAG CREATE big => OK
        TAG ADVANCE big 5000 => OK
        TAG CREATE small max 9999 => OK
        TAG ADVANCE small 5000 => OK";
    let node = restored_to_before(&format!("{script}\nINCR big => 5001\nINCR small => 5001"));
    node.expect(script);
    node.expect("INCR big => -UNSAFE …in doubt…\nTAG SKIP * 100000 => […]");
    node.expect(script);
    node.expect(
        "INCR big => 105001
        INCR small => -UNSAFE …would use up this tag…<id> FORCE…
        TAG ADVANCE small 5001 NOW => -ERR syntax error…
        TAG ADVANCE small 5001 FORCE => OK
        INCR small => 5002",
    );
}
