//! What is remembered of an entity between reads.

use std::time::Duration;

use tokio::time::Instant;

use super::{DUE_MARGIN_MS, skip_list::SkipList};
use crate::source::servicebus::amqp::{message::PeekedMessage, node::ManagementNode};

/// The most messages that Service Bus returns for one request.
const PAGE: u32 = 250;
const SMALL_PAGE_TTL: Duration = Duration::from_mins(1);
const IDENTITY_CHECK_INTERVAL: Duration = Duration::from_mins(1);
/// On a partitioned entity the top 16 bits of a sequence number are the partition.
const FIRST_PARTITIONED: i64 = 1 << 48;

#[derive(Default)]
pub(crate) struct ScanMemory {
    /// The skip list stays empty for a partitioned entity, whose pages can leave messages out.
    pub(super) skip_list: SkipList,
    /// `None` until a message has been seen.
    identity: Option<EntityIdentity>,
    /// The latest time at which any peeked message was enqueued.
    newest_enqueued: i64,
    /// The reduced page size after a reply was too large, and the time of that reply.
    small_page: Option<(u32, Instant)>,
    pub(crate) is_partitioned: bool,
}

/// Detects that the entity was deleted and recreated. The new entity numbers its messages from 1
/// again, so the old skip list would hide them.
struct EntityIdentity {
    /// The sequence number of the first message. In one entity it never falls.
    head: i64,
    /// Every message of a recreated entity is newer than this.
    newest_enqueued: i64,
    checked_at: Instant,
    /// How often the node's links had been attached at that time. Deleting an entity detaches its
    /// links, so a change here calls for a new check.
    attachments: u32,
}

impl ScanMemory {
    pub(super) fn largest_page(&self) -> u32 {
        let small_page = self.small_page.filter(|(_, since)| since.elapsed() < SMALL_PAGE_TTL);
        small_page.map_or(PAGE, |(size, _)| size)
    }

    /// Notes that the reply to a request for `count` messages was too large.
    pub(super) fn shrink_pages(&mut self, count: u32) {
        self.small_page = Some((count.div_ceil(4), Instant::now()));
    }

    /// Records the page that a peek at `from` returned. It must be sorted by sequence number.
    pub(super) fn record(&mut self, from: i64, page: &[PeekedMessage], node: &dyn ManagementNode) {
        for message in page {
            self.is_partitioned = message.sequence >= FIRST_PARTITIONED;
            self.newest_enqueued = self.newest_enqueued.max(message.enqueued);
        }
        if self.is_partitioned {
            self.forget_messages();
            return;
        }
        self.skip_list.record(from, page, node.now() + DUE_MARGIN_MS);
        if from == 0
            && self.identity.is_none()
            && let Some(head) = page.first()
        {
            self.identify(head, node);
        }
    }

    pub(super) fn forget_messages(&mut self) {
        self.skip_list = SkipList::default();
        self.identity = None;
        self.newest_enqueued = 0;
    }

    pub(super) fn is_identity_check_due(&self, node: &dyn ManagementNode) -> bool {
        self.identity.as_ref().is_some_and(|known| {
            known.checked_at.elapsed() >= IDENTITY_CHECK_INTERVAL
                || known.attachments != node.attachments()
        })
    }

    /// Whether an entity whose first message is `head` can be the one that is remembered.
    pub(super) fn confirm_identity(
        &mut self,
        head: &PeekedMessage,
        node: &dyn ManagementNode,
    ) -> bool {
        let is_hidden =
            head.is_waiting(node.now()) && self.skip_list.hides(head.sequence, node.now());
        let follows_known = self.identity.as_ref().is_some_and(|known| {
            head.sequence >= known.head && head.enqueued <= known.newest_enqueued
        });
        self.identify(head, node);
        follows_known && !is_hidden
    }

    fn identify(&mut self, head: &PeekedMessage, node: &dyn ManagementNode) {
        self.identity = Some(EntityIdentity {
            head: head.sequence,
            newest_enqueued: self.newest_enqueued,
            checked_at: Instant::now(),
            attachments: node.attachments(),
        });
    }
}
