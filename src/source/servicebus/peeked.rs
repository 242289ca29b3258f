//! A trigger that is read over AMQP: `sessionCount`, `messageAge` or `peekLimit`.
//!
//! The management API's count comes first, where the credential may read it. While that is 0, no
//! AMQP is spoken, and list pages serve an idle fleet as they do any other.

use std::{sync::Arc, time::Duration};

use futures::future::OptionFuture;
use parking_lot::Mutex;
use tokio::time::{Instant, timeout};

use super::{
    CountedSource, PeekQuery,
    amqp::{AmqpPlanner, NO_SESSIONS, PARTITIONED, Peeked},
    management::{Entities, ListPlanner},
};
use crate::{
    base::{Error, ErrorKind, Result},
    poller::{EntryWatch, Handle, Reading},
    source::{Answer, Source, Watch},
};

/// How long a call waits for the count before it does without.
const COUNT_TIMEOUT: Duration = Duration::from_secs(2);
/// How long the count is not asked for after it was refused, as it is to a Listen key.
const REFUSAL_TTL: Duration = Duration::from_mins(5);

pub(super) struct PeekedSource {
    counted: CountedSource,
    query: PeekQuery,
    peeks: Arc<Handle<AmqpPlanner>>,
    target: f64,
    refused_at: Mutex<Option<Instant>>,
}

/// What the management API's count says.
enum Verdict {
    /// The entity is empty, or of no use to this trigger.
    Settled(Result<Answer>),
    HasMessages,
    /// It may have an old 0, which can stand in if AMQP fails too.
    Unknown(Option<Answer>),
}

impl PeekedSource {
    pub(super) fn new(
        counted: CountedSource,
        query: PeekQuery,
        peeks: Arc<Handle<AmqpPlanner>>,
        target: f64,
    ) -> Self {
        Self { counted, query, peeks, target, refused_at: Mutex::default() }
    }

    fn max_stale(&self) -> Duration {
        self.counted.thresholds.max_stale
    }

    fn may_count(&self) -> bool {
        self.refused_at.lock().is_none_or(|at| at.elapsed() >= REFUSAL_TTL)
    }

    fn judge(&self, count: Option<Result<Reading<Entities>>>) -> Verdict {
        let mut known = None;
        let verdict = match count {
            Some(Err(error)) if error.kind() == ErrorKind::Denied => {
                *self.refused_at.lock() = Some(Instant::now());
                Verdict::Unknown(None)
            }
            Some(Err(error)) if !error.is_transient() => Verdict::Settled(Err(self.explain(error))),
            None | Some(Err(_)) => Verdict::Unknown(None),
            Some(Ok(reading)) => {
                let measured = self.counted.measure.of(&reading.value);
                let has_sessions = reading.value.found.iter().all(|(_, it)| it.requires_session);
                let is_sure = measured.gap.is_none() && reading.stale_because.is_none();
                match (measured.size > 0.0, is_sure) {
                    _ if matches!(self.query, PeekQuery::Sessions(_)) && !has_sessions => {
                        Verdict::Settled(
                            Err(self.explain(ErrorKind::Unresolved.error(NO_SESSIONS))),
                        )
                    }
                    (false, true) => Verdict::Settled(self.counted.answer(Ok(reading))),
                    (false, false) => Verdict::Unknown(self.counted.answer(Ok(reading)).ok()),
                    (true, true) => {
                        known = Some(measured.size as u32);
                        Verdict::HasMessages
                    }
                    (true, false) => Verdict::Unknown(None),
                }
            }
        };
        self.peeks.planner().set_active_count(known);
        verdict
    }

    fn answer(&self, verdict: Verdict, peeked: Result<Reading<Peeked>>) -> Result<Answer> {
        match (verdict, peeked) {
            (Verdict::Unknown(Some(old)), Err(error)) if error.is_transient() => Ok(old),
            (_, Err(error)) => Err(self.explain(error)),
            (_, Ok(reading)) => {
                Ok(self.counted.thresholds.answer(reading.value.size, reading, self))
            }
        }
    }
}

