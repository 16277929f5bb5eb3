//! What calls to models and to tools share: HTTP clients and secrets.

mod clients;
mod secrets;

pub use clients::{Clients, Requests};
pub use secrets::Secrets;
