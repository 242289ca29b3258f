//! The keys that are read over AMQP.

use crate::{
    base::Result,
    source::servicebus::{Count, keys},
    trigger::{Settings, Unit, Value},
};

/// The most that is counted, of messages or of sessions.
const MAX_COUNT: u32 = 1_000;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum PeekQuery {
    /// The number of waiting messages, up to this limit.
    Messages(u32),
    /// The number of sessions with a waiting message. If the management API gives no count, at most
    /// this many messages are peeked to bound that number.
    Sessions(u32),
    /// The age of the oldest waiting message.
    Age,
}

impl PeekQuery {
    pub(super) fn parse(
        settings: &Settings,
        use_regex: bool,
        counts: &[Count],
    ) -> Result<Option<Self>> {
        let mut targets = settings.schema.targets.iter().filter_map(|it| settings.get(it.key));
        let target = targets.next();
        if let (Some(first), Some(second)) = (target, targets.next()) {
            return Err(first.invalid(format_args!("and {second} are both given, but a trigger has one target; keep one, or make a trigger for each")));
        }
        let given_limit = settings.get(keys::PEEK_LIMIT);
        let limit = given_limit.map(peek_limit).transpose()?;
        let (query, reason) = match (settings.target_keys().unit, target, limit.zip(given_limit)) {
            (Some(Unit::Seconds), Some(target), _) => (Self::Age, target),
            (Some(Unit::Sessions), Some(target), _) => {
                (Self::Sessions(limit.unwrap_or(MAX_COUNT)), target)
            }
            (.., Some((limit, given))) => (Self::Messages(limit), given),
            _ => return Ok(None),
        };
        if use_regex {
            return Err(
                reason.invalid("reads one entity, and cannot take useRegex; remove one of them")
            );
        }
        if counts != [Count::Active] {
            return Err(reason.invalid(
                "sees active messages only, and cannot take another count; remove one of them",
            ));
        }
        if let Self::Messages(most) | Self::Sessions(most) = query
            && f64::from(most) <= settings.activation()?
        {
            let key = settings.target_keys().activation;
            let fix = if most < MAX_COUNT { "raise peekLimit or lower" } else { "lower" };
            return Err(given_limit.unwrap_or(reason).invalid(format_args!(
                "counts no higher than {key}, so the trigger could never be active; {fix} {key}"
            )));
        }
        Ok(Some(query))
    }
}

fn peek_limit(value: &Value) -> Result<u32> {
    let limit = value.text().parse().ok().filter(|limit| (1..=MAX_COUNT).contains(limit));
    limit.ok_or_else(|| value.invalid("is not a whole number from 1 to 1000; write one like 100"))
}
