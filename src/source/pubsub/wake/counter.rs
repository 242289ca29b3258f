//! Counts a wake subscription's messages for `wakeCount`, from one seek until a budget is spent.

use std::{
    collections::HashSet,
    hash::{BuildHasher, BuildHasherDefault, DefaultHasher},
    time::{Duration, SystemTime},
};

use tokio::time::Instant;
use tracing::{info, warn};

use super::{
    ReceivedMessage,
    budget::{MAX_BYTES, MAX_MEMORY, MemoryShare, PullBudget},
    replay::Replay,
    streaming::COUNTING_WINDOW,
    surge::{Buckets, REACH, surge},
};
use crate::source::pubsub::time::{Second, second};

/// How long a message's ID is kept at least, to recognise a second delivery. That is longer than a
/// lease, and as long as a seek can take to apply.
const IDS_KEPT: Duration = Duration::from_mins(1);
pub(super) const IDS_KEPT_AT_MOST: Duration = IDS_KEPT.saturating_mul(2);
/// The memory that a hash takes in a set that has just grown.
const BYTES_PER_ID: usize = 24;

/// What has been counted since a given time.
#[derive(Debug)]
pub(crate) struct Counted {
    /// How many messages were published in each second, in order.
    pub(crate) published: Vec<(Second, u64)>,
    /// False if the counter has listened for only a part of that time.
    pub(crate) is_complete: bool,
}

pub(super) struct BurstCounter {
    hold: Duration,
    /// When counting began. The seek was to one hold before this, to learn the earlier flow.
    started: SystemTime,
    /// The counter gets every message that was published from this time on. Without a replay, it
    /// misses those that an earlier counter acknowledged.
    complete_from: SystemTime,
    buckets: Buckets,
    replay: Replay,
    /// When a pull last worked, or when counting stopped.
    pulled_at: Instant,
    /// The `wakeCount` that the last batch was counted for.
    pub(super) limit: u64,
    /// `None` once counting has stopped. The buckets then stay as they are.
    intake: Option<Intake>,
}

/// What a counter needs only while it takes messages.
struct Intake {
    budget: PullBudget,
    memory: MemoryShare,
    /// Hashes of the IDs of the messages since `rotated_at`.
    new_ids: HashSet<u64>,
    /// The same for the minute before that.
    old_ids: HashSet<u64>,
    rotated_at: Instant,
}

impl BurstCounter {
    pub(super) fn new(
        hold: Duration,
        started: SystemTime,
        expects_replay: bool,
        memory: MemoryShare,
    ) -> Self {
        let now = Instant::now();
        let intake = Some(Intake {
            budget: PullBudget::default(),
            memory,
            new_ids: HashSet::new(),
            old_ids: HashSet::new(),
            rotated_at: now,
        });
        let replay = Replay::new(started, hold, expects_replay);
        let complete_from = if expects_replay { started - hold } else { started };
        Self {
            hold,
            started,
            complete_from,
            buckets: Buckets::new(),
            replay,
            pulled_at: now,
            limit: 0,
            intake,
        }
    }

    pub(super) fn stopped_at(&self) -> Option<Instant> {
        self.intake.is_none().then_some(self.pulled_at)
    }

    /// Whether a new pull can go on with this counter, with no seek. That is better than a new
    /// counter, which may not get the acknowledged messages again, and would then take a steady
    /// flow for a burst.
    pub(super) fn can_resume(&self) -> bool {
        self.intake.is_some() && self.pulled_at.elapsed() < self.hold
    }

