//! One built-in trigger's replacement.

use std::collections::{BTreeMap, HashMap};

use serde_json::{Map, Value};

use super::{
    blockers,
    manifest::{self, text_at},
    notes,
};
use crate::{
    base::{ErrorKind, Result},
    keda::{Authentication, AuthenticationRef, Kind, ObjectMeta, Scalable, ScaleTrigger},
    resolve::{Origin, first_origin, preview},
    source::{BuiltIn, SCHEMAS, SourceType},
    trigger::{Key, Metadata, Preview, keys},
};

pub(crate) struct Converter<'a> {
    address: &'a str,
    /// The input's authentications, by how they are referred to, and then by namespace.
    authentications: HashMap<AuthenticationRef, HashMap<String, Authentication>>,
}

/// A trigger as it will be, and what is known of its authentication.
pub(super) struct Converted<'a> {
    pub(super) built_in: &'static BuiltIn,
    pub(super) metadata: Metadata<'a>,
    pub(super) preview: Preview,
    /// The metadata as the built-in had it.
    pub(super) original: &'a BTreeMap<String, String>,
    /// Whether it names an authentication at all.
    pub(super) has_reference: bool,
    /// That authentication, if it is in the input.
    pub(super) authentication: Option<&'a Authentication>,
}

impl Converted<'_> {
    pub(super) fn origin(&self, key: Key) -> Option<Origin<'_>> {
        first_origin(key, &self.metadata, self.authentication)
    }
}

impl<'a> Converter<'a> {
    pub(crate) fn new<'v>(address: &'a str, objects: impl Iterator<Item = &'v Value>) -> Self {
        let mut authentications: HashMap<_, HashMap<_, _>> = HashMap::new();
        let kinds = [Kind::AUTHENTICATION, Kind::CLUSTER_AUTHENTICATION];
        for object in objects.filter(|object| manifest::is_keda(object, &kinds)) {
            if let Ok(found) =
                serde_json::from_value::<Authentication>(manifest::without_nulls(object.clone()))
            {
                let reference = AuthenticationRef {
                    name: found.metadata.name.clone(),
                    kind: text_at(object, "/kind").into(),
                };
                let namespace = namespace(&reference, &found.metadata).to_owned();
                authentications.entry(reference).or_default().insert(namespace, found);
            }
        }
        Self { address, authentications }
    }

    /// Rewrites an object's built-in triggers. Gives each one's index, with notes for the user or
    /// the reason why it was left.
    pub(crate) fn convert(&self, object: &mut Value) -> Vec<(usize, Result<Vec<String>>)> {
        let (before, mut outcomes) = (manifest::scalable(object), Vec::new());
        for (index, trigger) in before.spec.triggers.iter().enumerate() {
            if let Some(source) = SourceType::named(&trigger.kind) {
                outcomes.push((
                    index,
                    self.replace(&mut object["spec"]["triggers"][index], &before, trigger, source),
                ));
            }
        }
        // Read before any is changed again, because naming one twin's authentication hides it from the other.
        let after = manifest::scalable(object);
        for (index, outcome) in
            outcomes.iter_mut().filter(|(index, _)| manifest::has_twin(&after, *index))
        {
            if let (Ok(notes), Some(reference)) =
                (outcome, &after.spec.triggers[*index].authentication_ref)
            {
                let key = name_authentication(&mut object["spec"]["triggers"][*index], reference);
                notes.push(format!("added {key}: a request could not tell this trigger from one with another authentication"));
            }
        }
        outcomes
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
    ) -> Result<Vec<String>> {
        let original = manifest::metadata(written)?;
        if original.keys().any(|key| keys::SOURCE.is_named(key) || key == "scalerAddress") {
            return Err(ErrorKind::Invalid
                .error("it already has a source or scalerAddress key; remove that"));
        }
        let mut metadata = Map::from_iter([
            ("scalerAddress".into(), self.address.into()),
            (keys::SOURCE.name.into(), source.schema.name.into()),
        ]);
        for key in written["metadata"].as_object().into_iter().flat_map(Map::keys) {
            let is_plain = source.built_in.plain_percent.iter().any(|name| name.is_named(key));
            let value =
                if is_plain { original[key].replace('%', "%%") } else { original[key].clone() };
            metadata.insert(key.clone(), value.into());
        }
        if object.is_job() && !original.keys().any(|key| keys::MAX_STALE.is_named(key)) {
            metadata.insert(keys::MAX_STALE.name.into(), "0s".into());
        }
        let mut replacement = written.clone();
        // A push starts no Job, and would bypass a formula.
        let pushes = !object.is_job() && !object.has_formula();
        replacement["type"] =
            if pushes { ScaleTrigger::EXTERNAL_PUSH } else { ScaleTrigger::EXTERNAL }.into();
        replacement["metadata"] = metadata.into();

        let reference = trigger.authentication_ref.as_ref();
        let authentication =
            reference.and_then(|reference| self.authentication(reference, &object.metadata));
        let strings = manifest::metadata(&replacement)?;
        let metadata = Metadata::parse(&strings, SCHEMAS)?;
        let converted = Converted {
            built_in: &source.built_in,
            preview: preview(&metadata, authentication),
            metadata,
            original: &original,
            has_reference: reference.is_some(),
            authentication,
        };
        blockers::find(&converted)?;
        let mut notes = notes::of(&converted);
        if authentication.is_some_and(Authentication::has_empty_identity_id)
            && let Some(reference) = reference
        {
            let key = name_authentication(&mut replacement, reference);
            replacement.as_object_mut().map(|fields| fields.shift_remove("authenticationRef"));
            notes.push(format!("{key} replaces authenticationRef: its identityId is empty, which KEDA refuses for azure-workload"));
        }
        *written = replacement;
        Ok(notes)
    }
}

/// Where an authentication of this kind is, if it is beside `object`.
fn namespace<'a>(reference: &AuthenticationRef, object: &'a ObjectMeta) -> &'a str {
    if reference.is_cluster_wide() { "" } else { &object.namespace }
}

/// Repeats a trigger's `authenticationRef` in its metadata, and gives the key that now has it.
fn name_authentication(trigger: &mut Value, reference: &AuthenticationRef) -> Key {
    let key = match reference.is_cluster_wide() {
        true => keys::CLUSTER_TRIGGER_AUTHENTICATION,
        false => keys::TRIGGER_AUTHENTICATION,
    };
    trigger["metadata"][key.name] = reference.name.as_str().into();
    key
}
