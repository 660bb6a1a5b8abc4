//! The alerts, and their sections in docs/incidents.md. Each test puts a real node in the state of an alert, sees
//! that Prometheus raises it, types the section's commands, and sees that the remedy ends it.

use std::cell::Cell;
use std::fs;
use std::process::Command;

use support::databases::{Database, Postgres};
use support::process::free_port;
use support::prometheus::Prometheus;

use super::*;

const ALERTS: &str = include_str!("../../conf/alerts.yml");
const PAGE: &str = "docs/incidents.md";

/// The anchor of the section that an alert's rule links to.
fn anchor_of(alert: &str) -> &'static str {
    let (_, rule) = ALERTS.split_once(&format!("- alert: {alert}\n")).unwrap();
    let link = rule.lines().find_map(|line| line.trim().strip_prefix("runbook: ")).unwrap();
    link.strip_prefix("docs/incidents.md#").unwrap()
}

fn commands(anchor: &str) -> Vec<String> {
    manual::blocks_in(&manual::section(PAGE, anchor), "sh")
}

#[test]
fn each_alert_links_to_a_section_that_names_it_and_has_a_test_of_its_rule() {
    let tests = include_str!("../alerts/rules.test.yml");
    for rule in ALERTS.split("- alert: ").skip(1) {
        let name = rule.lines().next().unwrap();
        let anchor = anchor_of(name);
        assert!(manual::section(PAGE, anchor).contains(&format!("`{name}`")), "{name}");
        assert!(!commands(anchor).is_empty(), "{name}");
        assert!(tests.contains(&format!("alertname: {name}")), "{name}");
    }
}

/// A node, and a Prometheus that watches it.
struct Site {
    prometheus: Prometheus,
    node: Node,
    http: String,
    store_url: String,
}

/// An alert that has fired, and how many of its section's commands have been typed.
struct Alert {
    name: &'static str,
    typed: Cell<usize>,
}

impl Site {
    /// Starts Prometheus, but not yet the node.
    fn new(store_url: &str, config: &str) -> Self {
        let node = Node::new("");
        let http = format!("127.0.0.1:{}", free_port());
        fs::write(node.path("alerts.yml"), hurried(ALERTS)).unwrap();
        fs::write(node.path("prometheus.yml"), scrape_config("nextid", &http)).unwrap();
        // A job that is renamed leaves its last samples behind for this long.
        let prometheus = Prometheus::start(&node.path(""), &["--query.lookback-delta=5s"]);
        let site = Self { prometheus, node, http, store_url: store_url.into() };
        site.node.configure(&site.config(config));
        site
    }

    fn run(store_url: &str, config: &str) -> Self {
        let mut site = Self::new(store_url, config);
        site.node.start();
        site.await_data("nextid_ready == 1 unless on () ALERTS{alertname!='NextidStoreSlow'}");
        site
    }

    fn config(&self, more: &str) -> String {
        format!("[server]\nhttp = '{}'\n[store]\nurl = '{}'\n{more}", self.http, self.store_url)
    }

    fn has_data(&self, query: &str) -> bool {
        self.prometheus.query(query).is_some()
    }

    #[track_caller]
    fn await_data(&self, query: &str) {
        until(query, || self.has_data(query));
    }

    /// Waits for the alert, and does `meanwhile` all the time.
    #[track_caller]
    fn raises_while(&self, name: &'static str, mut meanwhile: impl FnMut()) -> Alert {
        until(name, || {
            meanwhile();
            self.has_data(&format!("ALERTS{{alertname='{name}', alertstate='firing'}}"))
        });
        Alert { name, typed: 0.into() }
    }

    #[track_caller]
    fn raises(&self, name: &'static str) -> Alert {
        self.raises_while(name, || ())
    }

    /// Waits for the alert's end. By then, each of its section's commands must have been typed.
    #[track_caller]
    fn ends(&self, Alert { name, typed }: Alert) {
        assert_eq!(typed.get(), commands(anchor_of(name)).len(), "{name}");
        self.await_end_of(name);
    }

