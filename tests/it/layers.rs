//! The shape of `src/`: folders import one way, and a name stands for one type.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    path::Path,
};

use syn::{Token, UseTree, punctuated::Punctuated, visit, visit::Visit};

/// Lowest first. A folder may name only folders in earlier rows.
const LAYERS: &[&[&str]] = &[
    &["base"],
    &["trigger"],
    &["keda", "cloud"],
    &["cluster", "secrets", "poller"],
    &["resolve", "source"],
    &["engine", "manifest"],
    &["server", "migrate"],
    &["check"],
    &["cli"],
];

/// A path that begins so may be named only under these folders.
const CONFINED: &[(&str, &[&str])] = &[
    ("tonic", &["server", "source/pubsub/wake/streaming.rs"]),
    ("axum", &["server"]),
    ("kube", &["cluster"]),
    ("azure_", &["cloud/azure"]),
    ("fe2o3", &["source/servicebus/amqp"]),
    ("google_cloud", &["cloud/google", "source/pubsub", "secrets"]),
    ("std::env", &["base/environment.rs", "cli"]),
];

/// What one file names and declares.
#[derive(Default)]
struct Contents {
    /// The module that is being visited, from the crate's root.
    module: Vec<String>,
    /// Those of this crate begin with `crate`, however they were written.
    paths: BTreeSet<Vec<String>>,
    types: Vec<String>,
}

impl Contents {
    fn of(file: &str, text: &str) -> Self {
        let steps = file.trim_end_matches(".rs").split('/');
        let module = steps.filter(|step| !["mod", "lib", "main"].contains(step));
        let mut contents = Self { module: module.map(str::to_owned).collect(), ..Self::default() };
        contents.visit_file(&syn::parse_file(text).unwrap());
        contents
    }

    fn add(&mut self, mut path: Vec<String>) {
        let relative = path.iter().take_while(|step| *step == "super" || *step == "self").count();
        if relative > 0 {
            let up = path.drain(..relative).filter(|step| step == "super").count();
            let from = &self.module[..self.module.len().saturating_sub(up)];
            path = [&["crate".to_owned()], from, &path].concat();
        }
        self.paths.insert(path);
    }

    fn add_tree(&mut self, prefix: &[String], tree: &UseTree) {
        let with = |step: &dyn ToString| [prefix, &[step.to_string()]].concat();
        match tree {
            UseTree::Path(path) => self.add_tree(&with(&path.ident), &path.tree),
            UseTree::Name(name) => self.add(with(&name.ident)),
            UseTree::Rename(rename) => self.add(with(&rename.ident)),
            UseTree::Glob(_) => self.add(with(&"*")),
            UseTree::Group(group) => {
                group.items.iter().for_each(|item| self.add_tree(prefix, item));
            }
        }
    }
}

impl Visit<'_> for Contents {
    fn visit_item(&mut self, item: &syn::Item) {
        match item {
            syn::Item::Use(import) => self.add_tree(&[], &import.tree),
            syn::Item::Struct(syn::ItemStruct { ident, .. })
            | syn::Item::Enum(syn::ItemEnum { ident, .. })
            | syn::Item::Trait(syn::ItemTrait { ident, .. })
            | syn::Item::Type(syn::ItemType { ident, .. }) => self.types.push(ident.to_string()),
            _ => {}
        }
        visit::visit_item(self, item);
    }

    fn visit_item_mod(&mut self, module: &syn::ItemMod) {
        self.module.push(module.ident.to_string());
        visit::visit_item_mod(self, module);
        self.module.pop();
    }

    fn visit_path(&mut self, path: &syn::Path) {
        if path.segments.len() > 1 {
            self.add(path.segments.iter().map(|segment| segment.ident.to_string()).collect());
        }
        visit::visit_path(self, path);
    }

    /// Macros whose arguments are expressions, such as `format!`.
    fn visit_macro(&mut self, call: &syn::Macro) {
        let arguments = call.parse_body_with(Punctuated::<syn::Expr, Token![,]>::parse_terminated);
        arguments.iter().flatten().for_each(|argument| self.visit_expr(argument));
        visit::visit_macro(self, call);
    }
}

