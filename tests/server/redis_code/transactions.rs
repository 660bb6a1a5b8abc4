//! `WATCH`, and what a transaction's reads give.

use super::*;

const TAGS: &str = "[tags.strict]\norder = 'strict'\n[tags.'m:']\nkind = 'family'";

#[test]
fn a_watched_transaction_commits_only_if_its_counters_have_not_moved() {
    let node = Node::run(TAGS);
    let (mut client, mut other) = (node.client(), node.client());
    for name in ["loose", "strict", "m:1"] {
        let mut race = |meanwhile: &str, queued: &str, reply: &str| {
            client.expect(&format!("WATCH {name} => OK"));
            other.expect(meanwhile);
            client.expect(&format!("MULTI => OK\n{queued} => QUEUED\nEXEC => {reply}"));
        };
        race(&format!("SETNX {name} 10 => 1"), &format!("SET {name} 500"), "nil");
        race("", &format!("SET {name} 11"), "[OK]");
        race(&format!("INCR {name} => 12"), &format!("SET {name} 12"), "nil");
        race(&format!("INCR {name} => 13"), &format!("INCR {name}"), "nil");
        race(&format!("INCR {name} => 14"), "INCR unrelated", "nil");
        race("", &format!("SET {name} 3"), "-UNSAFE …it is at 14…");
        race(&format!("GET {name} => \"14\""), &format!("INCRBY {name} 6"), "[20]");
    }
    client.expect("EXISTS unrelated => 0\nWATCH loose => OK\nINCR loose => 21\nMULTI => OK");
    client.send("EXEC\r\nPING\r\n").unwrap();
    let mut bytes = [0; 12];
    std::io::Read::read_exact(&mut client.0, &mut bytes).unwrap();
    assert_eq!(&bytes, b"*-1\r\n+PONG\r\n");
}

#[test]
fn a_watch_ends_as_in_redis() {
    let node = Node::run("");
    for end in
        ["UNWATCH => OK", "MULTI => OK\nDISCARD => OK", "MULTI => OK\nEXEC => []", "RESET => RESET"]
    {
        node.expect(&format!(
            "WATCH t => OK\n{end}\nINCR t => …\nMULTI => OK\nPING => QUEUED\nEXEC => [PONG]"
        ));
    }
    node.expect("MULTI => OK\nWATCH t => -ERR WATCH inside MULTI is not allowed\nEXEC => []");
}

#[test]
fn watching_a_hash_covers_its_fields() {
    let node = Node::run("");
    let mut client = node.client();
    client.expect("WATCH h => OK\nEXISTS h => 0");
    node.expect("HINCRBY h a 1 => 1");
    client.expect(
        r#"MULTI => OK
        HSET h a 1000 => QUEUED
        EXEC => nil
        WATCH h => OK
        HGET h a => "1""#,
    );
    node.expect("HINCRBY h a 1 => 2");
    client.expect(
        r#"MULTI => OK
        HSET h a 2 => QUEUED
        EXEC => nil
        WATCH h => OK
        HGETALL h => ["a", "2"]
        MULTI => OK
        HSET h a 3 b 1 => QUEUED
        EXEC => [1]"#,
    );
    for (before, field) in [("WATCH h => OK", "a"), ("WATCH h => OK\nHGET h c => nil", "c")] {
        client.expect(before);
        node.expect(&format!("HINCRBY h {field} 1 => …"));
        client.expect("MULTI => OK\nHSET h b 7 => QUEUED\nEXEC => nil");
    }
}

#[test]
fn a_watch_that_cannot_be_honoured_fails_its_transaction_too() {
    let node = Node::run("[tags.time]\nkind = 'snowflake'");
    let many = |from: usize| Vec::from_iter((from..from + 600).map(|n| format!("k{n}"))).join(" ");
    node.expect(&format!(
        "WATCH time => -WRONGKIND …
        MULTI => OK
        INCR t => QUEUED
        EXEC => -WRONGKIND …
        WATCH t => OK
        MULTI => OK
        EVAL `return 1` 0 => -UNSUPPORTED …let the script read…
        EXEC => -EXECABORT …
        WATCH {} => OK
        WATCH {} => -LIMIT …
        MULTI => OK
        INCR t => QUEUED
        EXEC => -LIMIT …
        EXISTS t => 0",
        many(0),
        many(600)
    ));
}

#[test]
fn a_user_who_may_draw_may_compare_and_set() {
    Node::run("[users.default]\nnopass = true").expect(
        "SET t 10 => -NOPERM …
        WATCH t => OK
        MULTI => OK
        SET t 10 => QUEUED
        EXEC => [OK]
        WATCH t => OK
        MULTI => OK
        SET t 11 => QUEUED
        EXEC => [OK]
        WATCH t => OK
        MULTI => OK
        SET t 5000000 => QUEUED
        EXEC => -NOPERM …
        INCR t => 12",
    );
}

#[test]
fn a_read_after_a_refused_draw_gives_no_number() {
    Node::run("[tags.t]\nstart = 5\nmax = 5").expect(
        r#"MULTI => OK
        GET t => QUEUED
        INCR t => QUEUED
        GET t => QUEUED
        INCR t => QUEUED
        GET t => QUEUED
        GET other => QUEUED
        EXEC => ["4", 5, "5", -EXHAUSTED …, -EXHAUSTED …, nil]"#,
    );
}

#[test]
fn a_draw_after_a_refused_seed_gives_no_number() {
    Node::run("").expect(
        "MULTI => OK
        SET t 1000 NX EX 100 => QUEUED
        INCR t => QUEUED
        INCR other => QUEUED
        EXEC => [-UNSAFE …ignore_expire…, -UNSAFE …ignore_expire…, 1]
        EXISTS t => 0",
    );
}

#[test]
fn a_transaction_that_reads_and_writes_has_a_limit() {
    let node = Node::run(TAGS);
    for (draws, last) in [(99_999, "\"99999\"]"), (100_000, "previous errors.")] {
        let queued = std::iter::repeat_n("INCR strict", draws).chain(["GET strict", "EXEC"]);
        let replies = node.client().pipeline(["MULTI"].into_iter().chain(queued).map(String::from));
        assert!(replies.last().unwrap().to_string().ends_with(last));
    }
}

#[test]
fn the_replies_that_a_transaction_holds_have_a_limit() {
    let large = "EVAL `return ('x'):rep(500000)` 0";
    let commands = ["MULTI"].into_iter().chain([large; 40]).chain(["EXEC"]);
    let node = Node::run("");
    let reply = node.client().pipeline(commands.map(String::from)).pop().unwrap();
    assert!(reply.to_string().starts_with("-LIMIT this MULTI's replies"));
}
