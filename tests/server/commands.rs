//! What each command answers.

use super::*;

#[test]
fn draws_ids() {
    Node::run("").expect(
        r#"
        GET order => nil
        NEXTID order => 1
        NEXTIDS order 3 => [2, 3, 4]
        nextid order as string => "5"
        NEXTIDS order 2 AS STRING => ["6", "7"]
        INCR order => 8
        INCRBY order 1 => 9
        INCRBY order 5000 => 5009
        GET order => "5009"
        NEXTID Order => 1
        NEXTID 订单 => 1
        "#,
    );
}

#[test]
fn bad_input_gets_its_error_and_consumes_nothing() {
    let node = Node::run("");
    node.expect(&format!(
        r#"
        NEXTID t => 1
        NEXTID => -ERR wrong number of arguments for 'nextid' command
        NEXTID t AS => -ERR syntax error
        NEXTID t AS FLOAT => -ERR syntax error
        NEXTID t WITHTOKENS => -ERR syntax error
        NEXTID t WITHTOKEN => -WRONGKIND tag 't': it has no tokens…
        NEXTID new WITHTOKEN => -NOTAG tag 'new'…
        NEXTIDS new 0 => -ERR value is out of range, must be positive
        NEXTIDS t 1.5 => -ERR value is not an integer or out of range
        NEXTIDS t 1000001 => -LIMIT tag 't': …1000000…
        INCRBY t 1000001 => -LIMIT …
        INCRBY t 0 => -UNSAFE tag 't'…
        INCRBY t -1 => -UNSAFE …
        DECR t => -UNSAFE tag 't'…
        DECRBY t 1 => -UNSAFE …
        DEL t => -UNSAFE …
        EXPIRE t 1 => -UNSAFE …
        SET t 5 EX 1 => -UNSAFE …
        FLUSHALL => -UNSAFE …
        FLUSHDB => -UNSAFE …
        NEXTID {long}é => -LIMIT …128 characters…
        NEXTID a{bell}b => -LIMIT tag 'a\u{{7}}b'…
        NEXTID {long} => 1
        IDINFO t 1 => -WRONGKIND …
        SLOWLOG GET => -ERR unknown command 'SLOWLOG'…
        EXISTS new => 0
        NEXTID t => 2
        "#,
        long = "é".repeat(128),
        bell = '\x07',
    ));
    let mut client = node.client();
    client.send(b"NEXTID \"\"\r\nNEXTID \"\\xff\"\r\n\"a\\r\\n+OK\"\r\nPING\r\n").unwrap();
    let replies: Vec<_> = client
        .read_many(4)
        .unwrap()
        .iter()
        .map(|reply| reply.to_string()[..4].to_owned())
        .collect();
    assert_eq!(replies, ["-LIM", "-LIM", "-ERR", "PONG"]);
}

#[test]
fn set_only_raises() {
    Node::run("").expect(
        r#"
        SET a 100 => OK
        GET a => "100"
        NEXTID a => 101
        SET a 100 => -UNSAFE tag 'a': it is at 101…
        SET a 101 => OK
        SET a 150 => OK
        NEXTID a => 151
        SET a 5 NX => nil
        SETNX a 9999 => 0
        NEXTID a => 152
        SETNX b 0 => 1
        NEXTID b => 1
        SET c 7 NX => OK
        NEXTID c => 8
        SET a -1 => -UNSAFE …
        SET a x => -WRONGKIND …only an integer…
        SET a 9007199254740945 => -EXHAUSTED …
        SET d 9223372036854775807 => -EXHAUSTED …an ID is at most…
        SET d 9223372036854775805 => OK
        NEXTID d => "9223372036854775806"
        NEXTID d => -EXHAUSTED …
        GET d => "9223372036854775806"
        "#,
    );
}

#[test]
fn tags_are_created_altered_advanced_and_dropped() {
    let mut node = Node::run("");
    node.expect(
        r#"
        TAG CREATE t start 1000 step 10 => OK
        TAG CREATE t STEP 10 start 1000 reserve_for 10000ms => OK
        TAG CREATE t start 1000 => -ERR tag 't': it exists with other settings…
        TAG CREATE t kind snowflake => -UNSAFE tag 't': its kind is segment for good…
        TAG CREATE u colour red => -ERR tag 'u': unknown setting 'colour'…
        TAG CREATE u step => -ERR wrong number of arguments for 'tag|create' command
        TAG CREATE u step 5 max_step 4 => -ERR …above max_step…
        TAG CREATE u step 1 step 2 => -ERR …given twice
        TAG CREATE u start 10 max 9 => -ERR …above its max…
        TAG CREATE u reserve_for 10 => -ERR …with its unit…
        TAG CREATE u reserve_for 18446744073709551615s1000ms => -ERR …with its unit…
        TAG CREATE u reserve_for -1s => -ERR …with its unit…
        TAG CREATE u reserve_for 400d => -ERR …up to a year
        TAG ALTER u step 5 => -NOTAG …
        NEXTID t => 1000
        TAG ALTER t start 2000 reply string description orders => OK
        NEXTID t => "2000"
        INCR t => 2001
        NEXTID t AS INT => 2002
        TAG ALTER t start 5 => OK
        TAG ADVANCE t 7 => OK
        NEXTID t => "2003"
        TAG ADVANCE t 2999 => OK
        NEXTID t => "3000"
        TAG ALTER t kind snowflake => -UNSAFE …
        TAG INFO t => ["name", "t", "kind", "segment", …"description", "orders", …"mark", "3…", "issued", 6, …]
        TAG CREATE zero start 0 => OK
        GET zero => "-1"
        NEXTID zero => 0
        TAG LIST => ["t", "zero"]
        TAG LIST z* => ["zero"]
        TAG HELP => [TAG CREATE tag [setting value]... [FORCE], …]
        TAG DROP t => OK
        NEXTID t => -NOTAG tag 't': it was dropped…
        SETNX t 0 => -NOTAG …
        GET t => nil
        DBSIZE => 1
        "#,
    );
    node.restart();
    node.expect(
        "NEXTID t => -NOTAG …
        TAG CREATE t kind snowflake => -UNSAFE …
        TAG CREATE t => OK
        NEXTID t => 3001",
    );
}

