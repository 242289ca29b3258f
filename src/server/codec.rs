//! Protocol buffers, with buffers that fit these messages.

use std::marker::PhantomData;

use prost::Message;
use tonic::codec::{BufferSettings, Codec};
use tonic_prost::{ProstCodec, ProstDecoder, ProstEncoder};

/// An open stream keeps its buffer, which is 8 KiB by default, for pushes of 7 bytes. Buffers grow
/// when a message needs more.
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
