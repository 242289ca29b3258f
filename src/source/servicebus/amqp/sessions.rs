//! Counts sessions. Service Bus has no count of them, only a list, which also has the sessions that
//! hold state and no message.

use std::{collections::HashSet, time::Duration};

use tokio::time::Instant;

use super::{errors::NodeError, node::ManagementNode, request::SessionFilter};

/// The most sessions that are listed, and the most messages that are peeked for their sessions.
pub(super) const MAX_SESSIONS: u32 = 1_000;
const STATE_CHECK_INTERVAL: Duration = Duration::from_mins(5);

pub(super) struct Listed {
    pub(super) sessions: u32,
    /// Whether the deadline came before the listing was done.
    pub(super) is_cut_short: bool,
}

/// Lists up to `want` sessions. A short page is not taken for the last, since a partitioned entity
/// gives them, and a subscription does not say whether it is partitioned.
pub(super) async fn list(
    node: &mut dyn ManagementNode,
    want: u32,
    deadline: Instant,
) -> Result<Listed, NodeError> {
    let mut ids = HashSet::new();
    let mut skip = 0;
    loop {
        let page = node.sessions(SessionFilter::WithMessagesOrState, skip).await?;
        skip =
            if page.skip > skip { page.skip } else { skip.saturating_add(page.ids.len() as u32) };
        let before = ids.len();
        ids.extend(page.ids);
        let sessions = want.min(ids.len() as u32);
        let is_done = ids.len() == before || sessions == want;
        if is_done || Instant::now() >= deadline {
            return Ok(Listed { sessions, is_cut_short: !is_done });
        }
    }
}

/// Remembers whether any of an entity's sessions holds state. If none does, the session list is an
/// exact count.
#[derive(Default)]
pub(super) struct SessionStateCache {
    last_check: Option<StateCheck>,
}

struct StateCheck {
    has_state: bool,
    at: Instant,
    /// How many sessions were listed then.
    listed: u32,
}

impl SessionStateCache {
    /// Whether any session may hold state. Service Bus is asked every few minutes, and also when
    /// the list has grown while no session was known to hold state. So left-over state never raises
    /// the value, and a steady entity costs no further requests.
    pub(super) async fn may_have_state(
        &mut self,
        node: &mut dyn ManagementNode,
        listed: u32,
    ) -> bool {
        if let Some(last) = &self.last_check
            && last.at.elapsed() < STATE_CHECK_INTERVAL
            && (last.has_state || listed <= last.listed)
        {
            return last.has_state;
        }
        // On a failure, assume that there is state. That only means that the messages must be
        // peeked.
        let Ok(page) = node.sessions(SessionFilter::WithState, 0).await else { return true };
        let has_state = !page.ids.is_empty();
        self.last_check = Some(StateCheck { has_state, at: Instant::now(), listed });
        has_state
    }
}
