//! `rewake usage`.

use std::fmt;

use anyhow::Result;
use prost_types::Timestamp;
use rewake_api::{
    to_json,
    v1::{ListUsageRequest, SumUsageRequest, SumUsageResponse, TokenTotal, UsageGrouping, UsageRecord},
};
use serde_json::{Value, json};

use crate::{
    client::{Connection, Refusal, Target, by_plain_name, plain_name, plain_time},
    output::{note, print_line},
    visible::shell_word,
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
    /// Only the requests of this session and its subagents. It need not exist any more
    #[arg(value_parser = clap::builder::NonEmptyStringValueParser::new())]
    session: Option<String>,
    /// Leave out the session's subagents
    #[arg(long, requires = "session")]
    no_children: bool,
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
    /// Only totals, one line for each of these. A tree is a session with its subagents, and days and hours are in UTC
    #[arg(long, value_parser = by_plain_name::<UsageGrouping>())]
    pub by: Option<UsageGrouping>,
    /// One request a line, in protobuf's JSON form. With --total, one object, and with --by, one for each group
    #[arg(long)]
    pub json: bool,
}

pub async fn run(args: Args) -> Result<()> {
    let request = ListUsageRequest {
        include_children: args.session.is_some() && !args.no_children,
        session_id: args.session.unwrap_or_default(),
        subject: args.subject,
        start_time: args.since,
        end_time: args.until,
        ..Default::default()
    };
    show(&args.target.connection()?, request, args.format).await
}

/// The service adds up a tree only at its root. It refuses to elsewhere, before anything is printed.
pub async fn show(connection: &Connection, request: ListUsageRequest, format: Format) -> Result<()> {
    match print_usage(connection, request.clone(), &format).await {
        Err(error) if request.include_children && is_invalid(&error) => {
            print_usage(connection, ListUsageRequest { include_children: false, ..request }, &format).await?;
            note("[this is a subagent's own usage: that of the root of its tree includes all below it]");
            Ok(())
        }
        result => result,
    }
}

fn is_invalid(error: &anyhow::Error) -> bool {
    error.downcast_ref().is_some_and(|Refusal(status)| status.code() == tonic::Code::InvalidArgument)
}

async fn print_usage(connection: &Connection, mut request: ListUsageRequest, format: &Format) -> Result<()> {
    if let Some(grouping) = format.by {
        return print_groups(connection, request, grouping, format.json).await;
    }
    if format.json && !format.total {
        return list(connection, request, |record| Ok(to_json(record)?)).await;
    }
    let totals = sum(connection, request.clone(), UsageGrouping::Unspecified).await?;
    if format.json {
        return print_line(totals_json(&totals));
    }
    let rest = if format.total { "" } else { "KIND     MODEL, SESSION" };
    print_line(heading("TIME", rest))?;
    if !format.total {
        // So that the lines are those that were summed.
        request.end_time = totals.end_time;
        list(connection, request, |record| Ok(describe(record))).await?;
    }
    print_line(describe_totals("total", &totals))
}

async fn print_groups(
    connection: &Connection,
    filter: ListUsageRequest,
    grouping: UsageGrouping,
    json: bool,
) -> Result<()> {
    let mut totals = sum(connection, filter, grouping).await?;
    let groups = std::mem::take(&mut totals.groups).into_iter();
    let mut groups = groups.map(|group| (group.key, group.totals.unwrap_or_default()));
    if json {
        return groups.try_for_each(|(key, totals)| {
            let mut object = totals_json(&totals);
            object["key"] = key.into();
            print_line(object)
        });
    }
    let groups: Vec<_> = groups.map(|(key, totals)| (shell_word(&key), totals)).collect();
    let width = groups.iter().map(|(key, _)| key.chars().count()).max().unwrap_or_default();
    print_line(heading(&format!("{:<width$}", plain_name(grouping).to_uppercase()), ""))?;
    let mut lines = groups.into_iter().chain([("total".into(), totals)]);
    lines.try_for_each(|(key, totals)| print_line(describe_totals(&format!("{key:<width$}"), &totals)))
}

async fn sum(
    connection: &Connection,
    filter: ListUsageRequest,
    grouping: UsageGrouping,
) -> Result<SumUsageResponse> {
    let ListUsageRequest { session_id, subject, start_time, end_time, include_children, .. } = filter;
    let group_by = grouping.into();
    let mut request = SumUsageRequest {
        session_id,
        subject,
        start_time,
        end_time,
        include_children,
        group_by,
        ..Default::default()
    };
    let mut groups = Vec::new();
    loop {
        let mut page =
            connection.call(async || connection.admission().sum_usage(request.clone()).await).await?;
        groups.append(&mut page.groups);
        if page.next_page_token.is_empty() {
            return Ok(SumUsageResponse { groups, ..page });
        }
        (request.page_token, request.end_time) = (page.next_page_token, page.end_time);
    }
}

async fn list(
    connection: &Connection,
    request: ListUsageRequest,
    line: fn(&UsageRecord) -> Result<String>,
) -> Result<()> {
    connection.for_each(request, |record| print_line(line(&record)?)).await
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
        if record.cost.is_empty() { "?" } else { &record.cost },
        &rest,
    )
}

fn describe_totals(label: &str, totals: &SumUsageResponse) -> String {
    row(label, sums(totals), &cost(totals).to_string(), &format!("requests: {}", totals.requests))
}

fn heading(first: &str, rest: &str) -> String {
    row(first, COUNTS.map(|(heading, _)| heading), "COST", rest)
}

fn row(first: &str, counts: [impl ToString; 5], cost: &str, rest: &str) -> String {
    let counts = counts.map(|count| format!("{:>12}", count.to_string())).concat();
    format!("{first:<20}{counts} {cost:>11}  {rest}").trim_end().into()
}

fn sums(totals: &SumUsageResponse) -> [Sum<i64>; 5] {
    let counts = [
        totals.input_tokens,
        totals.output_tokens,
        totals.cache_read_tokens,
        totals.cache_write_tokens,
        totals.reasoning_tokens,
    ];
    counts.map(|total| {
        let TokenTotal { sum, unknown_requests } = total.unwrap_or_default();
        Sum::new(sum, unknown_requests, totals.requests)
    })
}

fn cost(totals: &SumUsageResponse) -> Sum<&str> {
    Sum::new(&totals.cost, totals.unknown_cost_requests, totals.requests)
}

fn totals_json(totals: &SumUsageResponse) -> Value {
    let mut object = json!({ "requests": totals.requests });
    for ((_, name), sum) in COUNTS.into_iter().zip(sums(totals)) {
        object[name] = json!({ "sum": sum.value, "unknownRequests": sum.unknown });
    }
    let cost = cost(totals);
    object["cost"] = json!({ "sum": cost.value, "unknownRequests": cost.unknown });
    object
}

/// A sum over requests, for some of which the amount may be unknown.
struct Sum<T> {
    value: Option<T>,
    unknown: i64,
}

impl<T> Sum<T> {
    /// No request at all is zero. Only requests with no amount are not.
    fn new(known: T, unknown: i64, requests: i64) -> Self {
        Self { value: (unknown == 0 || unknown < requests).then_some(known), unknown }
    }
}

impl<T: fmt::Display> fmt::Display for Sum<T> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.value {
            None => formatter.write_str("?"),
            Some(sum) if self.unknown > 0 => write!(formatter, "{sum}+?"),
            Some(sum) => write!(formatter, "{sum}"),
        }
    }
}
