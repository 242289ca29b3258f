//! Finds an entity's waiting messages by peeking, within a time and the namespace's budget.
//!
//! Scheduled and deferred messages are noted in a skip list, so a scan that is cut short among
//! them gets further at the next poll.

mod findings;
mod memory;
mod skip_list;

use std::time::Duration;

use tokio::time::Instant;

use self::findings::Findings;
pub(super) use self::{
    findings::{ScanEnd, ScanGoal},
    memory::ScanMemory,
};
use super::{
    budget::{MESSAGES_PER_REQUEST, PeekBudget},
    errors::NodeError,
    message::PeekedMessage,
    node::ManagementNode,
};

/// A read asks for no further page after this time.
const MAX_TIME: Duration = Duration::from_secs(6);
/// A scheduled message this close to its due time may be waiting already, if the broker's clock is
/// ahead of the scaler's.
const DUE_MARGIN_MS: i64 = 5_000;

/// Runs the scans of one read, which share its deadline and its part of the budget.
pub(super) struct Scanner<'a> {
    pub(super) node: &'a mut dyn ManagementNode,
    pub(super) deadline: Instant,
    memory: &'a mut ScanMemory,
    budget: &'a PeekBudget,
    /// The credits spent on passing scheduled and deferred messages.
    passed: u32,
    /// The credits spent on counting, and not settled yet.
    counted: u32,
}

/// What a scan needs to know of a page, to decide how to go on.
struct PageSummary {
    /// The sequence number after the page's last message. `None` if it had no message at or after
    /// the number that was asked for.
    next: Option<i64>,
    /// Whether Service Bus said that there is no more.
    is_empty: bool,
    /// How many of its messages are scheduled or deferred.
    passed: u32,
}

impl<'a> Scanner<'a> {
    pub(super) fn new(
        node: &'a mut dyn ManagementNode,
        memory: &'a mut ScanMemory,
        budget: &'a PeekBudget,
    ) -> Self {
        if memory.skip_list.is_expired(node.now() + DUE_MARGIN_MS) {
            memory.forget_messages();
        }
        Self { node, deadline: Instant::now() + MAX_TIME, memory, budget, passed: 0, counted: 0 }
    }

    /// Looks for one waiting message. This is allowed even when the budget is spent.
    pub(super) async fn find_first(&mut self) -> Result<(Findings, ScanEnd), NodeError> {
        self.search_and_pay(ScanGoal::messages(1), 0).await
    }

    /// Scans for `goal`, and pays in advance for `expected` messages. `None` if the budget is
    /// spent.
    pub(super) async fn scan(
        &mut self,
        goal: ScanGoal,
        expected: u32,
    ) -> Result<Option<(Findings, ScanEnd)>, NodeError> {
        if !self.budget.try_prepay(expected) {
            return Ok(None);
        }
        self.search_and_pay(goal, expected).await.map(Some)
    }

    async fn search_and_pay(
        &mut self,
        goal: ScanGoal,
        prepaid: u32,
    ) -> Result<(Findings, ScanEnd), NodeError> {
        let outcome = self.search_same_entity(goal).await;
        self.budget.settle(prepaid, self.counted);
        self.counted = 0;
        outcome
    }

    /// Scans, and starts again without the skip list if the entity turns out to have been
    /// recreated.
    async fn search_same_entity(
        &mut self,
        goal: ScanGoal,
    ) -> Result<(Findings, ScanEnd), NodeError> {
        let (found, end) = self.search(goal).await?;
        let is_zero = found.messages() == 0 && end == ScanEnd::AllSeen;
        let is_check_due = self.memory.is_identity_check_due(self.node);
        if found.has_skipped && (is_zero || is_check_due) && !self.is_same_entity().await? {
            self.memory.forget_messages();
            return self.search(goal).await;
        }
        Ok((found, end))
    }

    async fn is_same_entity(&mut self) -> Result<bool, NodeError> {
        self.counted += 1;
        let page = self.node.peek(0, 1).await?;
        Ok(page.first().is_some_and(|head| self.memory.confirm_identity(head, self.node)))
    }

