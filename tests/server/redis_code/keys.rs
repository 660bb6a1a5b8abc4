//! Seeding a counter, hashes, expiries, and the words of refusals.

use super::*;

pub const DECLARED: &str =
    "[tags.short]\n[tags.ordered]\norder = 'strict'\n[tags.begun]\nstart = 70";

/// The nodes have [`DECLARED`], and may be the same.
pub fn blank_tags_look_absent(node: &Node, other: &Node) {
    node.expect("TAG CREATE made => OK\nTAG CREATE made_strict order strict => OK");
    for name in ["short", "ordered", "made", "made_strict"] {
        let absent = format!(
            "GET {name} => nil\nMGET {name} => [nil]\nEXISTS {name} => 0\nTYPE {name} => none\nTTL {name} => -2"
        );
        node.expect(&absent);
        other.expect(&absent);
        node.expect(&format!("SETNX {name} 1599647941 => 1"));
        other.expect(&format!("SET {name} 5 NX => nil"));
        // Each node reserves for a declared loose tag as soon as that has a value.
        let lowest = [node, other].map(|node| node.client().id(name)).into_iter().min();
        assert_eq!(lowest, Some(1599647942), "{name}");
    }
    node.expect(
        r#"SETNX begun 500 => 0
        TAG CREATE drawn => OK
        TAG CREATE zero => OK
        TAG CREATE late => OK
        TAG CREATE back => OK"#,
    );
    other.expect("EXISTS drawn zero late back => 0");
    node.expect(
        r#"INCR drawn => 1
        SET zero 0 => OK
        TAG ALTER late start 9 => OK
        TAG DROP back => OK
        TAG CREATE back => OK"#,
    );
    other.expect(
        r#"SETNX drawn 9000000 => 0
        MGET zero late => ["0", "8"]
        SETNX zero 7 => 0"#,
    );
    node.expect("SETNX back 7 => 1");
}

/// The nodes may be the same.
pub fn fields_are_counters(node: &Node, other: &Node) {
    node.expect("TAG CREATE shops# kind family ignore_expire true => OK\nTAG CREATE day: kind family ignore_expire true => OK");
    for key in ["shops", "day:1", "plain"] {
        let script = r#"EXISTS K => 0
            HGETALL K => []
            HSETNX K b 40 => 1
            HSETNX K b 90 => 0
            HSET K a 5 b 50 => 1
            HMSET K a 6 => OK
            HSET K a 2 => -UNSAFE tag 'K#a': it is at 6…
            HSET K a 7 b => -ERR wrong number of arguments for 'hset' command
            HSET K name Ada => -WRONGKIND …only an integer…
            HDEL K a => -UNSAFE …"#;
        node.expect(
            &script.replace(" K ", &format!(" {key} ")).replace("'K#", &format!("'{key}#")),
        );
        let script = r#"HGETALL K => ["a", "6", "b", "50"]
            HINCRBY K a 1 => 7
            INCR K#a => 8
            HINCRBY K b 10 => 60
            HINCRBY K b -1 => -UNSAFE …
            HGET K b => "60"
            HMGET K b c a => ["60", nil, "8"]
            HEXISTS K a => 1
            HEXISTS K c => 0
            EXISTS K nothing => 1
            TYPE K => hash
            TTL K => -1"#;
        other.expect(
            &script.replace(" K ", &format!(" {key} ")).replace(" K#", &format!(" {key}#")),
        );
    }
    other.expect(
        r#"EXPIRE shops 60 => 1
        EXPIRE day:1 60 => 1
        EXPIRE plain 60 => -UNSAFE …ignore_expire…
        HINCRBY day:10 z 1 => 1
        HGETALL day:1 => ["a", "8", "b", "60"]
        TAG CREATE plain#blank => OK
        TAG DROP plain#a => OK
        HGETALL plain => ["b", "60"]"#,
    );
}

#[test]
fn a_tag_without_a_value_looks_absent_however_it_was_made() {
    let mut node = Node::run(&format!("{DECLARED}\n[tags.idle]"));
    blank_tags_look_absent(&node, &node);
    node.kill();
    node.start();
    node.expect(
        "EXISTS drawn zero short => 3\nGET idle => nil\nSETNX idle 41 => 1\nINCR idle => 42",
    );
}

#[test]
fn hashes_hold_counters() {
    let node = Node::run("");
    fields_are_counters(&node, &node);
    let mut client = node.client();
    let commands = ["HINCRBY new f 1", "GET new#f", "TYPE new", "INCR new#f", "HGET new f"];
    let replies = Reply::List(client.pipeline(commands.map(String::from)));
    assert_eq!(replies.to_string(), r#"[1, "1", hash, 2, "2"]"#);
    for (question, absent) in [("EXISTS", "0"), ("TYPE", "none")] {
        let key = format!("day:{question}");
        let replies = client.pipeline([format!("{question} {key}"), format!("HINCRBY {key} f 1")]);
        assert_eq!(replies[0].to_string(), absent);
    }
    client.pipeline((0..10_001).map(|field| format!("HINCRBY shops n{field} 1")));
    client.expect("HGETALL shops => -LIMIT …use HMGET…");
}

#[test]
fn a_user_needs_the_pattern_of_a_field() {
    let node = Node::run(
        "[users.default]\nnopass = true\ntags = ['shops#*', 'mine']\n[tags.'shops#']\nkind = 'family'",
    );
    node.expect(
        r#"HINCRBY shops a 1 => 1
        HGETALL shops => ["a", "1"]
        EXISTS shops => 1
        WATCH shops => OK
        UNWATCH => OK
        HSET shops a 5 => -NOPERM …
        INCR shops => -NOPERM …
        HINCRBY mine a 1 => -NOPERM …'mine#a'…
        HGETALL mine => -NOPERM …"#,
    );
}

#[test]
fn an_expiry_is_ignored_only_where_the_tag_says_so() {
    Node::run("[tags.kept]\nignore_expire = true").expect(
        r#"SETEX kept 60 10 => OK
        PSETEX kept 60000 20 => OK
        SETEX kept 60 5 => -UNSAFE …it is at 20…
        SET kept 21 KEEPTTL => OK
        PERSIST kept => 0
        INCR kept => 22
        SETEX other 60 10 => -UNSAFE …ignore_expire…
        EXISTS other => 0"#,
    );
}

#[test]
fn a_refusal_that_could_be_taken_for_zero_is_no_err_and_names_what_works() {
    let node = Node::run("[tags.daily]\nperiod = 'day'");
    node.expect(
        "INCRBYFLOAT t 1 => -UNSUPPORTED …use INCRBY…
        rpush t x => -UNSUPPORTED nextid has no RPUSH…use INCR…
        MSETNX t 1 => -UNSUPPORTED …SETNX…
        FCALL f 0 => -UNSUPPORTED …EVAL…
        SET t 1 GET => -UNSUPPORTED …WATCH…
        SETNX t i:5; => -WRONGKIND …serializer…
        SETNX t 9223372036854775807 => -EXHAUSTED …
        SETNX daily 5 => -UNSAFE …does not start with a date…
        INCRBY t 9999999 => -LIMIT …limits.batch…SET
        SLOWLOG GET => -ERR unknown command…",
    );
    let mut client = node.client();
    client.send(b"*2\r\n$4\r\nINCR\r\n$8\r\n\xac\xed\x00\x05t\x00\x01k\r\n").unwrap();
    let reply = client.read().unwrap().to_string();
    assert!(reply.starts_with("-LIMIT") && reply.ends_with("StringRedisTemplate"), "{reply}");
}
