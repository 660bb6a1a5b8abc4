//! Strict tags, families and serial numbers on one node, as a Redis user meets them.

use std::collections::BTreeSet;

use super::*;

/// The names that a whole scan lists, each of which must come once.
fn scan(client: &mut Client, options: &str) -> BTreeSet<String> {
    let mut cursor = "0".to_owned();
    let mut names = BTreeSet::new();
    loop {
        let mut reply = client.call(&format!("SCAN {cursor} {options}")).items();
        for name in reply.pop().unwrap().items() {
            assert!(names.insert(name.text()), "{name} is listed twice");
        }
        cursor = reply[0].text();
        if cursor == "0" {
            return names;
        }
        assert!(cursor.parse::<u64>().unwrap() < 1 << 53, "JavaScript would round it");
    }
}

/// What every store must answer alike.
pub fn members_are_counters(node: &Node) {
    node.expect(
        r#"TAG CREATE seq:tag start 70 => OK
        TAG CREATE seq: kind family max 1000 => OK
        TAG CREATE seq: kind family max 1000 => OK
        GET seq:42 => nil
        EXISTS seq:42 seq: seq:tag => 2
        TYPE seq:42 => none
        INCR seq:42 => 1
        INCRBY seq:42 10 => 11
        NEXTIDS seq:42 2 => [12, 13]
        NEXTID seq:订单😀 AS STRING => "1"
        MGET seq:42 seq:43 seq: seq:tag => ["13", nil, nil, "69"]
        TYPE seq:42 => string
        SETNX seq:42 500 => 0
        SETNX seq:43 0 => 1
        SET seq:43 9 NX => nil
        GET seq:43 => "0"
        SET seq:42 12 => -UNSAFE tag 'seq:42': it is at 13…
        SET seq:42 13 => OK
        TAG ADVANCE seq:42 5 => OK
        TAG ADVANCE seq:42 998 => OK
        SET seq:42 1001 => -EXHAUSTED …
        INCRBY seq:42 3 => -EXHAUSTED …
        INCRBY seq:42 2 => 1000
        TAG INFO seq:42 => ["name", "seq:42", "family", "seq:", "kind", "family", …"mark", 1001, …]
        INCR seq: => -WRONGKIND …only its members count…
        TAG ALTER seq:42 max 5 => -WRONGKIND …member of the family 'seq:'…
        TAG DROP seq:42 => -WRONGKIND …
        TAG CREATE seq:42 => -UNSAFE …'seq:42' is in use as a member…
        TAG CREATE seq:4 kind family => -UNSAFE …'seq:42' is in use as a member…
        KEYS seq:* => ["seq:", "seq:tag"]
        TAG DROP seq: => OK
        INCR seq:43 => -NOTAG tag 'seq:43': its family 'seq:': it was dropped; TAG CREATE…
        TAG CREATE seq: => OK
        INCR seq:43 => 1"#,
    );
    let mut client = node.client();
    let mut all: BTreeSet<_> = (0..700).map(|n| format!("seq:x{n}")).collect();
    let replies = client.pipeline(all.iter().map(|name| format!("INCR {name}")));
    assert_eq!(replies, vec![Reply::Integer(1); 700]);
    assert_eq!(scan(&mut client, "MATCH seq:x1?0").len(), 10);
    all.extend(["seq:42", "seq:43", "seq:订单😀", "seq:tag"].map(Into::into));
    for count in [1, 64, 1_000_000] {
        assert_eq!(scan(&mut client, &format!("MATCH seq:* COUNT {count}")), all);
    }
    assert_eq!(scan(&mut client, "MATCH se*"), ["seq:", "seq:tag"].map(Into::into).into());
    client.expect("SCAN 4503599627370497 MATCH seq:* => -ERR invalid cursor…");
}

#[test]
fn members_work_as_redis_counters_and_are_no_tags() {
    let mut node = Node::run("[server]\nhttp = '127.0.0.1:0'\n[limits]\ntags = 3");
    members_are_counters(&node);
    assert_eq!(node.get("/api/segment/get/seq:43"), (200, "2".into()));
    for page in ["/metrics", "/status.json"] {
        let text = node.get(page).1;
        assert!(text.contains("\"seq:\"") && !text.contains("seq:4"), "{text}");
    }
    assert!(node.get("/metrics").1.contains("nextid_tag_ids_issued_total{tag=\"seq:\"} 718"));
    node.kill();
    node.start();
    node.expect("INCR seq:43 => 3\nDBSIZE => 2");
}

