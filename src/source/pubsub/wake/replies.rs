//! Reads `StreamingPull`'s replies as their bytes arrive. A generated decoder would first buffer a
//! whole reply, which can have a thousand payloads of up to 10 MB. This one holds none.
//!
//! <https://github.com/grpc/grpc/blob/master/doc/PROTOCOL-HTTP2.md>,
//! <https://protobuf.dev/programming-guides/encoding/>

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use futures::{Stream, TryStreamExt, stream};
use google_cloud_gax::{Result, error::Error as SdkError};
use prost::{
    Message,
    bytes::{Buf, Bytes},
};

/// A field number in `StreamingPullResponse`.
const RECEIVED_MESSAGES: u64 = 1;
/// Field numbers in `ReceivedMessage`.
const ACK_ID: u64 = 1;
const MESSAGE: u64 = 2;
/// Field numbers in `PubsubMessage`.
const MESSAGE_ID: u64 = 3;
const PUBLISH_TIME: u64 = 4;
/// The most that is kept of a field. The longest, an ack ID, has about 200 bytes.
const MAX_KEPT: u64 = 4 << 10;

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct ReceivedMessage {
    pub(super) ack_id: Vec<u8>,
    /// The same for each delivery of one message.
    pub(super) id: Vec<u8>,
    pub(super) published: Option<SystemTime>,
    /// Its bytes on the wire, with the payload.
    pub(super) size: u64,
}

impl ReceivedMessage {
    pub(super) fn is_older_than(&self, time: SystemTime) -> bool {
        self.published.is_some_and(|published| published < time)
    }
}

/// The messages in a response's body, and `None` for each reply that has none.
pub(super) fn messages(
    body: impl Stream<Item = Result<Bytes>> + Unpin,
) -> impl Stream<Item = Result<Option<ReceivedMessage>>> {
    let reader = ReplyReader { body, chunk: Bytes::new(), position: 0, reply_end: 0 };
    stream::try_unfold(reader, |mut reader| async move {
        loop {
            let starts = reader.position == reader.reply_end;
            if starts && !reader.start_reply().await? {
                return Ok(None);
            }
            let message = reader.next_in_reply().await?;
            if starts || message.is_some() {
                return Ok(Some((message, reader)));
            }
        }
    })
}

struct ReplyReader<S> {
    body: S,
    chunk: Bytes,
    /// In bytes from the start of the body, as is every `end` in this file.
    position: u64,
    reply_end: u64,
}

impl<S: Stream<Item = Result<Bytes>> + Unpin> ReplyReader<S> {
    /// Reads the header of the next reply. Returns `false` if the body has ended.
    async fn start_reply(&mut self) -> Result<bool> {
        if !self.fill().await? {
            return Ok(false);
        }
        // The first byte says whether the reply is compressed, which the request did not allow.
        let [0, a, b, c, d] = self.read_to(self.position + 5).await?[..] else {
            return Err(malformed());
        };
        self.reply_end = self.position + u64::from(u32::from_be_bytes([a, b, c, d]));
        Ok(true)
    }

    async fn next_in_reply(&mut self) -> Result<Option<ReceivedMessage>> {
        while let Some((number, end)) = self.field(self.reply_end).await? {
            if number == RECEIVED_MESSAGES {
                return self.received_message(end).await.map(Some);
            }
            self.skip_to(end).await?;
        }
        Ok(None)
    }

    async fn received_message(&mut self, end: u64) -> Result<ReceivedMessage> {
        let mut message = ReceivedMessage { size: end - self.position, ..Default::default() };
        while let Some((number, end)) = self.field(end).await? {
            match number {
                ACK_ID => message.ack_id = self.read_to(end).await?,
                MESSAGE => self.pubsub_message(end, &mut message).await?,
                _ => self.skip_to(end).await?,
            }
        }
        Ok(message)
    }

    async fn pubsub_message(&mut self, end: u64, message: &mut ReceivedMessage) -> Result<()> {
        while let Some((number, end)) = self.field(end).await? {
            match number {
                MESSAGE_ID => message.id = self.read_to(end).await?,
                PUBLISH_TIME => message.published = PublishTime::parse(&self.read_to(end).await?),
                _ => self.skip_to(end).await?,
            }
        }
        Ok(())
    }

    /// Finds the next length-delimited field, and returns its number and its end. Fields of other
    /// wire types are skipped, since none is needed.
    async fn field(&mut self, end: u64) -> Result<Option<(u64, u64)>> {
        while self.position < end {
            let key = self.varint().await?;
            match key & 0b111 {
                0 => drop(self.varint().await?),
                1 => self.skip_to(self.position + 8).await?,
                5 => self.skip_to(self.position + 4).await?,
                2 => {
                    let own_end = self.varint().await?.saturating_add(self.position);
                    if own_end > end {
                        return Err(malformed());
                    }
                    return Ok(Some((key >> 3, own_end)));
                }
                _ => return Err(malformed()),
            }
        }
        if self.position == end { Ok(None) } else { Err(malformed()) }
    }

    async fn varint(&mut self) -> Result<u64> {
        let mut value = 0;
        for shift in (0..u64::BITS).step_by(7) {
            let mut byte = 0;
            self.advance_to(self.position + 1, |part| byte = part[0]).await?;
            value |= u64::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return Ok(value);
            }
        }
        Err(malformed())
    }

    async fn read_to(&mut self, end: u64) -> Result<Vec<u8>> {
        if end - self.position > MAX_KEPT {
            return Err(malformed());
        }
        let mut bytes = Vec::new();
        self.advance_to(end, |part| bytes.extend_from_slice(part)).await?;
        Ok(bytes)
    }

    async fn skip_to(&mut self, end: u64) -> Result<()> {
        self.advance_to(end, |_| ()).await
    }

    async fn advance_to(&mut self, end: u64, mut visit: impl FnMut(&[u8])) -> Result<()> {
        while self.position < end {
            if !self.fill().await? {
                return Err(malformed());
            }
            let length = (end - self.position).min(self.chunk.len() as u64);
            visit(&self.chunk[..length as usize]);
            self.chunk.advance(length as usize);
            self.position += length;
        }
        Ok(())
    }

    /// Reads the next chunk if the present one is used up. Returns `false` at the end of the body.
    async fn fill(&mut self) -> Result<bool> {
        while self.chunk.is_empty() {
            match self.body.try_next().await? {
                Some(chunk) => self.chunk = chunk,
                None => return Ok(false),
            }
        }
        Ok(true)
    }
}

fn malformed() -> SdkError {
    SdkError::deser("a pull's reply is malformed")
}

#[derive(Message)]
struct PublishTime {
    #[prost(uint64, tag = "1")]
    seconds: u64,
    #[prost(uint32, tag = "2")]
    nanos: u32,
}

impl PublishTime {
    fn parse(bytes: &[u8]) -> Option<SystemTime> {
        let time = Self::decode(bytes).ok()?;
        let second = UNIX_EPOCH.checked_add(Duration::from_secs(time.seconds))?;
        second.checked_add(Duration::from_nanos(time.nanos.into()))
    }
}

#[cfg(test)]
mod tests;
