//! Protobuf for gRPC, with a bound on how many fields a message has.
//!
//! An empty entry of a repeated field takes two bytes on the wire and over a hundred in memory. Without this
//! bound, a request within the size limit could take gigabytes before anything has looked at it.

use std::{any::TypeId, marker::PhantomData};

use prost::{
    DecodeError, Message,
    bytes::Buf,
    encoding::{DecodeContext, WireType, decode_key, decode_varint, skip_field},
};
use tonic::{
    Status,
    codec::{Codec, DecodeBuf, Decoder},
};
use tonic_prost::ProstEncoder;

use crate::v1::{ErrorReason, PromptRequest};

const MAX_FIELDS: usize = 65_536;
/// `PromptRequest.prompt` is the one message within a client's request that has repeated fields.
const PROMPT_TAG: u32 = 3;

pub struct Bounded<T, U>(PhantomData<fn(T) -> U>);

impl<T, U> Default for Bounded<T, U> {
    fn default() -> Self {
        Self(PhantomData)
    }
}

impl<T: Message + Send + 'static, U: Message + Default + Send + 'static> Codec for Bounded<T, U> {
    type Encode = T;
    type Decode = U;
    type Encoder = ProstEncoder<T>;
    type Decoder = Self;

    fn encoder(&mut self) -> Self::Encoder {
        ProstEncoder::default()
    }

    fn decoder(&mut self) -> Self {
        Self::default()
    }
}

impl<T, U: Message + Default + 'static> Decoder for Bounded<T, U> {
    type Item = U;
    type Error = Status;

    fn decode(&mut self, wire: &mut DecodeBuf<'_>) -> Result<Option<U>, Status> {
        let malformed =
            |error| ErrorReason::InvalidArgument.because(format!("the message is malformed: {error}"));
        let inner = (TypeId::of::<U>() == TypeId::of::<PromptRequest>()).then_some(PROMPT_TAG);
        // The buffer is in one piece.
        if count_fields(wire.chunk(), inner).map_err(malformed)? > MAX_FIELDS {
            return Err(ErrorReason::TooLarge
                .because(format!("the message has more than {MAX_FIELDS} fields"))
                .into());
        }
        Ok(Some(U::decode(wire).map_err(malformed)?))
    }
}

/// Counts to just past the limit, with the fields of the message that has the tag `inner`.
fn count_fields(mut wire: &[u8], inner: Option<u32>) -> Result<usize, DecodeError> {
    let mut count = 0;
    while !wire.is_empty() && count <= MAX_FIELDS {
        let (tag, wire_type) = decode_key(&mut wire)?;
        let mut content = wire;
        skip_field(wire_type, tag, &mut wire, DecodeContext::default())?;
        if Some(tag) == inner && wire_type == WireType::LengthDelimited {
            let length = decode_varint(&mut content)? as usize;
            count += count_fields(&content[..length], None)?;
        }
        count += 1;
    }
    Ok(count)
}
