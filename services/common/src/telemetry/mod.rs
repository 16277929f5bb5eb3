//! Traces, metrics and probes. Their state is the process's, as that of the logs is.

mod agent;
mod calls;
mod endpoints;
mod export;
mod metrics;
mod provider;
mod rpc;
mod span;

pub use agent::{AgentTrace, took_over};
pub use calls::{ModelCall, ToolRun};
pub use endpoints::serve_metrics;
pub(crate) use endpoints::set_ready;
pub use export::with_traces;
pub(crate) use metrics::schedule_fired;
pub use metrics::{
    Reading, claim_lapsed, found_dead_runner, notices_given, read_on_scrape, sessions_expired, webhook_tried,
};
pub(crate) use rpc::Rpc;
