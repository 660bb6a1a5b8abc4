//! Holds the source to the rules in src/README.md.

mod source;

use std::collections::{BTreeMap, BTreeSet};

use source::Source;
use syn::{Attribute, Item, Type};

#[track_caller]
fn assert_none(rule: &str, faults: impl IntoIterator<Item = String>) {
    let faults: Vec<_> = faults.into_iter().collect();
    assert!(faults.is_empty(), "{rule}:\n{}", faults.join("\n"));
}

/// Each pair of a file and another that it uses.
fn pairs(source: &Source) -> Vec<(&str, &str)> {
    let uses = source.uses().into_iter();
    uses.flat_map(|(file, used)| used.into_iter().map(move |used| (file, used))).collect()
}

#[test]
fn the_engine_and_the_public_api_import_nothing_from_the_server() {
    let source = Source::read();
    let pairs = pairs(&source);
    assert!(pairs.contains(&("server/commands/tags.rs", "engine/registry/mod.rs")));
    let wrong = pairs.iter().filter(|(a, b)| !a.starts_with("server/") && b.starts_with("server/"));
    assert_none("only the server may use the server", wrong.map(|(a, b)| format!("{a} uses {b}")));
}

#[test]
fn imports_point_down_the_code_map() {
    let page = std::fs::read_to_string("src/README.md").unwrap();
    let map = page.split("\n## ").find(|section| section.starts_with("Code map")).unwrap();
    let cells = map.lines().filter_map(|line| line.strip_prefix("| ")?.split(" |").next());
    let rows: Vec<Vec<_>> =
        cells.map(|cell| cell.split('`').skip(1).step_by(2).collect()).collect();
    let row_of = |file: &str| {
        let holds = |entry: &str| file == entry || entry.ends_with('/') && file.starts_with(entry);
        let row = rows.iter().position(|row| row.iter().copied().any(holds));
        row.unwrap_or_else(|| panic!("the code map lacks {file}"))
    };
    let source = Source::read();
    let upwards = pairs(&source).into_iter().filter(|(file, used)| row_of(file) > row_of(used));
    assert_none("imports point down", upwards.map(|(file, used)| format!("{file} uses {used}")));
    let src = std::path::Path::new("src");
    let stale = rows.iter().flatten().filter(|entry| !src.join(entry).exists());
    assert_none("the code map names only what exists", stale.map(ToString::to_string));
}

#[test]
fn no_file_depends_on_itself_through_others() {
    let source = Source::read();
    let uses = source.uses();
    let reaches = |from: &str, goal: &str| {
        let (mut seen, mut next) = (BTreeSet::new(), vec![from]);
        while let Some(file) = next.pop() {
            next.extend(uses[file].iter().filter(|used| seen.insert(**used)));
        }
        seen.contains(goal)
    };
    let in_cycle = pairs(&source).into_iter().filter(|(file, used)| reaches(used, file));
    assert_none("these uses form cycles", in_cycle.map(|(a, b)| format!("{a} uses {b}")));
}

#[test]
fn the_methods_of_a_type_are_in_the_file_that_defines_it() {
    let mut strays = BTreeMap::new();
    for module in Source::read().modules() {
        let defines = |name| {
            module.syntax.items.iter().any(|item| match item {
                Item::Struct(item) => item.ident == name,
                Item::Enum(item) => item.ident == name,
                _ => false,
            })
        };
        for item in &module.syntax.items {
            if let Item::Impl(block @ syn::ItemImpl { trait_: None, .. }) = item
                && let Type::Path(ty) = &*block.self_ty
                && let name = ty.path.segments.last().unwrap().ident.to_string()
                && !defines(name.clone())
            {
                strays.insert(module.file.clone(), name);
            }
        }
    }
    assert_none("stray methods", strays.iter().map(|(file, name)| format!("{file}: impl {name}")));
}

#[test]
fn every_file_says_at_its_top_what_its_job_is() {
    let has_doc = |all: &[Attribute]| all.iter().any(|attribute| attribute.path().is_ident("doc"));
    let source = Source::read();
    let bare = source.modules().filter(|module| !has_doc(&module.syntax.attrs));
    assert_none("these lack a module comment", bare.map(|module| module.file.clone()));
}
