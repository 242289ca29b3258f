//! Leaves a trigger whose edit would change what a kustomize overlay builds.
//!
//! Nothing is built here. Each patch that may reach an object is judged alone, by two rules. It must
//! not address a field that the edit changes. And the trigger with the patch's values in it must
//! call for the same edit.

mod kustomization;
mod patch;
mod reach;

use std::borrow::Cow;

use serde_json::Value;

pub(super) use self::kustomization::InputFile;
use self::{
    kustomization::{Kustomization, ObjectId},
    patch::{Doubts, Patch, PatchOperation},
    reach::Reach,
};
use super::{
    authentications::{Authentications, FileId},
    conversion::{Conversion, Replacement},
    guards,
};
use crate::{
    base::{ErrorKind, Result},
    manifest,
};

pub(super) struct Overlays(Reach);

impl Overlays {
    /// `unreadable` has the names of the kustomization files that could not be parsed.
    pub(super) fn read(input: &[InputFile<'_>], unreadable: &[(FileId, &str)]) -> Self {
        let mut all = kustomization::read_all(input);
        all.extend(unreadable.iter().map(|(file, name)| Kustomization::unreadable(*file, name)));
        Self(Reach::of(&all, input))
    }

    /// The input's authentications, each with what the overlays make of it.
    pub(super) fn authentications(&self, input: &[InputFile<'_>]) -> Authentications {
        let mut all = Authentications::in_builds(self.0.builds.clone());
        for (file, object) in InputFile::objects(input) {
            if !Authentications::is_one(object.value) {
                continue;
            }
            let id = ObjectId::of(object.value, file);
            // A name or an address that is filled in leaves the sources as they are.
            let doubts = Doubts { any_index: false, any_text: false };
            let patched = self.0.patches(&id).into_iter().filter_map(|patch| {
                Some((patch.operations.first()?.place.clone(), patch.applied(object.value, doubts)))
            });
            if !self.0.is_patch(&id) {
                all.add(object.value, Some((file, object.to_string())), patched.collect());
            }
        }
        all
    }

    /// What `decide` makes of the object's triggers, unless an overlay stands in the way.
    pub(super) fn judge(
        &self,
        object: &Value,
        file: FileId,
        decide: impl Fn(&Value, FileId) -> Vec<Conversion>,
    ) -> Vec<Conversion> {
        let id = ObjectId::of(object, file);
        let before = self.completed(&id, object);
        let patches = self.0.patches(&id);
        let mut conversions = decide(&before, file);
        if patches.is_empty() || conversions.is_empty() {
            return conversions;
        }
        let after = Conversion::applied(&conversions, &before);
        let any_index =
            patches.iter().flat_map(|it| &it.operations).any(PatchOperation::moves_triggers);
        let doubts = Doubts { any_index, any_text: true };

        for patch in patches {
            let [built_before, built_after] =
                [&*before, &after].map(|it| patch.applied(it, doubts));
            // An authentication that the patch names is the one nearest to the patch.
            let is_renamed = !references(&before).eq(references(&built_before));
            let mut again = decide(&built_before, if is_renamed { patch.file } else { file });
            for Conversion { index, outcome, .. } in &mut conversions {
                let Ok(replacement) = outcome else { continue };
                let again =
                    again.iter().position(|it| it.index == *index).map(|at| again.swap_remove(at));
                let trigger = BuiltTrigger {
                    index: *index,
                    before: &manifest::triggers(&before)[*index],
                    expected: &built_after["spec"]["triggers"][*index],
                    again: again.map(|it| it.outcome),
                };
                if let Err(reason) = trigger.require_suited(replacement, patch, doubts) {
                    *outcome = Err(reason);
                }
            }
        }
        conversions
    }

    /// If `object` is a patch with triggers of its own, fills in the other fields from the object that
    /// it patches. Of several such objects it takes the riskiest: one that deletes Jobs, or has a formula.
    fn completed<'v>(&self, id: &ObjectId, object: &'v Value) -> Cow<'v, Value> {
        let doubts = Doubts { any_index: false, any_text: true };
        let completed = self.0.bases(id).map(|(base, patch)| {
            let mut completed = patch.applied(base, doubts);
            completed["spec"]["triggers"] = object["spec"]["triggers"].clone();
            completed
        });
        let care = |it: &Value| (guards::deletes_jobs(it), manifest::scalable(it).has_formula());
        completed.max_by_key(care).map_or(Cow::Borrowed(object), Cow::Owned)
    }
}

/// One trigger under one patch.
struct BuiltTrigger<'a> {
    index: usize,
    /// As the base has it.
    before: &'a Value,
    /// What the patch makes of the replacement.
    expected: &'a Value,
    /// The replacement of what the patch makes of `before`, if that is to be moved.
    again: Option<Result<Replacement>>,
}

impl BuiltTrigger<'_> {
    fn require_suited(
        self,
        replacement: &mut Replacement,
        patch: &Patch,
        doubts: Doubts,
    ) -> Result<()> {
        let versions = [self.before, &replacement.trigger];
        let mut operations = patch.operations.iter();
        if let Some(operation) = operations.find(|it| it.addresses(self.index, versions, doubts)) {
            return Err(ErrorKind::Invalid.error(format!(
                "the overlay at {} {}; change both by hand",
                operation.place,
                operation.conflict()
            )));
        }
        let own =
            patch.operations.iter().find(|it| it.is_on_trigger(self.index, self.before, doubts));
        let Some(operation) = own.or(patch.operations.first()) else { return Ok(()) };
        let unmoved = || Err(ErrorKind::Invalid.error("it is then no trigger to move"));
        let mut again = self.again.unwrap_or_else(unmoved);
        // Where the overlay's value is unknown, the notes would be about the placeholder that stands for it.
        if let (Ok(again), false) = (&mut again, operation.is_known()) {
            again.notes.clear();
        }
        let cause = format!("the overlay at {} changes this object", operation.place);
        replacement.require_same(again, self.expected, &operation.place, &cause)
    }
}

fn references(object: &Value) -> impl Iterator<Item = &Value> {
    manifest::triggers(object).iter().map(|trigger| &trigger["authenticationRef"])
}
