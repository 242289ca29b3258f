//! The three values that are read over AMQP, within the namespace's budget of peeked messages.

use std::sync::Arc;

use super::{
    budget::PeekBudget,
    errors::NodeError,
    node::ManagementNode,
    scan::{ScanEnd, ScanGoal, ScanMemory, Scanner},
    sessions::{self, MAX_SESSIONS, SessionStateCache},
};
use crate::{
    base::{ErrorKind, Quality, Result},
    source::servicebus::{PeekQuery, Routing},
};

pub(crate) const NO_SESSIONS: &str =
    "the entity does not require sessions, so sessionCount has nothing to count; use messageCount";

const NONE_FOUND_PARTITIONED: &str = "peeking has found only scheduled or deferred messages, and on a partitioned entity it can miss others; use a Manage key, and messageCount with no peekLimit";
const NONE_FOUND_YET: &str = "peeking has found only scheduled or deferred messages so far; it reads on at the next poll, and if this lasts, use messageCount with no peekLimit";
const CUT_SHORT: &str = "peeking stopped at its limit, so the value may be too low; if this lasts, use messageCount with no peekLimit";
const BUDGET_SPENT: &str = "the namespace's budget of peeked messages is spent, so the count may be too low; lower peekLimit or raise --servicebus-rate";

#[derive(PartialEq)]
pub(crate) struct Peeked {
    pub(crate) size: f64,
    /// Why the size is only a lower bound, if it is.
    pub(super) incomplete: Option<&'static str>,
    /// Whether the entity is disabled or forwards its messages. AMQP shows that only by refusing to
    /// peek.
    pub(crate) routing: Routing,
}

impl Peeked {
    fn new(size: f64, incomplete: Option<&'static str>) -> Self {
        Self { size, incomplete, routing: Routing::ToReceivers }
    }

    fn exact(size: f64) -> Self {
        Self::new(size, None)
    }

    fn unreceivable(routing: Routing) -> Self {
        Self { routing, ..Self::exact(0.0) }
    }

    fn of(size: f64, end: ScanEnd) -> Self {
        Self::new(size, (end == ScanEnd::CutShort).then_some(CUT_SHORT))
    }

    fn is_inconclusive(&self) -> bool {
        self.size == 0.0 && self.incomplete.is_some()
    }

    pub(super) fn measure(&self) -> (f64, Quality) {
        let lower_bound = |why| Quality::lower_bound(ErrorKind::Unavailable.error(why));
        (self.size, self.incomplete.map_or(Quality::Exact, lower_bound))
    }
}

pub(super) struct EntityReader {
    memory: ScanMemory,
    budget: Arc<PeekBudget>,
    /// The result of the last count of messages.
    last_count: u32,
    session_state: SessionStateCache,
}

impl EntityReader {
    pub(super) fn new(budget: Arc<PeekBudget>) -> Self {
        Self {
            memory: ScanMemory::default(),
            budget,
            last_count: 0,
            session_state: SessionStateCache::default(),
        }
    }

    pub(super) fn is_partitioned(&self) -> bool {
        self.memory.is_partitioned
    }

    /// Reads one value. `active_count` is the management API's count, if it gave one, which
    /// includes deferred messages.
    pub(super) async fn read(
        &mut self,
        node: &mut dyn ManagementNode,
        query: PeekQuery,
        active_count: Option<u32>,
    ) -> Result<Peeked> {
        let scanner = &mut Scanner::new(node, &mut self.memory, &self.budget);
        let outcome = match query {
            PeekQuery::Messages(limit) => {
                messages(scanner, limit, active_count, &mut self.last_count).await
            }
            PeekQuery::Sessions(limit) => {
                sessions(scanner, limit, active_count, &mut self.session_state).await
            }
            PeekQuery::Age => age(scanner).await,
        };
        match outcome {
            Err(NodeError::Disabled) => Ok(Peeked::unreceivable(Routing::Disabled)),
            Err(NodeError::Forwards) => Ok(Peeked::unreceivable(Routing::Forwarded)),
            // A partitioned entity has no skip list, so a retry would only read the same messages.
            Ok(peeked) if peeked.is_inconclusive() && self.is_partitioned() => {
                Ok(Peeked::new(0.0, Some(NONE_FOUND_PARTITIONED)))
            }
            Ok(peeked) if peeked.is_inconclusive() => {
                Err(ErrorKind::Unavailable.error(NONE_FOUND_YET))
            }
            outcome => outcome.map_err(NodeError::into_error),
        }
    }
}

