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

/// A token that the first SIGTERM, SIGINT or SIGHUP cancels.
pub fn on_termination() -> io::Result<CancellationToken> {
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let mut hangup = (!ignores_hangups()).then(|| signal(SignalKind::hangup())).transpose()?;
    let token = CancellationToken::new();
    let trigger = token.clone();
    tokio::spawn(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
            Some(()) = async { hangup.as_mut()?.recv().await } => {}
        }
        trigger.cancel();
    });
    Ok(token)
}

/// Whether the process was started to outlive its terminal, as by `nohup`. A handler would undo that.
fn ignores_hangups() -> bool {
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let mask =
        status.lines().find_map(|line| u128::from_str_radix(line.strip_prefix("SigIgn:")?.trim(), 16).ok());
    mask.is_some_and(|mask| mask & (1 << (SignalKind::hangup().as_raw_value() - 1)) != 0)
}
