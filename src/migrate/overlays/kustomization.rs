//! Reads what a kustomization includes, and what it changes there.
//! <https://kubectl.docs.kubernetes.io/references/kustomize/kustomization/>

use std::{
    collections::HashMap,
    path::{Path, PathBuf},
    sync::Arc,
};

use super::patch::{Patch, PatchOperation, PatchTarget};
use crate::{
    manifest::{InputBudget, Located, ParsedText, files, is_partial, text_at, yaml},
    migrate::authentications::FileId,
};

/// A file of the input that could be parsed.
pub(in crate::migrate) struct InputFile<'a> {
    pub(in crate::migrate) id: FileId,
    /// `None` for standard input.
    pub(in crate::migrate) path: Option<&'a Path>,
    pub(in crate::migrate) text: ParsedText<'a>,
}

impl InputFile<'_> {
    /// Every object of the input.
    pub(super) fn objects(input: &[Self]) -> impl Iterator<Item = (FileId, Located<'_>)> {
        input.iter().flat_map(|file| file.text.objects().into_iter().map(|it| (file.id, it)))
    }
}

#[derive(Default)]
pub(super) struct Kustomization {
    /// `None` if it is in no kustomization file, as Flux's is not.
    pub(super) folder: Option<PathBuf>,
    pub(super) is_component: bool,
    /// Whether it gives names a prefix or a suffix.
    pub(super) renames: bool,
    /// Its resources and its components. `None` is a folder that is not on this machine.
    pub(super) includes: Vec<Option<PathBuf>>,
    /// Each with the object that it is written as, if it is a strategic merge patch in a file of its own.
    pub(super) patches: Vec<(Arc<Patch>, Option<ObjectId>)>,
}

/// An object of the input. Those of one file that differ only in their namespace count as one.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct ObjectId {
    pub(super) file: FileId,
    pub(super) kind: String,
    pub(super) name: String,
    pub(super) is_partial: bool,
}

impl ObjectId {
    pub(super) fn of(object: &serde_json::Value, file: FileId) -> Self {
        let text = |pointer| text_at(object, pointer).to_owned();
        Self {
            file,
            kind: text("/kind"),
            name: text("/metadata/name"),
            is_partial: is_partial(object),
        }
    }
}

pub(super) fn read_all(input: &[InputFile<'_>]) -> Vec<Kustomization> {
    let by_path = input.iter().filter_map(|file| Some((file.path?, file))).collect();
    let mut all = Vec::new();
    let mut budget = InputBudget::default();
    let roots: Vec<_> =
        input.iter().flat_map(|file| roots(file).map(move |it| (file, it))).collect();
    let merges_lists = roots.iter().any(|(_, root)| root.fields.value["openapi"].is_object());
    for (file, Root { fields, applies_to }) in roots {
        let mut read = Kustomization::of_file(file.path.filter(|_| applies_to.is_none()));
        read.is_component = fields.value["kind"] == "Component";
        read.renames = ["namePrefix", "nameSuffix"].iter().any(|key| fields.value[key].is_string());
        if let Some((path, holder)) = applies_to.zip(file.path) {
            // The path is from the repository's root, which is one of the folders above.
            let found = holder.ancestors().filter_map(|root| root.join(path).canonicalize().ok());
            let found: Vec<_> = found.map(Some).collect();
            read.includes = if found.is_empty() { vec![None] } else { found };
        }
        let by_path = &by_path;
        let budget = &mut budget;
        let mut reader = KustomizationReader { by_path, budget, file: file.id, merges_lists, read };
        reader.read(fields);
        all.push(reader.read);
    }
    all
}

impl Kustomization {
    /// For a kustomization file that cannot be parsed. It may change anything.
    pub(super) fn unreadable(file: FileId, name: &str) -> Self {
        let operations = vec![PatchOperation::unreadable(format_args!("{name}:1"))];
        let patch = Patch { file, target: PatchTarget::default(), operations };
        Self { patches: vec![(Arc::new(patch), None)], ..Self::of_file(None) }
    }

    fn of_file(path: Option<&Path>) -> Self {
        match path.filter(|path| files::is_kustomization(path)).and_then(Path::parent) {
            Some(folder) => Self { folder: Some(folder.into()), ..Self::default() },
            None => Self { includes: vec![None], ..Self::default() },
        }
    }
}

/// A kustomization's fields, in a file of its own or inside an object of Flux or Argo CD.
struct Root<'a> {
    fields: Located<'a>,
    /// For the latter, the folder that it builds. It is empty if none is named.
    applies_to: Option<&'a str>,
}

fn roots<'a>(file: &'a InputFile<'_>) -> impl Iterator<Item = Root<'a>> {
    let is_file = file.path.is_some_and(files::is_kustomization);
    let of_object = move |object: Located<'a>| {
        let own = Root { fields: object, applies_to: None };
        let spec = object.field("spec");
        match object.field("apiVersion").as_str().split('/').next() {
            Some("kustomize.toolkit.fluxcd.io") => {
                vec![Root { fields: spec, applies_to: Some(spec.field("path").as_str()) }]
            }
            Some("argoproj.io" | "helm.toolkit.fluxcd.io") => nested_roots(spec),
            group if is_file || group == Some("kustomize.config.k8s.io") => vec![own],
            _ => Vec::new(),
        }
    };
    file.text.objects().into_iter().flat_map(of_object)
}

