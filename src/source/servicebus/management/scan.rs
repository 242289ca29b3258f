//! A whole listing, a request at a time, which serves every regex of a group.

use std::{
    collections::{HashMap, HashSet},
    time::Duration,
};

use regex::bytes::Regex;
use tokio::time::Instant;

use super::{ListPlanner, ManagementReply, ManagementRequest, Selector, planner::Entities};
use crate::{
    base::{ErrorKind, Result},
    poller::{Entries, Entry},
    source::servicebus::{Counts, Name, Page},
};

/// A listing that nobody has wanted a step of for this long starts over.
const ABANDONED_AFTER: Duration = Duration::from_mins(1);

#[derive(Default)]
pub(super) struct RegexScan {
    run: Option<Run>,
    in_flight: bool,
    /// The last whole listing's matches. An entry would forget them at a refusal.
    matched: HashSet<Name>,
}

struct Run {
    started: Instant,
    stepped: Instant,
    /// The requests still to make, last first.
    todo: Vec<ManagementRequest>,
    /// By name, because a list that changes while it is read repeats entries.
    seen: HashMap<Name, Result<Counts>>,
}

impl RegexScan {
    /// `None` while a request is under way.
    pub(super) fn next(&mut self, now: Instant) -> Option<ManagementRequest> {
        if self.in_flight {
            return None;
        }
        self.run.take_if(|run| now > run.stepped + ABANDONED_AFTER);
        let run = self.run.get_or_insert_with(|| Run {
            started: now,
            stepped: now,
            todo: vec![ManagementRequest::Page(0)],
            seen: HashMap::new(),
        });
        run.stepped = now;
        self.in_flight = true;
        run.todo.pop()
    }

    pub(super) fn apply_reply(
        &mut self,
        request: ManagementRequest,
        reply: Result<ManagementReply>,
        entries: &Entries<ListPlanner>,
    ) -> Result<()> {
        self.in_flight = false;
        let Some(mut run) = self.run.take() else {
            return Ok(());
        };
        match (request, reply) {
            (ManagementRequest::Page(number), Ok(ManagementReply::Page(page))) => {
                run.seen.extend(page.entries);
                if !page.more {
                    // Long lists have been seen to drop entries, so an earlier match is asked for.
                    let absent = self.matched.iter().filter(|name| !run.seen.contains_key(name));
                    run.todo = absent.cloned().map(ManagementRequest::Entity).collect();
                } else if number + 1 < Page::LIMIT {
                    run.todo.push(ManagementRequest::Page(number + 1));
                } else {
                    return Err(ErrorKind::Limit.error(format!(
                        "the list is over the limit of {} pages; name the entities in place of useRegex",
                        Page::LIMIT
                    )));
                }
            }
            (ManagementRequest::Entity(name), Ok(ManagementReply::Entity(counts))) => {
                drop(run.seen.insert(name, Ok(counts)));
            }
            // It is deleted, or a topic now has its name.
            (ManagementRequest::Entity(name), Err(error))
                if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::WrongEntity) =>
            {
                self.matched.remove(&name);
            }
            // Reported once: if it were asked for again, it could fail every listing to come.
            (ManagementRequest::Entity(name), Err(error)) if !error.is_transient() => {
                self.matched.remove(&name);
                return Err(error);
            }
            (_, reply) => drop(reply?),
        }
        if !run.todo.is_empty() {
            self.run = Some(run);
            return Ok(());
        }
        let jitter = fastrand::f64();
        self.matched.clear();
        for (pattern, entry) in patterns(entries) {
            let matches =
                run.seen.iter().filter(|(name, _)| pattern.is_match(name.as_str().as_bytes()));
            let matches: Vec<_> = matches.collect();
            self.matched.extend(matches.iter().map(|(name, _)| (*name).clone()));
            let entities = matches
                .into_iter()
                .map(|(name, counts)| Ok((name.clone(), counts.clone()?)))
                .collect();
            entry.record(entities, run.started, jitter);
        }
        Ok(())
    }
}

fn patterns(entries: &Entries<ListPlanner>) -> impl Iterator<Item = (&Regex, &Entry<Entities>)> {
    entries.iter().filter_map(|(selector, entry)| match selector {
        Selector::Matching(pattern) => Some((pattern, &**entry)),
        Selector::Named(_) => None,
    })
}
