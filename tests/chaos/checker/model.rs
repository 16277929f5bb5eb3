//! The model's ledger against the log. The model itself refuses a history that is not well-formed.

use std::collections::{HashMap, HashSet};

use rewake_api::v1::{Event, ToolResult, event::Kind, part};
use rewake_scripted::ModelRequest;

use super::{Evidence, Findings, Rule, kinds, tools};
use crate::chaos::script;

/// What the model is to be told in one step.
struct History<'a> {
    user_texts: Vec<&'a str>,
    replies: Vec<&'a str>,
    results: Vec<&'a ToolResult>,
}

impl<'a> History<'a> {
    fn of(log: &'a [Event]) -> Self {
        let results = tools::calls(log).into_iter().flat_map(|call| call.results).collect();
        let mut history = Self { user_texts: Vec::new(), replies: Vec::new(), results };
        let mut prompts = HashMap::new();
        for (_, kind) in kinds(log) {
            match kind {
                Kind::InputAdmitted(it) => {
                    prompts.extend(it.prompt.iter().map(|prompt| (&it.input_id, prompt)))
                }
                Kind::InputPromoted(it) => {
                    history.user_texts.extend(prompts.get(&it.input_id).map(|prompt| prompt.text.as_str()));
                }
                _ => history.replies.extend(reply_text(kind)),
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
        request.user_texts() == self.user_texts
            && request
                .assistant_turns()
                .iter()
                .map(|turn| turn.text.as_str())
                .eq(self.replies.iter().copied())
            && told.len() == self.results.len()
            && self.results.iter().zip(&told).all(agrees)
    }
}

fn reply_text(kind: &Kind) -> Option<&str> {
    let Kind::PartFinished(finished) = kind else { return None };
    let part::Kind::Text(text) = finished.part.as_ref()?.kind.as_ref()? else { return None };
    Some(text)
}

pub(super) fn check_for_strays(evidence: &Evidence, findings: &mut Findings) {
    for session in evidence.requests.keys().filter(|session| !evidence.logs.contains_key(*session)) {
        findings
            .object(Rule::ValidHistory, format!("the model was asked about {session:?}, which has no log"));
    }
}

pub(super) fn check(evidence: &Evidence, session: &str, log: &[Event], findings: &mut Findings) {
    let requests = evidence.requests.get(session).map_or(&[][..], Vec::as_slice);
    let (mut steps, mut attempts, mut recorded) = (Vec::new(), 0, HashSet::new());
    for (position, event) in log.iter().enumerate() {
        match &event.kind {
            Some(Kind::StepStarted(_)) => {
                steps.push(History::of(&log[..position]));
                attempts += 1;
            }
            Some(Kind::StepRetried(_)) => attempts += 1,
            Some(kind) if let Some(text) = reply_text(kind) => {
                let request = requests.iter().find(|request| Some(request.index) == script::request_of(text));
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
    for request in requests.iter().filter(|request| !steps.iter().any(|step| step.is_told_in(request))) {
        findings.object(Rule::ValidHistory, format!("no step has the history {:?}", request.turns));
    }
}
