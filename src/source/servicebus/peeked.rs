//! A trigger that is read over AMQP: `sessionCount`, `messageAge` or `peekLimit`.
//!
//! The management API's count is read first, if the credential may read it. While the count is 0,
//! no AMQP request is made, so idle entities are served by list pages as for any other trigger.

use std::{sync::Arc, time::Duration};

use futures::future::OptionFuture;
use tokio::time::{Instant, sleep_until, timeout};

use super::{
    CountedSource, PeekQuery,
    amqp::{AmqpPlanner, NO_SESSIONS, PARTITIONED},
    management::ListPlanner,
    warnings,
};
use crate::{
    base::{Error, ErrorKind, Result, timeouts},
    poller::{EntryWatch, Handle, Outcome, Thresholds},
    source::{Answer, Method, Source, Watch},
};

/// How long a call waits for the count before it does without.
const COUNT_TIMEOUT: Duration = Duration::from_secs(2);
/// After the count was refused, as it always is to a Listen key, it is not asked for again for this
/// long.
const REFUSAL_TTL: Duration = Duration::from_mins(5);

pub(super) struct PeekedSource {
    counted: CountedSource,
    query: PeekQuery,
    peeks: Arc<Handle<AmqpPlanner>>,
    target: f64,
}

/// What the management API's count says.
enum Verdict {
    /// The entity is empty, or of no use to this trigger, so there is nothing to peek.
    Settled(Result<Answer>),
    /// The entity has exactly this many active messages.
    HasMessages(u32),
    /// The count was refused, failed or is incomplete. It may have a stale 0, which answers if AMQP
    /// fails too.
    Unknown(Option<Answer>),
}

impl PeekedSource {
    pub(super) fn new(
        counted: CountedSource,
        query: PeekQuery,
        peeks: Arc<Handle<AmqpPlanner>>,
        target: f64,
    ) -> Self {
        Self { counted, query, peeks, target }
    }

    /// The thresholds for the count, of which it only matters whether it is 0. The trigger's own
    /// activation value applies to sessions, seconds or peeked messages.
    fn count_thresholds(&self) -> Thresholds {
        Thresholds { activation: 0.0, ..self.counted.thresholds }
    }

    /// If the count was refused recently, the time at which it may be asked for again.
    fn retry_count_at(&self) -> Option<Instant> {
        let refused_at = self.counted.handle.refused_at()?;
        Some(refused_at + REFUSAL_TTL).filter(|at| Instant::now() < *at)
    }

    fn may_count(&self) -> bool {
        self.retry_count_at().is_none()
    }

    async fn read_count(
        &self,
        since: Option<Instant>,
        deadline: Instant,
    ) -> Option<Outcome<ListPlanner>> {
        if !self.may_count() {
            return None;
        }
        let counts = &self.counted.handle;
        let thresholds = self.count_thresholds();
        let count = counts.read_since(thresholds, since, deadline);
        if let Ok(outcome) = timeout(COUNT_TIMEOUT, count).await {
            return Some(outcome);
        }
        // After a time-out, use the cached outcome only if it is a failure. A cached success is the
        // expired count that this read was to replace.
        counts.latest(thresholds).filter(|outcome| match outcome {
            Ok(reading) => reading.quality.is_stale(),
            Err(_) => true,
        })
    }

    fn judge(&self, count: Option<Outcome<ListPlanner>>) -> Verdict {
        let reading = match count {
            Some(Ok(reading)) => reading,
            Some(Err(error)) if !error.is_transient() && error.kind() != ErrorKind::Denied => {
                return Verdict::Settled(Err(self.explain(error)));
            }
            Some(Err(_)) | None => return Verdict::Unknown(None),
        };
        let has_sessions = reading.value.found.iter().all(|(_, it)| it.requires_session);
        if matches!(self.query, PeekQuery::Sessions(_)) && !has_sessions {
            return Verdict::Settled(Err(self.explain(ErrorKind::Unresolved.error(NO_SESSIONS))));
        }
        let (count, _) = self.counted.measure.of(&reading.value);
        match (count > 0.0, reading.quality.is_exact()) {
            (true, true) => Verdict::HasMessages(count as u32),
            (true, false) => Verdict::Unknown(None),
            (false, true) => Verdict::Settled(self.counted.answer(Ok(reading))),
            (false, false) => Verdict::Unknown(self.counted.answer(Ok(reading)).ok()),
        }
    }

