//! Counts an entity's live messages by peeking. Only a 204 ends the entity: a short page does not.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use tokio::time::Instant;

use super::{errors::NodeError, message::PeekedMessage, node::ManagementNode};

/// The most that Service Bus returns for one request.
const PAGE: u32 = 250;
const MAX_MESSAGES: u32 = 1_000;
const MAX_REQUESTS: u32 = 20;
/// No request of a scan or of a list of sessions begins later than this.
pub(super) const MAX_TIME: Duration = Duration::from_secs(6);
/// A scheduled message this close to its time may be waiting already, if the clocks differ.
const DUE_MARGIN_MS: i64 = 5_000;
const SMALL_PAGE_TTL: Duration = Duration::from_mins(1);
const FLOOR_CHECK_INTERVAL: Duration = Duration::from_mins(1);
/// On a partitioned entity the top 16 bits of a sequence number are the partition.
const FIRST_PARTITIONED: i64 = 1 << 48;

#[derive(Default)]
pub(super) struct Scanned {
    pub(super) live: u32,
    pub(super) oldest: Option<PeekedMessage>,
    /// It counts only if nothing else does, or its age would hide an older message's.
    nearly_due: Option<PeekedMessage>,
    /// Whether it found all that was wanted, or all that there is.
    pub(super) is_whole: bool,
}

impl Scanned {
    /// Whether no message so far could be waiting.
    fn is_leading(&self) -> bool {
        self.live == 0 && self.nearly_due.is_none()
    }
}

/// What is remembered of an entity between scans.
#[derive(Default)]
pub(super) struct Scanner {
    floor: Option<Floor>,
    /// The page size since a reply was too large, and when that was.
    small_page: Option<(u32, Instant)>,
    pub(super) is_partitioned: bool,
    /// Messages since this was last taken, and one for each empty reply.
    pub(super) peeked: u32,
}

/// The leading messages that are scheduled or deferred. They cannot become live under their numbers,
/// so they are read once.
struct Floor {
    head: i64,
    /// The number after the last of them.
    next: i64,
    newest_enqueued: i64,
    /// When the entity was last seen to be the same one, and on which of the node's attachments.
    checked: (Instant, u32),
}

impl Scanner {
    /// `allowance` limits the messages that no floor will keep, and that each poll pays for again.
    pub(super) async fn scan(
        &mut self,
        node: &mut dyn ManagementNode,
        want: u32,
        allowance: u32,
    ) -> Result<Scanned, NodeError> {
        let checked = self.floor.as_ref().map(|floor| floor.checked);
        let scanned = self.read_on(node, want, allowance).await?;
        // An entity that is made again numbers from 1, and the floor would hide its messages.
        let is_in_doubt = checked.is_some_and(|(at, attachments)| {
            (scanned.live == 0 && scanned.is_whole)
                || at.elapsed() >= FLOOR_CHECK_INTERVAL
                || attachments != node.attachments()
        });
        if is_in_doubt && !self.floor_holds(node).await? {
            self.floor = None;
            return self.read_on(node, want, allowance).await;
        }
        Ok(scanned)
    }

    async fn floor_holds(&mut self, node: &mut dyn ManagementNode) -> Result<bool, NodeError> {
        self.peeked += 1;
        let head = node.peek(0, 1).await?.and_then(|page| page.first().copied());
        let (Some(head), Some(floor)) = (head, &mut self.floor) else { return Ok(false) };
        floor.checked = (Instant::now(), node.attachments());
        let earlier_head = std::mem::replace(&mut floor.head, head.sequence);
        Ok(!head.is_live(now_ms())
            && head.sequence >= earlier_head
            && head.enqueued <= floor.newest_enqueued)
    }

    async fn read_on(
        &mut self,
        node: &mut dyn ManagementNode,
        want: u32,
        allowance: u32,
    ) -> Result<Scanned, NodeError> {
        let (mut scanned, started) = (Scanned::default(), Instant::now());
        let mut from = self.floor.as_ref().map_or(0, |floor| floor.next);
        let (mut seen, mut count) = (0, want);
        self.small_page.take_if(|(_, since)| since.elapsed() >= SMALL_PAGE_TTL);
        for _ in 0..MAX_REQUESTS {
            let largest = self.small_page.map_or(PAGE, |(size, _)| size);
            count = count.min(largest).min(MAX_MESSAGES - seen);
            let page = match node.peek(from, count).await {
                Ok(Some(page)) => page,
                Ok(None) => {
                    self.peeked += 1;
                    // Going on from the last number can skip partitions.
                    scanned.is_whole = seen == 0 || !self.is_partitioned;

                    break;
                }
                Err(NodeError::Oversized) if count > 1 => {
                    self.small_page = Some((count.div_ceil(4), Instant::now()));
                    continue;
                }
                Err(NodeError::Oversized) if scanned.live > 0 => break,
                Err(error) => return Err(error),
            };
            let (length, live_before, now) = (page.len() as u32, scanned.live, now_ms());
            (seen, self.peeked) = (seen + length, self.peeked + length);
            for message in page {
                // One that comes again is not counted again.
                if message.sequence >= from {
                    from = message.sequence.saturating_add(1);
                    self.take(&message, now, &mut scanned, node.attachments());
                }
            }
            scanned.live = scanned.live.min(want);
            scanned.is_whole = scanned.live == want;
            let is_kept = scanned.is_leading() && !self.is_partitioned;
            let most = if is_kept { MAX_MESSAGES } else { allowance.min(MAX_MESSAGES) };
            if scanned.is_whole || seen >= most || started.elapsed() >= MAX_TIME {
                break;
            }
            count = if scanned.live > live_before { want - scanned.live } else { PAGE };
            count = count.min(most - seen);
        }
        if scanned.live == 0 && scanned.nearly_due.is_some() {
            (scanned.live, scanned.oldest) = (1, scanned.nearly_due);
        }
        Ok(scanned)
    }

    fn take(&mut self, message: &PeekedMessage, now: i64, scanned: &mut Scanned, attachments: u32) {
        self.is_partitioned = message.sequence >= FIRST_PARTITIONED;
        if self.is_partitioned {
            self.floor = None;
        }
        if message.is_live(now) {
            scanned.live += 1;
            scanned.oldest.get_or_insert(*message);
        } else if message.is_live(now + DUE_MARGIN_MS) {
            scanned.nearly_due.get_or_insert(*message);
        } else if scanned.is_leading() && !self.is_partitioned {
            let floor = self.floor.get_or_insert(Floor {
                head: message.sequence,
                next: 0,
                newest_enqueued: i64::MIN,
                checked: (Instant::now(), attachments),
            });
            floor.next = message.sequence + 1;
            floor.newest_enqueued = floor.newest_enqueued.max(message.enqueued);
        }
    }
}

pub(super) fn now_ms() -> i64 {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_millis() as i64
}
