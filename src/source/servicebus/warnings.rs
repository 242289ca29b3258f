//! Why a value is lower than a look at the portal suggests.

use super::{
    Count, Parent, Selection,
    management::{Entities, Selector},
};

/// They name no entity that a regex found, because the regex may have come from a Secret.
pub(super) fn of(selection: &Selection, entities: &Entities) -> Vec<String> {
    const STATUS: &str = "Disabled or ReceiveDisabled";
    let Entities { found, listed, .. } = entities;
    let subject = &selection.context.subject;
    let noun = if selection.parent == Parent::Namespace { "queues" } else { "subscriptions" };
    let refusing = found.iter().map(|(_, counts)| counts).filter(|it| it.refuses_receivers);
    let waiting: Vec<_> = refusing.map(|counts| counts.values[Count::Active as usize]).collect();
    let messages = waiting.iter().copied().fold(0, i64::saturating_add);
    let warning = match (&selection.selector, found.len(), waiting.len()) {
        (Selector::Matching(_), 0, _) => format!(
            "The regex matches 0 of {listed} {noun}, so the value is 0. It must match a whole name: {subject}"
        ),
        (_, _, 0) => return Vec::new(),
        (Selector::Named(_), ..) => format!(
            "The entity is {STATUS}, so no replica could receive its {messages} messages, and they count as 0"
        ),
        (Selector::Matching(_), matches, refusing) => format!(
            "Of the {matches} {noun} that match, the status of {refusing} is {STATUS}, so {messages} messages count as 0"
        ),
    };
    vec![warning]
}

/// For a trigger that does not scale on sessions.
pub(super) fn sessions(selection: &Selection, entities: &Entities) -> Option<String> {
    let is_named = matches!(selection.selector, Selector::Named(_));
    let applies = is_named && entities.found.iter().any(|(_, counts)| counts.requires_session);
    let note = "The entity requires sessions, and only one replica at a time can work on a session; \
                sessionCount scales on their number";
    applies.then(|| note.into())
}
