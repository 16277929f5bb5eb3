//! The tool server's ledger and the workers' against the log.

use std::collections::{HashMap, HashSet};

use rewake_api::v1::{Event, ToolCall, ToolResult, event::Kind, part};

use super::{Evidence, Findings, Rule, kinds};
use crate::chaos::script;

/// What the log says of one call.
pub(super) struct Call<'a> {
    pub call: &'a ToolCall,
    /// How often a runner started it, or a worker claimed it.
    starts: usize,
    pub results: Vec<&'a ToolResult>,
}

/// The calls in the order in which the model made them.
pub(super) fn calls(log: &[Event]) -> Vec<Call<'_>> {
    let (mut calls, mut requests) = (Vec::<Call>::new(), HashMap::new());
    for (_, kind) in kinds(log) {
        match kind {
            Kind::PartFinished(it) => {
                if let Some(part::Kind::ToolCall(call)) = it.part.as_ref().and_then(|part| part.kind.as_ref())
                {
                    calls.push(Call { call, starts: 0, results: Vec::new() });
                }
            }
            Kind::ToolCallStarted(it) => {
                calls.iter_mut().filter(|call| call.call.id == it.call_id).for_each(|call| call.starts += 1);
            }
            Kind::RequestOpened(it) => _ = requests.insert(&it.request_id, &it.call_id),
            Kind::CallClaimed(it) => {
                let claimed =
                    calls.iter_mut().filter(|call| Some(&&call.call.id) == requests.get(&it.request_id));
                claimed.for_each(|call| call.starts += 1);
            }
            Kind::ToolCallFinished(it) => {
                let finished = calls.iter_mut().filter(|call| call.call.id == it.call_id);
                finished.for_each(|call| call.results.extend(&it.result));
            }
            _ => {}
        }
    }
    calls
}

/// The model never repeats its arguments, so a call is recognised even under another key.
pub(super) fn check_for_strays(evidence: &Evidence, findings: &mut Findings) {
    let logged: HashSet<_> =
        evidence.logs.values().flat_map(|log| calls(log)).map(|it| &it.call.id).collect();
    for id in evidence.runs.keys().filter(|id| !logged.contains(id)) {
        findings.object(Rule::CallSentOnce, format!("a worker ran {id}, which is in no log"));
    }
    let mut seen = HashSet::new();
    for (key, deliveries) in &evidence.deliveries {
        if !logged.contains(key) {
            findings.object(Rule::CallSentOnce, format!("{key:?} was sent, and is in no log"));
        }
        if !seen.insert(&deliveries[0].body[..]) {
            findings.object(Rule::CallSentOnce, format!("{key:?} was sent under another key too"));
        }
    }
}

pub(super) fn check(evidence: &Evidence, log: &[Event], findings: &mut Findings) {
    for Call { call, starts, results } in calls(log) {
        let (id, sent) = (&call.id, evidence.deliveries.get(&call.id).map_or(&[][..], Vec::as_slice));
        let by_workers = evidence.runs.get(id).into_iter().flatten().copied();
        let ran: Vec<usize> = sent.iter().map(|sent| sent.index).chain(by_workers).collect();
        let is_idempotent = [script::IDEMPOTENT_TOOL, script::IDEMPOTENT_POOL_TOOL].contains(&&*call.name);
        if ran.len() > starts || (starts > 1 && !is_idempotent) {
            let detail = format!("{id} to {} was started {starts} and sent {} times", call.name, ran.len());
            findings.object(Rule::CallSentOnce, detail);
        }
        if sent.iter().any(|sent| sent.tool != call.name || sent.body != call.arguments.as_bytes()) {
            findings.object(Rule::CallSentOnce, format!("{id} was not sent as it was recorded"));
        }
        let is_true = match results[..] {
            [result] if result.error.is_some() => result.outcome_unknown || ran.is_empty(),
            // It is compared with the child's log.
            [_] if call.delegation.is_some() => true,
            [result] if call.name == script::CLIENT_TOOL => result.output == script::client_output(id),
            [result] => ran.iter().any(|place| result.output == script::tool_output(*place)),
            _ => false,
        };
        if !is_true {
            let detail = format!("{id} to {} was sent {} times, with {results:?}", call.name, ran.len());
            findings.object(Rule::TrueCallResult, detail);
        }
    }
}
