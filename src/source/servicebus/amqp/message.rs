//! The few fields of a peeked message that tell whether it is waiting for a receiver, and since
//! when. Its body is not looked at.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use super::encoding::{Item, Items};

const DEFERRED: i64 = 1;
const SCHEDULED: i64 = 2;
/// The sections that can come before the application's own, by code and by name.
const SECTIONS: [(i64, &[u8]); 4] = [
    (0x70, b"amqp:header:list"),
    (0x71, b"amqp:delivery-annotations:map"),
    (ANNOTATIONS, b"amqp:message-annotations:map"),
    (PROPERTIES, b"amqp:properties:list"),
];
const ANNOTATIONS: i64 = 0x72;
const PROPERTIES: i64 = 0x73;
/// Indexes into the list of properties.
const ABSOLUTE_EXPIRY_TIME: usize = 8;
const GROUP_ID: usize = 10;

/// Times are in milliseconds since 1970, by the broker's clock.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) struct PeekedMessage {
    pub(super) sequence: i64,
    pub(super) enqueued: i64,
    pub(super) state: i64,
    pub(super) due: Option<i64>,
    pub(super) expiry: Option<i64>,
    pub(super) session: Option<SessionId>,
}

/// A hash of a session's ID. The ID itself is the workload's data, and is not kept.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct SessionId(u64);

impl SessionId {
    pub(super) fn of(id: &[u8]) -> Self {
        Self(BuildHasherDefault::<DefaultHasher>::new().hash_one(id))
    }
}

impl PeekedMessage {
    /// `None` if it lacks the annotations that Service Bus gives every message.
    pub(super) fn decode(bytes: &[u8]) -> Option<Self> {
        let mut message = Self::default();
        let mut sequence = None;
        let mut enqueued = None;
        let sections = Items(bytes).map_while(|item| Some((section_code(item)?, item)));
        for (section, item) in sections.take(SECTIONS.len()) {
            if section == PROPERTIES {
                let field = |index| item.children().nth(index);
                message.expiry = field(ABSOLUTE_EXPIRY_TIME).and_then(Item::integer);
                message.session = field(GROUP_ID).and_then(Item::text).map(SessionId::of);
            }
            if section != ANNOTATIONS {
                continue;
            }
            let mut fields = item.children();
            while let (Some(key), Some(value)) = (fields.next(), fields.next()) {
                match key.text() {
                    Some(b"x-opt-sequence-number") => sequence = value.integer(),
                    Some(b"x-opt-enqueued-time") => enqueued = value.integer(),
                    Some(b"x-opt-message-state") => message.state = value.integer().unwrap_or(0),
                    Some(b"x-opt-scheduled-enqueue-time") => message.due = value.integer(),
                    _ => {}
                }
            }
        }
        Some(Self { sequence: sequence?, enqueued: enqueued?, ..message })
    }

    /// The time from which the message is waiting for a receiver, or `None` if it is deferred. A
    /// message can still be marked as scheduled after its due time. An expired message counts as
    /// waiting, since only a receiver removes it.
    pub(super) fn waits_from(&self) -> Option<i64> {
        match self.state {
            DEFERRED => None,
            SCHEDULED => Some(self.due.unwrap_or(i64::MIN)),
            _ => Some(i64::MIN),
        }
    }

    pub(super) fn is_waiting(&self, now: i64) -> bool {
        self.waits_from().is_some_and(|from| from <= now)
    }

    /// How long the message has waited. The result is at least 1, so that any waiting message
    /// activates the trigger.
    pub(super) fn age_seconds(&self, now: i64) -> f64 {
        let start = self.enqueued.max(self.due.unwrap_or(i64::MIN));
        let end =
            self.expiry.filter(|expiry| *expiry > start).map_or(now, |expiry| expiry.min(now));
        (end.saturating_sub(start) as f64 / 1e3).max(1.0)
    }
}

/// The code of the section that this value is, if it is one of [`SECTIONS`].
fn section_code(item: Item<'_>) -> Option<i64> {
    let descriptor = item.descriptor()?;
    let is_it = |(code, name): &(i64, &[u8])| {
        descriptor.integer() == Some(*code) || descriptor.text() == Some(name)
    };
    SECTIONS.into_iter().find(is_it).map(|(code, _)| code)
}

