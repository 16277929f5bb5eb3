//! The clients' replies against the log.

use std::collections::{HashMap, HashSet};

use rewake_api::v1::{Event, RequestState, event::Kind, reply};

use super::{Findings, Rule, kinds, tools};
use crate::chaos::{journal::Account, script};

pub(super) fn check(account: &Account, log: &[Event], findings: &mut Findings) {
    let calls = tools::calls(log);
    let is_free = |id: &String| {
        calls.iter().any(|it| {
            it.call.id == *id && [script::EFFECT_TOOL, script::IDEMPOTENT_TOOL].contains(&&*it.call.name)
        })
    };
    let (mut open, mut ended, mut approved) = (HashMap::new(), HashSet::new(), HashSet::new());
    let mut with_workers = HashSet::new();
    for (seq, kind) in kinds(log) {
        match kind {
            Kind::RequestOpened(it) if !it.pool.is_empty() => _ = with_workers.insert(&it.request_id),
            // What came of its call is checked against the workers' ledger.
            Kind::RequestClosed(it) if with_workers.remove(&it.request_id) => {}
            Kind::RequestOpened(it) => _ = open.insert(&it.request_id, &it.call_id),
            Kind::RequestClosed(it) => {
                let (call, due) = (open.remove(&it.request_id), due_state(account, &it.request_id));
                if call.is_none() || !ended.insert(&it.request_id) || it.state() != due {
                    findings.object(
                        Rule::RequestEndsOnce,
                        format!("event {seq} is {it:?}, and {due:?} was due once"),
                    );
                }
                approved.extend(call.filter(|_| due == RequestState::Approved));
            }
            Kind::ToolCallStarted(it) if !is_free(&it.call_id) && !approved.contains(&it.call_id) => {
                findings.object(
                    Rule::ApprovedFirst,
                    format!("event {seq} starts {} with no approval", it.call_id),
                );
            }
            _ => {}
        }
    }
    let replied = account.replies.iter().map(|sent| &sent.request_id);
    for id in open.into_keys().chain(with_workers).chain(replied).filter(|id| !ended.contains(id)) {
        findings.object(Rule::RequestEndsOnce, format!("{id} never ended"));
    }
}

/// How a request ended, going by what its client was told.
fn due_state(account: &Account, request_id: &str) -> RequestState {
    let accepted = account.replies.iter().find(|sent| sent.request_id == request_id && sent.accepted);
    match accepted.and_then(|sent| sent.reply.kind.as_ref()) {
        Some(reply::Kind::Approve(_)) => RequestState::Approved,
        Some(reply::Kind::Decline(_)) => RequestState::Declined,
        Some(_) => RequestState::Answered,
        None => RequestState::Cancelled,
    }
}
