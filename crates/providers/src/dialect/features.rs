//! The features that make a dialect, and those that each known host starts with.

use reqwest::Url;
use rewake_config::Api;

/// The hosts whose habits are known.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Vendor {
    OpenAi,
    Anthropic,
    OpenRouter,
    Google,
    DeepSeek,
    Mistral,
    Other,
}

const DOMAINS: [(&str, Vendor); 9] = [
    (".openai.com", Vendor::OpenAi),
    (".openai.azure.com", Vendor::OpenAi),
    (".services.ai.azure.com", Vendor::OpenAi),
    (".cognitiveservices.azure.com", Vendor::OpenAi),
    (".anthropic.com", Vendor::Anthropic),
    (".openrouter.ai", Vendor::OpenRouter),
    (".googleapis.com", Vendor::Google),
    (".deepseek.com", Vendor::DeepSeek),
    (".mistral.ai", Vendor::Mistral),
];

impl Vendor {
    pub fn at(url: &Url) -> Self {
        let host = format!(".{}", url.host_str().unwrap_or_default());
        DOMAINS.iter().find(|(domain, _)| host.ends_with(domain)).map_or(Self::Other, |(_, vendor)| *vendor)
    }
}

/// Something that a request has in one dialect and lacks in another.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Feature {
    StreamOptions,
    /// The cap is named `max_completion_tokens`.
    CompletionCap,
    /// The default cap leaves room for long reasoning.
    RoomyCap,
    Temperature,
    TopP,
    Effort,
    Budget,
    /// The effort is "none" whenever there are tools.
    ToolsWithoutReasoning,
    AdaptiveThinking,
    ThinkingDisplay,
    /// The model thinks though no setting asks it to, so the display is asked for all the same.
    UnaskedThinking,
    /// Thinking holds only under the system prompt that it was made with.
    BoundThinking,
    /// Encrypted reasoning is asked for.
    Include,
    /// Reasoning items go back as text.
    PlainReasoning,
    /// Every assistant message has `reasoning_content`.
    ReasoningEverywhere,
    /// Where that field is sent, it is not empty.
    ReasoningFilled,
    /// No message has that field.
    ReasoningNowhere,
    /// A call that Gemini did not sign gets its placeholder.
    SignaturePlaceholder,
    /// A message with only calls has `null` as its content, in place of an empty string.
    NullContent,
    /// A result repeats its tool's name.
    NamedResults,
    /// A PDF is a `document_url` part.
    DocumentUrls,
    /// A system or developer message may stand anywhere in the history.
    SystemMessages,
    CacheKey,
    CacheMarks,
    /// An output schema is also sent in the provider's own field.
    OutputFormat,
    /// That field leaves the model free to call tools. Servers that decode by a grammar do not, and say nothing.
    OutputFormatWithTools,
    /// Tools' schemas have only the keywords that every server knows.
    PlainSchemas,
}

/// How requests to one model are written.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Dialect {
    pub(super) features: u32,
    /// The highest cap that the model takes, once it has refused one.
    pub most_output: Option<u32>,
}

impl Dialect {
    pub fn guess(api: Api, vendor: Vendor, model: &str) -> Self {
        use Feature::*;
        let usual = [
            StreamOptions,
            RoomyCap,
            Temperature,
            TopP,
            Effort,
            AdaptiveThinking,
            ThinkingDisplay,
            BoundThinking,
            Include,
            OutputFormat,
        ];
        let of_format: &[_] = match api {
            Api::OpenAiChat => &[Budget],
            Api::OpenAiResponses => &[CacheKey],
            Api::Anthropic => &[Budget, CacheMarks],
        };
        let dialect = Self::default().with_all(&usual).with_all(of_format);
        match (vendor, api) {
            (Vendor::Anthropic, Api::Anthropic) => dialect.with_all(&[SystemMessages, OutputFormatWithTools]),
            (_, Api::Anthropic) | (Vendor::Anthropic | Vendor::Other, _) => dialect,
            (Vendor::OpenAi, _) => dialect
                .with_all(&[CompletionCap, CacheKey, SystemMessages, OutputFormatWithTools])
                .with(Budget, false),
            (Vendor::OpenRouter, _) => {
                // These makers' models cache only what is marked, which no refusal would tell.
                let needs_marks = model.starts_with("anthropic/") || model.starts_with("google/");
                dialect.with(Budget, true).with(CacheMarks, needs_marks)
            }
            (Vendor::Google, _) => dialect.with(SignaturePlaceholder, true),
            (Vendor::DeepSeek, _) => dialect.with_all(&[ReasoningEverywhere, PlainReasoning]),
            (Vendor::Mistral, _) => dialect.with(DocumentUrls, true).with(StreamOptions, false),
        }
    }

    pub fn has(self, feature: Feature) -> bool {
        self.features & (1 << feature as u32) != 0
    }

    pub fn with(self, feature: Feature, on: bool) -> Self {
        let others = self.features & !(1 << feature as u32);
        Self { features: others | (u32::from(on) << feature as u32), ..self }
    }

    fn with_all(self, features: &[Feature]) -> Self {
        features.iter().fold(self, |dialect, feature| dialect.with(*feature, true))
    }
}
