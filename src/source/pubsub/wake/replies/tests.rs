//! The reader against prost's encoder, with the body cut at any place.

use futures::{StreamExt, executor::block_on};
use proptest::prelude::*;

use super::*;

#[derive(Message)]
struct WireReply {
    #[prost(message, repeated, tag = "1")]
    received_messages: Vec<WireReceived>,
    #[prost(string, tag = "4")]
    properties: String,
}

#[derive(Message)]
struct WireReceived {
    #[prost(string, tag = "1")]
    ack_id: String,
    #[prost(message, optional, tag = "2")]
    message: Option<WireMessage>,
    #[prost(int32, tag = "3")]
    delivery_attempt: i32,
}

#[derive(Message)]
struct WireMessage {
    #[prost(bytes = "vec", tag = "1")]
    data: Vec<u8>,
    #[prost(string, tag = "3")]
    message_id: String,
    #[prost(message, optional, tag = "4")]
    publish_time: Option<PublishTime>,
    /// Kinds of field that Google may add.
    #[prost(fixed64, tag = "20")]
    wide: u64,
    #[prost(fixed32, tag = "21")]
    narrow: u32,
}

/// A body whose replies have payloads of these sizes, and what the reader should make of it.
fn body(replies: &[Vec<usize>]) -> (Vec<u8>, Vec<Option<ReceivedMessage>>) {
    let (mut body, mut expected) = (Vec::new(), Vec::new());
    for sizes in replies {
        let mut reply =
            WireReply { received_messages: Vec::new(), properties: "x".repeat(sizes.len() % 2) };
        for size in sizes {
            let number = expected.len() as u64;
            let message = WireMessage {
                data: vec![0xff; *size],
                message_id: number.to_string(),
                publish_time: Some(PublishTime { seconds: number, nanos: 7 }),
                wide: u64::MAX,
                narrow: u32::MAX,
            };
            let ack_id = format!("ack-{number}");
            let received = WireReceived { ack_id, message: Some(message), delivery_attempt: -1 };
            expected.push(Some(ReceivedMessage {
                ack_id: received.ack_id.clone().into(),
                id: number.to_string().into(),
                published: Some(UNIX_EPOCH + Duration::new(number, 7)),
                size: received.encoded_len() as u64,
            }));
            reply.received_messages.push(received);
        }
        expected.extend(sizes.is_empty().then_some(None));
        body.push(0);
        body.extend((reply.encoded_len() as u32).to_be_bytes());
        body.extend(reply.encode_to_vec());
    }
    (body, expected)
}

fn read(body: &[u8], chunk: usize) -> Vec<std::result::Result<Option<ReceivedMessage>, ()>> {
    let chunks = body.chunks(chunk).map(|chunk| Ok(Bytes::copy_from_slice(chunk)));
    block_on(messages(stream::iter(chunks)).map_err(drop).collect())
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn every_message_and_heartbeat_is_read_however_the_body_is_cut(
        replies in prop::collection::vec(prop::collection::vec(0..9000_usize, 0..4), 0..5),
        chunk in prop_oneof![1..20_usize, 1..20_000_usize],
    ) {
        let (body, expected) = body(&replies);
        prop_assert_eq!(read(&body, chunk), expected.into_iter().map(Ok).collect::<Vec<_>>());
    }

    #[test]
    fn a_damaged_body_never_panics_and_nothing_follows_its_error(
        damage in prop::collection::vec(any::<(prop::sample::Index, u8)>(), 1..4),
    ) {
        let (mut body, _) = body(&[vec![3, 0], vec![], vec![5]]);
        for (place, byte) in damage {
            *place.get_mut(&mut body) = byte;
        }
        prop_assert!(read(&body, 7).iter().rev().skip(1).all(std::result::Result::is_ok));
    }
}

#[test]
fn a_body_that_ends_inside_a_reply_is_an_error() {
    let (body, _) = body(&[vec![10, 10]]);
    for length in 1..body.len() {
        assert_eq!(read(&body[..length], 16).last(), Some(&Err(())), "{length}");
    }
}
