//! Tokens from the outside. src/engine/token has the formats.

use super::common::config;
use super::support::databases::{Database, Etcd, Flavor, Mysql, Postgres};
use super::*;

const SECOND_KEY: &str = "202122232425262728292a2b2c2d2e2f303132333435363738393a3b3c3d3e3f";

fn one_key(key: &str) -> String {
    format!("[keys.main]\nsecret = '{key}'")
}

fn two_keys(more: &str) -> String {
    let copy = one_key(KEY).replace("main", "copy");
    format!("{}\n{copy}\n[keys.second]\nsecret = '{SECOND_KEY}'\n{more}", one_key(KEY))
}

#[test]
fn tokens_come_with_ids_and_decode_to_them() {
    Node::run(&one_key(KEY)).expect(
        r#"
        TAG CREATE order start 123456789 => OK
        IDENCODE order 1 => -WRONGKIND …
        TAG ALTER order token aes => -ERR …needs a token_key…
        TAG ALTER order token aes token_key other => -ERR …no [keys.other]
        TAG ALTER order token aes token_key main => OK
        NEXTID order WITHTOKEN => [123456789, "7334GRzU3qBauwzi0MAbdF"]
        NEXTIDS order 2 WITHTOKENS AS STRING => [["123456790", "…"], ["123456791", "…"]]
        IDENCODE order 123456789 => "7334GRzU3qBauwzi0MAbdF"
        IDDECODE order 7334GRzU3qBauwzi0MAbdF => 123456789
        IDDECODE order 7334GRzU3qBauwzi0MAbdG => -BADTOKEN tag 'order'…
        IDDECODE order 07334GRzU3qBauwzi0MAbdF => -BADTOKEN …
        IDDECODE nothing 7334GRzU3qBauwzi0MAbdF => -NOTAG …
        TAG ALTER order token xor => -UNSAFE tag 'order': its token is aes for good…
        TAG ALTER order token_alphabet decimal => -UNSAFE …
        TAG DROP order => OK
        TAG CREATE order => OK
        IDDECODE order 7334GRzU3qBauwzi0MAbdF => 123456789
        TAG CREATE user token aes token_key main => OK
        IDDECODE user 7334GRzU3qBauwzi0MAbdF => -BADTOKEN …
        TAG CREATE digest token hash token_key main => OK
        IDDECODE digest 4lLy6gsjFG7RdoRZEDRpcv => -BADTOKEN …can't be reversed…
        TAG CREATE typed token plain token_alphabet base32 => OK
        IDDECODE typed 3nq-k8n => 123456789
        "#,
    );
}

#[test]
fn an_ff1_tokens_width_is_fixed() {
    Node::run(&one_key(KEY)).expect(
        r#"
        TAG CREATE order max 500000000000 token ff1 token_key main token_alphabet decimal => OK
        IDENCODE order 123456789 => "280177270304"
        IDENCODE order 500000000001 => -ERR tag 'order': its IDs end at 500000000000
        TAG ALTER order max 999999999999 => OK
        TAG ALTER order max 1000000000000 => -UNSAFE …12 digits…
        TAG ALTER order max 200000000 => OK
        IDDECODE order 280177270304 => 123456789
        TAG DROP order => OK
        TAG CREATE order => OK
        IDENCODE order 123456789 => "280177270304"
        "#,
    );
}

#[test]
fn a_changed_key_is_refused_and_no_key_is_kept_or_shown() {
    let mut node = Node::run(&one_key(KEY));
    node.expect("TAG CREATE t token aes token_key main => OK");
    let info = node.client().call("TAG INFO t").to_string();
    let other = one_key(&KEY.replace('0', "f"));
    node.reload(&other);
    assert!(node.log().contains("reload failed"));
    node.stop();
    let stored = std::fs::read(node.path("data/sled/db")).unwrap();
    let shown =
        info + &node.log() + &node.tool(&["check"]).unwrap() + &String::from_utf8_lossy(&stored);
    assert!(
        !shown.contains(KEY)
            && !shown.contains(&KEY.replace('0', "f"))
            && !hex::encode(stored).contains(KEY)
    );
    assert!(
        node.try_start()
            .unwrap_err()
            .contains("the key 'main' is not the one that made its tokens")
    );
    node.configure("");
    node.start();
    node.expect("NEXTID t WITHTOKEN => -UNSAFE …no [keys.main]\nNEXTID t => 1");
}

