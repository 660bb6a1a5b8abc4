//! The status page in a real browser. Each test sets a node up, and runs a scenario of tests/page.
//!
//! `SHOTS=directory` saves a picture of each state. `SCREENSHOT=path` makes the one in the manual.

use std::io::{BufRead, BufReader, Write};
use std::process::{Command, Stdio};

use super::common::HTTP;
use super::support::process::free_port;
use super::*;

/// Every user's password is its name.
const USERS: &str = "
    [users.default]\npassword = 'default'\nrole = 'admin'
    [users.eye]\npassword = 'eye'\nrole = 'monitor'
    [users.app]\npassword = 'app'\ntags = ['order']
    [users.stranger]\npassword = 'stranger'\ntags = ['other']";

/// The HTTP port is fixed, so that the page finds a node again after a restart.
fn config(rest: &str) -> String {
    format!("[server]\nhttp = '127.0.0.1:{}'\n{rest}\n{USERS}", free_port())
}

fn admin(node: &Node) -> Client {
    let mut client = node.client();
    client.expect("AUTH default default => OK");
    client
}

/// Runs a scenario, and answers each line that it prints. A line that starts with a capital is a
/// command for the node. Any other is for `step`.
fn browse(scenario: &str, mut node: Node, mut step: impl FnMut(&mut Node, &str) -> String) {
    let mut browser = Command::new("node")
        .arg(format!("{}/tests/page/{scenario}.cjs", env!("CARGO_MANIFEST_DIR")))
        .arg(format!("http://{}/", node.logged_address("http")))
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    let mut replies = browser.stdin.take().unwrap();
    let mut passed = false;
    for request in BufReader::new(browser.stdout.take().unwrap()).lines().map(Result::unwrap) {
        passed |= request == "passed";
        let reply = match &*request {
            "passed" => continue,
            command if command.starts_with(char::is_uppercase) => {
                admin(&node).call(command).to_string()
            }
            other => step(&mut node, other),
        };
        // A scenario that makes traffic ends without its last reply.
        drop(writeln!(replies, "{reply}"));
    }
    assert!(browser.wait().unwrap().success() && passed, "{scenario} failed");
}

fn no_steps(_: &mut Node, step: &str) -> String {
    panic!("unknown step: {step}")
}

#[test]
#[ignore = "needs Chromium, Playwright and redis-cli"]
fn an_empty_server_shows_how_to_make_the_first_tag() {
    browse("first_tag", Node::run(&config("auto_create = ['other']")), no_steps);
}

#[cfg(feature = "postgres")]
#[test]
#[ignore = "needs Chromium and Playwright"]
fn a_store_that_was_never_reached_is_not_called_empty() {
    let store = format!("[store]\nurl = 'postgres://nextid@127.0.0.1:{}/ids'", free_port());
    browse("unread_store", Node::run(&config(&store)), no_steps);
}

#[test]
#[ignore = "needs Chromium and Playwright"]
fn members_have_alarms_and_the_filter_reaches_every_name() {
    let tags: String = (0..120).map(|number| format!("[tags.'a-shop:7-x{number}']\n")).collect();
    let user = "[users.seven]\npassword = 'seven'\ntags = ['shop:7']";
    browse("members", Node::run(&config(&(tags + user))), |node, _| {
        node.start();
        String::new()
    });
}

#[test]
#[ignore = "needs Chromium and Playwright"]
fn a_near_end_is_forecast_in_a_nodes_first_minute() {
    browse("forecast", Node::run(&config("")), no_steps);
}

#[test]
#[ignore = "needs Chromium and Playwright"]
fn alarms_come_by_severity_and_say_what_to_do() {
    browse("alarms", Node::run(&config("")), no_steps);
}

#[test]
#[ignore = "needs Chromium and Playwright"]
fn each_kind_of_tag_has_a_row_and_a_view_of_its_own() {
    browse("tags", Node::run(&config("")), no_steps);
}

#[test]
#[ignore = "needs Chromium and Playwright"]
fn thousands_of_tags_are_ordered_and_filtered_without_disturbing_the_reader() {
    let tenants: String = (0..3000).map(|n| format!("[tags.'Tenant:{n:04}']\n")).collect();
    let own = "[tags.order]\n[tags.message]\nkind = 'snowflake'\n[tags.receipt]\nperiod = 'day'\n";
    let node = Node::run(&config(&format!("{own}{tenants}")));
    admin(&node).expect("TAG CREATE invoice max 999999 => OK");
    browse("many_tags", node, no_steps);
}

#[test]
#[ignore = "needs Chromium and Playwright"]
fn the_figures_of_a_node_that_is_gone_are_marked_as_old() {
    browse("outage", Node::run(&config("[tags.order]")), |node, step| {
        match step {
            "kill the node" => node.kill(),
            "start the node" => node.start(),
            "freeze the node" => node.process().signal(Signal::STOP),
            "thaw the node" => node.process().signal(Signal::CONT),
            _ => return no_steps(node, step),
        }
        String::new()
    });
}

#[test]
#[ignore = "needs Chromium and Playwright"]
fn users_see_their_own_tags_and_a_refusal_is_no_outage() {
    let config = config("[tags.order]\n[tags.secret]\nmax = 10");
    browse("users", Node::run(&config), |node, step| match step {
        "change app's password" => {
            node.reload(&config.replace("password = 'app'", "password = 'new'"));
            String::new()
        }
        "count failed logins" => {
            let (_, metrics) = node.get_as(Some("eye:eye"), "/metrics");
            let mut lines = metrics.lines();
            lines.find_map(|line| line.strip_prefix("nextid_auth_failures_total ")).unwrap().into()
        }
        _ => no_steps(node, step),
    });
}

#[test]
#[ignore = "needs Chromium and Playwright"]
fn a_page_of_another_site_gets_neither_ids_nor_the_status() {
    let node = Node::run(&format!("{HTTP}http_hosts = ['ids.test']\n[tags.order]"));
    browse("other_site", node, |node, step| {
        let count = step.split(' ').nth(1).unwrap();
        let line = format!("nextid_errors_total{{prefix=\"DENIED\"}} {count}\n");
        until(step, || node.get("/metrics").1.contains(&line));
        String::new()
    });
}

#[cfg(feature = "postgres")]
#[test]
#[ignore = "needs Chromium, Playwright and PostgreSQL"]
fn a_halt_and_a_store_that_is_down_are_explained() {
    use super::support::databases::{Database, Postgres};

    let mut database = Postgres::new();
    let store = format!("[store]\nurl = '{}'\nfailover_skip = 1_000_000", database.url());
    let node =
        Node::run(&config(&format!("{store}\n[tags.order]\n[tags.ledger]\norder = 'strict'")));
    let mut other = None;
    browse("stores", node, |node, step| {
        match step {
            "lose order's mark" => {
                drop(database.sql("DELETE FROM nextid_marks WHERE tag = 'order'"))
            }
            "give order a skip" => {
                drop(node.tool(&["repair", "--skip", "5", "--tags", "order"]).unwrap())
            }
            "start another node" => {
                let other = other.insert(Node::run(&config(&store)));
                return other.address.port().to_string();
            }
            "stop the other node" => other.take().unwrap().stop(),
            "stop the store" => database.stop(),
            "start the store" => database.start(),
            _ => return no_steps(node, step),
        }
        String::new()
    });
}
