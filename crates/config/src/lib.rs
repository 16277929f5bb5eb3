//! The configuration file, read and validated.
//!
//! `file` turns TOML into a JSON value, and each section's type reads its part of that through `reader`. A
//! [`Mistake`] names keys and no line, so the same code checks settings that come from no file.

mod agents;
mod config;
mod file;
mod headers;
mod mcp;
mod mistake;
mod models;
mod providers;
mod reader;
mod retention;
mod revision;
mod schema;
mod security;
mod services;
mod skills;
mod tenants;
#[cfg(test)]
mod tests;
mod tools;
mod values;
mod webhooks;

pub use agents::{Agent, ToolSource};
pub use config::Config;
pub use file::ConfigError;
pub use headers::Header;
pub use mcp::{MCP_SEPARATOR, McpProgram, McpServer, McpTransport};
pub use mistake::Mistake;
pub use models::{Media, Model, ModelSettings, Price};
pub use providers::{Api, Provider, Retry};
pub use retention::Retention;
pub use schema::Schema;
pub use security::{AuthSettings, Issuer, TlsSettings};
pub use services::{AdmissionSettings, DatabaseSettings, RecoverySettings, RunnerSettings};
pub use skills::{Skills, keep_text};
pub use tenants::Tenants;
pub use tools::{Permission, Tool};
pub use webhooks::Webhook;
