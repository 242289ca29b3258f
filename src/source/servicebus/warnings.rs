//! Why a value is lower than a look at the portal suggests.

use std::sync::Arc;

use super::{
    Counts, Measure, Parent, Routing, Selection,
    management::{Entities, Selector},
};
use crate::source::Adjustment;

const DISABLED: &str = "EntityDisabled";
const FORWARDS: &str = "EntityForwards";
const STATUS: &str = "Disabled or ReceiveDisabled";

/// The warning that explains why messages count as 0, or that a regex matches nothing. It names
/// neither a regex's matches nor a forwarding destination, which could give away what is in a
/// Secret.
pub(super) fn adjustment(
    selection: &Selection,
    measure: &Measure,
    entities: &Entities,
) -> Option<Arc<Adjustment>> {
    let Entities { found, listed, .. } = entities;
    // Counts the entities that have this routing, and the trigger's messages in them that no
    // receiver can get.
    let unreceivable = |routing| {
        let of_entity = |(_, counts): &(_, Counts)| {
            let kinds = measure.counts.iter().filter(|kind| counts.is_unreceivable(**kind));
            let sizes = kinds.map(|kind| counts.values[*kind as usize].max(0));
            sizes.reduce(i64::saturating_add).filter(|_| counts.routing == routing)
        };
        let sizes = found.iter().filter_map(of_entity);
        sizes.fold((0_usize, 0_i64), |(entities, sum), size| {
            (entities + 1, sum.saturating_add(size))
        })
    };
    let (disabled, messages) = unreceivable(Routing::Disabled);
    let (forwarding, _) = unreceivable(Routing::Forwarded);
    let noun = if selection.parent == Parent::Namespace { "queues" } else { "subscriptions" };
    let subject = &selection.context.subject;
    let matches = found.len();
    let (reason, text) = match &selection.selector {
        Selector::Named(_) if disabled > 0 => (
            DISABLED,
            format!(
                "The entity is {STATUS}, so no replica could receive its {messages} messages, and they count as 0"
            ),
        ),
        Selector::Named(_) if forwarding > 0 => return of_routing(Routing::Forwarded),
        Selector::Matching(_) if matches == 0 => (
            "NoMatch",
            format!(
                "The regex matches 0 of {listed} {noun}, so the value is 0. It must match a whole name: {subject}"
            ),
        ),
        Selector::Matching(_) if disabled > 0 => (
            DISABLED,
            format!(
                "Of the {matches} {noun} that match, the status of {disabled} is {STATUS}, so {messages} messages count as 0"
            ),
        ),
        // Warn only if all matches forward. A few among others are normal, and Service Bus keeps
        // them empty.
        Selector::Matching(_) if forwarding == matches => (
            FORWARDS,
            format!(
                "All {matches} {noun} that match forward their messages (ForwardTo), so they count as 0; scale on their destinations"
            ),
        ),
        _ => return None,
    };
    Some(Adjustment::warning(reason, text))
}

/// The warning for one entity, without a number of messages. Over AMQP that number is not known,
/// and for a forwarding entity it does not matter.
pub(super) fn of_routing(routing: Routing) -> Option<Arc<Adjustment>> {
    let (reason, text) = match routing {
        Routing::ToReceivers => return None,
        Routing::Forwarded => (
            FORWARDS,
            "The entity forwards its messages (ForwardTo), so no replica could receive them, and they count as 0; scale on its destination",
        ),
        Routing::Disabled => (
            DISABLED,
            "The entity is disabled, so no replica could receive its messages, and they count as 0",
        ),
    };
    Some(Adjustment::warning(reason, text))
}

/// A note that the entity requires sessions, for a trigger that does not scale on them.
pub(super) fn sessions(selection: &Selection, entities: &Entities) -> Option<String> {
    let is_named = matches!(selection.selector, Selector::Named(_));
    let applies = is_named && entities.found.iter().any(|(_, counts)| counts.requires_session);
    let note = "The entity requires sessions, and only one replica at a time can work on a session; \
                sessionCount scales on their number";
    applies.then(|| note.into())
}
