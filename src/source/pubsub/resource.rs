//! Subscriptions, topics and their metrics. What passes these checks needs no escaping in a
//! Monitoring filter.

use std::sync::Arc;

use heck::ToSnakeCase;

use crate::cloud::google::check_project;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum ResourceKind {
    Subscription,
    Topic,
}

impl ResourceKind {
    pub(crate) fn noun(self) -> &'static str {
        match self {
            Self::Subscription => "subscription",
            Self::Topic => "topic",
        }
    }
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) struct Resource {
    pub(crate) kind: ResourceKind,
    pub(crate) project: Arc<str>,
    pub(crate) id: Arc<str>,
}

impl Resource {
    /// Splits a short name or a full path into its project, if it has one, and its ID.
    pub(crate) fn split(
        kind: ResourceKind,
        text: &str,
    ) -> Result<(Option<Arc<str>>, Arc<str>), String> {
        let collection = format!("{}s", kind.noun());
        match text.split('/').collect::<Vec<_>>()[..] {
            [id] => Ok((None, check_id(id)?)),
            [first, project, third, id]
                if first.eq_ignore_ascii_case("projects")
                    && third.eq_ignore_ascii_case(&collection) =>
            {
                let project = check_project(project)
                    .map_err(|problem| format!("has a project that {problem}"))?;
                Ok((Some(project), check_id(id)?))
            }
            _ => Err(format!("is neither a short name nor projects/PROJECT/{collection}/NAME")),
        }
    }

    pub(crate) fn path(&self) -> String {
        format!("projects/{}/{}s/{}", self.project, self.kind.noun(), self.id)
    }

    /// The path, escaped for a URL. Google's REST clients put a name into the URL as it is, where
    /// `%41` would be read as `A`. A `+` stays as it is, which is how gcloud sends it.
    pub(super) fn url_path(&self) -> String {
        self.path().replace('%', "%25")
    }
}

/// <https://cloud.google.com/pubsub/docs/pubsub-basics#resource_names>
fn check_id(id: &str) -> Result<Arc<str>, &'static str> {
    let allowed = |b: u8| b.is_ascii_alphanumeric() || b"-_.~+%".contains(&b);
    if (3..=255).contains(&id.len())
        && id.starts_with(|c: char| c.is_ascii_alphabetic())
        && id.bytes().all(allowed)
        && !id.starts_with("goog")
    {
        return Ok(id.into());
    }
    Err(
        "is not a Pub/Sub name; use 3 to 255 letters, digits or -_.~+%, starting with a letter and not with \"goog\"",
    )
}

/// The part of a metric's type after `subscription/` or `topic/`.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) struct Metric(Arc<str>);

const BACKLOG: &str = "num_undelivered_messages";

/// Well-known metrics, which `mode` can name in any letter case. For any other, the capitals must
/// show where the words begin.
const COMMON: [&str; 17] = [
    BACKLOG,
    "ack_latencies",
    "ack_message_count",
    "backlog_bytes",
    "delivery_latency_health_score",
    "message_sizes",
    "nack_requests",
    "num_outstanding_messages",
    "num_unacked_messages_by_region",
    "oldest_unacked_message_age",
    "oldest_unacked_message_age_by_region",
    "pull_request_count",
    "push_request_count",
    "push_request_latencies",
    "send_request_count",
    "sent_message_count",
    "unacked_bytes_by_region",
];

impl Metric {
    pub(crate) fn backlog() -> Self {
        Self(BACKLOG.into())
    }

    pub(super) fn acknowledged() -> Self {
        Self("ack_message_count".into())
    }

    pub(crate) fn parse(mode: &str) -> Option<Self> {
        let allowed = |b: u8| b.is_ascii_alphanumeric() || b == b'_';
        if mode.len() > 100
            || !mode.starts_with(|c: char| c.is_ascii_alphabetic())
            || !mode.bytes().all(allowed)
        {
            return None;
        }
        let letters = |name: &str| name.replace('_', "").to_ascii_lowercase();
        if letters(mode) == "subscriptionsize" {
            return Some(Self::backlog());
        }
        let common = COMMON.into_iter().find(|name| letters(name) == letters(mode));
        Some(Self(common.map_or_else(|| mode.to_snake_case().into(), Arc::from)))
    }

    pub(crate) fn as_str(&self) -> &str {
        &self.0
    }

    /// Whether it is a number of waiting messages, which new ones add to.
    pub(super) fn is_message_count(&self) -> bool {
        [BACKLOG, "num_unacked_messages_by_region"].contains(&&*self.0)
    }

    /// Whether it is the size or age of what is waiting. That stays until workers deal with it, whereas
    /// a rate just stops.
    pub(super) fn is_backlog_or_age(&self) -> bool {
        let words = ["backlog", "unacked", "undelivered"];
        self.is_age() || self.0.split('_').any(|word| words.contains(&word))
    }

    /// Whether it is an age. The ages of several series are not added up: the oldest counts.
    pub(super) fn is_age(&self) -> bool {
        self.0.split('_').any(|word| word == "age")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mode_in_any_spelling_names_one_metric() {
        for (mode, metric) in [
            ("SubscriptionSize", BACKLOG),
            ("subscriptionsize", BACKLOG),
            ("NUM_UNDELIVERED_MESSAGES", BACKLOG),
            ("oldestunackedmessageage", "oldest_unacked_message_age"),
            ("DeadLetterMessageCount", "dead_letter_message_count"),
            ("dead_letter_message_count", "dead_letter_message_count"),
        ] {
            assert_eq!(Metric::parse(mode).unwrap().as_str(), metric);
        }
        assert!(!Metric::parse("MessageSizes").unwrap().is_age());
    }

    #[test]
    fn text_that_would_change_a_filter_or_a_path_is_refused() {
        for text in [
            "a\" OR x=\"",
            "abc\\",
            "abc,def)",
            "abc?x",
            "../abc",
            "projects/p\"/subscriptions/abc",
            "projects/p/topics/abc",
            "projects/123/subscriptions/abc",
        ] {
            assert!(Resource::split(ResourceKind::Subscription, text).is_err(), "{text}");
            assert!(Metric::parse(text).is_none() && check_project(text).is_err(), "{text}");
        }
    }
}
