//! One built-in trigger's replacement.

use std::collections::{BTreeMap, HashMap, HashSet};

use serde_json::{Map, Value};

use super::{Note, blockers, hazards, notes, placeholders, revert};
use crate::{
    base::{ErrorKind, Result, text},
    keda::{Authentication, AuthenticationRef, Kind, ObjectMeta, Scalable, ScaleTrigger},
    manifest::{self, text_at},
    resolve::{Origin, first_origin, preview},
    source::{BuiltIn, SCHEMAS, SourceType},
    trigger::{Key, Metadata, Policy, Preview, keys},
};

pub(super) const ADDRESS: &str = "scalerAddress";
/// A ScaledJob's `maxStale`: an old count would start needless Jobs.
pub(super) const NEVER_STALE: &str = "0s";

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Direction<'a> {
    /// To the scaler at this address.
    To(&'a str),
    Back,
}

pub(crate) struct Converter<'a> {
    pub(super) direction: Direction<'a>,
    policy: &'a Policy,
    /// The input's authentications, by how they are referred to, and then by namespace.
    authentications: HashMap<AuthenticationRef, HashMap<String, Authentication>>,
    /// The names of the input's objects that have a formula. One of them may be a patch of another.
    formulas: HashSet<String>,
    /// On the way back, the only address whose triggers are taken.
    from: Option<&'a str>,
}

/// What became of one trigger.
pub(crate) struct Conversion {
    pub(crate) index: usize,
    pub(crate) source: &'static str,
    /// Notes for the user, or the reason why it was left.
    pub(crate) outcome: Result<Vec<Note>>,
}

/// A trigger as the scaler reads it, and what is known of its authentication.
pub(super) struct Converted<'a> {
    pub(super) built_in: &'static BuiltIn,
    pub(super) metadata: Metadata<'a>,
    pub(super) preview: Preview,
    /// The metadata as the built-in has it.
    pub(super) original: &'a BTreeMap<String, String>,
    pub(super) reference: Option<&'a AuthenticationRef>,
    /// What that refers to, if it is in the input.
    pub(super) authentication: Option<&'a Authentication>,
}

impl Converted<'_> {
    pub(super) fn origin(&self, key: Key) -> Option<Origin<'_>> {
        first_origin(key, &self.metadata, self.authentication)
    }
}

