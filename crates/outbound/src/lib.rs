//! What calls to models and to tools share: HTTP clients and secrets.

mod clients;
mod secrets;

pub use clients::{Clients, Requests, root_cause};
pub use secrets::Secrets;
