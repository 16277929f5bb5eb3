//! The model's ledger against the log. The model itself refuses a history that is not well-formed.

use std::collections::{HashMap, HashSet};

use rewake_api::v1::{Event, SummaryMessage, ToolResult, event::Kind, part};
use rewake_scripted_model::ModelRequest;

use super::{Evidence, Findings, Rule, budgets, kinds, tools};
use crate::chaos::script;

/// What the model is to be told in one step.
struct History<'a> {
    summary: Option<&'a str>,
    user_texts: Vec<&'a str>,
    replies: Vec<&'a str>,
    results: Vec<&'a ToolResult>,
}

impl<'a> History<'a> {
    /// It reads back no further than the last summary does, since a schedule's session grows with the run.
    fn of(log: &'a [Event], prompts: &HashMap<&str, &'a str>) -> Self {
        let summary = log.iter().rev().find_map(|event| summary_of(event.kind.as_ref()?));
        let first_kept = summary.map_or(0, |summary| summary.first_kept_seq);
        let kept_requests = summary.map_or(&[][..], |summary| &summary.kept_prompt_seqs);
        let kept = &log[log.partition_point(|event| event.seq < first_kept)..];
        let results = tools::calls(kept).into_iter().flat_map(|call| call.results).collect();
        let summary = summary.map(|summary| summary.text.as_str());
        let mut history = Self { summary, user_texts: Vec::new(), replies: Vec::new(), results };
        let oldest = kept_requests.iter().copied().fold(first_kept, i64::min);
        for (seq, kind) in kinds(&log[log.partition_point(|event| event.seq < oldest)..]) {
            match kind {
                _ if seq < first_kept && !kept_requests.contains(&seq) => {}
                Kind::InputPromoted(it) => history.user_texts.extend(prompts.get(it.input_id.as_str())),
                _ => history.replies.extend(completion_text(kind)),
            }
        }
        history
    }

    fn is_told_in(&self, request: &ModelRequest) -> bool {
        let told = request.tool_results();
        let agrees = |(result, told): (&&ToolResult, &&str)| match &result.error {
            Some(error) => {
                told.starts_with(&error.message) && told.contains("unknown") == result.outcome_unknown
            }
            None => *told == result.output,
        };
        let mut user_texts = request.user_texts().into_iter().filter(|text| !script::is_note(text));
        self.summary.is_none_or(|summary| user_texts.next().is_some_and(|first| first.ends_with(summary)))
            && user_texts.eq(self.user_texts.iter().copied())
            && request
                .assistant_turns()
                .iter()
                .map(|turn| turn.text.as_str())
                .eq(self.replies.iter().copied())
            && told.len() == self.results.len()
            && self.results.iter().zip(&told).all(agrees)
    }
}

fn summary_of(kind: &Kind) -> Option<&SummaryMessage> {
    let Kind::CompactionEnded(ended) = kind else { return None };
    ended.summary.as_ref()
}

fn completion_text(kind: &Kind) -> Option<&str> {
    let Kind::PartFinished(finished) = kind else { return None };
    let part::Kind::Text(text) = finished.part.as_ref()?.kind.as_ref()? else { return None };
    Some(text)
}

/// What the model knows the session as.
fn name_of(log: &[Event]) -> Option<&str> {
    kinds(log).find_map(|(_, kind)| match kind {
        Kind::InputAdmitted(it) => script::session_in(&it.prompt.as_ref()?.text),
        _ => None,
    })
}

pub(super) fn check_for_strays(evidence: &Evidence, findings: &mut Findings) {
    let known: HashSet<_> = evidence.logs.values().filter_map(|log| name_of(log)).collect();
    for session in evidence.requests.keys().filter(|session| !known.contains(session.as_str())) {
        findings
            .object(Rule::ValidHistory, format!("the model was asked about {session:?}, which has no log"));
    }
}

pub(super) fn check(evidence: &Evidence, log: &[Event], findings: &mut Findings) {
    let requests = name_of(log).and_then(|name| evidence.requests.get(name)).map_or(&[][..], Vec::as_slice);
    let (mut steps, mut attempts, mut recorded) = (Vec::new(), 0, HashSet::new());
    let by_index: HashMap<_, _> = requests.iter().map(|request| (Some(request.index), request)).collect();
    let mut prompts = HashMap::new();
    for (position, event) in log.iter().enumerate() {
        match &event.kind {
            Some(Kind::InputAdmitted(it)) => {
                prompts.extend(it.prompt.iter().map(|prompt| (it.input_id.as_str(), prompt.text.as_str())));
            }
            Some(Kind::StepStarted(_)) => {
                steps.push(History::of(&log[..position], &prompts));
                attempts += 1;
            }
            Some(Kind::StepRetried(_) | Kind::CompactionStarted(_)) => attempts += 1,
            Some(kind) if let Some(summary) = summary_of(kind) => {
                let mut asked = requests.iter().filter(|request| script::is_summary(request));
                let request = asked.find(|request| script::summary_text(request) == summary.text);
                if !request.is_some_and(|request| recorded.insert(Some(request.index))) {
                    findings
                        .object(Rule::ValidHistory, format!("the model did not write {summary:?} for it"));
                }
            }
            Some(kind) if let Some(text) = completion_text(kind) => {
                let request = by_index.get(&script::request_of(text));
                let fits = request.zip(steps.last()).is_some_and(|(request, step)| step.is_told_in(request));
                if !fits || !recorded.insert(script::request_of(text)) {
                    let detail = format!("event {} holds {text:?}, which answers another step", event.seq);
                    findings.object(Rule::ReplyBelongsToItsStep, detail);
                }
            }
            _ => {}
        }
    }
    if requests.len() > attempts {
        findings.object(Rule::ValidHistory, format!("{} requests for {attempts} attempts", requests.len()));
    }
    let counted = budgets::requests(log).count();
    if requests.len() > counted {
        findings.object(
            Rule::CountedOnce,
            format!("the model got {} requests, and {counted} count", requests.len()),
        );
    }
    // A recorded reply has been compared with its own step.
    let for_steps = requests
        .iter()
        .filter(|request| !script::is_summary(request) && !recorded.contains(&Some(request.index)));
    for request in for_steps.filter(|request| !steps.iter().any(|step| step.is_told_in(request))) {
        findings.object(Rule::ValidHistory, format!("no step has the history {:?}", request.turns));
    }
}
