//! `rewake usage`.

use std::fmt;

use anyhow::Result;
use prost_types::Timestamp;
use rewake_api::{
    to_json,
    v1::{ListUsageRequest, SumUsageRequest, SumUsageResponse, TokenTotal, UsageRecord},
};
use serde_json::{Value, json};

use crate::{
    client::{Connection, Target, plain_name, plain_time},
    output::print_line,
};

/// Each count's heading, and its name in JSON.
const COUNTS: [(&str, &str); 5] = [
    ("INPUT", "inputTokens"),
    ("OUTPUT", "outputTokens"),
    ("CACHE-READ", "cacheReadTokens"),
    ("CACHE-WRITE", "cacheWriteTokens"),
    ("REASONING", "reasoningTokens"),
];

#[derive(clap::Args)]
pub struct Args {
    /// Only this session's requests. It need not exist any more
    #[arg(value_parser = clap::builder::NonEmptyStringValueParser::new())]
    session: Option<String>,
    /// Only requests for this end user
    #[arg(long)]
    subject: Option<String>,
    /// Only requests from this time on, such as 2030-01-31 or 2030-01-31T12:00:00Z
    #[arg(long, value_name = "TIME")]
    since: Option<Timestamp>,
    /// Only requests before this time
    #[arg(long, value_name = "TIME")]
    until: Option<Timestamp>,
    #[command(flatten)]
    format: Format,
    #[command(flatten)]
    target: Target,
}

#[derive(clap::Args)]
pub struct Format {
    /// Only the totals
    #[arg(long)]
    pub total: bool,
    /// One request a line, in protobuf's JSON form. With --total, one object
    #[arg(long)]
    pub json: bool,
}

pub async fn run(args: Args) -> Result<()> {
    let request = ListUsageRequest {
        session_id: args.session.unwrap_or_default(),
        subject: args.subject,
        start_time: args.since,
        end_time: args.until,
        ..Default::default()
    };
    show(&args.target.connection()?, request, args.format).await
}

pub async fn show(connection: &Connection, mut request: ListUsageRequest, format: Format) -> Result<()> {
    if format.json && !format.total {
        return list(connection, request, |record| Ok(to_json(record)?)).await;
    }
    let ListUsageRequest { session_id, subject, start_time, end_time, .. } = request.clone();
    let sum = SumUsageRequest { session_id, subject, start_time, end_time };
    let totals = connection.call(async || connection.admission().sum_usage(sum.clone()).await).await?;
    if format.json {
        return print_line(totals_json(&totals));
    }
    let rest = if format.total { "" } else { "KIND     MODEL, SESSION" };
    print_line(row("TIME", COUNTS.map(|(heading, _)| heading), rest))?;
    if !format.total {
        // So that the lines are those that were summed.
        request.end_time = totals.end_time;
        list(connection, request, |record| Ok(describe(record))).await?;
    }
    print_line(row("total", sums(&totals), &format!("requests: {}", totals.requests)))
}

async fn list(
    connection: &Connection,
    mut request: ListUsageRequest,
    line: fn(&UsageRecord) -> Result<String>,
) -> Result<()> {
    loop {
        let page = connection.call(async || connection.admission().list_usage(request.clone()).await).await?;
        page.records.iter().try_for_each(|record| print_line(line(record)?))?;
        if page.next_page_token.is_empty() {
            return Ok(());
        }
        request.page_token = page.next_page_token;
    }
}

fn counts(record: &UsageRecord) -> [Option<i64>; 5] {
    let usage = record.usage.unwrap_or_default();
    [
        usage.input_tokens,
        usage.output_tokens,
        usage.cache_read_tokens,
        usage.cache_write_tokens,
        usage.reasoning_tokens,
    ]
}

fn describe(record: &UsageRecord) -> String {
    let kind = plain_name(record.purpose());
    let rest = format!("{kind:<7}  {}, {}", record.model.clone().unwrap_or_default(), record.session_id);
    row(
        &plain_time(record.create_time),
        counts(record).map(|count| count.map_or("?".into(), |count| count.to_string())),
        &rest,
    )
}

fn row(time: &str, counts: [impl ToString; 5], rest: &str) -> String {
    let counts = counts.map(|count| format!("{:>12}", count.to_string())).concat();
    format!("{time:<20}{counts}  {rest}").trim_end().into()
}

fn sums(totals: &SumUsageResponse) -> [Sum; 5] {
    let counts = [
        totals.input_tokens,
        totals.output_tokens,
        totals.cache_read_tokens,
        totals.cache_write_tokens,
        totals.reasoning_tokens,
    ];
    counts.map(|total| {
        let TokenTotal { sum, unknown_requests: unknown } = total.unwrap_or_default();
        // No request at all is zero. Only requests without a count are not.
        Sum { value: (unknown == 0 || unknown < totals.requests).then_some(sum), unknown }
    })
}

fn totals_json(totals: &SumUsageResponse) -> Value {
    let mut object = json!({ "requests": totals.requests });
    for ((_, name), sum) in COUNTS.into_iter().zip(sums(totals)) {
        object[name] = json!({ "sum": sum.value, "unknownRequests": sum.unknown });
    }
    object
}

/// A sum of counts, some of which the provider may not have given.
struct Sum {
    value: Option<i64>,
    unknown: i64,
}

impl fmt::Display for Sum {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.value {
            None => formatter.write_str("?"),
            Some(sum) if self.unknown > 0 => write!(formatter, "{sum}+?"),
            Some(sum) => write!(formatter, "{sum}"),
        }
    }
}
