//! Logs and signals.

use std::io::{self, IsTerminal};

use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;
use tracing_subscriber::EnvFilter;

/// Logs to stderr, at the levels that `REWAKE_LOG` gives, and as JSON if `REWAKE_LOG_FORMAT` says so.
pub fn init_logging() {
    let filter = EnvFilter::try_from_env("REWAKE_LOG").unwrap_or_else(|_| EnvFilter::new("warn,rewake=info"));
    let logs = tracing_subscriber::fmt().with_env_filter(filter).with_writer(io::stderr).with_target(false);
    let logs = logs.log_internal_errors(false);
    let format = std::env::var("REWAKE_LOG_FORMAT").unwrap_or_default();
    // This fails only if the process has its logs set up already.
    let _ = match format.as_str() {
        "json" => logs.with_ansi(false).json().flatten_event(true).with_span_list(false).try_init(),
        _ => logs.with_ansi(io::stderr().is_terminal()).try_init(),
    };
    if !matches!(format.as_str(), "" | "text" | "json") {
        tracing::warn!("REWAKE_LOG_FORMAT must be text or json, found {format:?}");
    }
}

/// A token that the first SIGTERM or SIGINT cancels.
pub fn on_termination() -> io::Result<CancellationToken> {
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let token = CancellationToken::new();
    let trigger = token.clone();
    tokio::spawn(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
        trigger.cancel();
    });
    Ok(token)
}
