//! HTTP tools, MCP servers and permissions.

mod http;
mod mcp;
pub mod mock;
mod outages;
mod permissions;
mod quirks;
mod reference;
mod support;
