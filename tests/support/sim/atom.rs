//! The management API's bodies, with the elements and about the size of recorded ones.

use std::{collections::VecDeque, fmt::Write};

use axum::response::Response;

use super::server::reply;

const ATOM: &str = "http://www.w3.org/2005/Atom";
const NEVER: &str = "P10675199DT2H48M5.4775807S";
const TIME: &str = "2024-01-01T00:00:00.1234567Z";

/// A queue or a subscription.
#[derive(Clone, Default)]
pub struct Entity {
    pub messages: VecDeque<String>,
    /// Beside `messages`.
    pub active: u64,
    pub scheduled: u64,
    pub dead_letter: u64,
    pub transfer: u64,
    pub transfer_dead_letter: u64,
    /// `Active`, unless set.
    pub status: Option<&'static str>,
    /// Leaves `CountDetails` out, as Service Bus is said to while throttling.
    pub countless: bool,
    /// Leaves the entity out of lists, as long lists have been seen to.
    pub unlisted: bool,
}

pub(super) fn entry(name: &str, kind: &str, entity: &Entity) -> String {
    let active = entity.active + entity.messages.len() as u64;
    let mut counts = String::new();
    if !entity.countless {
        counts += r#"<CountDetails xmlns:d2p1="http://schemas.microsoft.com/netservices/2011/06/servicebus">"#;
        for (name, count) in [
            ("Active", active),
            ("DeadLetter", entity.dead_letter),
            ("Scheduled", entity.scheduled),
            ("Transfer", entity.transfer),
            ("TransferDeadLetter", entity.transfer_dead_letter),
        ] {
            write!(counts, "<d2p1:{name}MessageCount>{count}</d2p1:{name}MessageCount>").unwrap();
        }
        counts += "</CountDetails>";
    }
    let total = (active + entity.dead_letter + entity.scheduled).to_string();
    let mut fields = String::new();
    for (name, value) in [
        ("LockDuration", "PT1M"),
        ("MaxSizeInMegabytes", "1024"),
        ("RequiresDuplicateDetection", "false"),
        ("RequiresSession", "false"),
        ("DefaultMessageTimeToLive", NEVER),
        ("DeadLetteringOnMessageExpiration", "false"),
        ("DuplicateDetectionHistoryTimeWindow", "PT10M"),
        ("MaxDeliveryCount", "10"),
        ("EnableBatchedOperations", "true"),
        ("SizeInBytes", "0"),
        ("MessageCount", &total),
        ("IsAnonymousAccessible", "false"),
        ("AuthorizationRules", ""),
        ("Status", entity.status.unwrap_or("Active")),
        ("CreatedAt", TIME),
        ("UpdatedAt", TIME),
        ("AccessedAt", TIME),
        ("SupportOrdering", "true"),
        ("AutoDeleteOnIdle", NEVER),
        ("EnablePartitioning", "false"),
        ("IsAnonymousAccessible", "false"),
        ("SupportOrdering", "true"),
        ("EntityAvailabilityStatus", "Available"),
        ("EnableExpress", "false"),
    ] {
        write!(fields, "<{name}>{value}</{name}>").unwrap();
    }
    let id = format!("https://simulated.servicebus.example/{name}?api-version=2021-05");
    format!(
        r#"<entry xmlns="{ATOM}" xml:base="{id}"><id>{id}</id><title type="text">{name}</title><published>{TIME}</published><updated>{TIME}</updated><author><name>simulated</name></author><link rel="self" href="{id}"/><content type="application/xml"><{kind}Description xmlns="http://schemas.microsoft.com/netservices/2010/10/servicebus/connect" xmlns:i="http://www.w3.org/2001/XMLSchema-instance">{fields}{counts}</{kind}Description></content></entry>"#
    )
}

pub(super) fn entry_reply(name: &str, kind: &str, entity: &Entity) -> Response {
    reply(200, "application/atom+xml;type=entry;charset=utf-8", entry(name, kind, entity))
}

pub(super) fn feed_reply(title: &str, entries: &str, more: bool) -> Response {
    let next = if more {
        r#"<link rel="next" href="https://simulated.servicebus.example/next"/>"#
    } else {
        ""
    };
    let body = format!(
        r#"<feed xmlns="{ATOM}"><title type="text">{title}</title><updated>{TIME}</updated>{next}{entries}</feed>"#
    );
    reply(200, "application/atom+xml;type=feed;charset=utf-8", body)
}

/// What Service Bus answers for a queue or topic that does not exist.
pub(super) fn not_found_reply() -> Response {
    feed_reply("Publicly Listed Services", "", false)
}

pub(super) fn error(status: u16, detail: &str) -> String {
    format!(
        "<Error><Code>{status}</Code><Detail>{detail} TrackingId:1_G1, SystemTracker:simulated.servicebus.example, Timestamp:{TIME}</Detail></Error>"
    )
}

pub(super) fn error_reply(status: u16, detail: &str) -> Response {
    reply(status, "application/xml; charset=utf-8", error(status, detail))
}
