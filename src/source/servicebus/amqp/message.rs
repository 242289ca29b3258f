//! The few fields of a peeked message that tell whether it waits, and since when.
//!
//! The bytes are a producer's. So values are stepped over by their length and never built: nothing
//! here recurses or allocates, and the body is not looked at.
//!
//! <https://docs.oasis-open.org/amqp/core/v1.0/os/amqp-core-types-v1.0-os.html#section-encodings>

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
/// Places in the list of properties.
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
    pub(super) has_session: bool,
}

impl PeekedMessage {
    /// `None` if it lacks the annotations that Service Bus gives every message.
    pub(super) fn decode(bytes: &[u8]) -> Option<Self> {
        let (mut message, mut sequence, mut enqueued) = (Self::default(), None, None);
        let sections = Items(bytes).map_while(|item| Some((item.section()?, item)));
        for (section, item) in sections.take(SECTIONS.len()) {
            let mut fields = item.children();
            if section == PROPERTIES {
                let field = |index| item.children().nth(index);
                message.expiry = field(ABSOLUTE_EXPIRY_TIME).and_then(Item::integer);
                message.has_session = field(GROUP_ID).and_then(Item::text).is_some();
            }
            while section == ANNOTATIONS
                && let (Some(key), Some(value)) = (fields.next(), fields.next())
            {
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

    /// Whether it is work for a receiver. An expired message is, since only a receiver clears it, and
    /// one that has fallen due can still be marked as scheduled.
    pub(super) fn is_live(&self, now: i64) -> bool {
        match self.state {
            DEFERRED => false,
            SCHEDULED => self.due.is_none_or(|due| due <= now),
            _ => true,
        }
    }

    /// At least 1, so that any waiting message activates.
    pub(super) fn age_seconds(&self, now: i64) -> f64 {
        let start = self.enqueued.max(self.due.unwrap_or(i64::MIN));
        let end =
            self.expiry.filter(|expiry| *expiry > start).map_or(now, |expiry| expiry.min(now));
        (end.saturating_sub(start) as f64 / 1e3).max(1.0)
    }
}

/// The encoded values in a row of bytes. It ends at the first that is malformed.
struct Items<'a>(&'a [u8]);

#[derive(Clone, Copy)]
struct Item<'a> {
    /// The format code and data of its outermost descriptor.
    descriptor: Option<(u8, &'a [u8])>,
    code: u8,
    data: &'a [u8],
}

impl<'a> Items<'a> {
    fn primitive(&mut self) -> Option<(u8, &'a [u8])> {
        let code = *self.0.split_off_first()?;
        let length = match code >> 4 {
            0x4 => 0,
            fixed @ 0x5..=0x9 => 1 << (fixed - 5),
            0xa | 0xc | 0xe => usize::from(*self.0.split_off_first()?),
            0xb | 0xd | 0xf => u32::from_be_bytes(self.0.split_off(..4)?.try_into().ok()?) as usize,
            _ => return None,
        };
        Some((code, self.0.split_off(..length)?))
    }
}

impl<'a> Iterator for Items<'a> {
    type Item = Item<'a>;

    fn next(&mut self) -> Option<Item<'a>> {
        let mut descriptor = None;
        while let Some(rest) = self.0.strip_prefix(&[0]) {
            self.0 = rest;
            descriptor = descriptor.or(Some(self.primitive()?));
        }
        let (code, data) = self.primitive()?;
        Some(Item { descriptor, code, data })
    }
}

impl<'a> Item<'a> {
    fn section(self) -> Option<i64> {
        let (code, data) = self.descriptor?;
        let descriptor = Self { descriptor: None, code, data };
        let is_it = |(number, name): &(i64, &[u8])| {
            descriptor.integer() == Some(*number) || descriptor.text() == Some(name)
        };
        SECTIONS.into_iter().find(is_it).map(|(number, _)| number)
    }

    /// Those of a list, or a map's keys and values by turns.
    fn children(self) -> Items<'a> {
        let items = match self.code {
            0xc0 | 0xc1 => self.data.get(1..),
            0xd0 | 0xd1 => self.data.get(4..),
            _ => None,
        };
        Items(items.unwrap_or_default())
    }

    /// An int, a long, a timestamp or a descriptor's number.
    fn integer(self) -> Option<i64> {
        match self.code {
            0x53 => Some(u8::from_be_bytes(self.data.try_into().ok()?).into()),
            0x54 | 0x55 => Some(i8::from_be_bytes(self.data.try_into().ok()?).into()),
            0x71 => Some(i32::from_be_bytes(self.data.try_into().ok()?).into()),
            0x80 | 0x81 | 0x83 => Some(i64::from_be_bytes(self.data.try_into().ok()?)),
            _ => None,
        }
    }

    /// A string or a symbol.
    fn text(self) -> Option<&'a [u8]> {
        matches!(self.code, 0xa1 | 0xb1 | 0xa3 | 0xb3).then_some(self.data)
    }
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
            has_session: rng.bool(),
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
            group_id: message.has_session.then(String::new),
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
