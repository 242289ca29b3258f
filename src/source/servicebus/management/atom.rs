//! The management API's Atom bodies.
//!
//! A success body can hold the entity's keys, so nothing here logs or repeats one. Elements are
//! matched by local name, because their prefixes vary between replies.
//!
//! The body is read as a stream of tags. Building a tree, as `roxmltree` does, takes over twice the
//! CPU for a list page, and a large fleet reads 50 of those a second.

use quick_xml::{
    Reader,
    events::{BytesStart, Event},
};

use crate::{
    base::{Error, ErrorKind, Result},
    source::servicebus::{Count, Counts, Name, PAGE_SIZE, Page, Parent, Routing, TopicSize},
};

/// The title of the feed that comes, with status 200, for a queue or topic that does not exist.
const NOT_FOUND_TITLE: &str = "Publicly Listed Services";

/// The counts in the reply to a read of one entity.
pub(super) fn entity(body: &str, parent: &Parent) -> Result<Counts> {
    let document = Document::parse(body)?.found(parent)?;
    match (document.root, document.entries.as_slice()) {
        (Tag::Entry, [entry]) => entry.counts(parent),
        _ => Err(ErrorKind::Invalid.error("this names a list and not an entity; correct the name")),
    }
}

/// The entries in the reply to a list.
pub(super) fn page(body: &str, parent: &Parent) -> Result<Page<Result<Counts>>> {
    let document = Document::parse(body)?.found(parent)?;
    let title = match parent {
        Parent::Namespace => "Queues",
        Parent::Topic(_) => "Subscriptions",
    };
    if document.root != Tag::Feed || !document.title.eq_ignore_ascii_case(title) {
        return Err(malformed());
    }
    let entries = document.entries.iter();
    let entries: Vec<_> =
        entries.map(|entry| (Name::listed(&entry.title), entry.counts(parent))).collect();
    if let Some((_, Err(error))) = entries.first()
        && entries.iter().all(|(_, counts)| counts.is_err())
    {
        return Err(error.clone());
    }
    Ok(Page { more: document.has_more(), entries })
}

/// The entries in the reply to a list of topics.
pub(super) fn topics(body: &str) -> Result<Page<TopicSize>> {
    let document = Document::parse(body)?;
    let size = |entry: &AtomEntry| [entry.size, entry.counts[Count::Scheduled as usize]];
    let entries = document.entries.iter().map(|entry| (Name::listed(&entry.title), size(entry)));
    Ok(Page { more: document.has_more(), entries: entries.collect() })
}

/// The text of an `<Error>` body.
pub(super) fn error_detail(body: &str) -> Option<String> {
    let mut reader = Reader::from_str(body);
    loop {
        match reader.read_event().ok()? {
            Event::Start(tag) if tag.local_name().into_inner() == "Detail" => {
                let text = reader.read_text(tag.name()).ok()?;
                return Some(quick_xml::escape::unescape(&text).ok()?.into_owned());
            }
            Event::Eof => return None,
            _ => {}
        }
    }
}

/// The elements that are read.
#[derive(Clone, Copy, Default, PartialEq)]
enum Tag {
    Feed,
    Entry,
    Title,
    Link,
    Content,
    Queue,
    Topic,
    Subscription,
    Status,
    ForwardTo,
    Availability,
    RequiresSession,
    Size,
    CountDetails,
    Count(Count),
    #[default]
    Other,
}

impl Tag {
    fn of(element: &BytesStart<'_>) -> Self {
        match element.local_name().into_inner() {
            "feed" => Self::Feed,
            "entry" => Self::Entry,
            "title" => Self::Title,
            "link" => Self::Link,
            "content" => Self::Content,
            "QueueDescription" => Self::Queue,
            "TopicDescription" => Self::Topic,
            "SubscriptionDescription" => Self::Subscription,
            "Status" => Self::Status,
            "ForwardTo" => Self::ForwardTo,
            "EntityAvailabilityStatus" => Self::Availability,
            "RequiresSession" => Self::RequiresSession,
            "SizeInBytes" => Self::Size,
            "CountDetails" => Self::CountDetails,
            "ActiveMessageCount" => Self::Count(Count::Active),
            "ScheduledMessageCount" => Self::Count(Count::Scheduled),
            "DeadLetterMessageCount" => Self::Count(Count::DeadLetter),
            "TransferMessageCount" => Self::Count(Count::Transfer),
            "TransferDeadLetterMessageCount" => Self::Count(Count::TransferDeadLetter),
            _ => Self::Other,
        }
    }
}