    /// Tells the next peeks how many messages to expect.
    fn prepare_peeks(&self, verdict: &Verdict) {
        let count = if let Verdict::HasMessages(count) = verdict { Some(*count) } else { None };
        self.peeks.planner().set_active_count(count);
    }

    fn answer(
        &self,
        verdict: Verdict,
        peeked: Option<Outcome<AmqpPlanner>>,
    ) -> Option<Result<Answer>> {
        match verdict {
            Verdict::Settled(outcome) => Some(outcome),
            verdict => Some(self.answer_from_peeks(verdict, peeked?)),
        }
    }

    fn answer_from_peeks(&self, verdict: Verdict, peeked: Outcome<AmqpPlanner>) -> Result<Answer> {
        match (verdict, peeked) {
            (Verdict::Unknown(Some(stale_zero)), Err(error)) if error.is_transient() => {
                Ok(stale_zero)
            }
            (_, Err(error)) => Err(self.explain(error)),
            (_, Ok(reading)) => {
                let size = reading.value.size;
                let adjustment = warnings::of_routing(reading.value.routing);
                Ok(Answer {
                    adjustment,
                    ..self.counted.thresholds.answer(reading.with_value(size), self)
                })
            }
        }
    }

    /// Whether the count alone makes the trigger active. That holds for `sessionCount`, since any
    /// message means at least one session.
    fn count_activates(&self, verdict: &Verdict) -> bool {
        matches!((verdict, self.query), (Verdict::HasMessages(_), PeekQuery::Sessions(_)))
            && self.counted.thresholds.activation < 1.0
    }
}

#[async_trait::async_trait]
impl Source for PeekedSource {
    async fn read(&self, method: Method, deadline: Instant) -> Result<Answer> {
        let thresholds = self.counted.thresholds;
        let since = thresholds.backlog_since(method);
        let verdict = self.judge(self.read_count(since, deadline).await);
        self.prepare_peeks(&verdict);
        if let Verdict::Settled(outcome) = verdict {
            return outcome;
        }
        self.answer_from_peeks(verdict, self.peeks.read_since(thresholds, since, deadline).await)
    }

    fn latest(&self) -> Option<Result<Answer>> {
        let verdict = self.judge(self.counted.handle.latest(self.count_thresholds()));
        self.answer(verdict, self.peeks.latest(self.counted.thresholds))
    }

    fn watch(self: Arc<Self>) -> Box<dyn Watch> {
        let following = Following::FirstCount;
        Box::new(PeekedWatch { source: self, following, counts: None, peeks: None })
    }

    fn explain(&self, error: Error) -> Error {
        self.counted.explain(error)
    }

    fn notes(&self) -> Vec<String> {
        let stop = |limit: u32, what: &str| {
            let replicas = (f64::from(limit) / self.target).ceil();
            format!(
                "Peeking counts no more than {limit} {what}, so this trigger stops at {replicas} replicas"
            )
        };
        match self.query {
            PeekQuery::Messages(limit) => {
                [vec![stop(limit, "messages")], self.counted.notes()].concat()
            }
            PeekQuery::Sessions(limit) if !self.may_count() => vec![stop(limit, "sessions")],
            PeekQuery::Sessions(_) => Vec::new(),
            PeekQuery::Age => self.counted.notes(),
        }
    }

    async fn warnings(&self) -> Vec<String> {
        // This normally reuses the cached reading that gave the answer, and reads again only if
        // that has just expired.
        let answer = self.read(Method::Check, Instant::now() + timeouts::LONGEST_CALL).await;
        let adjustment = answer.ok().and_then(|answer| answer.adjustment);
        let partitioned = self.peeks.planner().is_partitioned().then(|| PARTITIONED.to_owned());
        adjustment.iter().map(|it| it.text.to_string()).chain(partitioned).collect()
    }
}

/// Which reads a stream keeps going in the background.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Following {
    /// The stream has just opened, and makes no AMQP request until the count has an outcome.
    FirstCount,
    /// The count says whether the trigger is active.
    CountOnly,
    CountAndPeeks,
    /// The count was refused.
    PeeksOnly {
        retry_count_at: Instant,
    },
}

