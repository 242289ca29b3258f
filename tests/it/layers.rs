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
    ("tonic", &["server", "source/pubsub/endpoint.rs", "source/pubsub/wake/streaming.rs"]),
    ("axum", &["server"]),
    ("kube", &["cluster"]),
    ("azure_", &["cloud/azure"]),
    ("fe2o3", &["source/servicebus/amqp"]),
    ("google_cloud", &["cloud/google", "source/pubsub", "secrets"]),
    ("std::env", &["base/environment.rs", "cli"]),
];

/// Folders whose own modules also import one way. Their `mod.rs` counts as one of the modules.
const ONE_WAY_INSIDE: &[&str] =
    &["check", "cloud/google", "engine", "keda", "manifest", "migrate", "migrate/live"];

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
    let others = [
        ("source/mod.rs", "trait Source {}"),
        ("source/pubsub/mod.rs", ""),
        ("source/servicebus/mod.rs", ""),
    ];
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
        ("keda/new.rs", "struct Source;", "two types are named Source"),
        ("loose.rs", "", "loose.rs is in no layer"),
        ("unknown/mod.rs", "", "unknown is in no layer"),
    ] {
        let files = others.into_iter().chain([(file, text)]);
        let files = files.map(|(file, text)| (file.to_owned(), text.to_owned())).collect();
        assert_eq!(violations(&files), [expected.to_owned()].into());
    }
}

/// The modules of `folder` that are in a circle of imports, or that import one.
fn in_circles(files: &BTreeMap<String, String>, folder: &str) -> Vec<String> {
    let prefix: Vec<_> = ["crate"].into_iter().chain(folder.split('/')).map(String::from).collect();
    // For each module, the paths that it names in the folder, without the folder's own.
    let mut named: BTreeMap<&str, Vec<Vec<String>>> = BTreeMap::new();
    for (file, text) in files.iter().filter(|(file, _)| !file.contains("tests")) {
        let Some(inner) = file.strip_prefix(&format!("{folder}/")) else { continue };
        let paths = Contents::of(file, text).paths;
        let paths = paths.iter().filter_map(|path| Some(path.strip_prefix(&*prefix)?.to_vec()));
        // `pub(in crate::FOLDER)` names the folder alone.
        let paths = paths.filter(|path| !path.is_empty());
        named.entry(inner.split(['/', '.']).next().unwrap()).or_default().extend(paths);
    }
    // A name that is no module is one that `mod.rs` exports from a module, or else its own.
    let module_of = |name: &String| {
        let exported = named["mod"].iter().find(|path| path.last() == Some(name));
        let module = exported.filter(|_| !named.contains_key(&**name)).map_or(name, |it| &it[0]);
        if named.contains_key(&**module) { module.clone() } else { "mod".into() }
    };
    let mut left: Vec<String> = named.keys().map(ToString::to_string).collect();
    while let Some(leaf) = left.iter().position(|module| {
        let mut imported = named[&**module].iter().map(|path| module_of(&path[0]));
        imported.all(|other| other == *module || !left.contains(&other))
    }) {
        left.remove(leaf);
    }
    left
}

#[test]
fn the_modules_of_the_commands_and_the_engine_import_one_way() {
    let sources = sources();
    for folder in ONE_WAY_INSIDE {
        assert_eq!(in_circles(&sources, folder), [""; 0], "{folder}");
    }
    for (first, expected) in [
        ("", &[][..]),
        ("use super::b::B;", &["a", "b", "mod"]),
        ("use super::B;", &["a", "b", "mod"]),
        ("use super::Options;", &["a", "b", "mod"]),
    ] {
        let files = [("mod", "use self::b::B;"), ("a", first), ("b", "use super::a::A;")];
        let files = files.map(|(name, text)| (format!("check/{name}.rs"), text.to_owned()));
        assert_eq!(in_circles(&files.into(), "check"), expected, "{first}");
    }
}
