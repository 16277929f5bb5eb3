//! Protobuf's JSON form of any message of the protocol.

use std::sync::LazyLock;

use prost_reflect::{DescriptorPool, DynamicMessage, SerializeOptions};

static POOL: LazyLock<DescriptorPool> =
    LazyLock::new(|| DescriptorPool::decode(crate::DESCRIPTORS).expect("the build wrote valid descriptors"));

/// Renders a message on one line, with its zeros and empty lists, so that a script need not supply them.
///
/// # Panics
/// If `M` is not a message of [`crate::v1`].
pub fn to_json<M: prost::Name>(message: &M) -> serde_json::Result<String> {
    render(message, &SerializeOptions::new().skip_default_fields(false))
}

/// Like [`to_json`], but for people: fields that have their default value are left out.
pub fn to_brief_json<M: prost::Name>(message: &M) -> serde_json::Result<String> {
    render(message, &SerializeOptions::new())
}

fn render<M: prost::Name>(message: &M, options: &SerializeOptions) -> serde_json::Result<String> {
    let descriptor = POOL.get_message_by_name(&M::full_name()).expect("a message of the protocol");
    let mut dynamic = DynamicMessage::new(descriptor);
    dynamic.transcode_from(message).map_err(serde::ser::Error::custom)?;
    let mut json = Vec::new();
    dynamic.serialize_with_options(&mut serde_json::Serializer::new(&mut json), options)?;
    String::from_utf8(json).map_err(serde::ser::Error::custom)
}
