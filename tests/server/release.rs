//! Stores that the released binaries have written. The variable `RELEASES` names their directory.

use super::common::{TAGS, TINY, config};
use super::support::databases::{Database, Etcd, Flavor, Mysql, Postgres};
use super::support::node::BINARY;
use super::support::process::Process;
use super::*;

const FORMAT_1: &str = "c4fdc40";
const FORMAT_2: &str = "4e74286";

/// Enough tags that a tool can be stopped among them.
const MANY: usize = 600;

/// Not started yet.
fn released(release: &str, config: &str) -> Node {
    let mut node = Node::new(config);
    node.binary =
        format!("{}/nextid-{release}", std::env::var("RELEASES").expect("RELEASES is set"));
    node
}

/// Sends the command for each of [`MANY`] numbers, which stand in the place of `%`.
fn for_many(node: &Node, command: &str) -> Vec<Reply> {
    node.client().pipeline((0..MANY).map(|n| command.replace('%', &n.to_string())))
}

/// Runs a tool in short steps, and kills it once this build's listing of the store shows `sign`.
fn interrupt(node: &mut Node, arguments: &[&str], sign: &str) {
    let mut tool = Process::spawn(&mut node.command(arguments), &node.path("tool"));
    let old = std::mem::replace(&mut node.binary, BINARY.into());
    loop {
        tool.signal(Signal::CONT);
        // This is the length of a step.
        std::thread::sleep(Duration::from_millis(10));
        tool.signal(Signal::STOP);
        assert_eq!(tool.exited(), None, "{arguments:?} was not interrupted: {}", tool.log());
        if node.tool(&["tags", "--match", "m0"]).is_ok_and(|listing| listing.contains(sign)) {
            break;
        }
    }
    node.binary = old;
}

/// Brings a halted tag into the store. A rebuild halts all tags if it can't tell which were migrated.
fn add_halted_tag(node: &mut Node) {
    node.configure("[store]\nurl = 'damaged'");
    node.start();
    node.expect("SET halted 300 => OK\nNEXTID left => 1");
    node.stop();
    copy_tree(&node.path("damaged/sled"), &node.path("earlier"));
    node.tool(&["migrate", "--from", "damaged", "--to", "elsewhere", "--tags", "left"]).unwrap();
    copy_tree(&node.path("earlier"), &node.path("damaged/sled"));
    node.tool(&["repair"]).unwrap();
}

fn opens_whole(release: &str, url: &str) {
    let file = config(url, "");
    let has_format_2 = release == FORMAT_2;
    let mut node =
        released(release, &format!("{file}[stores.other]\nurl = 'other'\ntags = ['far']"));
    node.start();
    for_many(&node, "SET t% 100");
    node.expect("SET far 1 => OK\nSET gone 42 => OK\nTAG DROP gone => OK\nTAG CREATE time kind snowflake => OK");
    let time = node.client().id("time");
    if has_format_2 {
        node.expect("TAG CREATE zone: kind family => OK\nINCRBY zone:1 7 => 7");
    }
    node.stop();
    add_halted_tag(&mut node);
    node.configure("[store]\nurl = 'source'");
    node.start();
    for_many(&node, "SET m% 200");
    node.stop();
    node.configure(&file);
    node.tool(&["migrate", "--from", "damaged", "--to", url, "--tags", "halted"]).unwrap();
    let migrate = ["migrate", "--from", "source", "--to", url];
    interrupt(&mut node, &migrate, "1 name.");
    let skip = if has_format_2 { 1000 } else { 0 };
    if has_format_2 {
        interrupt(&mut node, &["repair", "--skip", "1000"], "Loss");
    }

    let old = std::mem::replace(&mut node.binary, BINARY.into());
    node.start();
    for (n, mut reply) in for_many(&node, "NEXTID t%").into_iter().enumerate() {
        // On a busy machine, the store can take too long for so many first reserves.
        if reply.is_loading() {
            reply = node.call_past_loading(&format!("NEXTID t{n}"));
        }
        assert_eq!(reply.ids(), [101 + skip], "t{n}: {reply}");
    }
    assert!(node.client().id("time") > time);
    node.expect(&format!(
        "NEXTID halted => -UNSAFE …halted…migrated out…
        NEXTID m0 => -UNSAFE …migration…
        NEXTID gone => -NOTAG …dropped…
        TAG CREATE gone => OK
        NEXTID gone => {}",
        43 + skip
    ));
    if has_format_2 {
        node.expect(
            "NEXTID far => -UNSAFE …lives in the store…\nINCR zone:1 => 1008\nINCR zone:2 => 1001",
        );
    }
    node.stop();
    node.tool(&migrate).unwrap();
    node.start();
    for reply in for_many(&node, "NEXTID m%") {
        assert!((201..=201 + skip).contains(&reply.ids()[0]), "{reply}");
    }
    node.stop();
    node.binary = old;
    // The first release takes a witness of more than one sector for a damaged one.
    let mut refusal = node.try_start().unwrap_err();
    if !has_format_2 && refusal.contains("witness") {
        refusal = node.tool(&["repair", "--skip", "0"]).unwrap_err();
    }
    assert!(refusal.contains("format 3"), "{refusal}");
}

