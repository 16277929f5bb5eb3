//! A scripted model and a tool server, for the demo and the tests.
//!
//! Both listen on loopback, answer with what a closure returns, and keep a [`Ledger`] of what they were
//! sent. A [`Gate`] holds an answer at a chosen point for as long as the caller likes.

mod anthropic;
mod chat;
mod completion;
mod fields;
mod format;
mod gate;
mod history;
mod ledger;
mod model;
mod request;
mod responses;
mod schema;
mod server;
#[cfg(test)]
mod tests;
mod tools;

pub use completion::{Completion, Finish, Usage};
pub use gate::Gate;
pub use ledger::{Hangup, Ledger};
pub use model::ScriptedModel;
pub use request::{AssistantTurn, Call, File, ModelRequest, OfferedTool, SignedReasoning, ToolOutcome, Turn};
pub use schema::check_schema;
pub use tools::{ToolRequest, ToolResponse, ToolServer};
