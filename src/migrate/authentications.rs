//! The input's authentications, and which of them a trigger means.

use std::collections::HashMap;

use serde_json::Value;

use crate::{
    keda::{Authentication, AuthenticationRef, Kind, ObjectMeta},
    manifest::{self, text_at},
};

/// One of the input's files, and the folder that it is in, by number.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct FileId {
    pub(super) file: usize,
    pub(super) folder: usize,
}

#[derive(Default)]
pub(crate) struct Authentications {
    definitions: HashMap<AuthenticationRef, Vec<Definition>>,
    /// The kustomize builds that read each file, by number and in order.
    builds: HashMap<FileId, Vec<usize>>,
}

pub(super) struct Definition {
    pub(super) authentication: Authentication,
    /// What each overlay that changes it makes of it, by the overlay's file and line. `None` if
    /// that cannot be told.
    pub(super) patched: Vec<(String, Option<Authentication>)>,
    /// With its own file and line. `None` for a cluster's.
    file: Option<(FileId, String)>,
}

impl Authentications {
    /// From objects that are in no file.
    pub(crate) fn of(objects: &[Value]) -> Self {
        let mut all = Self::default();
        for object in objects {
            all.add(object, None, Vec::new());
        }
        all
    }

    pub(super) fn in_builds(builds: HashMap<FileId, Vec<usize>>) -> Self {
        Self { builds, ..Self::default() }
    }

    pub(crate) fn is_one(object: &Value) -> bool {
        manifest::is_keda(object, &[Kind::AUTHENTICATION, Kind::CLUSTER_AUTHENTICATION])
    }

    /// One that is misshapen counts as absent.
    pub(super) fn add(
        &mut self,
        object: &Value,
        file: Option<(FileId, String)>,
        patched: Vec<(String, Value)>,
    ) {
        let Some(authentication) = parse(object) else { return };
        let name = authentication.metadata.name.clone();
        let kind = text_at(object, "/kind").into();
        let patched = patched.into_iter().map(|(place, object)| (place, parse(&object))).collect();
        let definitions = self.definitions.entry(AuthenticationRef { name, kind }).or_default();
        definitions.push(Definition { authentication, patched, file });
    }

    /// The definitions that `reference` most likely means, for the object `user` in `file`. Those that
    /// kustomize builds together with it come first. Within that, the order is the same file, the same
    /// folder, then anywhere. Several results are a clash.
    pub(super) fn nearest(
        &self,
        reference: &AuthenticationRef,
        user: &ObjectMeta,
        file: Option<FileId>,
    ) -> Vec<&Definition> {
        let builds = |file| self.builds.get(&file).map_or(&[][..], Vec::as_slice);
        let distance = |definition: &Definition| {
            let namespace = &definition.authentication.metadata.namespace;
            // A chart may give only some objects a namespace. The rest get the same one when applied.
            let may_share = namespace.is_empty() || user.namespace.is_empty();
            let is_other = *namespace != user.namespace;
            if is_other && !may_share {
                return None;
            }
            let Some((own, users)) = definition.file.as_ref().map(|(own, _)| *own).zip(file) else {
                return Some([true, true, true, is_other]);
            };
            // Distances compare field by field, and `false` is nearer.
            let is_built_apart =
                !builds(own).iter().any(|it| builds(users).binary_search(it).is_ok());
            Some([is_built_apart, own != users, own.folder != users.folder, is_other])
        };
        let all = self.definitions.get(reference).map_or(&[][..], Vec::as_slice);
        let Some(least) = all.iter().filter_map(distance).min() else { return Vec::new() };
        all.iter().filter(|definition| distance(definition) == Some(least)).collect()
    }
}

impl Definition {
    pub(super) fn place(&self) -> &str {
        self.file.as_ref().map_or(&self.authentication.metadata.namespace, |(_, place)| place)
    }
}

fn parse(object: &Value) -> Option<Authentication> {
    let mut found: Authentication =
        serde_json::from_value(manifest::without_nulls(object.clone())).ok()?;
    // Kustomize gives a cluster-wide kind a namespace too, which the API server drops.
    if manifest::is_keda(object, &[Kind::CLUSTER_AUTHENTICATION]) {
        found.metadata.namespace.clear();
    }
    Some(found)
}
