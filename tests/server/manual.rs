//! The examples in the manual, run as they are written.

use std::path::Path;

use super::*;

pub fn read(page: &str) -> String {
    std::fs::read_to_string(Path::new(env!("CARGO_MANIFEST_DIR")).join(page)).unwrap()
}

/// The text under a heading of a page, up to the next heading.
pub fn section(page: &str, anchor: &str) -> String {
    let found = sections(&read(page)).into_iter().find(|(name, _)| name == anchor);
    found.unwrap_or_else(|| panic!("{page} has no heading for #{anchor}")).1
}

/// Each heading's anchor, as GitHub makes it, with the text under the heading.
fn sections(text: &str) -> Vec<(String, String)> {
    let mut sections = vec![(String::new(), String::new())];
    let mut is_code = false;
    for line in text.split_inclusive('\n') {
        is_code ^= line.trim_start().starts_with("```");
        if !is_code && line.starts_with('#') {
            let title = line.trim_start_matches('#').trim().to_lowercase().replace(' ', "-");
            let anchor = title.replace(|c: char| !c.is_alphanumeric() && !"-_".contains(c), "");
            sections.push((anchor, String::new()));
        } else {
            sections.last_mut().unwrap().1.push_str(line);
        }
    }
    sections
}

pub fn blocks_in(text: &str, language: &str) -> Vec<String> {
    let fenced = text.split("```").skip(1).step_by(2);
    fenced
        .filter_map(|block| block.strip_prefix(language)?.strip_prefix('\n'))
        .map(Into::into)
        .collect()
}

pub fn blocks(page: &str, language: &str) -> Vec<String> {
    blocks_in(&read(page), language)
}

/// A `redis` block is a command on each line, and after `#` its reply, with `…` for any text.
pub fn send(client: &mut Client, block: &str) {
    for line in block.lines() {
        let (command, reply) = line.split_once(" # ").unwrap_or_else(|| panic!("no reply: {line}"));
        client.expect(&format!("{} => {reply}", command.trim().replace('"', "`")));
    }
}

fn pages() -> Vec<String> {
    let docs = std::fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("docs")).unwrap();
    let names = docs.map(|entry| format!("docs/{}", entry.unwrap().file_name().display()));
    names.filter(|name| name.ends_with(".md")).chain(["README.md".into()]).collect()
}

#[test]
fn every_redis_example_gives_the_reply_shown() {
    let mut count = 0;
    for page in pages() {
        let node = Node::run(&format!("[keys.main]\nsecret = '{KEY}'"));
        let examples = blocks(&page, "redis").concat();
        send(&mut node.client(), &examples);
        count += examples.lines().count();
    }
    assert!(count > 20);
}

#[test]
fn every_config_example_is_valid() {
    let examples: Vec<_> = pages().iter().flat_map(|page| blocks(page, "toml")).collect();
    assert!(examples.len() > 4);
    for example in
        examples.iter().map(String::as_str).chain([include_str!("../../conf/production.toml")])
    {
        let node = Node::new(example);
        support::certificates::write(&node.path(""));
        for file in
            example.split('"').filter(|word| word.ends_with(".password") || *word == "token.key")
        {
            std::fs::write(node.path(file), KEY).unwrap();
        }
        node.tool(&["check"]).unwrap_or_else(|error| panic!("{example}\n{error}"));
    }
}

#[test]
fn every_link_leads_to_a_file_and_a_heading() {
    let others = ["CHANGELOG.md", "benches/README.md", "src/README.md", "tests/README.md"];
    for page in pages().into_iter().chain(others.map(Into::into)) {
        let path = Path::new(env!("CARGO_MANIFEST_DIR")).join(&page);
        let text = read(&page);
        for rest in text.split("```").step_by(2).flat_map(|prose| prose.split("](").skip(1)) {
            let link = rest.split(')').next().unwrap();
            if link.contains("://") {
                continue;
            }
            let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() { path.clone() } else { path.with_file_name(file) };
            assert!(target.exists(), "{page}: {link}");
            if !anchor.is_empty() {
                let headings = sections(&std::fs::read_to_string(target).unwrap());
                assert!(headings.iter().any(|(name, _)| name == anchor), "{page}: {link}");
            }
        }
    }
}

#[test]
fn the_manual_stays_short() {
    let words: usize = pages().iter().map(|page| read(page).split_whitespace().count()).sum();
    assert!(words <= 27_000, "the manual has {words} words");
}

/// Most readers need none of these.
#[test]
fn routes_stripes_leaf_and_failover_skips_stay_on_their_own_pages() {
    let own = ["README.md", "docs/routes.md", "docs/leaf.md", "docs/failover-skips.md"];
    for page in pages().iter().filter(|page| !own.contains(&page.as_str())) {
        let text = read(page).to_lowercase();
        for word in text.split(|c: char| !c.is_alphanumeric() && c != '_') {
            let singular = word.trim_end_matches('s');
            let is_advanced = ["route", "stripe", "leaf", "failover_skip"].contains(&singular);
            assert!(!is_advanced, "{page} says '{word}'");
        }
    }
}
