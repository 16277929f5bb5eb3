//! Real `rewake` processes on a real Postgres, with a scripted model and tools.
//!
//! ```ignore
//! let cluster = Cluster::with_model(|_| Completion::say("Paris")).start().await;
//! let session = cluster.session("s").await;
//! assert_eq!(session.ask("The capital of France?").await, "Paris");
//! ```
//!
//! Each test gets its own database and processes, which end with it. Their logs are shown when it fails. It
//! also fails if the model was sent an invalid history or a process panicked.

// Tests of each area use a different part.
#![allow(dead_code, unused_imports)]

mod barrier;
mod builder;
mod cleanup;
mod cluster;
mod database;
mod pooler;
mod process;
pub mod replies;
mod session;
mod subscription;
mod transcript;
mod waiting;

pub use barrier::Barrier;
pub use builder::Builder;
pub use cleanup::scratch_dir;
pub use cluster::{Cluster, Service};
pub use database::Database;
pub use nix::sys::signal::Signal;
pub use pooler::Pooler;
pub use process::{Output, Process, rewake};
pub use rewake_api::{
    reason_of,
    v1::{self, ErrorReason, InputState, Outcome, SessionStatus, StepState, event::Kind},
};
pub use rewake_scripted_model::{Completion, Finish, Gate, ModelRequest, ToolRequest, ToolResponse};
pub use serde_json::json;
pub use session::Session;
pub use subscription::Subscription;
pub(crate) use transcript::events_of;
pub use transcript::{EventExt, MessageExt, ToolCallExt};
pub use waiting::{Soon, eventually};

/// The variable that leads a test marked `#[ignore = "needs ..."]` to what it needs.
#[track_caller]
pub fn needed(variable: &str) -> String {
    std::env::var(variable).unwrap_or_else(|error| panic!("this test needs {variable}: {error}"))
}