    async fn search(&mut self, goal: ScanGoal) -> Result<(Findings, ScanEnd), NodeError> {
        let mut found = Findings::default();
        let end = match self.read_in_order(goal, &mut found).await {
            Ok(end) => self
                .read_due(goal, &mut found)
                .await
                .map(|are_all_read| if are_all_read { end } else { ScanEnd::CutShort }),
            failed => failed,
        };
        let end = match end {
            Ok(_) if found.satisfies(goal) => ScanEnd::GoalReached,
            Err(NodeError::Oversized) if found.messages() > 0 => ScanEnd::CutShort,
            end => end?,
        };
        Ok((found, end))
    }

    /// Reads the entity from its head, leaving out what the skip list has.
    async fn read_in_order(
        &mut self,
        goal: ScanGoal,
        found: &mut Findings,
    ) -> Result<ScanEnd, NodeError> {
        let mut position = 0;
        let mut ahead = 0;
        loop {
            let from = self.memory.skip_list.skip(position);
            found.has_skipped |= from != position;
            let count = self.memory.skip_list.page_size(from, found.missing(goal) + ahead);
            let page = self.read_page(from, count, found).await?;
            // On a partitioned entity, going on from the last number can miss whole partitions.
            if page.is_empty && (position == 0 || !self.memory.is_partitioned) {
                return Ok(ScanEnd::AllSeen);
            }
            if found.satisfies(goal) {
                return Ok(ScanEnd::GoalReached);
            }
            match page.next {
                Some(next) if self.may_go_on(page.passed > 0) => position = next,
                _ => return Ok(ScanEnd::CutShort),
            }
            // Scheduled and deferred messages tend to come in runs, so ask for larger pages while
            // they keep coming.
            ahead = (page.passed * MESSAGES_PER_REQUEST).min(self.budget.room_to_pass(self.passed));
        }
    }

    /// Peeks again at the skipped messages that have fallen due, and returns whether it read them
    /// all. Most of them have moved to the end of the entity, so this step comes last, where it
    /// delays no other message.
    async fn read_due(&mut self, goal: ScanGoal, found: &mut Findings) -> Result<bool, NodeError> {
        let time = self.node.now() + DUE_MARGIN_MS;
        // One page is always read, since its message may be older than any that was found.
        let mut may_read = true;
        while let Some((from, count)) = self.memory.skip_list.first_due(time) {
            if !may_read {
                return Ok(false);
            }
            let page = self.read_page(from, count, found).await?;
            self.pay_for_passing(MESSAGES_PER_REQUEST);
            let has_advanced = page.is_empty || page.next.is_some();
            may_read = has_advanced && !found.satisfies(goal) && self.may_go_on(true);
        }
        Ok(true)
    }

    fn may_go_on(&self, is_passing: bool) -> bool {
        Instant::now() < self.deadline && (!is_passing || self.budget.room_to_pass(self.passed) > 0)
    }

    fn pay_for_passing(&mut self, messages: u32) {
        self.passed += messages;
        self.budget.pay_for_passing(messages);
    }

    /// Peeks one page, pays for it, and adds what it shows to `found` and to the skip list.
    async fn read_page(
        &mut self,
        from: i64,
        count: u32,
        found: &mut Findings,
    ) -> Result<PageSummary, NodeError> {
        let mut page = self.peek(from, count).await?;
        let now = self.node.now();
        let is_empty = page.is_empty();
        let waiting = page.iter().filter(|message| message.is_waiting(now)).count() as u32;
        let passed = page.len() as u32 - waiting;
        self.counted += waiting + u32::from(is_empty);
        self.pay_for_passing(passed);

        page.retain(|message| message.sequence >= from);
        page.sort_by_key(|message| message.sequence);
        for message in &page {
            found.add(message, now);
        }
        // A page that only repeats earlier messages says nothing of what lies at `from`.
        if is_empty || !page.is_empty() {
            self.memory.record(from, &page, self.node);
        }
        let next = page.last().map(|last| last.sequence.saturating_add(1));
        Ok(PageSummary { next, is_empty, passed })
    }

    /// Asks for fewer messages, for a while, when a reply is too large.
    async fn peek(&mut self, from: i64, count: u32) -> Result<Vec<PeekedMessage>, NodeError> {
        loop {
            let count = count.min(self.memory.largest_page());
            match self.node.peek(from, count).await {
                Err(NodeError::Oversized) if count > 1 => self.memory.shrink_pages(count),
                outcome => return outcome,
            }
        }
    }
}
