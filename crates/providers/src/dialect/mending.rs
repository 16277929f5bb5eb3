//! Finds, from a server's refusals, the dialect that it takes.

use std::{fmt, vec};

use rewake_api::v1::ErrorReason;
use sha2::{Digest, Sha256};

use super::features::{
    Dialect,
    Feature::{self, *},
};
use crate::failure::{Blame, Fault};

/// How many times one attempt may send its request.
const MAX_SENDS: usize = 8;
/// A smaller number in a refusal is a status, a position or a lower bound.
const LEAST_LIMIT: u32 = 512;

const CAP: &[&str] = &["max_tokens", "max_completion_tokens", "max_output_tokens", "output tokens"];
const TOO_HIGH: &[&str] =
    &[">", "<=", "at most", "maximum", "range", "between", "too large", "less than", "exceed", "exceeds"];
const WANTED: &[&str] = &["missing", "required", "passed back", "empty"];
const WRONG_VALUE: &[&str] = &["value", "values", "one of", "should be"];
const EFFORT: &[&str] = &["reasoning_effort", "effort", "output_config"];
const REASONING: &[&str] = &["reasoning_content"];
const OUTPUT_FORMAT: &[&str] =
    &["response_format", "json_schema", "format", "output_config", "schema", "grammar", "json mode"];
const TOOL_SCHEMA: &[&str] = &["input_schema", "parameters", "function_declarations", "schema", "grammar"];

/// Changes to try when a refusal has a word of each list in `named`, and none of `unless`.
struct Rule {
    named: &'static [&'static [&'static str]],
    unless: &'static [&'static str],
    changes: &'static [(Feature, bool)],
}