#[async_trait::async_trait]
impl Source for PeekedSource {
    async fn read(&self, deadline: Instant) -> Result<Answer> {
        let counts = &self.counted.handle;
        let count = self.may_count().then(|| async {
            let read = timeout(COUNT_TIMEOUT, counts.read(self.max_stale(), deadline)).await;
            // Only a failure's outcome is news. Any other is the reading that was too old.
            let is_failure =
                |it: &Result<Reading<_>>| !it.as_ref().is_ok_and(|it| it.stale_because.is_none());
            read.ok().or_else(|| counts.latest(self.max_stale()).filter(is_failure))
        });
        let verdict = match self.judge(OptionFuture::from(count).await.flatten()) {
            Verdict::Settled(outcome) => return outcome,
            verdict => verdict,
        };
        let peeked = self.peeks.read(self.max_stale(), deadline).await;
        self.answer(verdict, peeked)
    }

    fn latest(&self) -> Option<Result<Answer>> {
        let count = self.may_count().then(|| self.counted.handle.latest(self.max_stale()));
        match self.judge(count.flatten()) {
            Verdict::Settled(outcome) => Some(outcome),
            verdict => Some(self.answer(verdict, self.peeks.latest(self.max_stale())?)),
        }
    }

    fn watch(self: Arc<Self>) -> Box<dyn Watch> {
        Box::new(PeekedWatch { source: self, counts: None, peeks: None })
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
        let counted = OptionFuture::from(self.may_count().then(|| self.counted.warnings())).await;
        let partitioned = self.peeks.planner().is_partitioned().then(|| PARTITIONED.to_owned());
        counted.into_iter().flatten().chain(partitioned).collect()
    }
}

/// It watches each of the two only while that one can tell something.
struct PeekedWatch {
    source: Arc<PeekedSource>,
    counts: Option<EntryWatch<ListPlanner>>,
    peeks: Option<EntryWatch<AmqpPlanner>>,
}

#[async_trait::async_trait]
impl Watch for PeekedWatch {
    fn observe(&mut self) -> (bool, Option<Result<Answer>>) {
        let (source, max_stale) = (&self.source, self.source.max_stale());
        let watch_counts = || self.counts.take().unwrap_or_else(|| source.counted.handle.watch());
        self.counts = source.may_count().then(watch_counts);
        let count = self.counts.as_mut().map(|counts| counts.latest(max_stale));
        let is_waiting = matches!(count, Some(None));
        let verdict = source.judge(count.flatten());
        self.counts.take_if(|_| !source.may_count());

        // Any message has a session, so the count alone can wake the workload.
        let has_session =
            matches!((&verdict, source.query), (Verdict::HasMessages, PeekQuery::Sessions(_)))
                && source.counted.thresholds.activation < 1.0;
        let needs_peeks = !(is_waiting || has_session || matches!(verdict, Verdict::Settled(_)));
        let watch_peeks = || self.peeks.take().unwrap_or_else(|| source.peeks.watch());
        self.peeks = needs_peeks.then(watch_peeks);
        let outcome = match verdict {
            Verdict::Settled(outcome) => Some(outcome),
            verdict => self
                .peeks
                .as_mut()
                .and_then(|peeks| Some(source.answer(verdict, peeks.latest(max_stale)?))),
        };
        let active = has_session || matches!(&outcome, Some(Ok(answer)) if answer.active);
        self.counts.iter_mut().for_each(|counts| counts.set_active(active));
        self.peeks.iter_mut().for_each(|peeks| peeks.set_active(active));
        (active, outcome)
    }

    async fn changed(&mut self) {
        tokio::select! {
            Some(()) = OptionFuture::from(self.counts.as_mut().map(EntryWatch::changed)) => {}
            Some(()) = OptionFuture::from(self.peeks.as_mut().map(EntryWatch::changed)) => {}
            else => std::future::pending().await,
        }
    }
}
