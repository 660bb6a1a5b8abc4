//! A store of each format opens whole. tests/fixtures/README.md says how each was made.

use std::fs;

use super::*;
use crate::common::copy_fixture;

fn with_fixture(name: &str) -> Node {
    let second = "ab".repeat(32);
    let keys = format!("[keys.main]\nsecret = '{KEY}'\n[keys.second]\nsecret = '{second}'");
    let node = Node::new(&keys);
    copy_fixture(name, &node.path("data"));
    node
}

#[test]
fn a_store_of_format_1_opens_whole() {
    let mut node = with_fixture("format-1");
    node.start();
    node.expect(
        r#"
        TAG LIST => ["message", "order", "short", "wide", "订单"]
        NEXTID order WITHTOKEN => [123456789, "7334GRzU3qBauwzi0MAbdF"]
        NEXTID 订单 => 28
        NEXTID wide => "9007199254740993"
        TAG INFO short => […"description", "six digits", "max", "999999", "step", "5", …"token", "ff1", …]
        TAG ALTER short max 1000000 => -UNSAFE …6 digits…
        NEXTID message => "…"
        TAG INFO message => […"epoch", "2010-11-04T01:42:54.657Z", …"on_rollback", "spare_worker", …"worker", 51…]
        NEXTID gone => -NOTAG …dropped…
        TAG CREATE gone => OK
        NEXTID gone => 43
        "#,
    );
}

#[test]
fn a_store_of_format_2_opens_whole() {
    let mut node = with_fixture("format-2");
    node.start();
    node.expect(
        r#"
        TAG LIST => ["chat:", "day", "invoice", "left", "message", "order", "shop:", "unused"]
        NEXTID order WITHTOKEN => [1002, "7XliaOhzFyzOdMGg1JVO1f"]
        IDENCODE order 5000 => "3ssOzb3NjQ5l4Qo7q6zzSI"
        TAG INFO order => […"failover_skip", "5", …"token_key", "second", …]
        NEXTID invoice => "INV-00001012"
        INCR chat:old => 1029
        INCR chat:新 => 1031
        INCR chat:new => 1001
        EXPIRE chat:old 5 => 1
        NEXTID shop:1 => "28000101-001042"
        TAG INFO shop: => […"timezone", "Asia/Shanghai", …]
        INCR day => 28000101001052
        TAG PURGE gone => -UNSAFE …may have issued IDs…
        TAG CREATE gone => OK
        NEXTID gone => 1043
        TAG CREATE typo kind snowflake => OK
        TAG DROP unused => OK
        TAG PURGE unused => OK
        NEXTID far => -UNSAFE …lives in the store with the id f22071955a5eb0e2…
        NEXTID left => -UNSAFE …a migration has closed it…5ea08bc861092fdb…
        NEXTID new => 1001
        "#,
    );
    assert!(node.client().id("message") > 2_138_018_903_257_778_130);
}

#[test]
fn a_store_of_format_3_opens_whole() {
    let mut node = with_fixture("format-3");
    let listed = node.tool(&["tags"]).unwrap();
    for loss in [
        "for new names only, failover_skip 100, nothing lost.",
        "skip 10 for chat:*, skip 20 for sale:*, skip 1000 for *.",
    ] {
        assert!(listed.contains(loss), "{listed}");
    }
    let report = node.tool(&["repair", "--skip", "0"]).unwrap_err();
    assert!(report.contains("Still in doubt: 1 tag."), "{report}");
    node.start();
    node.expect(
        r#"
        TAG LIST => ["blank", "came", "chat:", "invoice", "left", "message", "order", "sale:", "shops#", "short", "tiny", "unused", "wide"]
        NEXTID came => 3103
        NEXTID order => 1002
        IDENCODE order 1 => "4izmDOIaQGcVhurOW7ngij"
        IDENCODE order 5000 => "3ssOzb3NjQ5l4Qo7q6zzSI"
        TAG INFO order => […"description", "primary keys", "failover_skip", "5", …"token_key", "second", …]
        NEXTID short => 1001
        TAG INFO short => […"reserve_for", "1m", …"max", "999999", "step", "5", "max_step", "50", …"token", "ff1", …"decimal", …]
        INCR wide => 9007199254741992
        NEXTID wide => 9007199254741993
        TAG INFO message => […"epoch", "2025-01-01T00:00:00.000Z", …"workers", "512-1023", "on_rollback", "wait", "max_wait", "2s", "max_borrow", "3s", …]
        NEXTID invoice => "INV-00001012"
        INCR chat:old => 39
        INCR chat:新 => 41
        INCR chat:new => 11
        EXPIRE chat:old 5 => 1
        HINCRBY shops 42 1 => 1052
        NEXTID sale:042 => "SH042-28000101-0062"
        TAG INFO sale: => […"timezone", "Asia/Shanghai", …]
        NEXTID tiny => -UNSAFE …the skip of 1000 would use up this tag…
        TAG ADVANCE tiny 7 FORCE => OK
        NEXTID tiny => 8
        GET blank => nil
        NEXTID blank => 1101
        NEXTID unused => 500
        TAG CREATE gone => OK
        NEXTID gone => 1043
        TAG CREATE typo kind snowflake => OK
        NEXTID far => -UNSAFE …lives in the store with the id 268879983f74b9a9…
        NEXTID left => -UNSAFE …a migration has closed it…33da0cbd19c5fdae…
        NEXTID new => 1101
        "#,
    );
    assert!(node.client().id("message") > 265_804_431_893_725_184);
}

#[test]
fn a_later_format_is_refused_untouched() {
    use sha2::Digest;
    let mut node = Node::run("");
    node.stop();
    let witness = fs::read_to_string(node.path("data/witness")).unwrap();
    let later = witness[16..].trim_end().replace(r#"format\":3"#, r#"format\":4"#);
    fs::write(node.path("data/witness"), hex::encode(&sha2::Sha256::digest(&later)[..8]) + &later)
        .unwrap();
    assert!(node.try_start().unwrap_err().contains("it has format 4"));
    assert!(node.tool(&["repair", "--skip", "1"]).unwrap_err().contains("it has format 4"));
}
