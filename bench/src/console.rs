//! How soon the console's pages arrive, in a large database and for a long session.

use std::{ffi::OsStr, num::NonZero, time::Instant};

use anyhow::{Result, ensure};

use crate::{
    client::Session,
    copies::Original,
    measure::{patiently, percentile_ms},
    rewake::Rewake,
    stack::Stack,
    workload::STANDARD,
};

/// The long session is summarised as it grows, as a real one is.
const WINDOW: &str = "[providers.standard.models.m]\ncontext_window = 32_000";
const LOADS: usize = 20;
/// One in so many sessions has usage in the day that the overview sums.
const SESSIONS_FOR_EACH_RECENT: i64 = 10;
/// A notice has no column for its session, so it is not copied with one. The overview counts these.
const NOTICES: &str = "
    INSERT INTO notices (tenant, subject, kind, outcome, labels, body)
    SELECT tenant, subject, kind, outcome, labels, body
    FROM (SELECT * FROM notices WHERE outcome <> 0 LIMIT 1) AS original, generate_series(1, $1)";

#[derive(clap::Args)]
pub struct Sizes {
    #[arg(long, default_value = "1000000")]
    sessions: NonZero<u32>,
    /// Of the long session.
    #[arg(long, default_value = "20000")]
    events: NonZero<u32>,
}

pub async fn run(sizes: &Sizes) -> Result<()> {
    let stack = Stack::start(WINDOW).await?;
    let (mut rewake, mut db) = (Rewake::start(&stack).await?, stack.connect().await?);
    let mut original = Original::run(&mut rewake.client).await?.only(&["sessions", "usage"]);
    let mut long = Session::new();
    while long.seq < sizes.events.get().into() {
        patiently("a turn", rewake.client.turn(&STANDARD, &mut long)).await?;
    }
    let Session { id: long, seq: events } = long;
    let (sessions, seeding) = (i64::from(sizes.sessions.get()), Instant::now());
    let notices = sqlx::query(NOTICES).bind(sessions).execute(&mut db).await?.rows_affected();
    ensure!(notices == u64::from(sizes.sessions.get()), "the standard turn left no notice to copy");
    original.copy(&mut db, sessions / SESSIONS_FOR_EACH_RECENT).await?;
    original.only(&["sessions"]).copy(&mut db, sessions).await?;
    println!("Seeding took {} s.", seeding.elapsed().as_secs());
    let flags = ["--url", &rewake.admission.url, "--recovery-url", &rewake.recovery.url];
    let console = stack.launch_with("console", &flags.map(OsStr::new)).await?;

    // Each with what it must show, so that no page is quick for having failed. The last three filters match nothing.
    let (row, page) = ("/sessions/ses_", "</html>");
    let pages = [
        ("overview", "/".into(), "Tokens by the hour"),
        ("list", "/sessions".into(), row),
        ("list by outcome", "/sessions?outcome=answered".into(), row),
        ("search, found", "/sessions?q=two+things".into(), row),
        ("list by status", "/sessions?status=parked".into(), page),
        ("list by subject", "/sessions?subject=nobody".into(), page),
        ("search, not found", "/sessions?q=nowhere".into(), page),
        ("long session", format!("/sessions/{long}"), "Please do the two things."),
        ("its timeline", format!("/sessions/{long}/timeline"), "effect"),
    ];
    println!("{} sessions, and one of {events} events. Each page is loaded {LOADS} times.", sizes.sessions);
    println!("{:<18} {:>9} {:>9} {:>9} {:>6}", "", "first ms", "p50 ms", "most ms", "kB");
    rewake_api::install_tls_provider();
    let browser = reqwest::Client::builder().no_proxy().tls_certs_only([]).build()?;
    for (name, path, shown) in pages {
        let (mut times, mut kilobytes) = (Vec::new(), 0);
        for _ in 0..LOADS {
            let started = Instant::now();
            let response = browser.get(format!("{}{path}", console.url)).send().await?;
            let html = response.error_for_status()?.text().await?;
            times.push(started.elapsed());
            ensure!(html.contains(shown), "{path} does not show {shown:?}");
            kilobytes = html.len().div_ceil(1000);
        }
        let first = times[0].as_secs_f64() * 1000.0;
        let (p50, most) = (percentile_ms(&mut times, 50), percentile_ms(&mut times, 100));
        println!("{name:<18} {first:>9.1} {p50:>9.1} {most:>9.1} {kilobytes:>6}");
    }
    Ok(())
}
