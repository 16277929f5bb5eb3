//! Reads how a completion ended from its finish reason, stop reason or status, in any format.
//!
//! Gateways pass on the words of the provider behind them, so no format has a closed list.

use rewake_api::v1::{ErrorReason, FinishReason};

use crate::{failure::Fault, words::Words};

const CALL: &str = "tool*, function*";
const MALFORMED: &str = "malformed, invalid, unexpected, too many, fail*, error, pars*";
const FILTERED: &str = "filter*, safety, unsafe, recitation, sensitive, refus*, block*, prohibited, spii, \
    guardrail*, moderat*, policy, censor*, toxic, flagged, language, armor";
const FAILED: &str = "err, error*, fail*, abort*, cancel*, timeout, timed out, time limit, deadline, \
    insufficient, overload*, unavailable, interrupt*, exception, disconnect*, exhausted, rate limit*, \
    throttl*, quota, capacity, busy, crash*, malformed, invalid, missing, repetition, network, internal, other";
const CUT: &str = "length, max*, limit, context, truncat*, incomplete";
const PAUSED: &str = "pause*";

#[derive(Default)]
pub(crate) struct Ending {
    reason: Option<FinishReason>,
    /// Kept until the stream ends, since the usage and the provider's own error come later.
    fault: Option<Fault>,
}

impl Ending {
    /// Takes a word for the end. A later, better word does not undo a bad one.
    pub fn note(&mut self, word: &[u8]) {
        if matches!(word, b"" | b"null") {
            return;
        }
        let word = &word[..word.len().min(200)];
        let words = Words::of(&String::from_utf8_lossy(word));
        let failed = |reason| Fault::new(reason, format!("the reply ended with \"{}\"", word.escape_ascii()));
        let mut reason = FinishReason::Stop;
        if words.has(CALL) && words.has(MALFORMED) {
            self.fault = Some(failed(ErrorReason::ModelMalformedCall));
        } else if words.has(FILTERED) {
            reason = FinishReason::ContentFilter;
        } else if words.has(FAILED) {
            self.fault.get_or_insert_with(|| failed(ErrorReason::ModelUnavailable));
        } else if words.has(PAUSED) {
            reason = FinishReason::Paused;
        } else if words.has(CUT) {
            reason = FinishReason::Length;
        }
        if self.cut_short().is_none() || reason == FinishReason::ContentFilter {
            self.reason = Some(reason);
        }
    }

    pub fn has_come(&self) -> bool {
        self.reason.is_some()
    }

    /// Fails if the provider said that the completion did.
    pub fn check(&mut self) -> Result<(), Fault> {
        // A gateway says "error" beside the provider's word for its filter.
        self.fault.take().filter(|_| self.reason != Some(FinishReason::ContentFilter)).map_or(Ok(()), Err)
    }

    /// Why the completion stopped, if the model had not finished it.
    pub fn cut_short(&self) -> Option<FinishReason> {
        self.reason.filter(|reason| *reason != FinishReason::Stop)
    }

    /// Whether the model wants tools is read from the calls: Gemini says `stop` either way.
    pub fn reason(&self, has_calls: bool, refused: bool) -> FinishReason {
        match self.cut_short() {
            Some(reason) => reason,
            None if has_calls => FinishReason::ToolCalls,
            None if refused => FinishReason::ContentFilter,
            None => FinishReason::Stop,
        }
    }
}
