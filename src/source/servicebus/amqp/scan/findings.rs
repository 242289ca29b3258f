//! What a scan looks for, and what it has found.

use std::collections::{BTreeMap, HashSet};

use super::DUE_MARGIN_MS;
use crate::source::servicebus::amqp::message::{PeekedMessage, SessionId};

/// A scan ends once it has found this many waiting messages, or this many sessions among them.
#[derive(Clone, Copy)]
pub(crate) struct ScanGoal {
    pub(crate) messages: u32,
    pub(crate) sessions: u32,
}

impl ScanGoal {
    pub(crate) fn messages(messages: u32) -> Self {
        Self { messages, sessions: u32::MAX }
    }
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum ScanEnd {
    GoalReached,
    /// Every message of the entity is accounted for.
    AllSeen,
    /// There may be more waiting messages than were found.
    CutShort,
}

/// What a scan has found.
#[derive(Default)]
pub(crate) struct Findings {
    /// By sequence number, so that a message that is peeked twice counts once.
    waiting: BTreeMap<i64, PeekedMessage>,
    sessions: HashSet<SessionId>,
    /// A scheduled message that is nearly due. It counts only if no other message is waiting, so
    /// that it cannot hide an older one.
    nearly_due: Option<PeekedMessage>,
    /// Whether the scan skipped any sequence number because of the skip list.
    pub(super) has_skipped: bool,
}

impl Findings {
    pub(crate) fn messages(&self) -> u32 {
        (self.waiting.len() as u32).max(self.nearly_due.is_some().into())
    }

    pub(crate) fn sessions(&self) -> u32 {
        self.sessions.len() as u32
    }

    pub(crate) fn oldest(&self, now: i64) -> Option<&PeekedMessage> {
        let by_age = |a: &&PeekedMessage, b: &&PeekedMessage| {
            a.age_seconds(now).total_cmp(&b.age_seconds(now))
        };
        self.waiting.values().max_by(by_age).or(self.nearly_due.as_ref())
    }

    pub(super) fn add(&mut self, message: &PeekedMessage, now: i64) {
        if message.is_waiting(now) {
            self.waiting.insert(message.sequence, *message);
            self.sessions.extend(message.session);
        } else if message.is_waiting(now + DUE_MARGIN_MS) {
            self.nearly_due.get_or_insert(*message);
        }
    }

    /// How many more waiting messages the goal needs.
    pub(super) fn missing(&self, goal: ScanGoal) -> u32 {
        goal.messages.saturating_sub(self.waiting.len() as u32)
    }

    pub(super) fn satisfies(&self, goal: ScanGoal) -> bool {
        self.missing(goal) == 0 || self.sessions() >= goal.sessions
    }
}