/// Each field called `kustomize`, as an Application's sources and a release's post-renderers have.
fn nested_roots(node: Located<'_>) -> Vec<Root<'_>> {
    let fields = node.field("kustomize");
    let applies_to = Some(node.field("path").as_str());
    if fields.value.is_object() {
        return vec![Root { fields, applies_to }];
    }
    node.fields().map(|(_, child)| child).chain(node.items()).flat_map(nested_roots).collect()
}

struct KustomizationReader<'a> {
    by_path: &'a HashMap<&'a Path, &'a InputFile<'a>>,
    budget: &'a mut InputBudget,
    file: FileId,
    merges_lists: bool,
    read: Kustomization,
}

/// Reads one document of an entry, for that entry's target. It is told the document's own file, if it has one.
type ReadDocument<'a> =
    fn(&mut KustomizationReader<'a>, Located<'_>, Option<&PatchTarget>, Option<FileId>);

impl<'a> KustomizationReader<'a> {
    fn read(&mut self, root: Located<'_>) {
        for (key, list) in root.fields() {
            for entry in list.items() {
                match key {
                    "resources" | "bases" | "components" => {
                        let path = self.resolve(entry.as_str());
                        // A single manifest from elsewhere, such as a release's, includes nothing of ours.
                        if path.is_some()
                            || !files::has_manifest_extension(Path::new(entry.as_str()))
                        {
                            self.read.includes.push(path);
                        }
                    }
                    "patches" | "patchesJson6902" | "patchesStrategicMerge" => {
                        self.entry(entry, Self::patch);
                    }
                    "replacements" | "configurations" | "vars" | "labels" => {
                        self.entry(entry, Self::field_paths);
                    }
                    "transformers" => self.entry(entry, Self::transformer),
                    // Their schemas can declare references to other objects, which kustomize then renames.
                    "crds" => {
                        let path = "spec/triggers/authenticationRef/name";
                        self.add(None, vec![PatchOperation::on_field(entry, path, false)], None);
                    }
                    _ => {}
                }
            }
        }
    }

    /// An entry names a file, holds YAML as text, or is the document itself.
    fn entry(&mut self, entry: Located<'_>, read: ReadDocument<'a>) {
        let target = PatchTarget::of(&entry.value["target"]);
        let holders = [entry, entry.field("patch"), entry.field("jsonOp"), entry.field("path")];
        let Some(holder) = holders.into_iter().find(|holder| holder.value.is_string()) else {
            return read(self, entry, target.as_ref(), None);
        };
        let by_path = self.by_path;
        if let Some(file) = self.resolve(holder.as_str()).and_then(|path| by_path.get(&*path)) {
            for document in file.text.objects() {
                read(self, document, target.as_ref(), Some(file.id));
            }
        } else if let Ok(parsed) = yaml::parse(holder.as_str(), self.budget) {
            for document in ParsedText::inside(holder, &parsed).objects() {
                read(self, document, target.as_ref(), None);
            }
        } else {
            self.add(target, vec![PatchOperation::unreadable(holder)], None);
        }
    }

    fn patch(&mut self, patch: Located<'_>, target: Option<&PatchTarget>, file: Option<FileId>) {
        if patch.value.is_array() {
            return self.add(
                target.cloned(),
                patch.items().flat_map(PatchOperation::of_json).collect(),
                None,
            );
        }
        let ObjectId { kind, name, .. } = ObjectId::of(patch.value, self.file);
        let target = target.cloned().unwrap_or(PatchTarget { kind, name });
        let own = file.map(|file| ObjectId::of(patch.value, file));
        self.add(Some(target), PatchOperation::of_merge(patch, self.merges_lists), own);
    }

    fn transformer(&mut self, config: Located<'_>, _: Option<&PatchTarget>, _: Option<FileId>) {
        match (config.field("apiVersion").as_str(), config.field("kind").as_str()) {
            ("builtin", "PatchTransformer" | "PatchJson6902Transformer") => {
                self.entry(config, Self::patch);
            }
            ("builtin", "ReplacementTransformer") => {
                config
                    .field("replacements")
                    .items()
                    .for_each(|it| self.entry(it, Self::field_paths));
            }
            ("builtin", kind) if !kind.starts_with("Patch") => self.field_paths(config, None, None),
            _ => self.add(None, vec![PatchOperation::unreadable(config)], None),
        }
    }

    /// Finds every path of a field, in a replacement, a variable or a list of field specs.
    fn field_paths(&mut self, node: Located<'_>, target: Option<&PatchTarget>, _: Option<FileId>) {
        let selectors = [&node.value["select"], &node.value["objref"]];
        let selected = selectors.into_iter().find_map(PatchTarget::of).or_else(|| target.cloned());
        let creates = node.value["create"] == true || node.value["options"]["create"] == true;
        for (key, child) in node.fields() {
            if !["path", "fieldPath", "fieldpath", "fieldPaths"].contains(&key) {
                self.field_paths(child, selected.as_ref(), None);
                continue;
            }
            // A field spec and a replacement's source have their kind beside the path.
            let target = selected.clone().or_else(|| PatchTarget::of(node.value));
            for path in child.items().chain([child]).filter(|path| !path.as_str().is_empty()) {
                self.add(
                    target.clone(),
                    vec![PatchOperation::on_field(path, path.as_str(), creates)],
                    None,
                );
            }
        }
        node.items().for_each(|item| self.field_paths(item, target, None));
    }

    fn add(
        &mut self,
        target: Option<PatchTarget>,
        mut operations: Vec<PatchOperation>,
        own: Option<ObjectId>,
    ) {
        operations.retain(PatchOperation::is_in_spec);
        let patch = Patch { file: self.file, target: target.unwrap_or_default(), operations };
        self.read.patches.push((Arc::new(patch), own));
    }

    fn resolve(&self, relative: &str) -> Option<PathBuf> {
        self.read.folder.as_ref()?.join(relative).canonicalize().ok()
    }
}
