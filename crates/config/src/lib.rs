//! The configuration file, read and validated.

mod field;
mod file;
mod lookup;
mod mcp;
mod models;
mod revision;
mod schema;
mod sections;
mod security;
mod services;
mod settings;
#[cfg(test)]
mod tests;

pub use file::ConfigError;
pub use mcp::{MCP_SEPARATOR, McpProgram, McpServer, McpTransport};
pub use models::{Header, Media, Model, ModelSettings};
pub use schema::Schema;
pub use security::{AuthSettings, TlsSettings};
pub use services::{AdmissionSettings, DatabaseSettings, RecoverySettings, RunnerSettings};
pub use settings::*;
