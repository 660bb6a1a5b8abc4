//! Nodes whose config file is wrong, old, or different from the other nodes'.

use super::common::{ANY_NAME, config};
use super::support::client::race;
use super::support::databases::{Database, Etcd, Postgres};
use super::support::node::store_id;
use super::*;

fn a_node_that_lacks_a_store_refuses_its_tags(main: &str, other: &str) {
    let lacking = format!("{ANY_NAME}{}", config(main, ""));
    let whole = format!("{lacking}[stores.other]\nurl = '{other}'\ntags = ['order*']");
    let mut right = Node::run(&whole);
    right.expect("NEXTID order => 1");
    let mut wrong = Node::run(&lacking);
    let refusal = "-UNSAFE …add that one to this node's config file…";
    for command in ["NEXTID order", "TAG CREATE order", "SET order 0", "SETNX order 0"] {
        wrong.expect(&format!("{command} => {refusal}"));
    }
    wrong.expect("NEXTID user => 1");
    right.restart();
    assert!(right.client().id("order") > 1);
    wrong.configure(&whole);
    wrong.restart();
    assert!(wrong.client().id("order") > 2);
}

#[test]
#[ignore = "needs PostgreSQL and etcd"]
fn a_file_that_lacks_a_store_starts_none_of_its_tags_again() {
    let postgres = Postgres::new();
    let etcd = Etcd::new(1);
    a_node_that_lacks_a_store_refuses_its_tags(&postgres.url(), &postgres.database("other"));
    a_node_that_lacks_a_store_refuses_its_tags(&etcd.url(), &postgres.database("third"));
}

#[test]
#[ignore = "needs PostgreSQL"]
fn an_unrouted_name_is_created_in_one_nodes_directory_only() {
    let database = Postgres::new();
    let file = format!("[stores.main]\nurl = '{}'\ntags = ['order*']", database.url());
    let nodes = [Node::run(&file), Node::run(&file)];
    let mut clients = nodes.each_ref().map(Node::client);
    for number in 0..100 {
        let replies = race(&mut clients, &format!("NEXTID user:{number}"));
        assert_eq!(replies.iter().flat_map(Reply::ids).count(), 1, "{replies:?}");
        assert!(replies.iter().any(|reply| reply.to_string().starts_with("-UNSAFE")));
    }
}

#[test]
fn an_id_refuses_another_directory_and_an_empty_one() {
    let mut node = Node::new("");
    let id = &store_id(&node.tool(&["init"]).unwrap());
    node.tool(&["init", "--store", "staging"]).unwrap();
    for wrong in ["staging", "unmounted"] {
        node.configure(&config(wrong, &format!("id = '{id}'")));
        let refusal = node.try_start().unwrap_err();
        assert!(refusal.contains(id) && refusal.contains("check the URL"), "{refusal}");
    }
    node.configure(&config("data", &format!("id = '{id}'")));
    node.start();
    node.expect("NEXTID order => 1");
}

#[test]
fn no_max_is_set_below_issued_ids() {
    let mut node = Node::run("");
    node.expect("INCRBY order 5000 => 5000\nTAG ALTER order max 100 => -ERR …already issued…");
    node.configure("[tags.order]\nmax = 100");
    node.restart();
    node.expect("NEXTID order => 5001");
    assert!(node.log().contains("the config file's max is ignored"), "{}", node.log());
}

#[test]
fn a_snowflake_tag_outside_its_time_stops_no_other_tag() {
    let node = Node::run(
        "[server]\nhttp = '127.0.0.1:0'
        [tags.early]\nkind = 'snowflake'\nepoch = '2200-01-01T00:00:00Z'
        [tags.ended]\nkind = 'snowflake'\nlayout = 'uidgenerator'\nepoch = '2016-05-20T00:00:00Z'
        [tags.order]",
    );
    node.expect("NEXTID order => 1\nNEXTID early => -CLOCK …\nNEXTID ended => -EXHAUSTED …");
    until("it is ready", || node.get("/readyz").0 == 200);
}

#[test]
#[cfg(feature = "postgres")]
fn a_node_is_ready_while_one_routed_store_is_down() {
    let closed = support::process::free_port();
    let file = format!(
        "[server]\nhttp = '127.0.0.1:0'\n[tags.user]\n[tags.order]
        [stores.orders]\nurl = 'postgres://nextid@127.0.0.1:{closed}/ids'\ntags = ['order*']"
    );
    let mut node = Node::run("[tags.user]");
    node.configure(&file);
    node.restart();
    until("it is ready", || node.get("/readyz").0 == 200);
    node.expect("NEXTID user => 1\nNEXTID order => -LOADING …");
}

#[test]
fn a_url_in_the_wrong_place_on_the_command_line_is_not_repeated() {
    for url in ["postgres://app:hunter2@db/ids", "jdbc:mysql://db/ids?password=hunter2"] {
        for before in ["", "serve", "check --threads", "check --config", "import --from a --to b"] {
            let mut command = std::process::Command::new(support::node::BINARY);
            let output = command.args(before.split_whitespace()).arg(url).output().unwrap();
            let said = String::from_utf8(output.stderr).unwrap();
            assert!(!output.status.success() && !said.is_empty(), "{before}");
            assert!(!said.contains("hunter2"), "{said}");
        }
    }
}
