//! Queues and subscriptions: their names and their counts.

use std::{
    hash::{Hash, Hasher},
    sync::Arc,
};

use crate::base::{ErrorKind, Fingerprint, Quality};

const MAX_PATH: usize = 260;

/// An entity's name. Service Bus compares names without case, and so does this type.
#[derive(Clone, Eq)]
#[cfg_attr(test, derive(Debug))]
pub(crate) struct Name(Arc<str>);

impl Name {
    /// A queue or topic. The portal and ARM show a `/` in it as `~`.
    pub(crate) fn path(text: &str) -> Result<Self, &'static str> {
        let path = text.replace('~', "/");
        if path.to_ascii_lowercase().ends_with("deadletterqueue") && path.contains("/$") {
            return Err("names a dead-letter queue; name its parent and set count: deadLetter");
        }
        if path.len() > MAX_PATH {
            return Err("is longer than the 260 characters that Service Bus allows");
        }
        if !path.split('/').all(is_segment) {
            return Err("is not a Service Bus name; use letters, digits, '.', '-' and '_', \
                        with '/' only between them and '$' only after one");
        }
        Ok(Self(path.into()))
    }

    pub(crate) fn subscription(text: &str) -> Result<Self, &'static str> {
        let name = Self::path(text)?;
        if name.0.contains('/') {
            return Err("has a '/'; give the subscription's own name, and its topic in topicName");
        }
        Ok(name)
    }

    /// A name as Service Bus itself reported it.
    pub(crate) fn listed(title: &str) -> Self {
        Self(title.into())
    }

    pub(crate) fn as_str(&self) -> &str {
        &self.0
    }
}

fn is_segment(segment: &str) -> bool {
    // JMS names a subscription `NAME$CLIENT$D`. A leading `$` is Service Bus's own: `$Resources`.
    let allowed = |b: u8| b.is_ascii_alphanumeric() || b".-_$".contains(&b);
    !matches!(segment, "" | "." | "..") && !segment.starts_with('$') && segment.bytes().all(allowed)
}

impl PartialEq for Name {
    fn eq(&self, other: &Self) -> bool {
        self.0.eq_ignore_ascii_case(&other.0)
    }
}

impl Hash for Name {
    fn hash<H: Hasher>(&self, state: &mut H) {
        // Lower the case in pieces on the stack, to avoid allocating. Each name of every list page
        // is hashed several times.
        let mut buffer = [0; 64];
        for piece in self.0.as_bytes().chunks(buffer.len()) {
            let lower = &mut buffer[..piece.len()];
            lower.copy_from_slice(piece);
            lower.make_ascii_lowercase();
            state.write(lower);
        }
        state.write_u8(0xff);
    }
}

/// What holds an entity, and so which list it appears in.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) enum Parent {
    /// The entity is a queue.
    Namespace,
    /// The entity is a subscription.
    Topic(Name),
}

impl Parent {
    pub(super) fn path(&self, name: &Name) -> String {
        match self {
            Self::Namespace => name.as_str().into(),
            Self::Topic(topic) => format!("{}/Subscriptions/{}", topic.as_str(), name.as_str()),
        }
    }

    /// Equal for every spelling of one entity.
    pub(super) fn fingerprint(&self, name: &Name) -> Fingerprint {
        Fingerprint::of([&*self.path(name).to_ascii_lowercase()])
    }

    /// The error message for an entity that does not exist.
    pub(super) fn missing(&self) -> &'static str {
        match self {
            Self::Namespace => "there is no such queue; create it or correct queueName",
            Self::Topic(_) => {
                "there is no such subscription; create it or correct topicName and subscriptionName"
            }
        }
    }
}

/// One of an entity's counters: <https://learn.microsoft.com/azure/service-bus-messaging/message-counters>
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Count {
    Active,
    Scheduled,
    DeadLetter,
    Transfer,
    TransferDeadLetter,
}

