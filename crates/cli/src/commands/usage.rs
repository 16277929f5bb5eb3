//! `rewake usage`.

use std::fmt;

use anyhow::Result;
use prost_types::Timestamp;
use rewake_api::{
    to_json,
    v1::{ListUsageRequest, UsageRecord},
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
    let mut totals = Totals::default();
    loop {
        let page = connection.call(async || connection.admission().list_usage(request.clone()).await).await?;
        if !format.json && request.page_token.is_empty() {
            let rest = if format.total { "" } else { "KIND     MODEL, SESSION" };
            print_line(row("TIME", COUNTS.map(|(heading, _)| heading), rest))?;
        }
        for record in &page.records {
            totals.add(record);
            if !format.total {
                print_line(if format.json { to_json(record)? } else { describe(record) })?;
            }
        }
        if page.next_page_token.is_empty() {
            break;
        }
        request.page_token = page.next_page_token;
    }
    match format {
        Format { json: false, .. } => {
            print_line(row("total", totals.sums, &format!("requests: {}", totals.requests)))
        }
        Format { total: true, .. } => print_line(totals.to_json()),
        Format { total: false, .. } => Ok(()),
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
    row(&plain_time(record.create_time), counts(record).map(|count| Sum::default().plus(count)), &rest)
}

fn row(time: &str, counts: [impl ToString; 5], rest: &str) -> String {
    let counts = counts.map(|count| format!("{:>12}", count.to_string())).concat();
    format!("{time:<20}{counts}  {rest}").trim_end().into()
}

#[derive(Default)]
struct Totals {
    requests: u64,
    sums: [Sum; 5],
}

impl Totals {
    fn add(&mut self, record: &UsageRecord) {
        self.requests += 1;
        for (sum, count) in self.sums.iter_mut().zip(counts(record)) {
            *sum = sum.plus(count);
        }
    }

    fn to_json(&self) -> Value {
        let mut totals = json!({ "requests": self.requests });
        for ((_, name), sum) in COUNTS.into_iter().zip(self.sums) {
            totals[name] = json!({ "sum": sum.value(), "unknownRequests": sum.unknown });
        }
        totals
    }
}

/// A sum of counts, some of which the provider may not have given.
#[derive(Clone, Copy, Default)]
struct Sum {
    known: Option<i64>,
    unknown: u64,
}

impl Sum {
    fn plus(self, count: Option<i64>) -> Self {
        match count {
            Some(count) => Self { known: Some(self.known.unwrap_or(0).saturating_add(count)), ..self },
            None => Self { unknown: self.unknown + 1, ..self },
        }
    }

    /// No request at all is zero. Only requests without a count are not.
    fn value(self) -> Option<i64> {
        self.known.or((self.unknown == 0).then_some(0))
    }
}

impl fmt::Display for Sum {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.value() {
            None => formatter.write_str("?"),
            Some(sum) if self.unknown > 0 => write!(formatter, "{sum}+?"),
            Some(sum) => write!(formatter, "{sum}"),
        }
    }
}
