//! Crash points for tests. Release builds have none.
//!
//! `REWAKE_FAULTS` holds rules such as `after:ToolCallStarted=kill` or `before:StepStarted@2=stop`, with commas
//! between them. Each fires once, the first time that the process reaches its point or the time after the `@`.
//!
//! - A point is `before:` or `after:` and a name: one of [`WRITES`], or a kind of event that a commit holds.
//! - With a session's id, as in `after:StepStarted/poison=kill`, only that session's commits reach the point.
//! - `before` is reached on every try, so again, under the session's lock, when a commit is decided again.
//!   `after` is reached once the write is durable, and not by a poll that found nothing.
//! - `kill` sends the process SIGKILL, `stop` freezes it until SIGCONT, and `panic` ends the calling task.
//! - A rule logs `crash point fired: RULE` just before it acts.

use std::sync::{
    LazyLock,
    atomic::{AtomicU64, Ordering},
};

use nix::sys::signal::{Signal, raise};
use prost::Message;
use prost_types::FileDescriptorSet;
use rewake_api::v1::Event;
use rewake_session::SessionKey;

use crate::{Error, Result};

const VARIABLE: &str = "REWAKE_FAULTS";

/// The writes that record no event. Creating and quarantining a session go by their events.
pub const WRITES: &[&str] = &["TakeExpired", "TakeWakes", "PullDue", "Renew"];

static RULES: LazyLock<Result<Vec<Rule>, String>> =
    LazyLock::new(|| parse(&std::env::var(VARIABLE).unwrap_or_default()));

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Side {
    Before,
    After,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Action {
    Kill,
    Stop,
    Panic,
}

#[derive(Debug)]
struct Rule {
    text: String,
    side: Side,
    name: String,
    session: Option<String>,
    nth: u64,
    action: Action,
    reached: AtomicU64,
}

/// The name of every kind of event in the protocol.
pub fn event_kinds() -> Vec<String> {
    let files =
        FileDescriptorSet::decode(rewake_api::DESCRIPTORS).expect("the build wrote valid descriptors");
    let messages = files.file.iter().flat_map(|file| &file.message_type);
    let fields = messages.filter(|message| message.name() == "Event").flat_map(|event| &event.field);
    let kinds = fields.filter(|field| field.oneof_index.is_some() && !field.proto3_optional());
    let capitalised = |word: &str| word[..1].to_uppercase() + &word[1..];
    kinds.map(|field| field.name().split('_').map(capitalised).collect()).collect()
}

/// Refuses a rule that could never fire, which would let a test pass with no fault.
pub(crate) fn check() -> Result<()> {
    RULES.as_ref().map(drop).map_err(|why| Error::Setup(format!("{VARIABLE}: {why}")))
}

pub(crate) fn at_write(side: Side, name: &str) {
    reach(side, |rule| rule.name == name);
}

pub(crate) fn at_commit(side: Side, key: &SessionKey, events: &[Event]) {
    // A variant's `Debug` form begins with its name, so a new kind needs no edit here.
    let kinds = || events.iter().flat_map(|event| &event.kind);
    reach(side, |rule| {
        rule.session.as_ref().is_none_or(|id| id == key.id.as_str())
            && kinds().any(|kind| format!("{kind:?}").split('(').next() == Some(&rule.name))
    });
}

fn reach(side: Side, is_here: impl Fn(&Rule) -> bool) {
    for rule in RULES.iter().flatten().filter(|rule| rule.side == side && is_here(rule)) {
        if rule.reached.fetch_add(1, Ordering::Relaxed) + 1 == rule.nth {
            tracing::error!("crash point fired: {}", rule.text);
            // `raise` aims at this thread, which so cannot run on while the signal is on its way.
            match rule.action {
                Action::Kill => raise(Signal::SIGKILL).expect("a process may signal itself"),
                Action::Stop => raise(Signal::SIGSTOP).expect("a process may signal itself"),
                Action::Panic => panic!("{VARIABLE} asked for a panic: {}", rule.text),
            }
        }
    }
}

fn parse(rules: &str) -> Result<Vec<Rule>, String> {
    let rules = rules.split(',').map(str::trim).filter(|rule| !rule.is_empty());
    rules.map(|rule| parse_rule(rule).map_err(|why| format!("in {rule:?}, {why}"))).collect()
}

fn parse_rule(text: &str) -> Result<Rule, &'static str> {
    let (point, action) = match text.split_once('=') {
        Some((point, "kill")) => (point, Action::Kill),
        Some((point, "stop")) => (point, Action::Stop),
        Some((point, "panic")) => (point, Action::Panic),
        _ => return Err("the rule must end with =kill, =stop or =panic"),
    };
    let (side, name) = match point.split_once(':') {
        Some(("before", name)) => (Side::Before, name),
        Some(("after", name)) => (Side::After, name),
        _ => return Err("the rule must begin with before: or after:"),
    };
    let (name, nth) = name.split_once('@').unwrap_or((name, "1"));
    let nth = nth.parse().ok().filter(|nth| *nth > 0).ok_or("the count after @ must be 1 or more")?;
    let (name, session) = name.split_once('/').map_or((name, None), |(name, id)| (name, Some(id.to_owned())));
    if session.is_some() && (WRITES.contains(&name) || ["Forked", "Quarantined"].contains(&name)) {
        return Err("this point cannot be narrowed to a session");
    }
    if !WRITES.contains(&name) && !event_kinds().iter().any(|kind| kind == name) {
        return Err("the name is neither a kind of event nor a write");
    }
    Ok(Rule { text: text.into(), side, name: name.into(), session, nth, action, reached: AtomicU64::new(0) })
}
