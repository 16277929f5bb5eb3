//! Fixed bounds. Together they keep every message under the 4 MiB that a default gRPC client accepts.

const MIB: usize = 1024 * 1024;

/// An id, or the name of a subject, label or model.
pub const ID_BYTES: usize = 128;
/// The name of a tool, an agent or a provider. Model providers take no longer name for a tool.
pub const NAME_BYTES: usize = 64;
/// An encoded prompt, without the content of its files.
pub const PROMPT_BYTES: usize = 3 * MIB;
/// The content of all files of one prompt, or of one model request.
pub const ATTACHMENT_BYTES: usize = 32 * MIB;
/// An agent's system text, and also a session's instructions.
pub const SYSTEM_BYTES: usize = MIB / 4;
/// An output schema.
pub const SCHEMA_BYTES: usize = MIB / 16;
/// An answer that matches an output schema. Wait returns it beside the message that has it.
pub const OUTPUT_BYTES: usize = MIB / 2;
/// All parts of one model completion, provider data included.
pub const COMPLETION_BYTES: usize = 2 * MIB;
/// The parts of one model completion.
pub const COMPLETION_PARTS: usize = 256;
/// The results of all calls in one step. Each call gets an equal share at most.
pub const STEP_RESULT_BYTES: usize = 3 * MIB / 2;
/// An answer to a question, or the result of a client-side tool.
pub const CLIENT_RESULT_BYTES: usize = MIB / 4;
/// The message of a recorded error.
pub const ERROR_MESSAGE_BYTES: usize = 4096;
/// The items of one page or batch. A single larger item goes alone.
pub const PAGE_BYTES: usize = MIB;
