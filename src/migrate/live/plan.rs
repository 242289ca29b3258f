//! What is to become of one object on the cluster.

use std::sync::Arc;

use futures::future::join_all;
use serde_json::Value;

use super::{
    Force,
    compare::{self, Comparison},
};
use crate::{
    base::Result,
    cluster::{ApiServer, Cluster, Location},
    engine::Engine,
    keda::{Kind, Scalable},
    manifest::{self, Adopter, text_at},
    migrate::{Converter, Direction, convert::points_at, hazards, summary::SummaryItem},
};

pub(super) struct ObjectPlan {
    pub(super) location: Location,
    /// As it was read, like `scalable`.
    pub(super) object: Value,
    pub(super) scalable: Scalable,
    /// `spec.triggers` as they are to be.
    pub(super) triggers: Vec<Value>,
    /// The indexes of those that change.
    pub(super) moved: Vec<usize>,
    /// The indexes of those that point at the address already.
    pub(super) arrived: Vec<usize>,
}

impl ObjectPlan {
    /// Whether KEDA shows that it reads this object's triggers.
    pub(super) fn is_provable(&self) -> bool {
        !self.scalable.is_job() && !self.scalable.metadata.annotations.is_paused()
    }
}

pub(super) struct Planning<'a> {
    pub(super) api: &'a ApiServer,
    pub(super) cluster: &'a Arc<Cluster>,
    pub(super) engine: &'a Engine,
    pub(super) converter: Converter<'a>,
    pub(super) force: &'a [Force],
}

impl Planning<'_> {
    pub(super) async fn plan(&self, object: Value) -> Result<(ObjectPlan, Vec<SummaryItem>)> {
        let (scalable, mut after) = (manifest::scalable(&object), object.clone());
        let kind = if scalable.is_job() { Kind::SCALED_JOB } else { Kind::SCALED_OBJECT };
        let mut plan = ObjectPlan {
            location: kind.object(Some(&scalable.metadata.namespace), &scalable.metadata.name)?,
            triggers: manifest::triggers(&object).to_vec(),
            moved: Vec::new(),
            arrived: self.arrived(&scalable),
            object,
            scalable,
        };
        let conversions = self.converter.convert(&mut after);
        let adopter = Adopter::new(self.cluster, &after);
        // The way back has nothing to compare, because only KEDA can run a built-in.
        let comparisons = conversions.iter().map(async |conversion| {
            if conversion.outcome.is_err() || self.converter.direction == Direction::Back {
                return None;
            }
            let matched = adopter.adopt(conversion.index);
            Some(compare::run(self.api, self.engine, &plan, conversion.index, matched).await)
        });
        let comparisons = join_all(comparisons).await;
        let disagrees = |it: &Comparison| matches!(it, Comparison::Values { agree: false, .. });
        let reason =
            self.reason_to_leave(&plan.object, comparisons.iter().flatten().any(disagrees));

        let mut items = Vec::new();
        for (mut conversion, mut comparison) in conversions.into_iter().zip(comparisons) {
            let index = conversion.index;
            if let Some(Comparison::Broken(error)) = &comparison {
                (conversion.outcome, comparison) = (Err(error.clone()), None);
            }
            let mut item = SummaryItem::new(manifest::describe(&plan.scalable, index), conversion);
            item.facts.extend(comparison.as_ref().map(ToString::to_string));
            item.left = item.left.or_else(|| reason.clone());
            if item.left.is_none() {
                let replacement = manifest::triggers(&after)[index].clone();
                item.facts.push(changes(&plan.triggers[index], &replacement));
                plan.triggers[index] = replacement;
                plan.moved.push(index);
            }
            items.push(item);
        }
        Ok((plan, items))
    }

    fn arrived(&self, object: &Scalable) -> Vec<usize> {
        let Direction::To(address) = self.converter.direction else { return Vec::new() };
        let triggers = object
            .spec
            .triggers
            .iter()
            .enumerate()
            .filter(|(_, trigger)| manifest::is_own(trigger) && points_at(trigger, address));
        triggers.map(|(index, _)| index).collect()
    }

    /// Why the whole object is left, unless `--force` takes it.
    fn reason_to_leave(&self, object: &Value, disagrees: bool) -> Option<String> {
        let jobs = "KEDA would delete its running Jobs; make it gradual, or use --force jobs";
        let values = "the built-in and the scaler disagree about a value of this object; find out why, or use --force values";
        let owned = |tool| {
            format!(
                "{tool} owns it, and would undo the change; edit its source with --in-place, or use --force owned"
            )
        };
        let reasons = [
            (Force::Jobs, hazards::deletes_jobs(object).then(|| jobs.into())),
            (Force::Owned, hazards::owner(object).map(owned)),
            (Force::Values, disagrees.then(|| values.into())),
        ];
        let unforced = reasons.into_iter().filter(|(kind, _)| !self.force.contains(kind));
        unforced.filter_map(|(_, reason)| reason).reduce(|all, next| format!("{all}. Also, {next}"))
    }
}

/// It names keys and shows no value, which could be a credential.
fn changes(before: &Value, after: &Value) -> String {
    let fields = |trigger: &Value| {
        let mut fields = trigger["metadata"].as_object().cloned().unwrap_or_default();
        let reference = trigger.get("authenticationRef").cloned();
        fields.extend(reference.map(|reference| ("authenticationRef".to_owned(), reference)));
        fields
    };
    let (old, new) = (fields(before), fields(after));
    let set = new.iter().filter(|(key, value)| old.get(*key) != Some(value)).map(|(key, _)| key);
    let removed = old.keys().filter(|key| !new.contains_key(*key));
    let lists: [(&str, Vec<_>); 2] =
        [("sets", set.cloned().collect()), ("removes", removed.cloned().collect())];
    let kind =
        format!("change: type {} becomes {}", text_at(before, "/type"), text_at(after, "/type"));
    let lists = lists.into_iter().filter(|(_, keys)| !keys.is_empty());
    lists.fold(kind, |line, (verb, keys)| format!("{line}; {verb} {}", keys.join(", ")))
}