/// What a stream has learned from the count.
#[derive(Clone, Copy)]
enum CountStatus {
    Pending,
    Refused { retry_at: Instant },
    Sufficient,
    Insufficient,
}

impl Following {
    fn next(self, count: CountStatus) -> Self {
        match (count, self) {
            (CountStatus::Refused { retry_at }, _) => Self::PeeksOnly { retry_count_at: retry_at },
            (CountStatus::Sufficient, _) => Self::CountOnly,
            // Peeks go on while a count that was refused is tried again.
            (CountStatus::Insufficient, _) | (CountStatus::Pending, Self::PeeksOnly { .. }) => {
                Self::CountAndPeeks
            }
            (CountStatus::Pending, _) => self,
        }
    }
}

struct PeekedWatch {
    source: Arc<PeekedSource>,
    following: Following,
    counts: Option<EntryWatch<ListPlanner>>,
    peeks: Option<EntryWatch<AmqpPlanner>>,
}

impl PeekedWatch {
    fn observe_count(&mut self) -> (CountStatus, Verdict) {
        let source = &self.source;
        if let Some(retry_at) = source.retry_count_at() {
            self.counts = None;
            return (CountStatus::Refused { retry_at }, Verdict::Unknown(None));
        }
        let counts = self.counts.get_or_insert_with(|| source.counted.handle.watch());
        let Some(count) = counts.observe(source.count_thresholds()) else {
            return (CountStatus::Pending, Verdict::Unknown(None));
        };
        let verdict = source.judge(Some(count));
        let is_sufficient =
            matches!(verdict, Verdict::Settled(_)) || source.count_activates(&verdict);
        (if is_sufficient { CountStatus::Sufficient } else { CountStatus::Insufficient }, verdict)
    }
}

#[async_trait::async_trait]
impl Watch for PeekedWatch {
    fn observe(&mut self) -> (bool, Option<Result<Answer>>) {
        let (status, verdict) = self.observe_count();
        self.following = self.following.next(status);
        let source = &self.source;
        source.prepare_peeks(&verdict);
        let peeked = match self.following {
            Following::FirstCount | Following::CountOnly => {
                self.peeks = None;
                None
            }
            Following::CountAndPeeks | Following::PeeksOnly { .. } => {
                let peeks = self.peeks.get_or_insert_with(|| source.peeks.watch());
                peeks.observe(source.counted.thresholds)
            }
        };
        let count_activates = source.count_activates(&verdict);
        let outcome = source.answer(verdict, peeked);
        let active = count_activates || matches!(&outcome, Some(Ok(answer)) if answer.active);
        if let Some(counts) = &mut self.counts {
            counts.set_active(active);
        }
        if let Some(peeks) = &mut self.peeks {
            peeks.set_active(active);
        }
        (active, outcome)
    }

    async fn changed(&mut self) {
        let retry = match self.following {
            Following::PeeksOnly { retry_count_at } => Some(sleep_until(retry_count_at)),
            _ => None,
        };
        tokio::select! {
            Some(()) = OptionFuture::from(self.counts.as_mut().map(EntryWatch::changed)) => {}
            Some(()) = OptionFuture::from(self.peeks.as_mut().map(EntryWatch::changed)) => {}
            Some(()) = OptionFuture::from(retry) => {}
            else => std::future::pending().await,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::{CountStatus::*, Following::*, *};

    #[test]
    fn peeks_wait_for_the_first_count_but_not_for_one_that_is_tried_again() {
        let retry_at = Instant::now();
        let refused = PeeksOnly { retry_count_at: retry_at };
        for (from, status, to) in [
            (FirstCount, Pending, FirstCount),
            (FirstCount, Sufficient, CountOnly),
            (FirstCount, Refused { retry_at }, refused),
            (CountOnly, Insufficient, CountAndPeeks),
            (refused, Pending, CountAndPeeks),
            (CountAndPeeks, Pending, CountAndPeeks),
            (CountAndPeeks, Sufficient, CountOnly),
        ] {
            assert_eq!(from.next(status), to, "{from:?}");
        }
    }
}