#[derive(Default)]
struct Document {
    root: Tag,
    title: String,
    has_next: bool,
    entries: Vec<AtomEntry>,
}

#[derive(Default)]
struct AtomEntry {
    title: String,
    kind: Tag,
    routing: Routing,
    limited: bool,
    requires_session: bool,
    size: Option<i64>,
    counts: [Option<i64>; 5],
}

impl Document {
    /// Succeeds only at the root's end tag, so a body that was cut short is never read as whole.
    fn parse(body: &str) -> Result<Self> {
        let mut reader = Reader::from_str(body);
        reader.config_mut().expand_empty_elements = true;
        let mut document = Self::default();
        let mut path = Vec::new();
        loop {
            match reader.read_event().map_err(|_| malformed())? {
                Event::Start(element) => {
                    path.push(Tag::of(&element));
                    document.open(&path, &element);
                }
                Event::Text(text) => document.text(&path, text.trim()),
                Event::End(_) => match (path.pop(), path.is_empty()) {
                    (Some(root @ (Tag::Feed | Tag::Entry)), true) => {
                        return Ok(Self { root, ..document });
                    }
                    (_, true) => return Err(malformed()),
                    (_, false) => {}
                },
                Event::Eof => return Err(malformed()),
                _ => {}
            }
        }
    }

    /// Short pages have been seen in the middle of long lists, so either sign means more.
    fn has_more(&self) -> bool {
        self.entries.len() >= PAGE_SIZE || self.has_next
    }

    fn open(&mut self, path: &[Tag], element: &BytesStart<'_>) {
        match (path, self.entries.last_mut()) {
            ([Tag::Entry] | [Tag::Feed, Tag::Entry], _) => self.entries.push(AtomEntry::default()),
            ([Tag::Feed, Tag::Link], _) => {
                let relation = element.try_get_attribute("rel").ok().flatten();
                self.has_next |= relation.is_some_and(|relation| relation.value == "next");
            }
            ([.., Tag::Entry, Tag::Content, kind], Some(entry)) => entry.kind = *kind,
            _ => {}
        }
    }

    fn text(&mut self, path: &[Tag], text: &str) {
        match (path, self.entries.last_mut()) {
            ([Tag::Feed, Tag::Title], _) => self.title.push_str(text),
            ([.., Tag::Entry, Tag::Title], Some(entry)) => entry.title.push_str(text),
            ([.., Tag::Content, _, Tag::Status], Some(entry))
                if matches!(text, "Disabled" | "ReceiveDisabled") =>
            {
                entry.routing = Routing::Disabled;
            }
            ([.., Tag::Content, _, Tag::ForwardTo], Some(entry)) if !text.is_empty() => {
                entry.routing = entry.routing.max(Routing::Forwarded);
            }
            ([.., Tag::Content, _, Tag::Availability], Some(entry)) => {
                entry.limited = text == "Limited";
            }
            ([.., Tag::Content, _, Tag::RequiresSession], Some(entry)) => {
                entry.requires_session = text == "true";
            }
            ([.., Tag::Content, _, Tag::Size], Some(entry)) => entry.size = text.parse().ok(),
            ([.., Tag::Content, _, Tag::CountDetails, Tag::Count(count)], Some(entry)) => {
                entry.counts[*count as usize] = text.parse().ok();
            }
            _ => {}
        }
    }

    fn found(self, parent: &Parent) -> Result<Self> {
        if self.title != NOT_FOUND_TITLE {
            return Ok(self);
        }
        Err(ErrorKind::NotFound.error(match parent {
            Parent::Namespace => "the namespace has no such queue; create it or correct queueName",
            Parent::Topic(_) => "the namespace has no such topic; create it or correct topicName",
        }))
    }
}

impl AtomEntry {
    fn counts(&self, parent: &Parent) -> Result<Counts> {
        match (parent, self.kind) {
            (Parent::Namespace, Tag::Queue) | (Parent::Topic(_), Tag::Subscription) => {}
            // A topic has counts too, and its active count is 0 for ever.
            (_, Tag::Topic) => return Err(wrong_kind(ErrorKind::WrongEntity, "topic")),
            (_, Tag::Subscription) => return Err(wrong_kind(ErrorKind::Invalid, "subscription")),
            _ => return Err(malformed()),
        }
        let Self { routing, limited, requires_session, .. } = *self;
        let if_absent = (routing == Routing::Disabled).then_some(0);
        let mut values = [0; 5];
        for (value, read) in values.iter_mut().zip(self.counts) {
            *value = read.or(if_absent).ok_or_else(missing_counts)?;
        }
        Ok(Counts { values, routing, limited, requires_session })
    }
}

