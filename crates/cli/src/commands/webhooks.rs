//! `rewake webhooks`, which calls Recovery.

use anyhow::{Result, ensure};
use clap::builder::NonEmptyStringValueParser;
use rewake_api::{
    to_json,
    v1::{ListDeliveriesRequest, RetryDeliveriesRequest, WebhookDelivery},
};

use super::operate::Report;
use crate::{
    client::{RecoveryTarget, plain_time},
    output::{note, print_line},
    visible::{self, shell_word},
};

const HEADING: [&str; 7] = ["ID", "KIND", "TRIES", "NEXT-TRY", "TENANT", "SESSION", "ERROR"];

#[derive(clap::Subcommand)]
pub enum Command {
    /// List the notices that a webhook has yet to take, oldest first
    Deliveries(Deliveries),
    /// Send a webhook's failed and waiting deliveries again now, and print how many
    Retry(Retry),
}

#[derive(clap::Args)]
pub struct Deliveries {
    /// The webhook's name in the configuration
    #[arg(value_parser = NonEmptyStringValueParser::new())]
    webhook: String,
    /// Those that were given up, in place of those that are being tried
    #[arg(long)]
    failed: bool,
    #[command(flatten)]
    report: Report,
}

#[derive(clap::Args)]
pub struct Retry {
    /// The webhook's name in the configuration
    #[arg(value_parser = NonEmptyStringValueParser::new())]
    webhook: String,
    /// Only the delivery with this webhook-id
    #[arg(long, allow_hyphen_values = true, value_parser = NonEmptyStringValueParser::new())]
    id: Option<String>,
    /// Print the count in protobuf's JSON form
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    target: RecoveryTarget,
}

pub async fn run(command: Command) -> Result<()> {
    match command {
        Command::Deliveries(args) => list(args).await,
        Command::Retry(args) => retry(args).await,
    }
}

async fn retry(args: Retry) -> Result<()> {
    let connection = args.target.connection()?;
    let request = RetryDeliveriesRequest { webhook: args.webhook, id: args.id.unwrap_or_default() };
    let response =
        connection.call(async || connection.recovery().retry_deliveries(request.clone()).await).await?;
    ensure!(request.id.is_empty() || response.retried > 0, "no delivery with that id waits or has failed");
    print_line(if args.json { to_json(&response)? } else { response.retried.to_string() })
}

async fn list(Deliveries { webhook, failed, report }: Deliveries) -> Result<()> {
    let connection = report.target.connection()?;
    let request = ListDeliveriesRequest { webhook, failed, ..Default::default() };
    let mut heading = (!report.json).then(|| row(HEADING));
    let print = |delivery| {
        heading.take().map(print_line).transpose()?;
        print_line(if report.json { to_json(&delivery)? } else { describe(delivery) })
    };
    connection.for_each(request, print).await?;
    if heading.is_some() {
        note(if failed {
            "no delivery was given up"
        } else {
            "no delivery waits; --failed lists those given up"
        });
    }
    Ok(())
}

fn describe(delivery: WebhookDelivery) -> String {
    let notice = delivery.notice.unwrap_or_default();
    let session = if notice.session_id.is_empty() { "-" } else { &notice.session_id };
    row([
        &notice.cursor,
        &notice.kind().name(),
        &delivery.attempts.to_string(),
        &plain_time(delivery.retry_time),
        &shell_word(&notice.tenant),
        &shell_word(session),
        &visible::line(&delivery.error),
    ])
}

fn row([id, kind, tries, next_try, tenant, session, error]: [&str; 7]) -> String {
    format!("{id:<30}  {kind:<19}  {tries:>5}  {next_try:<20}  {tenant:<12}  {session:<24}  {error}")
        .trim_end()
        .into()
}
