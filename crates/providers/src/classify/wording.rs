//! Reads from a refusal's words what it complains of.
//!
//! Each provider has sentences of its own, so this goes by groups of words: what is named, and what is said
//! of it. `Words::find` explains the lists.

use crate::{failure::Blame, words::Words};

const QUOTA: &str = "insufficient quota, credit balance exhausted, credit balance is too low, spend limit*, \
    spending limit*, api usage limit*, organization usage limit exceeded, billing error, billing hard limit, \
    insufficient balance, insufficient credit*, budget exceeded, budget has been exceeded, arrearage";
const RATE_LIMIT: &str = "rate limit*, ratelimit*, slow down, resource exhausted, throttl*, too many requests, \
    per min*, per second, per hour, per day, tpm, tpd, please wait";
const BAD_KEY: &str = "invalid api key, authentication error, permission error, api key not valid";
const REJECTION: &str = "invalid request, invalid argument, invalid parameter, bad request, badrequest*, \
    not found, invalid image, image parse error, policy";

const OVERFLOW_CODE: &str = "context length exceeded, context window exceeded, exceed context size, \
    context overflow, prompt too long, prompt is too long, input too long, input is too long, max prompt tokens exceeded";
const TOO_MUCH: &str = "too long, too large, too big, too many, too much, exceed*, overflow*, longer than, \
    larger than, greater than, more than, less than, fewer than, at most, maximum, max, limit*, reduce, shorten, \
    over the, beyond, not fit, t fit, only, is full, out of, range of, must be, must have, 超*, 过 长";
/// The part of `TOO_MUCH` that says so with no number or unit beside it.
const TOO_LONG: &str = "too long, too large, too big, too many, too much, exceed*, overflow*, longer than, \
    larger than, reduce, shorten, not fit, t fit, range of input length, input length, prompt length, 超*, 过 长";
const WINDOW: &str = "tokens, token count, token limit, token length, context length, context window, \
    context size, context limit, available context, model context, model s context, n ctx, model len*, \
    sequence length, prompt length, 上 下 文";
const PROMPT: &str =
    "prompt, prompts, input, inputs, message, messages, conversation, history, context, 输 入";
const OUTPUT_CAP: &str = "max tokens, max completion tokens, max output tokens, max new tokens, output tokens, \
    completion tokens, output token, budget tokens";
const BESIDE_THE_CAP: &str = "prompt, input, inputs, messages, conversation, history";
const BYTES: &str = "request too large, request is too large, request entity, payload, request body, body size, \
    request size, content too large, bytes, mb, mib";
/// Small fields, which can be too long in a short conversation.
const FIELD: &str = "name, id, description, key, metadata, field, stop, header*, url, cache control, signature, \
    encrypted content, tool calls, tools";

const FILE: &str = "image, images, pdf, pdfs, file, files, document, documents, media, attachment*, pages, \
    vision, multimodal, multi modal, mime*, pixels, 图 片, 文 件";
/// Local servers say these with a 500, though no retry can help.
const UNUSABLE_FILE: &str = "image input is not supported, does not support image*, unsupported content part type, \
    unsupported content type, missing data required for image input, is not a multimodal model, \
    failed to load image, failed to decode image, cannot identify image, unable to process input image";
const REASONING: &str = "thought signature*, thinking signature*, reasoning signature*, encrypted content, \
    encrypted reasoning, reasoning item*, type reasoning, thinking block*, redacted thinking, reasoning details, \
    reasoning content, id rs, item rs";
const TOOL_DEFINITION: &str =
    "schema, function declaration*, tool choice, tools, tool definition*, function calling";
const MISSING: &str = "not found, not exist, no such, unknown model, invalid model, not a valid model, \
    unsupported model, decommissioned, deprecated, retired, not available, not loaded";
const PARAMETER: &str = "unknown parameter*, unsupported parameter*, unsupported value, unrecognized, \
    unknown field, unknown name, extra inputs, extra forbidden, temperature, top p, top k, stream options, \
    response format, reasoning effort, output config, thinking type, prompt cache key, tool use is not supported";

const FILTER_CODE: &str = "content filter, content filtered, content policy*, data inspection failed, \
    sensitive words detected, prohibited content, prompt blocked, moderation blocked, cyber policy, 1301";
const FILTERED: &str = "invalid prompt, content filter*, content management policy, content policy, \
    usage polic*, usage guidelines, policy violation, moderation, flagged, content exists risk, high risk, \
    inappropriate, prohibited, unsafe, sensitive content, sensitive word*, sensitive information, new sensitive, \
    guardrail*, safety system, safety reasons, safety filter*, safety check*, safety polic*, content safety, \
    block reason, 敏 感, 不 安 全, 违 规";

const MALFORMED_CALL: &str = "tool use failed, failed to call a function, malformed function call, \
    malformed tool call, tool call validation failed, output parse failed, error parsing tool call*, \
    failed to parse tool call*, failed to parse input at pos, invalid diff, xml syntax error";
const CALL: &str = "tool call*, function call*, tool use, toolcall*";
const UNREADABLE: &str = "pars*, malformed, invalid";
const BY_THE_MODEL: &str = "model generated, model produced, model output, generated by the model";

