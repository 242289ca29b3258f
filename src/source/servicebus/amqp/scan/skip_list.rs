//! The sequence numbers of an entity that need not be peeked again, because they hold only scheduled
//! or deferred messages, or nothing. Service Bus never gives a number out twice.

use std::{collections::BTreeMap, ops::Range};

use crate::source::servicebus::amqp::{budget::MESSAGES_PER_REQUEST, message::PeekedMessage};

/// The most due times that are kept for one entity.
const MAX_DUE_TIMES: usize = 1 << 14;

/// Times are in milliseconds since 1970.
#[derive(Default)]
pub(super) struct SkipList {
    /// The ranges that can be skipped, by their first sequence number. No two runs touch.
    runs: BTreeMap<i64, Run>,
    /// When each scheduled message in a run falls due, by its number. Service Bus documents that
    /// it then gets a new number, but messages have been seen to keep theirs.
    due_times: BTreeMap<i64, i64>,
    /// Set once there were too many due times to keep. Those from this time on were dropped, so the
    /// whole list expires then.
    valid_until: Option<i64>,
}

#[derive(Clone, Copy)]
struct Run {
    /// The number after its last.
    end: i64,
    /// At most this many of its numbers hold a message.
    messages: i64,
}

impl SkipList {
    pub(super) fn is_expired(&self, now: i64) -> bool {
        self.valid_until.is_some_and(|until| until <= now)
    }

    /// The sequence number to peek at in place of `from`. A run with no messages is not skipped,
    /// since a peek passes unused numbers at no cost.
    pub(super) fn skip(&self, from: i64) -> i64 {
        self.run_at(from).filter(|(_, run)| run.messages > 0).map_or(from, |(_, run)| run.end)
    }

    /// Whether a scan would skip this number, and so miss its message.
    pub(super) fn hides(&self, number: i64, now: i64) -> bool {
        self.run_at(number).is_some() && self.due_times.get(&number).is_none_or(|due| *due > now)
    }

    /// How many messages to ask for at `from`, to get `wanted` that are in no run. The page ends
    /// before a long run. It goes through a short one, which costs less than another request.
    pub(super) fn page_size(&self, from: i64, wanted: u32) -> u32 {
        let mut size = 0;
        let mut wanted = i64::from(wanted);
        let mut position = self.run_at(from).map_or(from, |(_, run)| run.end);
        for (start, run) in self.runs.range(position..) {
            let before_run = start - position;
            if before_run >= wanted {
                break;
            }
            if run.messages > MESSAGES_PER_REQUEST.into() {
                wanted = before_run;
                break;
            }
            size += before_run + run.messages;
            wanted -= before_run;
            position = run.end;
        }
        (size + wanted).max(1) as u32
    }

    /// The first number whose message is due by `time`, and how many messages to ask for there, so
    /// that one page also covers the due messages close behind it.
    pub(super) fn first_due(&self, time: i64) -> Option<(i64, u32)> {
        let mut due =
            self.due_times.iter().filter(|(_, due)| **due <= time).map(|(number, _)| *number);
        let first = due.next()?;
        let mut last = first;
        for number in due {
            if number - last > MESSAGES_PER_REQUEST.into() {
                break;
            }
            last = number;
        }
        Some((first, (last - first + 1) as u32))
    }

    /// Replaces what is known from `from` up to the page's last message. The page must be sorted.
    /// An empty page means that there is nothing from `from` on. Messages that are waiting by
    /// `time` are left out of the runs.
    pub(super) fn record(&mut self, from: i64, page: &[PeekedMessage], time: i64) {
        let Some(last) = page.last() else { return self.clear(from..i64::MAX) };
        let end = last.sequence.saturating_add(1);
        self.clear(from..end);
        let mut start = from;
        let mut messages = 0;
        for message in page {
            if message.is_waiting(time) {
                self.insert(start..message.sequence, messages);
                start = message.sequence.saturating_add(1);
                messages = 0;
            } else {
                self.keep_due_time(message);
                messages += 1;
            }
        }
        self.insert(start..end, messages);
    }

    fn keep_due_time(&mut self, message: &PeekedMessage) {
        let is_kept = |due: &i64| self.valid_until.is_none_or(|until| *due < until);
        if let Some(due) = message.waits_from().filter(is_kept) {
            self.due_times.insert(message.sequence, due);
        }
        if self.due_times.len() > MAX_DUE_TIMES {
            let mut times: Vec<i64> = self.due_times.values().copied().collect();
            let median = *times.select_nth_unstable(MAX_DUE_TIMES / 2).1;
            self.due_times.retain(|_, due| *due < median);
            self.valid_until = Some(median);
        }
    }

    fn run_at(&self, number: i64) -> Option<(i64, Run)> {
        let (start, run) = self.runs.range(..=number).next_back()?;
        (number < run.end).then_some((*start, *run))
    }

    /// Adds a run where there is none, and joins it to those that it touches.
    fn insert(&mut self, numbers: Range<i64>, messages: i64) {
        if numbers.is_empty() {
            return;
        }
        let empty_at = |end| Run { end, messages: 0 };
        let (start, before) =
            self.run_at(numbers.start - 1).unwrap_or((numbers.start, empty_at(numbers.start)));
        let after = self.runs.remove(&numbers.end).unwrap_or(empty_at(numbers.end));
        let messages = before.messages + messages + after.messages;
        self.runs.insert(start, Run { end: after.end, messages });
    }

    fn clear(&mut self, numbers: Range<i64>) {
        self.split_at(numbers.start);
        self.split_at(numbers.end);
        self.runs.extract_if(numbers.clone(), |_, _| true).for_each(drop);
        self.due_times.extract_if(numbers, |_, _| true).for_each(drop);
    }

    fn split_at(&mut self, number: i64) {
        let Some((start, run)) = self.run_at(number).filter(|(start, _)| *start < number) else {
            return;
        };
        for (start, end) in [(start, number), (number, run.end)] {
            self.runs.insert(start, Run { end, messages: run.messages.min(end - start) });
        }
    }
}