#[cfg(test)]
mod tests {
    use fe2o3_amqp::types::{
        messaging::{
            Header, Message, MessageAnnotations, Properties, message::__private::Serializable,
        },
        primitives::{Timestamp, Value},
    };

    use super::*;

    fn random(rng: &mut fastrand::Rng) -> PeekedMessage {
        // Shifted, so that short and long encodings both come up.
        let mut number = || rng.i64(..) >> rng.u32(..64);
        let (sequence, enqueued, due, expiry) = (number(), number(), number(), number());
        PeekedMessage {
            sequence,
            enqueued,
            state: rng.i64(..3).max(0),
            due: rng.bool().then_some(due),
            expiry: rng.bool().then_some(expiry),
            session: rng.bool().then(|| SessionId::of(b"")),
        }
    }

    /// With the AMQP crate's own encoder.
    fn encode(message: &PeekedMessage, padding: usize) -> Vec<u8> {
        let time = |time| Value::Timestamp(Timestamp::from(time));
        let annotations = MessageAnnotations::builder()
            .insert("x-producer", Value::List(vec!["x".repeat(padding).into()]))
            .insert("x-opt-sequence-number", message.sequence)
            .insert("x-opt-enqueued-time", time(message.enqueued))
            .insert("x-opt-message-state", message.state as i32)
            .insert("x-opt-scheduled-enqueue-time", message.due.map_or(Value::Null, time));
        let properties = Properties {
            subject: Some("x".repeat(padding)),
            absolute_expiry_time: message.expiry.map(Into::into),
            group_id: message.session.map(|_| String::new()),
            ..Properties::default()
        };
        let whole = Message::builder()
            .header(Header::default())
            .message_annotations(annotations.build())
            .properties(properties);
        serde_amqp::to_vec(&Serializable(whole.value("body").build())).unwrap()
    }

    /// `FUZZ_ROUNDS` makes it a long run.
    #[test]
    fn whatever_the_bytes_it_ends_and_an_intact_message_is_read_as_written() {
        let rounds = option_env!("FUZZ_ROUNDS").map_or(2_000, |rounds| rounds.parse().unwrap());
        for seed in 0..rounds {
            let mut rng = fastrand::Rng::with_seed(seed);
            let message = random(&mut rng);
            let mut bytes = encode(&message, rng.usize(..300));
            assert_eq!(PeekedMessage::decode(&bytes), Some(message), "seed {seed}");
            for _ in 0..20 {
                let at = rng.usize(..bytes.len());
                match rng.u8(..8) {
                    0 => bytes.truncate(at + 1),
                    1 | 2 => {
                        bytes.insert(at, rng.choice([0, 0x53, 0xc1, 0xd1, 0xf0, 0xff]).unwrap());
                    }
                    _ => bytes[at] = rng.u8(..),
                }
                if let Some(damaged) = PeekedMessage::decode(&bytes) {
                    assert!((1.0..f64::MAX).contains(&damaged.age_seconds(1 << 41)), "seed {seed}");
                }
            }
        }
    }

    #[test]
    fn a_value_that_is_described_a_million_times_is_stepped_over() {
        let message = PeekedMessage { sequence: 7, ..PeekedMessage::default() };
        let deep = [&[0, 0x53, 0x71][..], &[0, 0x44].repeat(1_000_000), &[0x40]].concat();
        assert_eq!(PeekedMessage::decode(&[deep, encode(&message, 0)].concat()), Some(message));
    }

    #[test]
    fn the_age_runs_from_the_later_of_arrival_and_due_time_to_now_or_expiry() {
        for (due, expiry, seconds) in [
            (None, None, 80.0),
            (Some(70_000), None, 30.0),
            (Some(0), Some(50_000), 30.0),
            (None, Some(0), 80.0),
            (Some(103_000), None, 1.0),
        ] {
            let message =
                PeekedMessage { enqueued: 20_000, due, expiry, ..PeekedMessage::default() };
            assert_eq!(message.age_seconds(100_000), seconds, "{due:?} {expiry:?}");
        }
    }
}
