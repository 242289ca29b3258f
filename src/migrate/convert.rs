//! One built-in trigger's replacement.

use std::collections::{BTreeMap, HashMap};

use serde_json::{Map, Value};

use super::{
    blockers,
    manifest::{self, text_at},
    notes,
};
use crate::{
    base::error::{ErrorKind, Result},
    cluster::Authentication,
    resolve::{Origin, first_origin, preview},
    source::{BuiltIn, SourceType, schemas},
    trigger::{Key, Metadata, Preview, keys},
};

const CLUSTER_KIND: &str = "ClusterTriggerAuthentication";

pub(crate) struct Converter<'a> {
    address: &'a str,
    /// The input's authentications, by kind and name, and then by namespace.
    authentications: HashMap<[String; 2], HashMap<String, Authentication>>,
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
        for object in objects
            .filter(|object| manifest::is_keda(object, &["TriggerAuthentication", CLUSTER_KIND]))
        {
            let (kind, name) = (text_at(object, "/kind"), text_at(object, "/metadata/name"));
            if let Ok(found) = serde_json::from_value(manifest::without_nulls(object.clone())) {
                authentications
                    .entry([kind, name].map(str::to_owned))
                    .or_default()
                    .insert(namespace(kind, object).to_owned(), found);
            }
        }
        Self { address, authentications }
    }

    /// Rewrites an object's built-in triggers. Gives each one's index, with notes for the user or
    /// the reason why it was left.
    pub(crate) fn convert(&self, object: &mut Value) -> Vec<(usize, Result<Vec<String>>)> {
        let mut outcomes = Vec::new();
        for index in 0..manifest::triggers(object).len() {
            let trigger = &manifest::triggers(object)[index];
            let Some(source) = manifest::built_in_source(trigger) else {
                continue;
            };
            let outcome = self.replacement(object, trigger, source).map(|(replacement, notes)| {
                object["spec"]["triggers"][index] = replacement;
                notes
            });
            outcomes.push((index, outcome));
        }
        // Found before any is changed, because naming one twin's authentication hides it from the other.
        let twins: Vec<bool> = outcomes
            .iter()
            .map(|(index, outcome)| outcome.is_ok() && manifest::has_twin(object, *index))
            .collect();
        for ((index, outcome), _) in outcomes.iter_mut().zip(twins).filter(|(_, twin)| *twin) {
            if let (Ok(notes), Some(key)) =
                (outcome, name_authentication(&mut object["spec"]["triggers"][*index]))
            {
                notes.push(format!("added {key}: a request could not tell this trigger from one with another authentication"));
            }
        }
        outcomes
    }

    /// A chart may give only some objects a namespace. The rest get the same one when applied.
    fn authentication(&self, kind: &str, user: &Value, name: &str) -> Option<&Authentication> {
        let named = self.authentications.get(&[kind, name].map(str::to_owned))?;
        let namespace = namespace(kind, user);
        let only = named.values().next().filter(|_| namespace.is_empty() && named.len() == 1);
        named.get(namespace).or(named.get("")).or(only)
    }

    fn replacement(
        &self,
        object: &Value,
        trigger: &Value,
        source: &'static SourceType,
    ) -> Result<(Value, Vec<String>)> {
        let original = manifest::metadata(trigger)?;
        if original.keys().any(|key| keys::SOURCE.is_named(key) || key == "scalerAddress") {
            return Err(ErrorKind::Invalid
                .error("it already has a source or scalerAddress key; remove that"));
        }
        let mut metadata = Map::from_iter([
            ("scalerAddress".into(), self.address.into()),
            (keys::SOURCE.name.into(), source.schema.name.into()),
        ]);
        for key in trigger["metadata"].as_object().into_iter().flat_map(Map::keys) {
            let value = if source.built_in.plain_percent.iter().any(|name| name.is_named(key)) {
                original[key].replace('%', "%%")
            } else {
                original[key].clone()
            };
            metadata.insert(key.clone(), value.into());
        }
        if manifest::is_job(object) && !original.keys().any(|key| keys::MAX_STALE.is_named(key)) {
            metadata.insert(keys::MAX_STALE.name.into(), "0s".into());
        }
        let mut replacement = trigger.clone();
        // A push starts no Job, and would bypass a formula.
        let pushes = !manifest::is_job(object) && !manifest::has_formula(object);
        replacement["type"] = if pushes { "external-push" } else { "external" }.into();
        replacement["metadata"] = metadata.into();

        let reference = manifest::authentication_ref(trigger);
        let authentication =
            reference.and_then(|(kind, name)| self.authentication(kind, object, name));
        let strings = manifest::metadata(&replacement)?;
        let metadata = Metadata::parse(&strings, schemas())?;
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
            && let Some(key) = name_authentication(&mut replacement)
        {
            replacement.as_object_mut().map(|fields| fields.shift_remove("authenticationRef"));
            notes.push(format!("{key} replaces authenticationRef: its identityId is empty, which KEDA refuses for azure-workload"));
        }
        Ok((replacement, notes))
    }
}

/// Where an authentication of this kind is, if it is beside `object`.
fn namespace<'a>(kind: &str, object: &'a Value) -> &'a str {
    if kind == CLUSTER_KIND { "" } else { text_at(object, "/metadata/namespace") }
}

/// Repeats a trigger's `authenticationRef` in its metadata, and gives the key that now has it.
fn name_authentication(trigger: &mut Value) -> Option<Key> {
    let (kind, name) = manifest::authentication_ref(trigger)?;
    let key = if kind == CLUSTER_KIND {
        keys::CLUSTER_TRIGGER_AUTHENTICATION
    } else {
        keys::TRIGGER_AUTHENTICATION
    };
    trigger["metadata"][key.name] = name.to_owned().into();
    Some(key)
}
