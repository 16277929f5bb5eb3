//! What the feed's reader received against the logs.

use std::{
    collections::{BTreeMap, HashSet},
    slice,
};

use rewake_api::v1::{Event, Notice, NoticeKind, Outcome, RequestState, event::Kind};

use super::{Evidence, Findings, Rule, kinds};

/// What a notice and the event that caused it must agree on.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Gist<'a> {
    seq: i64,
    news: News<'a>,
}

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
enum News<'a> {
    InputEnded(&'a str, Outcome),
    InputDisarmed(&'a str),
    TurnEnded(Outcome),
    RequestOpened(&'a str),
    RequestClosed(&'a str, RequestState),
    Quarantined,
}

pub(super) fn check(evidence: &Evidence, findings: &mut Findings) {
    let (mut cursors, mut last_seqs) = (HashSet::new(), BTreeMap::new());
    // How often each is in its session's log, and how often in the feed.
    let mut counts = BTreeMap::<(&str, Gist), (usize, usize)>::new();
    for (session, log) in &evidence.logs {
        due(log).into_iter().for_each(|gist| counts.entry((session, gist)).or_default().0 += 1);
    }
    for notice in &evidence.notices {
        if !cursors.insert(&notice.cursor) {
            findings.object(Rule::OneNotice, format!("{notice:?} has a cursor that came before"));
        }
        if notice.seq > 0
            && let Some(last) = last_seqs.insert(&notice.session_id, notice.seq)
            && last > notice.seq
        {
            findings.object(Rule::NoticesInOrder, format!("{notice:?} came after that of event {last}"));
        }
        if let Some(news) = news_of(notice) {
            counts.entry((&notice.session_id, Gist { seq: notice.seq, news })).or_default().1 += 1;
        }
    }
    for ((session, gist), (logged, read)) in counts.iter().filter(|(_, (logged, read))| logged != read) {
        findings
            .object(Rule::OneNotice, format!("{session} has {gist:?} {logged} times, with {read} notices"));
    }
}

fn due(log: &[Event]) -> Vec<Gist<'_>> {
    let (mut gists, mut with_workers) = (Vec::new(), HashSet::new());
    for (seq, kind) in kinds(log) {
        let mut add = |news| gists.push(Gist { seq, news });
        match kind {
            Kind::TurnEnded(it) if told_of(&it.input_ids).next().is_none() => {
                add(News::TurnEnded(it.outcome()))
            }
            Kind::TurnEnded(it) => {
                told_of(&it.input_ids).for_each(|id| add(News::InputEnded(id, it.outcome())))
            }
            Kind::InputCancelled(it) => told_of(slice::from_ref(&it.input_id))
                .for_each(|id| add(News::InputEnded(id, Outcome::Cancelled))),
            Kind::InterruptRequested(it) => {
                told_of(&it.input_ids).for_each(|id| add(News::InputDisarmed(id)))
            }
            Kind::RequestOpened(it) if !it.pool.is_empty() => _ = with_workers.insert(&it.request_id),
            Kind::RequestClosed(it) if with_workers.contains(&it.request_id) => {}
            Kind::RequestOpened(it) => add(News::RequestOpened(&it.request_id)),
            Kind::RequestClosed(it) => add(News::RequestClosed(&it.request_id, it.state())),
            Kind::Quarantined(_) => add(News::Quarantined),
            _ => {}
        }
    }
    gists
}

/// An input with which Recovery continues a turn leaves no notice.
fn told_of(input_ids: &[String]) -> impl Iterator<Item = &str> {
    input_ids.iter().map(String::as_str).filter(|id| !id.starts_with("msg_recovery_"))
}

fn news_of(notice: &Notice) -> Option<News<'_>> {
    Some(match notice.kind() {
        NoticeKind::InputEnded => News::InputEnded(&notice.input_id, notice.outcome()),
        NoticeKind::InputDisarmed => News::InputDisarmed(&notice.input_id),
        NoticeKind::TurnEnded => News::TurnEnded(notice.outcome()),
        NoticeKind::RequestOpened => News::RequestOpened(&notice.request_id),
        NoticeKind::RequestClosed => News::RequestClosed(&notice.request_id, notice.request_state()),
        NoticeKind::SessionQuarantined => News::Quarantined,
        _ => return None,
    })
}