/// What an error says. Its other fields may echo the conversation, so they stay out.
#[derive(Default)]
pub(super) struct Wording {
    pub codes: Words,
    pub message: Words,
    /// The field of the request that the error names, or empty.
    pub param: String,
    /// Whether the message has a number below zero.
    pub has_negative: bool,
}

/// What is too large.
pub(super) enum Excess {
    Context,
    File,
    Bytes,
}

impl Wording {
    pub fn is_quota(&self) -> bool {
        self.says(QUOTA)
    }

    pub fn is_rate_limit(&self) -> bool {
        self.says(RATE_LIMIT)
    }

    /// The request alone is more than the rate limit allows, so no wait can help.
    pub fn outweighs_rate_limit(&self) -> bool {
        let (limit, requested) = (self.message.number_after("limit"), self.message.number_after("requested"));
        limit.is_some_and(|limit| requested > Some(limit))
    }

    pub fn is_bad_key(&self) -> bool {
        self.says(BAD_KEY)
    }

    pub fn is_rejection(&self) -> bool {
        self.says(REJECTION) || self.names_reasoning()
    }

    pub fn is_unusable_file(&self) -> bool {
        self.says(UNUSABLE_FILE)
    }

    pub fn has_filter_code(&self) -> bool {
        self.codes.has(FILTER_CODE)
    }

    pub fn is_filtered(&self) -> bool {
        self.has_filter_code() || self.says(FILTERED) || (self.says("blocked") && self.says("safety, prompt"))
    }

    /// The same words in a refusal of the request are about the calls in its history.
    pub fn is_malformed_call(&self, request_was_taken: bool) -> bool {
        let about_the_completion = (request_was_taken && !self.names_history()) || self.says(BY_THE_MODEL);
        self.says(MALFORMED_CALL) || (about_the_completion && self.says(CALL) && self.says(UNREADABLE))
    }

    /// An overflow that is plain enough to be believed under any status.
    pub fn exceeds_window(&self) -> bool {
        if self.codes.has(OVERFLOW_CODE) || self.leaves_no_output() {
            return true;
        }
        let Some(window) = self.message.find(WINDOW) else { return self.message.has(OVERFLOW_CODE) };
        // An overflow may go on to count the images and the tools, but does not start with them.
        let subject = self.message.find("prompt").unwrap_or(window).min(window);
        let names_first = |other| self.message.find(other).is_some_and(|other| other < subject);
        self.message.has(TOO_MUCH)
            && !self.names_only_the_cap()
            && !names_first(FILE)
            && !names_first(TOOL_DEFINITION)
    }

    pub fn excess(&self) -> Option<Excess> {
        if self.exceeds_window() {
            Some(Excess::Context)
        } else if !self.says(TOO_LONG) || self.names_setting() || self.says(TOOL_DEFINITION) {
            None
        } else if self.names_file() {
            Some(Excess::File)
        } else if self.says(FIELD) || self.says("deadline") || self.names_only_the_cap() {
            None
        } else if self.says(BYTES) && !self.message.has("prompt") {
            Some(Excess::Bytes)
        } else {
            (self.message.has(PROMPT) || Words::of(&self.param).has(PROMPT)).then_some(Excess::Context)
        }
    }

    pub fn names_file(&self) -> bool {
        self.says(FILE) || self.is_unusable_file() || Words::of(&self.param).has(FILE)
    }

    pub fn blame(&self) -> Blame {
        let no_such_model = self.says("model") && self.says(MISSING) && !self.says("input, support*");
        if self.names_reasoning() && !self.names_setting() {
            Blame::Reasoning
        } else if no_such_model || (self.says(TOOL_DEFINITION) && !self.names_history()) {
            Blame::Setting
        } else if self.names_file() {
            Blame::File
        } else if self.names_history() {
            Blame::Unclear
        } else if self.names_setting() || self.says(PARAMETER) || self.says(OUTPUT_CAP) {
            Blame::Setting
        } else {
            Blame::Unclear
        }
    }

    /// Some servers take the prompt from the window, and then refuse what is left as a cap.
    fn leaves_no_output(&self) -> bool {
        self.message.has(OUTPUT_CAP) && (self.has_negative || self.message.has("got 0"))
    }

    fn names_only_the_cap(&self) -> bool {
        self.message.has(OUTPUT_CAP) && !self.message.has(BESIDE_THE_CAP)
    }

    fn names_reasoning(&self) -> bool {
        self.says(REASONING) || (self.says("signature*") && self.says("thinking, thought*, reasoning"))
    }

    /// Whether `param` is a field outside the history.
    fn names_setting(&self) -> bool {
        let root = self.param.split(['.', '[']).next().unwrap_or_default();
        !matches!(root, "" | "messages" | "input" | "input_tokens" | "prompt" | "contents" | "url")
    }

    /// Whether it has a path into the history, such as `messages[3]`.
    fn names_history(&self) -> bool {
        let param = Words::of(&self.param);
        let has_path = |list| self.message.number_after(list).or(param.number_after(list)).is_some();
        ["messages", "input", "contents"].into_iter().any(has_path)
    }

    fn says(&self, phrases: &str) -> bool {
        self.codes.has(phrases) || self.message.has(phrases)
    }
}