    #[track_caller]
    fn await_end_of(&self, name: &str) {
        self.await_data(&format!("nextid_ready == 1 unless on () ALERTS{{alertname='{name}'}}"));
    }

    /// Types the next commands of the alert's section, which must print all of `expected`.
    #[track_caller]
    fn type_next(&self, alert: &Alert, expected: &[&str]) {
        let index = alert.typed.get();
        self.type_in(&commands(anchor_of(alert.name))[index], expected);
        alert.typed.set(index + 1);
    }

    /// Types the commands at the top of the page, which must show an alarm of this kind.
    #[track_caller]
    fn shows_alarm(&self, kind: &str, about: &str) {
        // The first command takes an ID, which the tests count.
        let script = commands("incidents")[0].replace("NEXTID order", "PING");
        self.type_in(&script, &["PONG", &format!("\"kind\": \"{kind}\""), about]);
    }

    #[track_caller]
    fn type_in(&self, script: &str, expected: &[&str]) {
        let script = script
            .replace("-p 6390", &format!("-p {}", self.node.address.port()))
            .replace("127.0.0.1:9390", &self.http)
            .replace("http://127.0.0.1:9090", &self.prometheus.url)
            .replace("postgres://nextid@db/ids", &self.store_url);
        let mut shell = Command::new("sh");
        shell.env("PATH", support::node::path_with_binary());
        let output = shell.current_dir(self.node.path("")).args(["-c", &script]).output().unwrap();
        let text = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
        assert!(expected.iter().all(|part| text.contains(part)), "{script}\n{text}");
    }
}

/// The rules without their `for`, and with every range cut to a few seconds.
fn hurried(rules: &str) -> String {
    let lines = rules.lines().filter(|line| !line.trim_start().starts_with("for:"));
    let line = |line: &str| match line.split_once('[').zip(line.split_once(']')) {
        Some(((before, _), (_, after))) => format!("{before}[5s]{after}\n"),
        None => format!("{line}\n"),
    };
    lines.map(line).collect()
}

fn scrape_config(job: &str, target: &str) -> String {
    format!(
        "global: {{scrape_interval: 1s, evaluation_interval: 1s}}\nrule_files: [alerts.yml]\n\
         scrape_configs: [{{job_name: {job}, static_configs: [{{targets: ['{target}']}}]}}]"
    )
}

#[test]
#[ignore = "needs Prometheus, curl and jq"]
fn a_node_that_is_down_or_in_another_job() {
    let mut site = Site::run("data", "");
    site.node.expect("NEXTID order => 1");
    site.node.stop();
    fs::write(site.node.path("data/sled/db"), []).unwrap();
    site.node.try_start().unwrap_err();
    let alert = site.raises("NextidDown");
    site.type_next(&alert, &["000"]);
    site.type_next(&alert, &["it is damaged", "nextid repair"]);
    site.type_in(&commands("a-damaged-store")[0], &["Kept the damaged files"]);
    site.node.start();
    site.type_in(&commands("a-node-is-down")[0], &["200"]);
    site.ends(alert);

    let name_job = |site: &mut Site, job| {
        fs::write(site.node.path("prometheus.yml"), scrape_config(job, &site.http)).unwrap();
        site.prometheus.process.signal(Signal::HUP);
        site.await_data(&format!("up{{job='{job}'}}"));
    };
    name_job(&mut site, "ids");
    let alert = site.raises("NextidNoTargets");
    site.type_next(&alert, &["{job=\"ids\"} => 1"]);
    name_job(&mut site, "nextid");
    site.ends(alert);
}

#[test]
#[ignore = "needs Prometheus, PostgreSQL, redis-cli, curl and jq"]
fn a_halted_tag() {
    let database = Postgres::new();
    let site = Site::run(&database.url(), "[tags.order]\nstart = 1\nstep = 1\nmax_step = 1");
    database.sql("DELETE FROM nextid_marks WHERE tag = 'order'");
    let alert =
        site.raises_while("NextidTagHalted", || drop(site.node.client().call("NEXTID order")));
    site.shows_alarm("halted", "order");
    site.type_next(&alert, &["halted", "has lost its mark"]);
    site.type_next(&alert, &["OK"]);
    site.ends(alert);
    site.node.expect("NEXTID order => 9000001");
}

