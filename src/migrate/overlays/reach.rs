//! Which objects a kustomization's patches may reach. In doubt, a patch is taken to reach an object.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    path::Path,
    sync::Arc,
};

use regex::Regex;
use serde_json::Value;

use super::{
    kustomization::{InputFile, Kustomization, ObjectId},
    patch::{Patch, PatchOperation, PatchTarget},
};
use crate::{keda::Kind, manifest, migrate::authentications::FileId, trigger::is_name};

const KINDS: [Kind; 4] =
    [Kind::SCALED_OBJECT, Kind::SCALED_JOB, Kind::AUTHENTICATION, Kind::CLUSTER_AUTHENTICATION];

/// The files that a build reads, its patches' among them. `None` if it includes what is not in the
/// input, which may in turn include any file that is.
type BuildFiles = Option<Arc<HashSet<FileId>>>;

#[derive(Default)]
pub(super) struct Reach {
    /// The builds that are known to read each file, by number and in order.
    pub(super) builds: HashMap<FileId, Vec<usize>>,
    /// The patches that may reach each object, with the files of their builds.
    patches: HashMap<ObjectId, Vec<(Arc<Patch>, BuildFiles)>>,
    /// The objects that are themselves patches. One with triggers has the objects that it patches.
    bases: HashMap<ObjectId, Vec<PatchedObject>>,
}

struct PatchedObject {
    id: ObjectId,
    object: Value,
    patch: Arc<Patch>,
    /// Those of the patch's build.
    files: BuildFiles,
}

impl Reach {
    pub(super) fn of(kustomizations: &[Kustomization], input: &[InputFile<'_>]) -> Self {
        let mut reach = Self::default();
        let listed = kustomizations.iter().flat_map(|it| &it.patches).filter_map(|it| it.1.clone());
        reach.bases.extend(listed.map(|id| (id, Vec::new())));
        let objects: BTreeMap<_, _> = InputFile::objects(input)
            .filter(|(_, object)| manifest::is_keda(object.value, &KINDS))
            .map(|(file, object)| (ObjectId::of(object.value, file), object))
            .filter(|(id, _)| !reach.is_patch(id))
            .collect();

        let renames = kustomizations.iter().any(|it| it.renames);
        for (number, Build { layers, files }) in
            builds(kustomizations, input).into_iter().enumerate()
        {
            for file in files.iter().flat_map(|files| files.iter()) {
                reach.builds.entry(*file).or_default().push(number);
            }
            let patches: Vec<_> = layers.iter().flat_map(|layer| &layer.patches).collect();
            let is_built = |id: &&ObjectId| includes(files.as_deref(), id.file);
            let built: Vec<_> =
                objects.keys().take_while(|_| !patches.is_empty()).filter(is_built).collect();
            for (patch, own) in patches {
                for id in selected(&patch.target, &built, renames) {
                    reach.add(patch, own.as_ref(), &files, id, objects[id].value);
                }
            }
        }

        // A part of an object that no kustomization lists is taken for a patch of those with its name.
        let mut whole: HashMap<_, Vec<_>> = HashMap::new();
        for id in objects.keys().filter(|id| !id.is_partial) {
            whole.entry((&id.kind, &id.name)).or_default().push(id);
        }
        for (own, part) in objects.iter().filter(|(id, _)| id.is_partial) {
            let operations = PatchOperation::of_merge(*part, false);
            let patch =
                Arc::new(Patch { file: own.file, target: PatchTarget::default(), operations });
            for id in whole.get(&(&own.kind, &own.name)).into_iter().flatten() {
                reach.add(&patch, Some(own), &None, id, objects[*id].value);
            }
        }
        reach
    }

    pub(super) fn is_patch(&self, id: &ObjectId) -> bool {
        self.bases.contains_key(id)
    }

    /// The patches that may change the object. If it is itself a patch, they are the ones that may share
    /// a build with it.
    pub(super) fn patches(&self, id: &ObjectId) -> Vec<&Patch> {
        let reaching = |id| self.patches.get(id).into_iter().flatten();
        let beside = self.bases.get(id).into_iter().flatten().flat_map(|base| {
            reaching(&base.id).filter(|(patch, files)| {
                includes(files.as_deref(), id.file) || includes(base.files.as_deref(), patch.file)
            })
        });
        reaching(id).chain(beside).map(|(patch, _)| &**patch).collect()
    }

    /// The objects that a patch with triggers patches, each with that patch.
    pub(super) fn bases(&self, id: &ObjectId) -> impl Iterator<Item = (&Value, &Patch)> {
        self.bases.get(id).into_iter().flatten().map(|base| (&base.object, &*base.patch))
    }

    /// `own` is the object that the patch is written as.
    fn add(
        &mut self,
        patch: &Arc<Patch>,
        own: Option<&ObjectId>,
        files: &BuildFiles,
        id: &ObjectId,
        object: &Value,
    ) {
        self.patches.entry(id.clone()).or_default().push((patch.clone(), files.clone()));
        if let Some(own) =
            own.filter(|_| patch.operations.iter().any(PatchOperation::is_on_whole_triggers))
        {
            let patch = patch.clone();
            let files = files.clone();
            let base = PatchedObject { id: id.clone(), object: object.clone(), patch, files };
            self.bases.entry(own.clone()).or_default().push(base);
        }
    }
}

fn includes(files: Option<&HashSet<FileId>>, file: FileId) -> bool {
    files.is_none_or(|files| files.contains(&file))
}

/// One run of kustomize: the kustomizations whose patches it applies last, and what they apply to.
struct Build<'a> {
    /// One kustomization, and its components.
    layers: Vec<&'a Kustomization>,
    files: BuildFiles,
}

