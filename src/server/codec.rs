//! Protocol buffers, with buffers that fit these messages.

use std::marker::PhantomData;

use prost::Message;
use tonic::codec::{BufferSettings, Codec};
use tonic_prost::{ProstCodec, ProstDecoder, ProstEncoder};

/// Buffers start small, and grow when a message needs more. An open stream keeps its buffer, and
/// tonic's default of 8 KiB is wasted on pushes of 7 bytes.
fn settings() -> BufferSettings {
    BufferSettings::new(64, 32 << 10)
}

#[derive(Default)]
pub(super) struct SmallBuffers<T, U>(PhantomData<(T, U)>);

impl<T: Message + 'static, U: Message + Default + 'static> Codec for SmallBuffers<T, U> {
    type Encode = T;
    type Decode = U;
    type Encoder = ProstEncoder<T>;
    type Decoder = ProstDecoder<U>;

    fn encoder(&mut self) -> Self::Encoder {
        ProstCodec::<T, U>::raw_encoder(settings())
    }

    fn decoder(&mut self) -> Self::Decoder {
        ProstCodec::<T, U>::raw_decoder(settings())
    }
}