#[test]
#[ignore = "needs Prometheus, redis-cli, curl and jq"]
fn a_store_in_doubt() {
    let mut site =
        Site::run("data", "[tags.order]\n[tags.'shop:']\nkind = 'family'\nperiod = 'year'");
    site.node.stop();
    site.node.tool(&["repair", "--skip", "0", "--tags", "other"]).unwrap();
    site.node.start();
    let alert = site.raises("NextidInDoubt");
    site.shows_alarm("in_doubt", "order");
    site.type_next(&alert, &["in_doubt", "restore at"]);
    site.type_next(&alert, &["moved\nshop:\n", "moved\norder\n"]);
    site.ends(alert);
    site.node.expect("NEXTID order => 1000000001");
}

#[test]
#[ignore = "needs Prometheus, redis-cli, curl and jq"]
fn a_tag_that_nears_its_end_and_one_that_is_exhausted() {
    let site = Site::run("data", "");
    site.node.expect("TAG CREATE order max 1000 => OK\nINCRBY order 900 => 900");
    let alert = site.raises("NextidTagNearsItsEnd");
    site.shows_alarm("near_end", "order");
    site.type_next(&alert, &["\"max\": \"1000\"", "\"next_id\": 901", "% of its IDs"]);
    site.type_next(&alert, &["OK"]);
    site.ends(alert);

    let use_up = "TAG ALTER order max 5000000000 => OK\nSET order 4999999999 => OK\nNEXTID order => 5000000000";
    site.node.expect(use_up);
    site.raises_while("NextidRefusingIds", || site.node.expect("NEXTID order => -EXHAUSTED …"));
    let alert = site.raises("NextidTagExhausted");
    site.shows_alarm("exhausted", "order");
    assert!(!site.has_data("ALERTS{alertname='NextidTagFailing'}"));
    site.type_next(&alert, &["\"next_id\": null"]);
    site.type_next(&alert, &["OK"]);
    site.node.expect("NEXTID order => 5000000001");
    site.await_end_of("NextidRefusingIds");
    site.ends(alert);
    site.node.expect("SET order 8999999999 => OK\nNEXTID order => 9000000000");
    site.raises("NextidTagExhausted");
    site.node.expect("TAG DROP order => OK");
    site.await_end_of("NextidTagExhausted");
}

#[test]
#[ignore = "needs Prometheus, redis-cli, curl and jq"]
fn a_tag_that_was_migrated_to_a_store_that_the_node_lacks() {
    let mut site = Site::run("data", "");
    site.node.expect("NEXTID order => 1");
    site.node.stop();
    site.node.tool(&["migrate", "--from", "default", "--to", "./new", "--tags", "order"]).unwrap();
    site.node.start();
    let draw = || site.node.expect("NEXTID order => -UNSAFE …");
    let alert = site.raises_while("NextidTagFailing", draw);
    site.raises_while("NextidUnsafeRequests", draw);
    site.type_next(&alert, &["UNSAFE", "a migration has closed it", "route it to its new store"]);
    site.node.configure(&site.config("[stores.new]\nurl = 'new'\ntags = ['order']"));
    site.type_next(&alert, &["[stores.new]"]);
    site.node.restart();
    site.node.expect("NEXTID order => 2");
    site.ends(alert);
    site.await_end_of("NextidUnsafeRequests");
}