fn builds<'a>(all: &'a [Kustomization], input: &[InputFile<'_>]) -> Vec<Build<'a>> {
    let files: HashMap<_, _> = input.iter().filter_map(|it| Some((it.path?, it.id))).collect();
    let folders: HashMap<_, _> =
        all.iter().filter_map(|it| Some((it.folder.as_deref()?, it))).collect();
    let mut builds: Vec<_> = all
        .iter()
        .filter(|it| !it.is_component)
        .map(|top| Build::of(top, &files, &folders))
        .collect();

    // A component that nothing here includes may be added to any build, as by Flux.
    let used: HashSet<_> = builds.iter().flat_map(|it| &it.layers).map(|it| &it.folder).collect();
    let unused = all
        .iter()
        .filter(|it| it.is_component && (it.folder.is_none() || !used.contains(&it.folder)));
    let layers = unused.collect();
    builds.push(Build { layers, files: None });
    builds
}

impl<'a> Build<'a> {
    fn of(
        top: &'a Kustomization,
        files: &HashMap<&Path, FileId>,
        folders: &HashMap<&Path, &'a Kustomization>,
    ) -> Self {
        let mut layers = Vec::new();
        let mut reached = HashSet::new();
        let mut is_whole = true;
        let mut seen = HashSet::new();
        let mut pending = vec![(top, true)];
        while let Some((kustomization, is_layer)) = pending.pop() {
            layers.extend(is_layer.then_some(kustomization));
            for (patch, own) in &kustomization.patches {
                reached.insert(patch.file);
                reached.extend(own.as_ref().map(|own| own.file));
            }
            for path in &kustomization.includes {
                match path.as_deref().map(|path| (path, folders.get(path))) {
                    Some((path, Some(inner))) => {
                        let is_layer = is_layer && inner.is_component;
                        pending.extend(seen.insert((path, is_layer)).then_some((*inner, is_layer)));
                    }
                    Some((path, None)) if path.is_file() => reached.extend(files.get(path)),
                    _ => is_whole = false,
                }
            }
        }
        Self { layers, files: is_whole.then(|| reached.into()) }
    }
}

/// Those of `objects` that `target` may select. A kustomization below may have renamed them, so the
/// name may be one with a prefix or a suffix, and one that fits none may be any.
fn selected<'a>(
    target: &PatchTarget,
    objects: &[&'a ObjectId],
    renames: bool,
) -> Vec<&'a ObjectId> {
    let kind =
        Regex::new(&format!("^(?:{})$", target.kind)).ok().filter(|_| !target.kind.is_empty());
    let of_kind =
        objects.iter().filter(|it| kind.as_ref().is_none_or(|kind| kind.is_match(&it.kind)));
    let (of_kind, name): (Vec<_>, _) = (of_kind.copied().collect(), &target.name);
    let fits =
        |object: &&ObjectId| *name == object.name || (renames && name.contains(&object.name));
    let named: Vec<_> = of_kind.iter().copied().filter(fits).collect();
    // Any other text is a regex.
    if named.is_empty() || !is_name(name) { of_kind } else { named }
}
