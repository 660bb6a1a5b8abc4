//! conf/grafana.json, held to what a real node serves.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;
use support::prometheus::Prometheus;

use super::common::HTTP;
use super::*;

/// The labels that Prometheus adds to each series.
const TARGET_LABELS: [&str; 2] = ["job", "instance"];

fn dashboard() -> Value {
    serde_json::from_str(include_str!("../../conf/grafana.json")).unwrap()
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

fn text(value: &Value) -> String {
    value.as_str().unwrap().into()
}

/// Each query with its legend. A variable's `label_values(SERIES, LABEL)` counts as a query for
/// those series, with that label as its legend.
fn queries() -> Vec<(String, String)> {
    let dashboard = dashboard();
    let targets = items(&dashboard["panels"]).flat_map(|panel| items(&panel["targets"]));
    let mut queries: Vec<_> =
        targets.map(|target| (text(&target["expr"]), text(&target["legendFormat"]))).collect();
    for variable in items(&dashboard["templating"]["list"]).filter(|it| it["type"] == "query") {
        let query = text(&variable["query"]);
        let (series, label) = between(&query, "label_values(", ")")[0].rsplit_once(", ").unwrap();
        queries.push((series.into(), format!("{{{{{label}}}}}")));
    }
    assert!(queries.len() > 30);
    queries
}

/// Each part of `text` that follows `open`, up to the next `close`.
fn between<'a>(text: &'a str, open: &str, close: &str) -> Vec<&'a str> {
    text.split(open).skip(1).map(|rest| rest.split_once(close).unwrap().0).collect()
}

fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|c: char| !c.is_ascii_alphanumeric() && c != '_').filter(|word| !word.is_empty())
}

/// The names of the labels in a list such as `a="1", b=~"2"`.
fn label_names(list: &str) -> impl Iterator<Item = &str> {
    list.split('"').step_by(2).flat_map(words)
}

fn node_with_tags(users: &str) -> Node {
    Node::run(&format!("{HTTP}[tags.order]\n[tags.message]\nkind = 'snowflake'\n{users}"))
}

/// Some series exist only for a tag with traffic, and one panel shows only errors that occur.
fn make_traffic(client: &mut Client) {
    client.expect(
        "NEXTIDS order 1000 => […]\nNEXTIDS message 1000 => […]\nGET message => -WRONGKIND…",
    );
}

#[test]
fn the_dashboard_names_only_metrics_and_labels_that_a_node_serves() {
    let node = node_with_tags("");
    make_traffic(&mut node.client());
    let metrics = node.get("/metrics").1;
    let mut served = BTreeMap::<_, BTreeSet<_>>::new();
    for line in metrics.lines().filter(|line| !line.starts_with('#')) {
        let own = between(line, "{", "}").into_iter().flat_map(label_names);
        served.entry(words(line).next().unwrap()).or_default().extend(own.chain(TARGET_LABELS));
    }

    for (query, legend) in queries() {
        let mut labels = BTreeSet::<&str>::new();
        for (at, _) in query.match_indices("nextid_") {
            let name = words(&query[at..]).next().unwrap();
            let has = served.get(name).unwrap_or_else(|| panic!("{name} is not served: {query}"));
            let rest = &query[at + name.len()..];
            let selector = rest.strip_prefix('{').map_or("", |it| it.split_once('}').unwrap().0);
            assert!(label_names(selector).all(|label| has.contains(label)), "{query}");
            let is_rate = ["rate(", "increase("].iter().any(|call| query[..at].ends_with(call));
            let is_counter = name.ends_with("_total") || name.ends_with("_bucket");
            assert!(is_rate == is_counter || !query.contains('('), "{name} in {query}");
            labels.extend(has);
        }
        assert!(!labels.is_empty(), "{query} names no metric");
        let grouped = ["by (", "on (", "group_left ("].map(|open| between(&query, open, ")"));
        let lists = grouped.into_iter().flatten().chain(between(&legend, "{{", "}}"));
        for label in lists.flat_map(words) {
            assert!(labels.contains(&label), "there is no label {label} in {query}");
        }
    }
}

#[test]
fn the_dashboard_defines_each_variable_that_it_uses() {
    let dashboard = dashboard();
    let defined: Vec<_> = items(&dashboard["templating"]["list"]).map(|it| &it["name"]).collect();
    for rest in dashboard.to_string().split('$').skip(1) {
        let name = words(rest).next().unwrap();
        let is_grafanas = ["__all", "__rate_interval"].contains(&name);
        assert!(is_grafanas || defined.iter().any(|known| *known == name), "${name}");
    }
}

/// Prometheus runs on the manual's own scrape config.
#[test]
#[ignore = "needs Prometheus"]
fn every_query_of_the_dashboard_has_data_in_prometheus() {
    let node = node_with_tags(
        "[users.default]\nnopass = true\n[users.prometheus]\npassword = 'p'\nrole = 'monitor'",
    );
    let example = manual::blocks("docs/monitoring.md", "yaml").concat();
    let targets = between(&example, "targets: [", "]")[0];
    let config = example.replace(targets, &format!("'{}'", node.logged_address("http")));
    std::fs::write(node.path("prometheus.yml"), config + "global: {scrape_interval: 1s}").unwrap();
    std::fs::write(node.path("prometheus.password"), "p").unwrap();
    let prometheus = Prometheus::start(&node.path(""), &[]);
    let mut client = node.client();
    for (query, legend) in queries() {
        let values = [("$job", "nextid"), ("$instance", ".*"), ("$tag", ".*")];
        let query = values.iter().fold(query, |query, (name, value)| query.replace(name, value));
        let query = query.replace("$__rate_interval", "1m");
        let result = eventually(&format!("{query} has data"), || {
            make_traffic(&mut client);
            prometheus.query(&query)
        });
        for label in between(&legend, "{{", "}}") {
            assert!(result["metric"][label].is_string(), "{query} gives no {label}: {result}");
        }
    }
}