impl<'a> Converter<'a> {
    pub(crate) fn new<'v>(
        direction: Direction<'a>,
        policy: &'a Policy,
        objects: impl Iterator<Item = &'v Value>,
    ) -> Self {
        let mut converter = Self {
            direction,
            policy,
            authentications: HashMap::new(),
            formulas: HashSet::new(),
            from: None,
        };
        let kinds = [Kind::AUTHENTICATION, Kind::CLUSTER_AUTHENTICATION];
        for object in objects {
            if !text_at(object, "/spec/advanced/scalingModifiers/formula").is_empty() {
                converter.formulas.insert(text_at(object, "/metadata/name").into());
            }
            if manifest::is_keda(object, &kinds)
                && let Ok(mut found) = serde_json::from_value::<Authentication>(
                    manifest::without_nulls(object.clone()),
                )
            {
                let reference = AuthenticationRef {
                    name: found.metadata.name.clone(),
                    kind: text_at(object, "/kind").into(),
                };
                let namespace = namespace(&reference, &found.metadata).to_owned();
                // Kustomize gives a cluster-wide kind a namespace too, which the API server drops.
                found.metadata.namespace.clone_from(&namespace);

                converter.authentications.entry(reference).or_default().insert(namespace, found);
            }
        }
        converter
    }

    pub(super) fn only_from(self, from: Option<&'a str>) -> Self {
        Self { from, ..self }
    }

    /// Rewrites the triggers of an object that are to be moved.
    pub(crate) fn convert(&self, object: &mut Value) -> Vec<Conversion> {
        if manifest::triggers(object).is_empty() {
            return Vec::new();
        }
        let (before, mut conversions) = (manifest::scalable(object), Vec::new());
        let may_be_patched =
            self.direction != Direction::Back && self.formulas.contains(&before.metadata.name);
        let warnings = hazards::of_object(object, &before, may_be_patched);
        for (index, trigger) in before.spec.triggers.iter().enumerate() {
            let source = match self.direction {
                Direction::To(_) => SourceType::named(&trigger.kind),
                Direction::Back => revert::source(trigger)
                    .filter(|_| self.from.is_none_or(|from| points_at(trigger, from))),
            };
            let Some(source) = source else { continue };
            let written = &mut object["spec"]["triggers"][index];
            let notes = match self.direction {
                Direction::To(address) => self.replace(written, &before, trigger, source, address),
                Direction::Back => revert::replace(self, written, &before, trigger, source),
            };
            let outcome = notes.map(|notes| [&warnings[..], &notes].concat());
            conversions.push(Conversion { index, source: source.schema.name, outcome });
        }
        if self.direction != Direction::Back && before.spec.triggers.len() > 1 {
            self.name_twins(object, &mut conversions);
        }
        conversions
    }

    /// `metadata` is the scaler's form of the trigger, and `original` the built-in's.
    pub(super) fn inspect<'t>(
        &'t self,
        source: &'static SourceType,
        [metadata, original]: [&'t BTreeMap<String, String>; 2],
        reference: Option<&'t AuthenticationRef>,
        user: &ObjectMeta,
    ) -> Result<Converted<'t>> {
        let authentication = reference.and_then(|reference| self.authentication(reference, user));
        let metadata = Metadata::parse(metadata, SCHEMAS)?;

        Ok(Converted {
            built_in: &source.built_in,
            preview: placeholders::defer(preview(&metadata, authentication)),
            metadata,
            original,
            reference,
            authentication,
        })
    }

    /// A chart may give only some objects a namespace. The rest get the same one when applied.
    fn authentication(
        &self,
        reference: &AuthenticationRef,
        user: &ObjectMeta,
    ) -> Option<&Authentication> {
        let named = self.authentications.get(reference)?;
        let namespace = namespace(reference, user);
        let only = named.values().next().filter(|_| namespace.is_empty() && named.len() == 1);
        named.get(namespace).or(named.get("")).or(only)
    }

    /// Gives the notes, or leaves `written` as it is.
    fn replace(
        &self,
        written: &mut Value,
        object: &Scalable,
        trigger: &ScaleTrigger,
        source: &'static SourceType,
        address: &str,
    ) -> Result<Vec<Note>> {
        let original = manifest::metadata(written)?;
        if original.keys().any(|key| keys::SOURCE.is_named(key) || key == ADDRESS) {
            return Err(ErrorKind::Invalid
                .error("it already has a source or scalerAddress key; remove that"));
        }
        let mut metadata = Map::from_iter([
            (ADDRESS.into(), address.into()),
            (keys::SOURCE.name.into(), source.schema.name.into()),
        ]);
        for (key, given) in written["metadata"].as_object().into_iter().flatten() {
            let is_plain = source.built_in.plain_percent.iter().any(|name| name.is_named(key));
            let value = match given {
                Value::Null => Value::Null,
                _ if is_plain => placeholders::replace_percent(&original[key], "%", "%%").into(),
                _ => original[key].as_str().into(),
            };
            metadata.insert(key.clone(), value);
        }
        if object.is_job() && !original.keys().any(|key| keys::MAX_STALE.is_named(key)) {
            metadata.insert(keys::MAX_STALE.name.into(), NEVER_STALE.into());
        }
        let mut replacement = written.clone();
        // A push starts no Job, and would bypass a formula.
        let pushes = !object.is_job() && !object.has_formula();
        replacement["type"] =
            if pushes { ScaleTrigger::EXTERNAL_PUSH } else { ScaleTrigger::EXTERNAL }.into();
        replacement["metadata"] = metadata.into();

        let (strings, reference) =
            (manifest::metadata(&replacement)?, trigger.authentication_ref.as_ref());
        let converted = self.inspect(source, [&strings, &original], reference, &object.metadata)?;
        self.policy.require_keys(&source.schema, &strings)?;
        blockers::find(&converted)?;
        let mut notes = notes::of(&converted);
        if let (Some(reference), Some((why, otherwise))) =
            (reference, converted.authentication.and_then(unfit_for_keda))
        {
            notes.push(match self.name_authentication(&mut replacement, reference) {
                Ok(key) => {
                    replacement
                        .as_object_mut()
                        .map(|fields| fields.shift_remove("authenticationRef"));
                    Note::Remark(format!("{key} replaces authenticationRef: {why}"))
                }
                Err(key) => Note::Warning(format!(
                    "{key} is in --deny-key, so authenticationRef stays, and {otherwise}"
                )),
            });
        }
        *written = replacement;
        Ok(notes)
    }

    fn name_twins(&self, object: &mut Value, conversions: &mut [Conversion]) {
        // Found before any is changed, because naming one twin's authentication hides it from the other.
        let after = manifest::scalable(object);
        let twins = manifest::twins(&after);
        for Conversion { index, outcome, .. } in conversions.iter_mut().filter(|it| twins[it.index])
        {
            if let (Ok(notes), Some(reference)) =
                (outcome, &after.spec.triggers[*index].authentication_ref)
            {
                notes.push(match self.name_authentication(&mut object["spec"]["triggers"][*index], reference) {
Ok(key) => Note::Remark(format!("added {key}: a request could not tell this trigger from one with another authentication")),
Err(key) => Note::Warning(format!("{key} is in --deny-key, so a request cannot tell this trigger from one with another authentication, and both fail; give one a key that the other lacks, such as maxStale")),
});
            }
        }
    }

    /// Repeats a trigger's `authenticationRef` in its metadata. Gives the key for that, as an error if it is denied.
    fn name_authentication(
        &self,
        trigger: &mut Value,
        reference: &AuthenticationRef,
    ) -> Result<Key, Key> {
        let key = match reference.is_cluster_wide() {
            true => keys::CLUSTER_TRIGGER_AUTHENTICATION,
            false => keys::TRIGGER_AUTHENTICATION,
        };
        if SCHEMAS.iter().any(|schema| self.policy.denies_key(schema, key.name)) {
            return Err(key);
        }
        trigger["metadata"][key.name] = reference.name.as_str().into();
        Ok(key)
    }
}

pub(super) fn points_at(trigger: &ScaleTrigger, address: &str) -> bool {
    trigger.metadata.get(ADDRESS).is_some_and(|given| text::trim(given) == address)
}

/// Why KEDA should not see this authentication, and what happens if it does.
fn unfit_for_keda(authentication: &Authentication) -> Option<(&'static str, &'static str)> {
    if authentication.has_empty_identity_id() {
        return Some((
            "its identityId is empty, which KEDA refuses for azure-workload",
            "KEDA refuses its empty identityId; remove that field",
        ));
    }
    authentication.has_store().then_some((
        "KEDA would otherwise go on reading the secret store",
        "KEDA still reads the store; keep its access",
    ))
}

/// Where an authentication of this kind is, if it is beside `object`.
fn namespace<'a>(reference: &AuthenticationRef, object: &'a ObjectMeta) -> &'a str {
    if reference.is_cluster_wide() { "" } else { &object.namespace }
}