fn old_nodes_stop_and_repeat_nothing(release: &str, url: &str) {
    // A reserve that lasts through a slow commit, and is still renewed many times.
    let file = config(url, &TINY.replace("500ms", "2s"));
    let mut old = released(release, &file);
    let mut new = Node::new(&file);
    old.start();
    let histories = TAGS.map(|_| Arc::<History>::default());
    let load =
        |node: &Node| [0, 1].map(|tag| Load::start(node.address, TAGS[tag], None, &histories[tag]));
    let old_loads = load(&old);
    old_loads.iter().for_each(|load| load.await_more(10_000));

    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    let refusals = [
        runtime.block_on(nextid::Engine::open(url)).unwrap_err().to_string(),
        new.tool(&["repair", "--skip", "5"]).unwrap_err(),
        new.tool(&["repair", "--skip", "5", "--dry-run"]).unwrap_err(),
        new.tool(&["migrate", "--from", url, "--to", "copy"]).unwrap_err(),
    ];
    refusals.iter().for_each(|refusal| assert!(refusal.contains("`nextid upgrade`"), "{refusal}"));
    assert!(!new.tool(&["tags"]).unwrap().contains("format 3"));

    new.start();
    let new_loads = load(&new);
    let is_refused = |tag: &str| {
        let history = &histories[usize::from(tag == TAGS[1])];
        let started = history.ask(100);
        let reply = old.client().call(&format!("NEXTIDS {tag} 100"));
        history.record(None, started, &reply.ids());
        reply.to_string().starts_with("-UNSAFE")
    };
    until("the old node has run out", || TAGS.into_iter().all(is_refused));
    new_loads.iter().for_each(|load| load.await_more(10_000));
    new_loads.iter().for_each(|load| assert_eq!(*load.errors.lock().unwrap(), [""; 0]));
    old.stop();
    new_loads.iter().for_each(|load| load.await_more(10_000));
    for history in &histories {
        history.check(1..=MAX_ID, 30_000);
    }
    assert!(old.try_start().unwrap_err().contains("format 3"));
    assert!(new.tool(&["upgrade"]).unwrap().contains("already has format 3"));
}

fn on_a_shared_store<D: Database>(new_database: impl Fn() -> D) {
    for release in [FORMAT_1, FORMAT_2] {
        opens_whole(release, &new_database().url());
        old_nodes_stop_and_repeat_nothing(release, &new_database().url());
    }
}

#[test]
#[ignore = "needs the releases"]
fn on_sled() {
    opens_whole(FORMAT_1, "data");
    opens_whole(FORMAT_2, "data");
}

#[test]
#[ignore = "needs the releases and PostgreSQL"]
fn on_postgres() {
    on_a_shared_store(Postgres::new);
}

#[test]
#[ignore = "needs the releases and MariaDB"]
fn on_mariadb() {
    on_a_shared_store(Mysql::mariadb);
}

#[test]
#[ignore = "needs the releases and MySQL"]
fn on_mysql() {
    on_a_shared_store(|| Mysql::new(Flavor::Mysql));
}

#[test]
#[ignore = "needs the releases and etcd"]
fn on_etcd() {
    on_a_shared_store(|| Etcd::new(1));
}

#[test]
#[ignore = "needs the releases and PostgreSQL"]
fn a_tool_upgrades_a_store_once_its_old_nodes_have_stopped() {
    let database = Postgres::new();
    let file = config(&database.url(), "[tags.t]");
    let mut old = released(FORMAT_2, &file);
    let mut new = Node::new(&file);
    old.start();
    old.expect("NEXTID t => 1");
    old.stop();
    new.tool(&["repair", "--skip", "5"]).unwrap();
    new.start();
    assert!(new.client().id("t") > 6);
}
