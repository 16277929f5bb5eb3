//! Protobuf's JSON form of any message of the protocol.

use std::sync::LazyLock;

use prost_reflect::{DescriptorPool, DynamicMessage};

static POOL: LazyLock<DescriptorPool> =
    LazyLock::new(|| DescriptorPool::decode(crate::DESCRIPTORS).expect("the build wrote valid descriptors"));

/// Renders a message on one line.
///
/// # Panics
/// If `M` is not a message of [`crate::v1`].
pub fn to_json<M: prost::Message>(message: &M) -> serde_json::Result<String> {
    let name = std::any::type_name::<M>().rsplit("::").next().unwrap_or_default();
    let descriptor = POOL.get_message_by_name(&format!("rewake.v1.{name}")).expect("a rewake.v1 message");
    let mut dynamic = DynamicMessage::new(descriptor);
    dynamic.transcode_from(message).map_err(serde::ser::Error::custom)?;
    serde_json::to_string(&dynamic)
}