    /// Counts a batch, and returns whether it has a new message. An empty batch only records that
    /// the pull works.
    pub(super) fn add(&mut self, batch: &[ReceivedMessage], now: SystemTime, limit: u64) -> bool {
        self.free_old_ids();
        let oldest = self.oldest_kept(now);
        let Some(intake) = &mut self.intake else { return false };
        self.pulled_at = Instant::now();
        self.limit = limit;
        self.replay.record(batch);
        // A seek takes up to a minute to apply, so older messages still arrive.
        let since = self.started - self.hold;
        let mut wanted = batch.iter().filter(|message| !message.is_older_than(since));

        let bytes: u64 = batch.iter().map(|message| message.size).sum();
        // Reserve memory for the buffers too. They hold the batch's ack IDs, and whatever arrives
        // while those are sent.
        let buffers = 2 * bytes.min(COUNTING_WINDOW.into()) as usize;
        if !intake.reserve(batch.len() * BYTES_PER_ID + buffers) {
            let limit = MAX_MEMORY >> 20;
            warn!(
                "not counting until the topic is quiet: all wake subscriptions together are at the limit of {limit} MiB of memory; lower wakeCount, or split the triggers over releases"
            );
            self.intake = None;
            return wanted.next().is_some();
        }

        let mut has_new = false;
        for message in wanted.filter(|message| intake.is_new(&message.id)) {
            let published = message.published.map_or(now, |published| published.min(now));
            *self.buckets.entry(second(published)).or_default() += 1;
            has_new = true;
        }
        self.buckets = self.buckets.split_off(&oldest);
        intake.budget.spend(batch.len() as u64, bytes);
        if intake.budget.is_spent(limit) {
            let bytes = MAX_BYTES >> 20;
            info!(
                "not counting until the topic is quiet: ten minutes have brought twice wakeCount, or {bytes} MiB"
            );
            self.intake = None;
        }
        has_new
    }

    /// Gives back the memory of IDs that are no longer needed.
    pub(super) fn free_old_ids(&mut self) {
        let Some(intake) = &mut self.intake else { return };
        let age = intake.rotated_at.elapsed();
        if age >= IDS_KEPT {
            let newer = std::mem::take(&mut intake.new_ids);
            intake.old_ids = if age < IDS_KEPT_AT_MOST { newer } else { HashSet::new() };
            intake.rotated_at = Instant::now();
            intake.reserve(0);
        }
    }

    /// The messages that were published at `time` or later. `None` once counting has stopped.
    pub(super) fn published_since(&self, time: SystemTime, now: SystemTime) -> Option<Counted> {
        self.intake.as_ref()?;
        // A working pull updates `pulled_at` four times in a hold, so half a hold without that
        // means that it has stopped.
        let is_pulling = self.pulled_at.elapsed() < self.hold / 2;
        let is_covered = time >= self.complete_from && second(time) >= self.oldest_kept(now);
        let is_replaying =
            time < self.started && self.replay.is_unfinished(&self.buckets, Instant::now());
        let published = self.buckets.range(second(time)..).map(|(second, count)| (*second, *count));
        Some(Counted {
            published: published.collect(),
            is_complete: is_pulling && is_covered && !is_replaying,
        })
    }

    fn oldest_kept(&self, now: SystemTime) -> u64 {
        second(now - self.hold).saturating_sub(REACH)
    }

    /// The size of the present burst, where `sampled` is the time of Monitoring's newest point.
    /// `None` if the earlier flow is not known yet, or if the counter has stopped and would miss a
    /// burst.
    pub(super) fn surge(&self, sampled: Option<SystemTime>, now: SystemTime) -> Option<u64> {
        let as_of = self.stopped_at().unwrap_or_else(Instant::now);
        if self.replay.is_unfinished(&self.buckets, as_of) {
            return None;
        }
        let oldest = now - self.hold;
        let surge = surge(&self.buckets, second(sampled.map_or(oldest, |it| it.max(oldest))));
        (surge > 0 || self.can_resume()).then_some(surge)
    }
}

impl Intake {
    /// Holds memory for the remembered IDs and `more` bytes. Says whether there was enough.
    fn reserve(&mut self, more: usize) -> bool {
        self.memory.resize((self.new_ids.len() + self.old_ids.len()) * BYTES_PER_ID + more)
    }

    fn is_new(&mut self, id: &[u8]) -> bool {
        let hash = BuildHasherDefault::<DefaultHasher>::new().hash_one(id);
        self.new_ids.insert(hash) && !self.old_ids.contains(&hash)
    }
}
