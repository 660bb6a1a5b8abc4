//! The examples in the manual, run as they are written.

use std::path::Path;

use super::*;

pub fn blocks(page: &str, language: &str) -> Vec<String> {
    let text = std::fs::read_to_string(Path::new(env!("CARGO_MANIFEST_DIR")).join(page)).unwrap();
    let fenced = text.split("```").skip(1).step_by(2);
    fenced
        .filter_map(|block| block.strip_prefix(language)?.strip_prefix('\n'))
        .map(Into::into)
        .collect()
}

fn pages() -> Vec<String> {
    let docs = std::fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("docs")).unwrap();
    let names = docs.map(|entry| format!("docs/{}", entry.unwrap().file_name().display()));
    names.filter(|name| name.ends_with(".md")).chain(["README.md".into()]).collect()
}

/// A `redis` block is a command on each line, and after `#` its reply, with `…` for any text.
#[test]
fn every_redis_example_gives_the_reply_shown() {
    let mut count = 0;
    for page in pages() {
        let node = Node::run(&format!("[keys.main]\nsecret = '{KEY}'"));
        let mut client = node.client();
        for line in blocks(&page, "redis").concat().lines() {
            let (command, reply) =
                line.split_once(" # ").unwrap_or_else(|| panic!("{page}: {line}"));
            client.expect(&format!("{} => {reply}", command.trim().replace('"', "`")));
            count += 1;
        }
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
fn every_link_leads_to_a_file() {
    for page in pages() {
        let path = Path::new(env!("CARGO_MANIFEST_DIR")).join(&page);
        let text = std::fs::read_to_string(&path).unwrap();
        for link in text.split("```").step_by(2).flat_map(|prose| prose.split("](").skip(1)) {
            let target = link.split([')', '#']).next().unwrap();
            assert!(
                target.contains("://") || path.with_file_name(target).exists(),
                "{page}: {target}"
            );
        }
    }
}
