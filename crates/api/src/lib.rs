//! The `rewake.v1` protocol, generated from the protos, with the limits that keep it usable by any client.

mod codec;
mod error;
mod file;
mod id;
mod json;
pub mod limits;
mod message;
mod model;
mod notice;
mod question;
mod refusal;
mod scope;
mod tls;
mod tool;
pub mod truncate;

pub use error::{http_status_of, reason_of};
pub use file::Media;
pub use id::{RECOVERY_PREFIX, SCHEDULE_PREFIX, TASK_PREFIX, check_id, is_portable_name, unpinned};
pub use json::{to_brief_json, to_json};
pub use message::completion_text;
pub use model::ParseModelError;
pub use question::QUESTION_TOOL;
pub use refusal::{Blame, Omission};
pub use scope::Scope;
pub use tls::install_tls_provider;
pub use tool::{InputSchema, SKILL_TOOL, TASK_TOOL, TaskArguments, ToolDefinition};

/// The generated messages, clients and servers.
#[allow(clippy::large_enum_variant)]
pub mod v1 {
    tonic::include_proto!("rewake.v1");
}

/// The encoded `FileDescriptorSet` of the protocol and its imports, comments included.
pub const DESCRIPTORS: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/descriptors.bin"));