fn wrong_kind(kind: ErrorKind, noun: &str) -> Error {
    kind.error(format!("it is a {noun}, not a queue; give topicName and subscriptionName"))
}

fn missing_counts() -> Error {
    ErrorKind::Unavailable.error(
        "Service Bus left the message counts out of its reply, which it does while throttling; \
         lower the load on the namespace or move it to the Premium tier",
    )
}

pub(super) fn malformed() -> Error {
    ErrorKind::Unavailable.error(
        "the reply is cut short or is not from the Service Bus management API; \
         check the host, and any proxy on the way",
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    fn queue(active: &str, extra: &str) -> String {
        let others = ["Scheduled", "DeadLetter", "Transfer", "TransferDeadLetter"]
            .map(|name| format!("<x:{name}MessageCount>1</x:{name}MessageCount>"))
            .concat();
        format!(
            "<entry><title>q</title><content><QueueDescription>{extra}<CountDetails>\
             <x:ActiveMessageCount>{active}</x:ActiveMessageCount>{others}\
             </CountDetails></QueueDescription></content></entry>"
        )
    }

    fn read(body: &str) -> Result<[i64; 5], ErrorKind> {
        entity(body, &Parent::Namespace).map(|counts| counts.values).map_err(|error| error.kind())
    }

    #[test]
    fn a_body_cut_anywhere_is_a_temporary_failure() {
        let body =
            format!("<feed><title>Queues</title>{}{}</feed>", queue("3", ""), queue("4", ""));
        assert_eq!(page(&body, &Parent::Namespace).unwrap().entries.len(), 2);
        for end in 0..body.len() {
            assert!(page(&body[..end], &Parent::Namespace).err().unwrap().is_transient(), "{end}");
        }
    }

    #[test]
    fn a_count_that_cannot_be_trusted_is_never_zero() {
        assert_eq!(read(&queue("", "")), Err(ErrorKind::Unavailable));
        assert_eq!(read(&queue("many", "")), Err(ErrorKind::Unavailable));
        let limited = queue("3", "<EntityAvailabilityStatus>Limited</EntityAvailabilityStatus>");
        assert!(!entity(&limited, &Parent::Namespace).unwrap().is_complete());
        assert_eq!(read("<html><body>Sign in</body></html>"), Err(ErrorKind::Unavailable));
    }

    #[test]
    fn a_negative_count_is_kept_and_a_declaration_is_skipped() {
        let body = format!("\u{feff}<?xml version=\"1.0\"?>\n{}", queue("-2", ""));
        assert_eq!(read(&body), Ok([-2, 1, 1, 1, 1]));
    }

    #[test]
    fn only_a_forward_to_with_a_destination_forwards_and_a_disabled_entity_does_not() {
        let (forward, disabled) = ("<ForwardTo>sb://a/b</ForwardTo>", "<Status>Disabled</Status>");
        for (fields, expected) in [
            ("<ForwardTo/><Status>Active</Status>", Routing::ToReceivers),
            ("<ForwardTo i:nil=\"true\"> </ForwardTo>", Routing::ToReceivers),
            (
                "<ForwardDeadLetteredMessagesTo>b</ForwardDeadLetteredMessagesTo>",
                Routing::ToReceivers,
            ),
            (&format!("{forward}<Status>Active</Status>"), Routing::Forwarded),
            (&format!("{forward}{disabled}"), Routing::Disabled),
            (&format!("{disabled}{forward}"), Routing::Disabled),
        ] {
            let counts = entity(&queue("3", fields), &Parent::Namespace).unwrap();
            assert_eq!(counts.routing, expected, "{fields}");
        }
    }

    #[test]
    fn a_short_page_with_a_next_link_is_not_the_last() {
        let more = |rel: &str| {
            let body = format!(
                "<feed><title>Queues</title><link rel=\"{rel}\"/>{}</feed>",
                queue("1", "")
            );
            page(&body, &Parent::Namespace).unwrap().more
        };
        assert!(more("next") && !more("self"));
    }
}
