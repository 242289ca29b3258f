//! Queues and subscriptions: their names and their counts.

use std::{
    hash::{Hash, Hasher},
    sync::Arc,
};

use crate::base::Result;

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
                        with '/' only between them");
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
    let allowed = |b: u8| b.is_ascii_alphanumeric() || b".-_".contains(&b);
    !matches!(segment, "" | "." | "..") && segment.bytes().all(allowed)
}

impl PartialEq for Name {
    fn eq(&self, other: &Self) -> bool {
        self.0.eq_ignore_ascii_case(&other.0)
    }
}

impl Hash for Name {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.0.to_ascii_lowercase().hash(state);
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

/// One of an entity's counters: <https://learn.microsoft.com/azure/service-bus-messaging/message-counters>
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Count {
    Active,
    Scheduled,
    DeadLetter,
    Transfer,
    TransferDeadLetter,
}

/// Messages that a receiver could get, indexed by [`Count`].
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Counts(pub(crate) [u64; 5]);

impl Counts {
    pub(crate) fn sum(&self, counts: &[Count]) -> f64 {
        counts.iter().map(|count| self.0[*count as usize] as f64).sum()
    }
}

/// One page of a list. An entry's counts can be missing while its neighbours' are there.
pub(crate) struct Page {
    pub(crate) entries: Vec<(Name, Result<Counts>)>,
    pub(crate) more: bool,
}

impl Page {
    /// What Microsoft's SDKs ask for. No larger maximum is documented.
    pub(crate) const SIZE: usize = 100;
    /// The most pages that one listing reads.
    pub(crate) const LIMIT: usize = 200;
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
