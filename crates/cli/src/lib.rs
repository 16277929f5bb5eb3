//! The client side of the `rewake` command. It knows Rewake only through the API.

pub mod client;
mod commands;
mod exit;
mod input;
pub mod output;
mod visible;
mod workspace;

pub use commands::Command;
pub use exit::Exit;
