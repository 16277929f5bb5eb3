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

use crate::v1::{ErrorReason, PromptAndSubscribeRequest, PromptRequest};

const MAX_FIELDS: usize = 65_536;

/// The messages within a request that have repeated fields, by tag.
struct Nested(&'static [(u32, Nested)]);

const FLAT: Nested = Nested(&[]);
const PROMPT: Nested = Nested(&[(3, FLAT)]);
const PROMPT_AND_SUBSCRIBE: Nested = Nested(&[(1, PROMPT), (2, FLAT)]);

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
        let nested = match TypeId::of::<U>() {
            id if id == TypeId::of::<PromptRequest>() => &PROMPT,
            id if id == TypeId::of::<PromptAndSubscribeRequest>() => &PROMPT_AND_SUBSCRIBE,
            _ => &FLAT,
        };
        // The buffer is in one piece.
        if count_fields(wire.chunk(), nested).map_err(malformed)? > MAX_FIELDS {
            return Err(ErrorReason::TooLarge
                .because(format!("the message has more than {MAX_FIELDS} fields"))
                .into());
        }
        Ok(Some(U::decode(wire).map_err(malformed)?))
    }
}

/// Counts to just past the limit, with the fields of the nested messages.
fn count_fields(mut wire: &[u8], nested: &Nested) -> Result<usize, DecodeError> {
    let mut count = 0;
    while !wire.is_empty() && count <= MAX_FIELDS {
        let (tag, wire_type) = decode_key(&mut wire)?;
        let mut content = wire;
        skip_field(wire_type, tag, &mut wire, DecodeContext::default())?;
        if wire_type == WireType::LengthDelimited
            && let Some((_, inner)) = nested.0.iter().find(|(it, _)| *it == tag)
        {
            let length = decode_varint(&mut content)? as usize;
            count += count_fields(&content[..length], inner)?;
        }
        count += 1;
    }
    Ok(count)
}