/// By path under `src/`.
fn sources() -> BTreeMap<String, String> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let (mut files, mut pending) = (BTreeMap::new(), vec![root.clone()]);
    while let Some(path) = pending.pop() {
        if path.is_dir() {
            pending.extend(fs::read_dir(path).unwrap().map(|entry| entry.unwrap().path()));
        } else if path.extension().is_some_and(|extension| extension == "rs") {
            let name = path.strip_prefix(&root).unwrap().display().to_string();
            files.insert(name, fs::read_to_string(path).unwrap());
        }
    }
    files
}

fn violations(files: &BTreeMap<String, String>) -> BTreeSet<String> {
    let row = |folder: &str| LAYERS.iter().position(|row| row.contains(&folder));
    let is_source = |name: &str| files.contains_key(&format!("source/{name}/mod.rs"));
    let (mut found, mut declared) = (BTreeSet::new(), BTreeSet::new());
    for (file, text) in files {
        let Contents { paths, types, .. } = Contents::of(file, text);
        let repeated = types.into_iter().filter(|name| !declared.insert(name.clone()));
        found.extend(repeated.map(|name| format!("two types are named {name}")));
        let Some((folder, _)) = file.split_once('/').filter(|(folder, _)| row(folder).is_some())
        else {
            if !["lib.rs", "main.rs"].contains(&file.as_str()) {
                found.insert(format!("{} is in no layer", file.split('/').next().unwrap()));
            }
            continue;
        };
        for path in paths {
            let joined = path.join("::");
            let outside = |(prefix, folders): &&(&str, &[&str])| {
                joined.starts_with(prefix) && !folders.iter().any(|home| file.starts_with(home))
            };
            found.extend(
                CONFINED.iter().find(outside).map(|(name, _)| format!("{file} names {name}")),
            );
            match path.iter().map(String::as_str).collect::<Vec<_>>()[..] {
                ["crate", other, ..]
                    if other != folder && row(other).is_none_or(|its| Some(its) >= row(folder)) =>
                {
                    found.insert(format!("{file} names {other}"));
                }
                // Only the table of sources knows which there are.
                ["crate", "source", name, ..] if is_source(name) => {
                    let homes = [name, "table.rs"].map(|home| format!("source/{home}"));
                    if !homes.iter().any(|home| file.starts_with(home)) {
                        found.insert(format!("{file} names the source {name}"));
                    }
                }
                _ => {}
            }
        }
    }
    found
}

#[test]
fn folders_import_one_way_and_no_two_types_share_a_name() {
    assert_eq!(violations(&sources()), BTreeSet::new());
}

#[test]
fn each_kind_of_violation_is_found_however_it_is_written() {
    let sources = sources();
    for (file, text, expected) in [
        ("base/new.rs", "use crate::{base::Error, engine::Engine};", "base/new.rs names engine"),
        ("resolve/new.rs", "use super::super::source::*;", "resolve/new.rs names source"),
        (
            "poller/new.rs",
            r#"fn f() { format!("{}", crate::cluster::X); }"#,
            "poller/new.rs names cluster",
        ),
        (
            "source/pubsub/new.rs",
            "use super::super::servicebus::Name;",
            "source/pubsub/new.rs names the source servicebus",
        ),
        ("check/new.rs", "use crate::source::pubsub;", "check/new.rs names the source pubsub"),
        ("engine/new.rs", "type Reply = tonic::Status;", "engine/new.rs names tonic"),
        ("cloud/new.rs", "use std::{env, fmt};", "cloud/new.rs names std::env"),
        ("keda/new.rs", "struct Engine;", "two types are named Engine"),
        ("loose.rs", "", "loose.rs is in no layer"),
        ("unknown/mod.rs", "", "unknown is in no layer"),
    ] {
        let mut files = sources.clone();
        files.retain(|name, _| name.ends_with("/mod.rs"));
        files.insert(file.into(), text.into());
        assert_eq!(violations(&files), [expected.to_owned()].into());
    }
}