#[test]
fn max_ends_a_tag_without_losing_its_last_ids() {
    Node::run("").expect(
        r#"
        TAG CREATE t max 10 step 3 max_step 3 => OK
        NEXTIDS t 7 => [1, 2, 3, 4, 5, 6, 7]
        NEXTIDS t 4 => -EXHAUSTED tag 't'…
        TAG ALTER t max 5 => -ERR …already issued…
        TAG ALTER t max 8 => OK
        NEXTIDS t 2 => -EXHAUSTED …
        NEXTID t => 8
        NEXTID t => -EXHAUSTED …
        TAG ALTER t max 20 => OK
        NEXTIDS t 3 => [9, 10, 11]
        "#,
    );
}

#[test]
fn wide_tags_never_reach_javascript_as_integers_by_surprise() {
    Node::run("").expect(
        r#"
        TAG CREATE edge start 9007199254740944 => OK
        NEXTID edge => 9007199254740944
        NEXTID edge => -EXHAUSTED …
        TAG ALTER edge max 9007199254740999 => -UNSAFE …set reply…
        TAG ALTER edge max 9007199254740999 reply string => OK
        NEXTID edge => "9007199254740945"
        INCR edge => -UNSAFE …wide_incr…
        INCRBY edge 2 => -UNSAFE …
        TAG ALTER edge wide_incr true => OK
        INCR edge => 9007199254740946
        TAG CREATE small max 9223372036854775806 => OK
        NEXTID small => "1"
        TAG ALTER small max 100 => OK
        NEXTID small => "2"
        TAG CREATE high start 999999999999999999 => OK
        NEXTIDS high 2 AS INT => [999999999999999999, 1000000000000000000]
        "#,
    );
}

#[test]
fn tags_look_like_keys() {
    let node = Node::run("[server]\nauto_create = ['k*']");
    let mut client = node.client();
    for n in 0..25 {
        assert_eq!(client.id(&format!("k{n}")), 1);
    }
    client.expect(
        r#"
        NEXTID other => -NOTAG …
        EXISTS k1 k1 other => 2
        TYPE k1 => string
        TYPE other => none
        KEYS k2? => ["k20", "k21", "k22", "k23", "k24"]
        DBSIZE => 25
        SCAN 0 MATCH k[12] => ["10", ["k1", "k2"]]
        SCAN 20 COUNT 5 MATCH *4 => ["0", ["k24"]]
        SCAN 0 COUNT 100 TYPE list => ["0", []]
        SCAN 18446744073709551615 => ["0", []]
        INFO keyspace => "…db0:keys=25,…"
        "#,
    );
}

#[test]
fn info_reports_real_figures() {
    let mut node = Node::run("");
    let (mut client, mut other) = (node.client(), node.client());
    other.send(request("NEXTID t").repeat(100) + "NOPE\r\n").unwrap();
    other.read_many(101).unwrap();
    assert_eq!(client.info("total_commands_processed"), 102);
    assert_eq!([client.info("connected_clients"), client.info("total_error_replies")], [2, 1]);
    assert_eq!(client.info("process_id"), u64::from(node.process().id()));
    assert!((1 << 20..1 << 30).contains(&client.info("used_memory")));
    other.expect("CLIENT SETNAME worker => OK\nCLIENT SETINFO LIB-NAME mine => OK");
    client.expect("CLIENT LIST => …name=worker …lib-name=mine…\nCLIENT LIST => \"id=1 …id=2 …");
    assert_eq!(client.info("blocked_clients"), 0);
    drop(other);
    until("it has left", || client.info("connected_clients") == 1);
    assert_eq!(client.info("total_connections_received"), 2);
}

#[test]
fn each_node_names_itself_master_until_it_drains() {
    let mut node = Node::run("[server]\nshutdown_delay = '1h'\n[sentinel]\npeers = ['b:1']");
    let mut client = node.client();
    client.expect(&format!(
        r#"
        SENTINEL GET-MASTER-ADDR-BY-NAME nextid => ["127.0.0.1", "{port}"]
        SENTINEL GET-MASTER-ADDR-BY-NAME other => nil
        SENTINEL MASTERS => [["name", "nextid", "ip", "127.0.0.1", "port", "{port}", "flags", "master", …]]
        SENTINEL SENTINELS nextid => [["name", "b:1", "ip", "b", "port", "1", "flags", "sentinel"]]
        SENTINEL REPLICAS nextid => []
        SENTINEL SLAVES other => -ERR No such master with that name
        ROLE => ["master", 0, []]
        "#,
        port = node.address.port()
    ));
    node.process().signal(Signal::TERM);
    until("it stops naming itself", || {
        client.call("SENTINEL GET-MASTER-ADDR-BY-NAME nextid") == Reply::Null
    });
    client.expect("SENTINEL MASTERS => []\nNEXTID t => 1");
    node.stop();
}
