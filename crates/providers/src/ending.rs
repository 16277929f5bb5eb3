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
    throttl*, quota, capacity, busy, crash*, malformed, invalid, missing, repetition, network, internal, other, \
    shutdown, shut down, terminat*, kill*";
const CUT: &str = "length, max*, limit, context, truncat*, incomplete";
const PAUSED: &str = "pause*";
/// Some servers never update the status `in_progress`.
const NORMAL: &str = "stop*, eos, eot, eog, eom, end, ended, endoftext, complete*, done, finished, success*, \
    succeeded, ok, normal, natural, requires action, in progress";
/// The words that end nearly every completion, and whether each is for calls. Searching the lists above costs as much as
/// decoding forty chunks.
const USUAL: [(&str, bool); 5] =
    [("stop", false), ("end_turn", false), ("completed", false), ("tool_calls", true), ("tool_use", true)];

#[derive(Default)]
pub(crate) struct Ending {
    reason: Option<FinishReason>,
    /// Kept until the stream ends, since the usage and the provider's own error come later.
    fault: Option<Fault>,
    /// For a word that is not known. It will do to end a text, but no call runs on it.
    doubt: Option<Fault>,
    /// Whether the first word was for calls. A gateway's second may name one that it has turned into text.
    promises_calls: bool,
}

impl Ending {
    /// Takes a word for the end. A later, better word does not undo a bad one.
    pub fn note(&mut self, word: &[u8]) {
        if matches!(word, b"" | b"null") {
            return;
        }
        if let Some((_, is_for_calls)) = USUAL.iter().find(|(usual, _)| usual.as_bytes() == word) {
            self.promises_calls |= !self.has_come() && *is_for_calls;
            self.reason.get_or_insert(FinishReason::Stop);
        } else {
            self.interpret(word);
        }
    }

    fn interpret(&mut self, word: &[u8]) {
        let word = &word[..word.len().min(200)];
        let words = Words::of(&String::from_utf8_lossy(word));
        let failed = |reason| Fault::new(reason, format!("the reply ended with \"{}\"", word.escape_ascii()));
        self.promises_calls |= !self.has_come() && words.has(CALL);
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
        } else if !words.has(NORMAL) && !words.has(CALL) {
            self.doubt = Some(failed(ErrorReason::ModelStreamBroken));
        }
        if self.cut_short().is_none() || reason == FinishReason::ContentFilter {
            self.reason = Some(reason);
        }
    }

    /// Whether the word says that something failed or was stopped.
    pub fn is_bad(word: &[u8]) -> bool {
        let mut ending = Self::default();
        ending.note(word);
        ending.fault.is_some() || ending.cut_short().is_some()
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
    pub fn reason(&mut self, has_calls: bool, refused: bool) -> Result<FinishReason, Fault> {
        match self.cut_short() {
            Some(reason) => Ok(reason),
            None if has_calls => self.doubt.take().map_or(Ok(FinishReason::ToolCalls), Err),
            None if refused => Ok(FinishReason::ContentFilter),
            None if self.promises_calls => Err(Fault::new(
                ErrorReason::ModelMalformedCall,
                "the reply ended for a tool call, but has none",
            )),
            None => Ok(FinishReason::Stop),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_usual_word_means_what_the_lists_say_of_it() {
        for (earlier, (word, _)) in
            ["", "stop", "length"].into_iter().flat_map(|earlier| USUAL.map(|it| (earlier, it)))
        {
            let [known, searched] = [Ending::note, Ending::interpret].map(|take| {
                let mut ending = Ending::default();
                ending.note(earlier.as_bytes());
                take(&mut ending, word.as_bytes());
                (ending.reason, ending.promises_calls, ending.fault.is_some(), ending.doubt.is_some())
            });
            assert_eq!(known, searched, "{word} after {earlier:?}");
        }
    }
}