#[test]
#[ignore = "needs Prometheus, PostgreSQL, redis-cli, curl and jq"]
fn a_store_that_is_down_while_a_reserve_runs_out() {
    let mut database = Postgres::new();
    let site = Site::run(&database.url(), "");
    site.node.expect("TAG CREATE order kind snowflake reserve_for 4m => OK");
    let draw = || site.node.expect("NEXTIDS order 100 => […]");
    draw();
    database.stop();
    let down = site.raises("NextidStoreDown");
    site.raises_while("NextidReserveRunningOut", draw);
    site.shows_alarm("store_down", "default");
    site.type_next(&down, &["can't be listed", "Connection refused"]);
    site.type_next(&down, &["{tag=\"order\"}"]);
    database.start();
    site.await_end_of("NextidStoreDown");
    site.type_in(&commands("a-store-is-down")[0], &["format 3", "0 names"]);
    site.type_next(&down, &["OK"]);
    site.ends(down);
    site.await_end_of("NextidReserveRunningOut");
}

#[test]
#[ignore = "needs Prometheus, PostgreSQL and redis-cli"]
fn a_store_that_is_slow() {
    let database = Postgres::new();
    let site = Site::run(&database.url(), "");
    site.node.expect("TAG CREATE order step 1 => OK\nTAG CREATE strict order strict => OK");
    database.sql(
        "CREATE FUNCTION dawdle() RETURNS trigger LANGUAGE plpgsql
            AS 'BEGIN PERFORM pg_sleep(0.6); RETURN NULL; END';
        CREATE TRIGGER dawdle AFTER UPDATE ON nextid_marks EXECUTE FUNCTION dawdle()",
    );
    let draw = || drop(site.node.client().call("NEXTID strict"));
    let alert = site.raises_while("NextidStoreSlow", draw);
    site.type_next(&alert, &["wait_event", "| {}"]);
    site.type_next(&alert, &["OK"]);
    database.sql("DROP TRIGGER dawdle ON nextid_marks");
    draw();
    site.ends(alert);
}

#[test]
#[ignore = "needs Prometheus, faketime, redis-cli, curl and jq"]
fn a_clock_that_steps_back() {
    let mut site = Site::new("data", "[tags.order]\nkind = 'snowflake'");
    let set_clock = site.node.fake_clock();
    set_clock("+0");
    site.node.start();
    let first = site.node.client().id("order");
    site.await_data("nextid_ready == 1 unless on () ALERTS{alertname='NextidClockWrong'}");
    set_clock("-24h");
    assert!(site.node.client().id("order") > first);
    let alert = site.raises("NextidClockWrong");
    site.shows_alarm("ahead_of_clock", "order");
    site.type_next(&alert, &["Z\"\n", "\"drift_ms\": 86", "\"clock_steps\": 1"]);
    set_clock("+0");
    site.ends(alert);
}

#[test]
#[ignore = "needs Prometheus and redis-cli"]
fn a_client_that_leaks_connections() {
    let site = Site::run("data", "[limits]\nconnections = 20");
    let leaked: Vec<_> = (0..17).map(|_| site.node.client()).collect();
    let alert = site.raises("NextidConnectionsNearLimit");
    site.type_next(&alert, &["18  addr=127.0.0.1:"]);
    drop(leaked);
    site.ends(alert);
}

#[test]
#[ignore = "needs Prometheus, redis-cli, curl and jq"]
fn a_store_that_fills_up_and_a_tag_that_ends_soon() {
    let mut site = Site::run("data", "[limits]\nmembers = 1");
    site.node.expect("TAG CREATE chat: kind family => OK\nINCR chat:1 => 1");
    let alert = site.raises("NextidStoreFillsUp");
    site.shows_alarm("member_limit", "default");
    site.type_next(&alert, &["nextid_store_members{store=\"default\"} 1.0"]);
    site.node.configure(&site.config(""));
    site.node.restart();
    site.ends(alert);

    site.node.expect("TAG CREATE order max 20000 => OK");
    let alert = site.raises_while("NextidTagEndsSoon", || site.node.expect("NEXTID order => …"));
    site.shows_alarm("near_end", "order");
    site.type_next(&alert, &["\"max\": \"20000\""]);
    site.type_next(&alert, &["OK"]);
    site.ends(alert);
}