impl Count {
    /// The counters, by the names that the key `count` takes.
    pub(super) const NAMED: [(&str, Self); 5] = [
        ("active", Self::Active),
        ("scheduled", Self::Scheduled),
        ("deadLetter", Self::DeadLetter),
        ("transfer", Self::Transfer),
        ("transferDeadLetter", Self::TransferDeadLetter),
    ];
}

/// Where an entity's active messages go. If two variants apply, the one that is declared later
/// wins.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Routing {
    #[default]
    ToReceivers,
    /// The entity has a `ForwardTo`. Service Bus refuses its receivers, except those of its
    /// dead-letter queue.
    Forwarded,
    /// Its status is `Disabled` or `ReceiveDisabled`.
    Disabled,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Counts {
    /// The counters, indexed by [`Count`]. They are signed, because Service Bus has been reported
    /// to give negative counts.
    pub(crate) values: [i64; 5],
    pub(crate) routing: Routing,
    /// A partition is unavailable, and its messages are not counted.
    pub(crate) limited: bool,
    pub(crate) requires_session: bool,
}

impl Counts {
    /// The messages of these kinds that a receiver could get.
    pub(crate) fn measure(&self, counts: &[Count]) -> (f64, Quality) {
        if counts.iter().all(|count| self.is_unreceivable(*count)) {
            return (0.0, Quality::Exact);
        }
        let value = |count: &Count| {
            if self.is_unreceivable(*count) { 0 } else { self.values[*count as usize] }
        };
        let problem = match counts.iter().find(|count| value(count) < 0) {
            Some(count) => Some(format!(
                "Service Bus gave {} as the {} count",
                value(count),
                Count::NAMED[*count as usize].0
            )),
            None => self
                .limited
                .then(|| "a partition is unavailable, so the count may be too low".into()),
        };
        let error = |problem| {
            ErrorKind::Unavailable.error(format!("{problem}; see the namespace's Resource health"))
        };
        let size = counts.iter().map(|count| value(count).max(0) as f64).sum();
        (size, problem.map_or(Quality::Exact, |problem| Quality::lower_bound(error(problem))))
    }

    /// Whether no receiver could get the messages of this kind.
    pub(crate) fn is_unreceivable(&self, count: Count) -> bool {
        match self.routing {
            Routing::ToReceivers => false,
            Routing::Forwarded => count == Count::Active,
            Routing::Disabled => true,
        }
    }

    pub(crate) fn is_complete(&self) -> bool {
        self.routing == Routing::Disabled
            || (!self.limited && self.values.iter().all(|value| *value >= 0))
    }

    pub(crate) fn total(&self) -> u64 {
        self.values.iter().fold(0, |total, value| total.saturating_add(value.unsigned_abs()))
    }
}

/// A topic's bytes and scheduled messages. Only a change in them means anything.
pub(crate) type TopicSize = [Option<i64>; 2];

/// The entries in one list page, as Microsoft's SDKs ask for. No larger maximum is documented.
pub(crate) const PAGE_SIZE: usize = 100;
/// The most pages that one listing reads.
pub(crate) const PAGE_LIMIT: usize = 200;

/// One page of a list.
pub(crate) struct Page<T> {
    pub(crate) entries: Vec<(Name, T)>,
    /// Whether another page may follow, because this one is full or links to another.
    pub(crate) more: bool,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_that_would_change_the_url_are_refused() {
        for name in [
            "../a",
            "a/../b",
            "a/./b",
            "/a",
            "a/",
            "a//b",
            "a?x",
            "a#x",
            "a%2Fb",
            "$Resources/Queues",
            "a/$management",
            "a b",
            "a\\b",
        ] {
            assert!(Name::path(name).is_err(), "{name}");
        }
        assert!(Name::subscription("a/b").is_err());
    }

    #[test]
    fn the_portals_tilde_and_any_case_name_the_same_entity() {
        assert_eq!(Name::path("Orders~EU.v1").unwrap(), Name::listed("orders/eu.v1"));
    }
}
