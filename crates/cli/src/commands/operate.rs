//! `rewake recover` and `rewake status`, which call Recovery.

use std::fmt::Display;

use anyhow::Result;
use rewake_api::{to_json, v1};

use crate::{
    client::{RecoveryTarget, plain_time},
    output::print_line,
    visible,
};

#[derive(clap::Args)]
pub struct Report {
    /// One object a line, in protobuf's JSON form
    #[arg(long)]
    pub json: bool,
    #[command(flatten)]
    pub target: RecoveryTarget,
}

pub async fn recover(args: Report) -> Result<()> {
    let connection = args.target.connection()?;
    let pass = connection.call(async || connection.recovery().recover(v1::RecoverRequest {}).await).await?;
    if args.json {
        return print_line(to_json(&pass)?);
    }
    print_fields(&[
        ("continued", &pass.continued),
        ("cleared", &pass.cleared),
        ("quarantined", &pass.quarantined),
        ("recovery wakes", &pass.recovery_wakes),
        ("ordinary wakes", &pass.ordinary_wakes),
        ("undelivered wakes", &pass.undelivered_wakes),
        ("lapsed calls", &pass.lapsed_calls),
        ("signals", &pass.signals),
        ("failed", &pass.failed),
    ])
}

pub async fn status(args: Report) -> Result<()> {
    let connection = args.target.connection()?;
    let status =
        connection.call(async || connection.recovery().get_status(v1::GetStatusRequest {}).await).await?;
    if args.json {
        return print_line(to_json(&status)?);
    }
    print_fields(&[
        ("runners", &status.runners),
        ("running", &status.running),
        ("expired", &status.expired),
        ("due", &status.due),
        ("due since", &plain_time(status.oldest_due_time)),
        ("parked", &status.parked),
        ("waiting", &status.waiting),
        ("waiting since", &plain_time(status.oldest_waiting_time)),
        ("over budget", &status.over_budget),
        ("quarantined", &status.quarantined),
        ("signals", &status.signals),
        ("due schedules", &status.due_schedules),
        ("schedules since", &plain_time(status.oldest_due_schedule_time)),
        ("erasures", &status.erasures),
    ])?;
    status
        .runner_statuses
        .iter()
        .try_for_each(|runner| print_fields(&[("runner", &describe_runner(runner))]))?;
    status.pools.iter().try_for_each(|pool| print_fields(&[("pool", &describe_pool(pool))]))?;
    status.webhooks.iter().try_for_each(|webhook| print_fields(&[("webhook", &describe_webhook(webhook))]))
}

fn describe_runner(status: &v1::RunnerStatus) -> String {
    let v1::RunnerStatus { id, url, draining, sessions } = status;
    format!("{id} at {url}: sessions {sessions}{}", if *draining { ", shutting down" } else { "" })
}

fn describe_webhook(status: &v1::WebhookStatus) -> String {
    let v1::WebhookStatus { name, waiting, failed, error, oldest_waiting_time } = status;
    let since =
        oldest_waiting_time.map(|time| format!(" since {}", plain_time(Some(time)))).unwrap_or_default();
    let error = if error.is_empty() { String::new() } else { format!(": {}", visible::line(error)) };
    format!("{name}: waiting {waiting}{since}, failed {failed}{error}")
}

fn describe_pool(status: &v1::PoolStatus) -> String {
    let v1::PoolStatus { tenant, pool, workers, running_calls, waiting_calls, .. } = status;
    let counts =
        format!("{tenant}/{pool}: workers {workers}, running {running_calls}, waiting {waiting_calls}");
    match waiting_calls {
        0 => counts,
        _ => format!(
            "{counts} since {}, for {}",
            plain_time(status.oldest_waiting_time),
            status.waiting_tools.join(", ")
        ),
    }
}

pub fn print_fields(fields: &[(&str, &dyn Display)]) -> Result<()> {
    fields.iter().try_for_each(|(name, value)| print_line(format_args!("{name:<17}  {value}")))
}
