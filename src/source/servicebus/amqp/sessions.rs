//! Counts the sessions that have messages or state. Service Bus has no count of them, only a list.

use std::collections::HashSet;

use tokio::time::Instant;

use super::{errors::NodeError, node::ManagementNode, scan::MAX_TIME};

const MAX_PAGES: u32 = 10;
const MAX_SESSIONS: u32 = 1_000;

/// How many there are, up to `want`, and whether that is sure. A short page is not taken for the last,
/// since a partitioned entity gives them and a subscription does not say whether it is one.
pub(super) async fn count(
    node: &mut dyn ManagementNode,
    want: u32,
) -> Result<(u32, bool), NodeError> {
    let (mut ids, mut skip, want) = (HashSet::new(), 0, want.min(MAX_SESSIONS));
    let started = Instant::now();
    for _ in 0..MAX_PAGES {
        let before = ids.len();
        if let Some(page) = node.sessions(skip).await? {
            skip = if page.skip > skip {
                page.skip
            } else {
                skip.saturating_add(page.ids.len() as u32)
            };
            ids.extend(page.ids);
        }
        if ids.len() == before || ids.len() >= want as usize {
            return Ok((want.min(ids.len() as u32), true));
        }
        if started.elapsed() >= MAX_TIME {
            break;
        }
    }
    Ok((ids.len() as u32, false))
}
