//! The value of `gen_ai.provider.name`.

use rewake_config::{Api, Provider};

/// The providers that the conventions name, by the domain of their API.
const BY_DOMAIN: [(&str, &str); 15] = [
    ("openai.com", "openai"),
    ("anthropic.com", "anthropic"),
    ("openai.azure.com", "azure.ai.openai"),
    ("cognitiveservices.azure.com", "azure.ai.openai"),
    ("ai.azure.com", "azure.ai.inference"),
    ("generativelanguage.googleapis.com", "gcp.gemini"),
    ("aiplatform.googleapis.com", "gcp.vertex_ai"),
    ("cohere.ai", "cohere"),
    ("cohere.com", "cohere"),
    ("deepseek.com", "deepseek"),
    ("groq.com", "groq"),
    ("ml.cloud.ibm.com", "ibm.watsonx.ai"),
    ("mistral.ai", "mistral_ai"),
    ("perplexity.ai", "perplexity"),
    ("x.ai", "x_ai"),
];

pub fn name(provider: &Provider) -> &'static str {
    let by_format = if provider.api == Api::Anthropic { "anthropic" } else { "openai" };
    provider.base_url.host_str().and_then(by_host).unwrap_or(by_format)
}

fn by_host(host: &str) -> Option<&'static str> {
    let is_in = |domain| host.strip_suffix(domain).is_some_and(|rest| rest.is_empty() || rest.ends_with('.'));
    // These two have a region in the host's name.
    if host.starts_with("bedrock") && (is_in("amazonaws.com") || is_in("api.aws")) {
        return Some("aws.bedrock");
    }
    if host.ends_with("-aiplatform.googleapis.com") {
        return Some("gcp.vertex_ai");
    }
    BY_DOMAIN.into_iter().find(|(domain, _)| is_in(domain)).map(|(_, name)| name)
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_provider_is_named_by_its_host_else_by_its_format() {
        for (api, host, name) in [
            ("openai-chat", "api.groq.com", "groq"),
            ("openai-chat", "api.x.ai", "x_ai"),
            ("openai-chat", "api.minimax.ai", "openai"),
            ("openai-chat", "shop.openai.azure.com", "azure.ai.openai"),
            ("openai-chat", "shop.services.ai.azure.com", "azure.ai.inference"),
            ("openai-chat", "europe-west4-aiplatform.googleapis.com", "gcp.vertex_ai"),
            ("anthropic", "bedrock-runtime.us-east-1.amazonaws.com", "aws.bedrock"),
            ("anthropic", "api.deepseek.com", "deepseek"),
            ("anthropic", "localhost", "anthropic"),
        ] {
            let text = format!(
                "providers.p = {{ api = '{api}', base_url = 'https://{host}/v1' }}\nagents.default.model = 'p/m'"
            );
            let config = rewake_config::Config::parse(&text, "test").unwrap();
            assert_eq!(super::name(&config.providers["p"]), name, "{host}");
        }
    }
}