async fn age(scanner: &mut Scanner<'_>) -> Result<Peeked, NodeError> {
    let (found, end) = scanner.find_first().await?;
    let now = scanner.node.now();
    Ok(Peeked::of(found.oldest(now).map_or(0.0, |message| message.age_seconds(now)), end))
}

async fn messages(
    scanner: &mut Scanner<'_>,
    limit: u32,
    active_count: Option<u32>,
    last_count: &mut u32,
) -> Result<Peeked, NodeError> {
    // If the entity may be idle, look for one message before paying in advance for `limit`.
    // Otherwise a few idle entities would use up the budget.
    let known = active_count.or((*last_count > 0).then_some(*last_count));
    if known.is_none() {
        let (found, end) = scanner.find_first().await?;
        if found.messages() == 0 {
            return Ok(Peeked::of(0.0, end));
        }
    }
    let expected = known.map_or(limit, |known| known.min(limit));
    let peeked =
        if let Some((found, end)) = scanner.scan(ScanGoal::messages(limit), expected).await? {
            *last_count = found.messages().min(limit);
            Peeked::of((*last_count).into(), end)
        } else {
            let (found, end) = scanner.find_first().await?;
            let count = found.messages().min(limit);
            let is_partial = end == ScanEnd::GoalReached && count < limit;
            match is_partial {
                true => Peeked::new(count.into(), Some(BUDGET_SPENT)),
                false => Peeked::of(count.into(), end),
            }
        };
    // If peeking was cut short, fall back on the management API's count, up to the limit.
    Ok(match (peeked.incomplete, active_count) {
        (Some(_), Some(_)) => Peeked::exact(peeked.size.max(expected.into())),
        _ => peeked,
    })
}

/// Counts the sessions that have a waiting message. The session list gives that number, unless some
/// sessions hold state. The list is then only an upper bound. Peeking the messages for their
/// session IDs gives a second upper bound, and the lower of the two is used.
async fn sessions(
    scanner: &mut Scanner<'_>,
    limit: u32,
    active_count: Option<u32>,
    state: &mut SessionStateCache,
) -> Result<Peeked, NodeError> {
    if active_count.is_none() {
        let (found, end) = scanner.find_first().await?;
        let Some(message) = found.oldest(scanner.node.now()) else {
            return Ok(Peeked::of(0.0, end));
        };
        if message.session.is_none() {
            return Err(NodeError::Failed(ErrorKind::Unresolved.error(NO_SESSIONS)));
        }
    }
    let most = active_count.unwrap_or(limit).min(MAX_SESSIONS);
    let listed = sessions::list(scanner.node, most, scanner.deadline).await?;
    let size = listed.sessions.max(1).into();
    let from_list = Peeked::new(size, listed.is_cut_short.then_some(CUT_SHORT));
    if listed.sessions > 0 && !state.may_have_state(scanner.node, listed.sessions).await {
        return Ok(from_list);
    }
    match sessions_of_messages(scanner, most, listed.sessions, active_count).await {
        Ok(bound) if bound.size < size => Ok(bound),
        Ok(_) | Err(NodeError::Oversized) => Ok(from_list),
        Err(error) => Err(error),
    }
}

/// An upper bound on the sessions: the distinct sessions of up to `most` messages, plus one for
/// each message that was not seen. The scan stops early, or is left out, where the result cannot be
/// less than `listed`.
async fn sessions_of_messages(
    scanner: &mut Scanner<'_>,
    most: u32,
    listed: u32,
    active_count: Option<u32>,
) -> Result<Peeked, NodeError> {
    let is_out_of_reach = active_count.is_some_and(|active| active >= most + listed);
    let goal = ScanGoal { messages: most, sessions: listed };
    let full_scan = match listed > 1 && !is_out_of_reach {
        true => scanner.scan(goal, most).await?,
        false => None,
    };
    let is_full_scan = full_scan.is_some();
    let (found, end) = match full_scan {
        Some(outcome) => outcome,
        None => scanner.find_first().await?,
    };
    let seen = found.sessions().max(found.messages().min(1));
    let unseen = match (end, active_count) {
        (ScanEnd::AllSeen, _) => 0,
        (_, Some(active)) => active.saturating_sub(found.messages()),
        // Nothing says how many messages lie beyond the limit.
        (ScanEnd::GoalReached, None) if is_full_scan => listed,
        (_, None) => {
            let why = if is_full_scan { CUT_SHORT } else { BUDGET_SPENT };
            return Ok(Peeked::new(seen.into(), Some(why)));
        }
    };
    Ok(Peeked::exact(f64::from(seen) + f64::from(unseen)))
}
