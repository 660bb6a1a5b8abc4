//! Tokens from the outside. src/engine/token has the formats.

use super::*;

fn config(key: &str) -> String {
    format!("[keys.main]\nsecret = '{key}'")
}

#[test]
fn tokens_come_with_ids_and_decode_to_them() {
    Node::run(&config(KEY)).expect(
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
    Node::run(&config(KEY)).expect(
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
    let mut node = Node::run(&config(KEY));
    node.expect("TAG CREATE t token aes token_key main => OK");
    let (info, other) =
        (node.client().call("TAG INFO t").to_string(), config(&KEY.replace('0', "f")));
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
#[ignore = "needs Python with the cryptography package"]
fn the_python_in_the_manual_decodes_aes_tokens() {
    let node = Node::run(&config(KEY));
    node.expect("TAG CREATE 订单 kind snowflake token aes token_key main => OK");
    let pairs = node.client().call("NEXTIDS 订单 200 WITHTOKENS").items();
    let (ids, tokens): (Vec<_>, Vec<_>) =
        pairs.into_iter().map(Reply::items).map(|pair| (pair[0].text(), pair[1].text())).unzip();
    let decoder = manual::blocks("docs/tokens.md", "python").concat();
    let script = format!(
        "{decoder}\nimport sys\nfor t in sys.argv[1:]: print(decode_aes(bytes.fromhex('{KEY}'), '订单', t))"
    );
    let mut python = std::process::Command::new("/usr/bin/python3");
    let printed =
        support::process::run(python.args(["-c", &script]).args(tokens).arg("0".repeat(22)));
    assert_eq!(printed, ids.join("\n") + "\nNone\n");
}