#[test]
fn users_patterns_and_tokens_go_by_the_members_name() {
    let node = Node::run(&format!(
        "[keys.k]\nsecret = '{KEY}'\n[tags.'seq:']\nkind = 'family'\ntoken = 'aes'\ntoken_key = 'k'
        [users.default]\nnopass = true\nrole = 'admin'\n[users.one]\npassword = 'p'\ntags = ['seq:1*']"
    ));
    let mut client = node.client();
    let [one, two] =
        ["seq:1", "seq:2"].map(|name| client.call(&format!("NEXTID {name} WITHTOKEN")).items());
    assert!(one[0] == two[0] && one[1] != two[1]);
    let token = one[1].text();
    client.expect(&format!(
        "IDENCODE seq:1 1 => \"{token}\"\nIDDECODE seq:1 {token} => 1\nIDDECODE seq:2 {token} => -BADTOKEN …
        AUTH one p => OK\nINCR seq:10 => 1\nINCR seq:2 => -NOPERM …\nMGET seq:1 seq:2 => -NOPERM …
        EXISTS seq:1 seq:2 => 1\nSETNX seq:11 4 => 1\nSET seq:11 9 => -NOPERM …"
    ));
    assert_eq!(
        scan(&mut client, "MATCH seq:*"),
        ["seq:1", "seq:10", "seq:11"].map(Into::into).into()
    );
}

#[test]
fn the_expire_recipe_runs_as_it_is() {
    let node = Node::run("[tags.'order:']\nkind = 'family'\nignore_expire = true\n[tags.plain]");
    let mut connection = redis::Client::open(format!("redis://{}", node.address)).unwrap();
    for (atomic, count) in [(false, 1), (true, 2)] {
        let mut pipe = redis::pipe();
        if atomic {
            pipe.atomic();
        }
        let key = "order:20261226";
        let replies: (u64, u8, i64) =
            pipe.incr(key, 1).expire(key, 86400).ttl(key).query(&mut connection).unwrap();
        assert_eq!(replies, (count, 1, -1));
    }
    node.expect(
        "EXPIRE order:unused 5 => 0
        PTTL order:unused => -2
        PEXPIREAT order:20261226 1 NX => 1
        EXPIREAT order:20261226 1 XX => 0
        PEXPIRE order:20261226 1 NX GT => -ERR NX and XX, GT or LT…
        EXPIRE order:20261226 soon => -ERR value is not an integer…
        INCR order:20261226 => 3
        SET order:new 0 EX 60 NX => OK
        EXPIRE plain 5 => -UNSAFE …period…ignore_expire…
        EXPIRE unknown 5 => -UNSAFE …period…ignore_expire…
        SET plain 5 EX 5 => -UNSAFE …period…ignore_expire…
        TAG ALTER plain ignore_expire true => OK
        SET plain 5 EX 5 => OK
        EXPIRE plain 5 => 1",
    );
}

#[test]
fn serial_numbers_have_their_date_and_format() {
    let node = Node::run("");
    // These periods lie ahead, so the real date plays no part.
    node.expect(
        r#"TAG CREATE so period day timezone Asia/Shanghai format SO{date}-{seq} start 28001226000001 => OK
        NEXTID so => "SO28001226-000001"
        NEXTIDS so 2 => ["SO28001226-000002", "SO28001226-000003"]
        NEXTID so AS INT => 28001226000004
        INCR so => 28001226000005
        GET so => "28001226000005"
        IDINFO so 28001226000005 => ["date", "28001226", "sequence", 5, "formatted", "SO28001226-000005"]
        IDINFO so 5 => -ERR …does not start with a date…
        TAG CREATE shop: kind family period month digits 1 format {seq}/{date} => OK
        SET shop:7 2800128 => -UNSAFE …lies ahead…TAG ADVANCE
        TAG ADVANCE shop:7 2800128 => OK
        NEXTID shop:7 => "9/280012"
        NEXTID shop:7 => -EXHAUSTED …in the period 280012…
        TAG CREATE ticket digits 2 format T{seq} start 9 token plain => OK
        NEXTID ticket WITHTOKEN => ["T09", "9"]
        INCRBY ticket 90 => 99
        NEXTID ticket => "T100""#,
    );
    let today =
        || jiff::Timestamp::now().strftime("%Y%m%d0001").to_string().parse::<u64>().unwrap();
    node.expect("TAG CREATE today period day digits 4 => OK");
    let before = today();
    let id = node.client().id("today");
    let after = today();
    assert!(id == before || id == after, "{id}");
}

