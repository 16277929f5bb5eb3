//! `rewake feed`.

use anyhow::Result;
use clap::builder::{NonEmptyStringValueParser, PossibleValuesParser, TypedValueParser};
use rewake_api::{
    to_json,
    v1::{ErrorReason, FeedQuery, ListNoticesRequest, Notice, NoticeKind},
};

use crate::{
    client::{Connection, FeedFollower, Refusal, Target, plain_name, plain_time},
    exit::Exit,
    input,
    output::{note, print_line},
    visible::shell_word,
};

const PAGE_SIZE: i32 = 1000;

#[derive(clap::Args)]
pub struct Args {
    /// Only notices after this cursor [default: from the oldest that is kept]
    #[arg(long, value_name = "CURSOR", allow_hyphen_values = true)]
    #[arg(value_parser = NonEmptyStringValueParser::new())]
    after: Option<String>,
    /// Start at the feed's present end. Without --follow, print the cursor of that place
    #[arg(long, conflicts_with = "after")]
    from_now: bool,
    /// Go on printing notices as they come
    #[arg(long)]
    follow: bool,
    /// Only notices of this kind. May be repeated
    #[arg(long, value_delimiter = ',', value_parser = kind())]
    kind: Vec<NoticeKind>,
    /// Only notices for this end user
    #[arg(long, value_name = "ID", value_parser = NonEmptyStringValueParser::new())]
    subject: Option<String>,
    /// Only notices of sessions with this label. May be repeated
    #[arg(long, value_name = "KEY=VALUE", value_parser = input::pair)]
    label: Vec<(String, String)>,
    /// One notice a line, in protobuf's JSON form
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    target: Target,
}

pub async fn run(args: Args) -> Result<()> {
    let connection = args.target.connection()?;
    let query = FeedQuery {
        after_cursor: args.after.unwrap_or_default(),
        from_now: args.from_now,
        kinds: args.kind.into_iter().map(i32::from).collect(),
        subject: args.subject,
        labels: args.label.into_iter().collect(),
    };
    let result = match (args.follow, args.from_now) {
        (true, _) => follow(&connection, query, args.json).await,
        (false, true) => print_end(&connection, query, args.json).await,
        (false, false) => list(&connection, query, args.json).await,
    };
    result.inspect_err(|error| {
        if Refusal::reason_of(error) == Some(ErrorReason::CursorExpired) {
            note("without --after, the feed starts at the oldest notice that is kept");
        }
    })
}

async fn print_end(connection: &Connection, query: FeedQuery, json: bool) -> Result<()> {
    let request = ListNoticesRequest { query: Some(query), page_size: 1 };
    let page = connection.call(async || connection.admission().list_notices(request.clone()).await).await?;
    let end = Notice { cursor: page.cursor, ..Default::default() };
    print_line(if json { to_json(&end)? } else { end.cursor })
}

async fn list(connection: &Connection, mut query: FeedQuery, json: bool) -> Result<()> {
    loop {
        let request = ListNoticesRequest { query: Some(query.clone()), page_size: PAGE_SIZE };
        let page =
            connection.call(async || connection.admission().list_notices(request.clone()).await).await?;
        print(&page.notices, json)?;
        if !page.has_more {
            suggest_reading_on(&page.cursor);
            return Ok(());
        }
        query.after_cursor = page.cursor;
    }
}

async fn follow(connection: &Connection, query: FeedQuery, json: bool) -> Result<()> {
    let mut must_name_start = query.from_now;
    let mut follower = FeedFollower::new(connection, query);
    loop {
        let notices = follower.next().await.inspect_err(|error| {
            if Exit::of(error) == Exit::Unreachable && !follower.cursor().is_empty() {
                suggest_reading_on(follower.cursor());
            }
        })?;
        print(&notices, json)?;
        if std::mem::take(&mut must_name_start) {
            note(format_args!("following the feed after {}", shell_word(follower.cursor())));
        }
    }
}

/// With a filter, this cursor can be far past the last notice's, and so expires later.
fn suggest_reading_on(cursor: &str) {
    note(format_args!("read on with --after {}", shell_word(cursor)));
}

fn print(notices: &[Notice], json: bool) -> Result<()> {
    notices.iter().try_for_each(|notice| print_line(if json { to_json(notice)? } else { describe(notice) }))
}

fn describe(notice: &Notice) -> String {
    let named = |number: i32, name: String| if number == 0 { String::new() } else { name };
    let fields: [(&str, &str); 11] = [
        ("session", &notice.session_id),
        ("root", &notice.root_session_id),
        ("subject", &notice.subject),
        ("schedule", &notice.schedule),
        ("input", &notice.input_id),
        ("outcome", &named(notice.outcome, plain_name(notice.outcome()))),
        ("request", &notice.request_id),
        ("kind", &named(notice.request_kind, plain_name(notice.request_kind()))),
        ("state", &named(notice.request_state, plain_name(notice.request_state()))),
        ("tool", &notice.tool),
        ("reason", &named(notice.error_reason, notice.error_reason().name().into())),
    ];
    let fields: String = (fields.iter().filter(|(_, value)| !value.is_empty()))
        .map(|(name, value)| format!(" {name}={}", shell_word(value)))
        .collect();
    format!("{}  {}  {:<19} {fields}", notice.cursor, plain_time(notice.create_time), notice.kind().name())
}

fn kind() -> impl TypedValueParser<Value = NoticeKind> {
    // Clap takes only names that live as long as the process.
    PossibleValuesParser::new(NoticeKind::all().map(|kind| &*kind.name().leak()))
        .try_map(|name| NoticeKind::named(&name).ok_or("unknown name"))
}
