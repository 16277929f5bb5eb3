//! The `rewake.v1` protocol, generated from the protos, with the limits that keep it usable by any client.

mod error;
mod id;
mod json;
pub mod limits;
mod message;
mod model;

pub use error::reason_of;
pub use id::check_id;
pub use json::to_json;
pub use message::reply_text;
pub use model::ParseModelError;

/// The generated messages, clients and servers.
#[allow(clippy::large_enum_variant)]
pub mod v1 {
    tonic::include_proto!("rewake.v1");
}

/// The encoded `FileDescriptorSet` of the protocol and its imports, comments included.
pub const DESCRIPTORS: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/descriptors.bin"));