#[test]
fn a_format_has_parts_of_the_date_and_the_name_of_the_member() {
    let mut node = Node::run("");
    node.expect(
        r#"TAG CREATE inv period year digits 4 format INV{yy}-{seq} start 20990001 => OK
        NEXTID inv => "INV99-0001"
        TAG CREATE bill period month digits 4 format INV/{yyyy}/{mm}/{seq} start 2800020001 => OK
        NEXTID bill => "INV/2800/02/0001"
        TAG CREATE shop: kind family period day digits 4 format SH{member}-{yy}{mm}{dd}-{seq} start 209912310007 => OK
        NEXTID shop:042 => "SH042-991231-0007"
        NEXTIDS shop:43 2 => ["SH43-991231-0007", "SH43-991231-0008"]
        NEXTID shop:{seq} => "SH{seq}-991231-0007"
        NEXTID shop:042 AS INT => 209912310008
        TAG CREATE desk: kind family token plain => OK
        TAG ALTER desk: digits 1 format {seq}/{member} => OK
        NEXTID desk:北 WITHTOKEN => ["1/北", "1"]
        MULTI => OK
        NEXTID desk:a => QUEUED
        NEXTID desk:b => QUEUED
        EXEC => ["1/a", "1/b"]"#,
    );
    let replies = node.client().pipeline(["a", "a", "b"].map(|it| format!("NEXTID desk:{it}")));
    assert_eq!(Reply::List(replies).to_string(), r#"["2/a", "3/a", "2/b"]"#);
    node.stop();
    node.start();
    node.expect(r#"NEXTID shop:042 => "SH042-991231-0009""#);
}

#[test]
fn idinfo_takes_a_tags_own_text_before_a_number() {
    Node::run("").expect(
        r#"TAG CREATE shop: kind family period day digits 4 format SH{member}-{yy}{mm}{dd}-{seq} => OK
        IDINFO shop:042 SH042-261231-0007 => ["date", "20261231", "sequence", 7, "formatted", "SH042-261231-0007"]
        IDINFO shop:042 202612310007 => ["date", "20261231", "sequence", 7, "formatted", "SH042-261231-0007"]
        IDINFO shop:043 SH042-261231-0007 => -ERR …does not fit its format, SH{member}-…: expected "043" at byte 3
        IDINFO shop:042 SH042-260230-0007 => -ERR …20260230 is no date…
        IDINFO shop:042 SH042-261231-7 => -ERR …expected a 4-digit {seq} at byte 14
        IDINFO shop: SH042-261231-0007 => -WRONGKIND …add to its name
        IDINFO shop: 202612310007 => ["date", "20261231", "sequence", 7]
        TAG CREATE digits period year digits 4 format {seq}{yyyy} => OK
        IDINFO digits 20252026 => ["date", "2026", "sequence", 2025, "formatted", "20252026"]
        IDINFO digits 20260001 => ["date", "2026", "sequence", 1, "formatted", "00012026"]
        TAG CREATE ticket digits 2 format T{seq} => OK
        IDINFO ticket T100 => ["sequence", 100, "formatted", "T100"]
        IDINFO ticket T99999999999999999999 => -ERR …too large for an ID
        TAG CREATE bare period year => OK
        IDINFO bare T1 => -ERR …not an integer…"#,
    );
}

#[test]
fn bad_settings_are_refused_with_their_cause() {
    let node = Node::run("[tags.'so:*']");
    assert!(
        node.log().contains("star in its name") && node.log().contains("family"),
        "{}",
        node.log()
    );
    node.expect(
        "TAG CREATE t period day timezone Asia/Beijing => -ERR …timezone: \"Asia/Beijing\" is no known zone…
        TAG CREATE t period day timezone localtime => -ERR …no known zone…
        TAG CREATE t period day timezone ../../etc/passwd => -ERR …no known zone…
        TAG CREATE t timezone UTC => -ERR …needs a period
        TAG CREATE t period week => -ERR …day, month, year
        TAG CREATE t format SO => -ERR …expected {seq} once…
        TAG CREATE t format {year}{seq} => -ERR …no braces but…
        TAG CREATE t format {yyyy}{seq} => -ERR …{yyyy} needs a period
        TAG CREATE t period day format {yy}{mm}{seq} => -ERR …and {mm} and {dd}, or its texts would repeat
        TAG CREATE t period year format {yy}{mm}{seq} => -ERR …{mm} is finer than the period…
        TAG CREATE t format {member}-{seq} => -ERR …{member} needs kind family
        TAG CREATE t kind family format {member}{seq} => -ERR …put a non-digit between…
        TAG CREATE t format {date}{seq} => -ERR …{date} needs a period
        TAG CREATE t period day format {seq} => -ERR …needs {date}…
        TAG CREATE t period day digits 12 => -ERR …at most 11…
        TAG CREATE t digits 4 => -ERR …needs a period or a format
        TAG CREATE t period day max 5 => -ERR …digits sets its size
        TAG CREATE t period day start 1000 => -ERR …start: 1000 does not start with a date…
        TAG CREATE t period day order loose => -ERR …always strict
        TAG CREATE t kind family step 5 => -ERR …does not apply to a family…
        TAG CREATE t kind snowflake order strict => -ERR …does not apply to a snowflake…
        TAG CREATE t:* kind family => -ERR …leave out the *
        TAG CREATE t => OK
        TAG ALTER t period day => -UNSAFE …its period is none for good…
        TAG ALTER t kind family => -UNSAFE …for good…
        TAG CREATE wide period day digits 9 => OK
        INCR wide => -UNSAFE …JavaScript…
        TAG ALTER wide timezone Asia/Tokyo => -UNSAFE …its timezone is UTC for good…",
    );
    let striped = Node::new("[store]\nstripe = '0/2'\n[tags.t]\norder = 'strict'");
    assert!(striped.tool(&["check"]).unwrap_err().contains("stripes have no common order"));
}

#[test]
fn kills_under_load_skip_only_what_was_in_flight() {
    let mut node =
        Node::run(&on_a_fixed_port("[tags.t]\norder = 'strict'\n[tags.'seq:']\nkind = 'family'"));
    let loads = ["t", "seq:1"].map(|name| Load::start(node.address, name, None, &Arc::default()));
    for _ in 0..5 {
        loads.iter().for_each(|load| load.await_more(1000));
        node.kill();
        node.start();
    }
    for history in loads.map(|load| load.history.clone()) {
        assert!(history.check_dense(5000) <= 5 * 40, "each kill meets at most 40 IDs in flight");
    }
}

#[test]
fn a_clean_stop_leaves_no_write_ahead_log_and_a_kill_leaves_one_that_is_needed() {
    let mut node = Node::run("[tags.t]\norder = 'strict'\n[tags.'seq:']\nkind = 'family'");
    node.expect("INCR t => 1\nINCR t => 2\nINCR seq:1 => 1");
    let (log, earlier) = (node.path("data/wal"), node.path("earlier"));
    assert!(log.exists());
    node.stop();
    assert!(!log.exists());
    node.start();
    node.expect("INCR t => 3\nINCR seq:1 => 2");
    std::fs::copy(&log, &earlier).unwrap();
    node.expect("INCRBY t 50000 => 50003");
    node.kill();
    std::fs::copy(&earlier, &log).unwrap();
    assert!(node.try_start().unwrap_err().contains("its wal file is from an earlier time"));
    // The skip need not cover what only the log had.
    std::fs::remove_file(&log).unwrap();
    std::fs::remove_file(node.path("data/witness")).unwrap();
    node.tool(&["repair", "--skip", "0"]).unwrap();
    node.start();
    assert!(node.client().id("t") > 50_003 && node.client().id("seq:1") > 2);
}

/// `TZDIR` stands for a system that ships the old names of zones apart.
#[test]
fn a_zone_that_the_system_lacks_is_taken_from_the_program() {
    let mut node = Node::run("");
    node.expect("TAG CREATE old period day timezone Asia/Calcutta start 28001226000001 => OK");
    std::fs::create_dir(node.path("zones")).unwrap();
    // The shortest file of version 1: a header, one type of time with no offset, and its name.
    let counts = [0, 0, 0, 0, 1, 4].map(u32::to_be_bytes).concat();
    let file = [&b"TZif"[..], &[0; 16], &counts, &[0; 6], b"UTC\0"].concat();
    std::fs::write(node.path("zones/OnlyHere"), file).unwrap();
    node.variables.push(("TZDIR".into(), node.path("zones").display().to_string()));
    node.restart();
    node.expect(
        "TAG CREATE here period day timezone OnlyHere => OK
        TAG CREATE new period day timezone US/Eastern => OK
        NEXTID old => 28001226000001",
    );
}
