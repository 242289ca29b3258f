//! Works out an object's plan: its replacements, their live values, and the guards.

use std::sync::Arc;

use futures::future::join_all;
use serde_json::Value;

use super::{compare, plan::ObjectPlan};
use crate::{
    base::Result,
    cluster::{ApiServer, Cluster},
    engine::Engine,
    keda::{Kind, Scalable},
    manifest::{self, text_at},
    migrate::{
        comparison::Comparison,
        conversion::{Conversion, Direction},
        convert::Converter,
        guards::guard,
        summary::SummaryItem,
    },
};

pub(super) struct Planning<'a> {
    pub(super) api: &'a ApiServer,
    pub(super) cluster: &'a Arc<Cluster>,
    pub(super) engine: &'a Engine,
    pub(super) converter: Converter<'a>,
}

impl Planning<'_> {
    pub(super) async fn plan(&self, object: Value) -> Result<(ObjectPlan, Vec<SummaryItem>)> {
        let scalable = manifest::scalable(&object);
        let kind = if scalable.is_job() { Kind::SCALED_JOB } else { Kind::SCALED_OBJECT };
        let mut plan = ObjectPlan {
            location: kind.object(Some(&scalable.metadata.namespace), &scalable.metadata.name)?,
            triggers: manifest::triggers(&object).to_vec(),
            moved: Vec::new(),
            arrived: self.arrived(&scalable),
            object,
            scalable,
        };
        let route = self.converter.route;
        let mut conversions = self.converter.convert(&plan.object, None);
        let after = Arc::new(manifest::scalable(&Conversion::applied(&conversions, &plan.object)));
        // The way back has nothing to compare, because only KEDA can run a built-in.
        let comparisons = conversions.iter().map(async |conversion| {
            if conversion.outcome.is_err() || route.direction == Direction::Back {
                return None;
            }
            let matched = self.cluster.adopt(&after, conversion.index);
            Some(compare::run(self.api, self.engine, &plan, conversion.index, matched).await)
        });
        let mut comparisons = join_all(comparisons).await;
        for (conversion, comparison) in conversions.iter_mut().zip(&mut comparisons) {
            if let Some(Comparison::Broken(error)) = comparison {
                conversion.outcome = Err(error.clone());
                *comparison = None;
            }
        }
        let disagrees = |it: &Comparison| matches!(it, Comparison::Values { agree: false, .. });
        guard(
            &mut conversions,
            &plan.object,
            comparisons.iter().flatten().any(disagrees),
            route.force,
        );

        let mut items = Vec::new();
        for (conversion, comparison) in conversions.into_iter().zip(comparisons) {
            let index = conversion.index;
            let mut change = None;
            if let Ok(replacement) = &conversion.outcome {
                change = Some(changes(&plan.triggers[index], &replacement.trigger));
                plan.triggers[index] = replacement.trigger.clone();
                plan.moved.push(index);
            }
            let mut item = SummaryItem::new(&plan.scalable, conversion);
            item.values = comparison;
            item.change = change;
            items.push(item);
        }
        Ok((plan, items))
    }

    fn arrived(&self, object: &Scalable) -> Vec<usize> {
        let Direction::To(address) = self.converter.route.direction else { return Vec::new() };
        let triggers = object
            .spec
            .triggers
            .iter()
            .enumerate()
            .filter(|(_, trigger)| manifest::is_own(trigger) && trigger.points_at(address));
        triggers.map(|(index, _)| index).collect()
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
    let old = fields(before);
    let new = fields(after);
    let set = new.iter().filter(|(key, value)| old.get(*key) != Some(value)).map(|(key, _)| key);
    let removed = old.keys().filter(|key| !new.contains_key(*key));
    let lists: [(&str, Vec<_>); 2] =
        [("sets", set.cloned().collect()), ("removes", removed.cloned().collect())];
    let [was, is] = [before, after].map(|trigger| text_at(trigger, "/type"));
    let kind = (was != is).then(|| format!("type {was} becomes {is}"));
    let lists = lists.into_iter().filter(|(_, keys)| !keys.is_empty());
    let lists = lists.map(|(verb, keys)| format!("{verb} {}", keys.join(", ")));
    kind.into_iter().chain(lists).collect::<Vec<_>>().join("; ")
}
