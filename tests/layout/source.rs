//! Reads the library's source, and works out which file uses which. Test code is left out.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use syn::visit::{self, Visit};
use syn::{Attribute, Item, UseTree, Visibility};

/// A module's path from the crate's root, or any other path, as its segments.
type Segments = Vec<String>;

/// One source file.
pub struct Module {
    /// From `src`, such as `engine/store/mod.rs`.
    pub file: String,
    pub syntax: syn::File,
    /// Where each imported or re-exported name comes from.
    imports: BTreeMap<String, Segments>,
    /// The paths that its own code mentions. A re-export is not a use.
    mentions: Vec<Segments>,
}

/// All modules of the library.
pub struct Source(BTreeMap<Segments, Module>);

impl Source {
    pub fn read() -> Self {
        let mut source = Self(BTreeMap::new());
        source.add(Vec::new(), "lib.rs".into());
        source
    }

    pub fn modules(&self) -> impl Iterator<Item = &Module> {
        self.0.values()
    }

    /// For each file, the other files that define something that it uses.
    pub fn uses(&self) -> BTreeMap<&str, BTreeSet<&str>> {
        let used_by = |(at, module): (&Segments, &Module)| {
            let homes = module.mentions.iter().filter_map(|path| self.resolve(at, path));
            let files = homes.map(|home| self.0[&home].file.as_str());
            files.filter(|file| *file != module.file).collect()
        };
        self.0.iter().map(|entry| (entry.1.file.as_str(), used_by(entry))).collect()
    }

    fn add(&mut self, at: Segments, file: String) {
        let src = Path::new("src");
        let mut syntax = syn::parse_file(&std::fs::read_to_string(src.join(&file)).unwrap())
            .unwrap_or_else(|error| panic!("{file}: {error}"));
        syntax.items.retain(|item| !is_for_tests(item));
        for item in &syntax.items {
            if let Item::Mod(child @ syn::ItemMod { content: None, .. }) = item {
                let at = [&at[..], &[child.ident.to_string()]].concat();
                let flat = at.join("/") + ".rs";
                let file = if src.join(&flat).exists() { flat } else { at.join("/") + "/mod.rs" };
                self.add(at, file);
            }
        }
        let mut paths = Paths::default();
        paths.visit_file(&syntax);
        let Paths { imports, mentions } = paths;
        self.0.insert(at, Module { file, syntax, imports, mentions });
    }

    /// The module that defines what `path` names in the module `at`. `None` for another crate's.
    fn resolve(&self, at: &[String], path: &[String]) -> Option<Segments> {
        let Some((first, rest)) = path.split_first() else { return Some(at.into()) };
        let child = [at, std::slice::from_ref(first)].concat();
        match (first.as_str(), self.0[at].imports.get(first)) {
            ("crate", _) => self.resolve(&[], rest),
            ("super", _) => self.resolve(&at[..at.len().saturating_sub(1)], rest),
            ("self", _) => self.resolve(at, rest),
            (_, Some(origin)) if rest.is_empty() && origin.len() > 1 && origin[0] != *first => {
                self.resolve(at, origin)
            }
            _ if self.0.contains_key(&child) => self.resolve(&child, rest),
            (_, Some(origin)) if origin[0] != *first => self.resolve(at, &[origin, rest].concat()),
            (_, Some(_)) => None,
            (_, None) => Some(at.into()),
        }
    }
}

fn is_for_tests(item: &Item) -> bool {
    let attributes = match item {
        Item::Mod(item) => &item.attrs,
        Item::Use(item) => &item.attrs,
        Item::Impl(item) => &item.attrs,
        Item::Fn(item) => &item.attrs,
        _ => return false,
    };
    let is_test = |attribute: &Attribute| {
        attribute.path().is_ident("cfg")
            && attribute.parse_args::<syn::Ident>().is_ok_and(|condition| condition == "test")
    };
    attributes.iter().any(is_test)
}

#[derive(Default)]
struct Paths {
    imports: BTreeMap<String, Segments>,
    mentions: Vec<Segments>,
}

impl Paths {
    fn import(&mut self, tree: &UseTree, mut path: Segments, is_use: bool) {
        let (origin, name) = match tree {
            UseTree::Path(step) => {
                path.push(step.ident.to_string());
                return self.import(&step.tree, path, is_use);
            }
            UseTree::Group(group) => {
                return group.items.iter().for_each(|tree| self.import(tree, path.clone(), is_use));
            }
            UseTree::Glob(_) => return self.mentions.push(path),
            UseTree::Name(item) => (&item.ident, None),
            UseTree::Rename(item) => (&item.ident, Some(item.rename.to_string())),
        };
        path.extend((origin != "self").then(|| origin.to_string()));
        self.mentions.extend(is_use.then(|| path.clone()));
        self.imports.insert(name.unwrap_or_else(|| path.last().unwrap().clone()), path);
    }
}

impl Visit<'_> for Paths {
    fn visit_item_use(&mut self, item: &syn::ItemUse) {
        self.import(&item.tree, Vec::new(), matches!(item.vis, Visibility::Inherited));
    }

    /// A module inside a file counts as that file, so there `super` is the file itself.
    fn visit_item_mod(&mut self, item: &syn::ItemMod) {
        let mut inner = Self::default();
        visit::visit_item_mod(&mut inner, item);
        self.mentions.extend(inner.mentions.into_iter().filter(|path| path[0] != "super"));
    }

    fn visit_visibility(&mut self, _: &Visibility) {}

    fn visit_path(&mut self, path: &syn::Path) {
        let segments: Segments = path.segments.iter().map(|it| it.ident.to_string()).collect();
        // A lone word in lower case is mostly a variable, which may share a module's name.
        if segments.len() > 1 || segments[0].starts_with(char::is_uppercase) {
            self.mentions.push(segments);
        }
        visit::visit_path(self, path);
    }
}