const fn when(named: &'static [&'static [&'static str]], changes: &'static [(Feature, bool)]) -> Rule {
    Rule { named, unless: &[], changes }
}

/// The likelier cause comes first. A rule that would not change the request is passed over.
const RULES: &[Rule] = &[
    when(&[&["stream_options", "include_usage"]], &[(StreamOptions, false)]),
    Rule { unless: TOO_HIGH, ..when(&[&["max_tokens"]], &[(CompletionCap, true)]) },
    Rule { unless: TOO_HIGH, ..when(&[&["max_completion_tokens"]], &[(CompletionCap, false)]) },
    when(&[&["top_p"]], &[(TopP, false)]),
    when(&[&["temperature"]], &[(Temperature, false)]),
    when(&[&["display"]], &[(ThinkingDisplay, false)]),
    when(&[&["budget_tokens", "thinking.type.enabled"]], &[(Budget, false)]),
    when(&[&["adaptive"]], &[(AdaptiveThinking, false)]),
    when(&[&["reasoning_effort"], &["tools"], &["none"]], &[(ToolsWithoutReasoning, true)]),
    when(&[&["reasoning_effort"]], &[(ToolsWithoutReasoning, false)]),
    when(&[&["thinking"], &["passed back"]], &[(BoundThinking, false)]),
    when(
        &[&["include", "reasoning.encrypted_content", "encrypted content is not supported"]],
        &[(Include, false)],
    ),
    when(&[&["reasoning_text", "reasoning_content"], WANTED], &[(PlainReasoning, true)]),
    when(&[&["reasoning_text"]], &[(PlainReasoning, false)]),
    when(&[REASONING, WANTED], &[(ReasoningNowhere, false), (ReasoningEverywhere, true)]),
    when(
        &[REASONING, WANTED],
        &[(ReasoningNowhere, false), (ReasoningEverywhere, true), (ReasoningFilled, true)],
    ),
    when(&[REASONING], &[(ReasoningNowhere, true)]),
    when(&[REASONING], &[(ReasoningNowhere, false), (ReasoningEverywhere, true), (ReasoningFilled, true)]),
    when(&[&["thought_signature", "thought signature", "thoughtsignature"]], &[(SignaturePlaceholder, true)]),
    when(&[&["extra_content", "thought_signature"]], &[(SignaturePlaceholder, false)]),
    when(&[&["document_url", "file_id"]], &[(DocumentUrls, true)]),
    when(&[&["document_url"]], &[(DocumentUrls, false)]),
    when(&[&["prompt_cache_key"]], &[(CacheKey, false)]),
    when(&[&["cache_control"]], &[(CacheMarks, false)]),
    when(&[&["system", "developer", "role", "roles"]], &[(SystemMessages, false)]),
    when(&[&["content", "text"], &["empty", "blank", "at least 1"]], &[(NullContent, true)]),
    when(
        &[&["content"], &["null", "none", "nonetype", "nil", "string", "required"]],
        &[(NullContent, false)],
    ),
    when(&[&["name"], WANTED], &[(NamedResults, true)]),
    when(&[&["name"]], &[(NamedResults, false)]),
    when(&[OUTPUT_FORMAT], &[(OutputFormat, false)]),
    when(&[TOOL_SCHEMA], &[(PlainSchemas, true)]),
    when(&[&["reasoning"]], &[(Budget, false)]),
    // A misspelt effort is the operator's to mend.
    Rule { unless: WRONG_VALUE, ..when(&[EFFORT], &[(Effort, false)]) },
];

/// The features that can change, some more than once.
fn features() -> impl Iterator<Item = Feature> {
    RULES.iter().flat_map(|rule| rule.changes).map(|(feature, _)| *feature).chain([RoomyCap, UnaskedThinking])
}

impl Dialect {
    /// For the log: what this dialect has and lacks, against an earlier one.
    pub fn changes_from(self, earlier: Self) -> impl fmt::Debug {
        let changed = features().filter(|feature| self.has(*feature) != earlier.has(*feature));
        let mut changes: Vec<_> =
            changed.map(|feature| format!("{feature:?}={}", self.has(feature))).collect();
        let cap = self.most_output.filter(|_| self.most_output != earlier.most_output);
        changes.extend(cap.map(|cap| format!("MostOutput={cap}")));
        changes.sort();
        changes.dedup();
        changes
    }
}

/// The requests of one attempt that were refused, and what is left to try.
#[derive(Default)]
pub(crate) struct Negotiation {
    refused: Vec<([u8; 32], Fault)>,
    untried: vec::IntoIter<Dialect>,
}

impl Negotiation {
    /// Takes the fault of the request `body`, in `dialect` and with `cap`. Gives another dialect with its
    /// request, or the fault to report.
    pub fn next(
        &mut self,
        (dialect, body, cap): (Dialect, &[u8], Option<u32>),
        fault: Fault,
        encode: impl Fn(Dialect) -> Result<Vec<u8>, Fault>,
    ) -> Result<(Dialect, Vec<u8>), Fault> {
        if !matches!(fault.reason, ErrorReason::ModelRejected | ErrorReason::ModelContextOverflow) {
            return Err(fault);
        }
        // The same words again show that the last change was not the one, so it is not built on.
        if self.refused.last().is_none_or(|(_, last)| last.detail != fault.detail) {
            self.untried = candidates(dialect, cap, &fault).into_iter();
        }
        self.refused.push((Sha256::digest(body).into(), fault));
        let mut telling = self.refused.len() - 1;
        while self.refused.len() < MAX_SENDS
            && let Some(candidate) = self.untried.next()
        {
            let body = encode(candidate)?;
            let digest: [u8; 32] = Sha256::digest(&body).into();
            match self.refused.iter().position(|(refused, _)| *refused == digest) {
                // A refusal that asks for an earlier request is about our change. That request's has the cause.
                Some(earlier) => telling = telling.min(earlier),
                None => return Ok((candidate, body)),
            }
        }
        Err(self.refused.swap_remove(telling).1)
    }
}

fn candidates(dialect: Dialect, cap: Option<u32>, fault: &Fault) -> Vec<Dialect> {
    let words = fault.detail.to_lowercase();
    let has = |list: &[&str]| list.iter().any(|word| has_word(&words, word));
    let mut found = Vec::new();
    let is_overflow = fault.reason == ErrorReason::ModelContextOverflow;
    let of_context = is_overflow || has(&["context", "input", "prompt"]) && !has(&["input should"]);
    if let Some(cap) = cap.filter(|_| has(CAP) && has(TOO_HIGH) && !of_context) {
        let limit = numbers(&words).filter(|number| (LEAST_LIMIT..cap).contains(number)).max();
        found.extend(limit.map(|limit| Dialect { most_output: Some(limit), ..dialect }));
    }
    if has(CAP) || numbers(&words).any(|number| Some(number) == cap) {
        found.push(dialect.with(RoomyCap, false));
    }
    if !is_overflow {
        let rules = RULES.iter().filter(|rule| rule.named.iter().all(|list| has(list)) && !has(rule.unless));
        found.extend(
            rules.map(|rule| rule.changes.iter().fold(dialect, |it, (feature, on)| it.with(*feature, *on))),
        );
        // Servers refuse a schema in words of every kind, and the answer is validated without their help.
        if fault.blame == Blame::Unclear {
            found.push(dialect.with(OutputFormat, false));
        }
    }
    found.retain(|candidate| *candidate != dialect);
    found
}

/// Whether `word` is in `text`, and not as a piece of a longer name.
fn has_word(text: &str, word: &str) -> bool {
    let in_name = |letter: char| letter.is_ascii_alphanumeric() || letter == '_';
    text.match_indices(word).any(|(start, _)| {
        !text[..start].ends_with(in_name) && !text[start + word.len()..].starts_with(in_name)
    })
}

fn numbers(text: &str) -> impl Iterator<Item = u32> {
    let words =
        text.split(|letter: char| !letter.is_ascii_alphanumeric() && !matches!(letter, ',' | '-' | '_'));
    words.filter_map(|word| word.replace(',', "").parse().ok())
}
