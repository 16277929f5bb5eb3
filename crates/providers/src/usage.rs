//! Adds up what a stream reports of its tokens. Gateways mix the formats' names, so all are read everywhere.

use rewake_api::v1;
use serde_json::{Value, value::RawValue};

/// The counts so far. Reports are cumulative, and may be partial.
#[derive(Default)]
pub(crate) struct Tally {
    /// Includes what was cached.
    prompt: Count,
    /// Includes what was cached, unless the cache is counted under Anthropic's names.
    input: Count,
    output: Count,
    total: Count,
    reasoning: Count,
    read_within: Count,
    written_within: Count,
    read_beside: Count,
    written_beside: Count,
}

#[derive(Clone, Copy, Default)]
struct Count(Option<i64>);

impl Count {
    /// Takes the first of the fields that counts anything. A zero does not replace a count.
    fn update(&mut self, report: &Value, paths: &str) {
        let field = |path: &str| path.split('.').fold(report, |value, key| &value[key]);
        let counts = paths.split_whitespace().filter_map(|path| Self::number(field(path)));
        self.0 = counts.map(|count| Self(Some(count))).fold(Self(None), Self::or).or(*self).0;
    }

    fn number(value: &Value) -> Option<i64> {
        let number = value.as_f64().or_else(|| value.as_str()?.parse().ok())?;
        (0.0..=f64::from(u32::MAX)).contains(&number).then_some(number as i64)
    }

    fn or(self, other: Self) -> Self {
        if self.get() > 0 { self } else { Self(other.0.or(self.0)) }
    }

    fn get(self) -> i64 {
        self.0.unwrap_or(0)
    }
}

impl Tally {
    /// Takes in a report. It is parsed apart from its chunk, so that odd counts do not cost the completion.
    pub fn add(&mut self, report: &RawValue) {
        let report: Value = serde_json::from_str(report.get()).unwrap_or_default();
        let cached = self.read_beside.get() + self.written_beside.get();
        for (count, paths) in [
            (
                &mut self.prompt,
                "prompt_tokens promptTokens promptTokenCount prompt_token_count prompt_eval_count",
            ),
            (&mut self.input, "input_tokens inputTokens inputTokenCount tokens.input_tokens prompt_n"),
            (
                &mut self.output,
                "completion_tokens output_tokens completionTokens outputTokens outputTokenCount \
                 candidatesTokenCount candidates_token_count tokens.output_tokens eval_count predicted_n",
            ),
            (&mut self.total, "total_tokens totalTokens totalTokenCount total_token_count"),
            (
                &mut self.reasoning,
                "completion_tokens_details.reasoning_tokens output_tokens_details.reasoning_tokens \
                 output_tokens_details.thinking_tokens reasoning_tokens reasoningTokens thoughtsTokenCount \
                 thoughts_token_count",
            ),
            (
                &mut self.read_within,
                "prompt_tokens_details.cached_tokens input_tokens_details.cached_tokens prompt_cache_hit_tokens \
                 cached_tokens num_cached_tokens cachedContentTokenCount cached_content_token_count",
            ),
            (
                &mut self.written_within,
                "prompt_tokens_details.cache_write_tokens input_tokens_details.cache_write_tokens \
                 prompt_tokens_details.cache_creation_input_tokens prompt_tokens_details.cache_creation_tokens",
            ),
            (
                &mut self.read_beside,
                "cache_read_input_tokens cacheReadInputTokens cacheReadInputTokenCount cache_n",
            ),
            (
                &mut self.written_beside,
                "cache_creation_input_tokens cacheWriteInputTokens cacheWriteInputTokenCount",
            ),
        ] {
            count.update(&report, paths);
        }
        // This zero is meant: the input that was announced turned out to be cached.
        if report["input_tokens"] == 0 && self.read_beside.get() + self.written_beside.get() > cached {
            self.input = Count(Some(0));
        }
    }

    /// The input includes what was cached, and the output includes reasoning.
    pub fn usage(&self) -> Option<v1::Usage> {
        let (read, written) =
            (self.read_within.or(self.read_beside), self.written_within.or(self.written_beside));
        let (cached, total) = (read.get() + written.get(), self.total.get());
        let (mut input, mut output, mut reasoning) =
            (self.prompt.or(self.input), self.output, self.reasoning);

        let named_apart = self.prompt.get() == 0 && self.read_within.get() + self.written_within.get() == 0;
        let counted_apart = match total - input.get() - output.get() {
            0 if total > 0 && !named_apart => false,
            rest => named_apart || read.get() > input.get() || (rest == cached && rest != reasoning.get()),
        };
        if counted_apart {
            input.0 = input.0.map(|fresh| fresh + cached);
        }
        // Gemini and xAI count reasoning beside the output, which shows in the total.
        let rest = total - input.get() - output.get();
        if rest > 0 && input.get() > 0 {
            reasoning = reasoning.or(Count(output.0.filter(|output| *output > 0).map(|_| rest)));
            output = Count(Some(output.get() + rest));
        } else if rest > 0 && output.get() > 0 {
            input = Count(Some(rest));
        } else if total == 0 && reasoning.get() > output.get() {
            output = Count(Some(output.get() + reasoning.get()));
        }
        let usage = v1::Usage {
            input_tokens: input.0,
            output_tokens: output.0,
            cache_read_tokens: read.0,
            cache_write_tokens: written.0,
            reasoning_tokens: reasoning.0,
        };
        (usage != v1::Usage::default()).then_some(usage)
    }
}

/// The reported usage, with a server's own measurements where it counts nothing.
pub(crate) fn combine(reported: &Tally, measured: &Tally) -> Option<v1::Usage> {
    let (reported, Some(measured)) = (reported.usage(), measured.usage()) else { return reported.usage() };
    let reported = reported.unwrap_or_default();
    let either = |one, other| Count(one).or(Count(other)).0;
    Some(v1::Usage {
        input_tokens: either(reported.input_tokens, measured.input_tokens),
        output_tokens: either(reported.output_tokens, measured.output_tokens),
        cache_read_tokens: either(reported.cache_read_tokens, measured.cache_read_tokens),
        cache_write_tokens: either(reported.cache_write_tokens, measured.cache_write_tokens),
        reasoning_tokens: reported.reasoning_tokens,
    })
}