#[test]
fn a_new_key_takes_over_and_old_tokens_stay() {
    let mut node = Node::run(&two_keys(
        "[tags.order]\nstart = 123456789\nstep = 10\nmax_step = 10\ntoken = 'aes'\ntoken_key = 'main'",
    ));
    let mut client = node.client();
    client.expect(r#"NEXTID order WITHTOKEN => [123456789, "7334GRzU3qBauwzi0MAbdF"]"#);
    let forged = client.call("IDENCODE order 200000000").text();
    client.expect(&format!(
        r#"TAG ROTATE order main => OK
        TAG ROTATE order copy => -UNSAFE …has had the key 'main' before…
        TAG ROTATE order {KEY} => -ERR tag 'order': the key must be a name under [keys] in this node's config file
        TAG ROTATE order second FORCE => -ERR syntax error
        TAG ROTATE order second FROM 123456789 => -UNSAFE …may have their tokens already…
        TAG ALTER order token_key second => -UNSAFE …TAG ROTATE…
        TAG ROTATE order second => OK
        TAG ROTATE order second => OK
        TAG ROTATE order second FROM 300000000 => -UNSAFE …it has that key, but from the ID…
        TAG ROTATE order main => -UNSAFE …
        IDDECODE order {forged} => -BADTOKEN …"#
    ));
    let pair = client.call("NEXTID order WITHTOKEN").items();
    let id = pair[0].text();
    let token = pair[1].text();
    let unchanged = format!(
        r#"IDENCODE order 123456789 => "7334GRzU3qBauwzi0MAbdF"
        IDDECODE order 7334GRzU3qBauwzi0MAbdF => 123456789
        IDENCODE order {id} => "{token}"
        IDDECODE order {token} => {id}
        TAG INFO order => […"token_key", "second", …"token_keys", [["main", 0], ["second", {id}]]…]"#
    );
    for named in ["main", "second"] {
        node.configure(&two_keys(&format!("[tags.order]\ntoken = 'aes'\ntoken_key = '{named}'")));
        node.restart();
        node.expect(&unchanged);
    }
    node.configure(&two_keys(""));
    node.restart();
    node.expect("TAG DROP order => OK\nTAG CREATE order token_key second => OK");
    node.expect(&format!("TAG CREATE order token aes token_key second => OK\n{unchanged}"));

    node.stop();
    node.configure(&format!("[keys.second]\nsecret = '{KEY}'"));
    assert!(node.try_start().unwrap_err().contains("the key 'second' is not the one"));
    node.configure(&one_key(KEY));
    node.start();
    node.expect("NEXTID order WITHTOKEN => -UNSAFE …no [keys.second]");
}

#[test]
fn only_some_tags_can_change_their_key_and_only_so_often() {
    let keys: String = (0..34).map(|n| format!("[keys.k{n}]\nsecret = '{n:064}'\n")).collect();
    let node = Node::run(&keys);
    node.expect(
        "TAG CREATE none => OK
        TAG ROTATE none k1 => -WRONGKIND …no tokens…
        TAG CREATE short token ff1 token_key k0 => OK
        TAG ROTATE short k1 => -WRONGKIND …only aes and hash…
        TAG CREATE seq: kind family token aes token_key k0 => OK
        TAG ROTATE seq: k1 => -WRONGKIND …
        TAG ROTATE seq:1 k1 => -WRONGKIND …
        TAG CREATE small max 999 token aes token_key k0 => OK
        NEXTID small => 1
        TAG ROTATE small k1 => -EXHAUSTED …
        NEXTID small => 2
        TAG CREATE far token aes token_key k0 => OK
        TAG ROTATE far k1 FROM 5000000000 => OK
        TAG ROTATE far k2 => OK
        NEXTID far => 1
        TAG ROTATE nothing k1 => -NOTAG …
        TAG CREATE t order strict token hash token_key k0 => OK",
    );
    let mut client = node.client();
    for n in 1..=32 {
        let future = client.call(&format!("IDENCODE t {}", n + 1));
        let token = client.call("NEXTID t WITHTOKEN").items().remove(1);
        client.expect(&format!("TAG ROTATE t k{n} => OK\nIDENCODE t {n} => {token}"));
        assert_ne!(client.call(&format!("IDENCODE t {}", n + 1)), future);
    }
    client.expect("TAG ROTATE t k33 => -LIMIT …32 times…");
}

/// Each node is asked for the other's tokens straight after a rotation, before it can have polled.
fn every_node_gives_the_same_token(database: impl Database) {
    let keys: String = (0..20).map(|n| format!("[keys.k{n}]\nsecret = '{n:064}'\n")).collect();
    let nodes = [(); 2].map(|()| Node::run(&config(&database.url(), &keys)));
    for (tag, settings) in [("loose", "step 1 max_step 5"), ("strict", "order strict")] {
        nodes[0].expect(&format!("TAG CREATE {tag} token aes token_key k0 {settings} => OK"));
        let draw = |node: &Node, other: &Node| {
            let pair = eventually("a draw", || {
                let reply = node.client().call(&format!("NEXTID {tag} WITHTOKEN"));
                matches!(reply, Reply::List(_)).then(|| reply.items())
            });
            let id = pair[0].text();
            let token = pair[1].text();
            let check =
                format!("IDENCODE {tag} {id} => \"{token}\"\nIDDECODE {tag} {token} => {id}\n");
            other.expect(&check);
            check
        };
        let checks = std::thread::scope(|scope| {
            let busy =
                scope.spawn(|| (0..300).map(|_| draw(&nodes[1], &nodes[0])).collect::<String>());
            let rotate = |key| {
                nodes[0].expect(&format!("TAG ROTATE {tag} k{key} => OK"));
                draw(&nodes[0], &nodes[1])
            };
            (1..20).map(rotate).collect::<String>() + &busy.join().unwrap()
        });
        nodes.iter().for_each(|node| node.expect(&checks));
    }
}

#[test]
#[ignore = "needs PostgreSQL"]
fn every_node_gives_the_same_token_on_postgres() {
    every_node_gives_the_same_token(Postgres::new());
}

#[test]
#[ignore = "needs MariaDB"]
fn every_node_gives_the_same_token_on_mariadb() {
    every_node_gives_the_same_token(Mysql::new(Flavor::Mariadb));
}

#[test]
#[ignore = "needs etcd"]
fn every_node_gives_the_same_token_on_etcd() {
    every_node_gives_the_same_token(Etcd::new(1));
}

#[test]
#[ignore = "needs Python with the cryptography package"]
fn the_python_in_the_manual_decodes_aes_tokens() {
    let node = Node::run(&two_keys(""));
    let mut client = node.client();
    client.expect("TAG CREATE 订单 start 1000000000000000000 token aes token_key main => OK");
    let mut pairs = client.call("NEXTIDS 订单 100 WITHTOKENS").items();
    let forged = client.call("IDENCODE 订单 2000000000000000000").text();
    client.expect("TAG ROTATE 订单 second => OK");
    pairs.extend(client.call("NEXTIDS 订单 100 WITHTOKENS").items());
    let (ids, tokens): (Vec<_>, Vec<_>) =
        pairs.into_iter().map(Reply::items).map(|pair| (pair[0].text(), pair[1].text())).unzip();
    let decoder = manual::blocks("docs/tokens.md", "python").concat();
    let from = &ids[100];
    let keys = format!("[(0, bytes.fromhex('{KEY}')), ({from}, bytes.fromhex('{SECOND_KEY}'))]");
    let script = format!(
        "{decoder}\nimport sys\nfor t in sys.argv[1:]: print(decode_rotated({keys}, '订单', t))"
    );
    let mut python = std::process::Command::new("/usr/bin/python3");
    python.args(["-c", &script]).args(tokens).args(["0".repeat(22), forged]);
    assert_eq!(support::process::run(&mut python), ids.join("\n") + "\nNone\nNone\n");
}
