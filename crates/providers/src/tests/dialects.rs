//! Servers that refuse what others insist on.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering::Relaxed},
};

use rewake_api::{
    ToolDefinition,
    v1::{self, ErrorReason},
};
use rewake_config::Config;
use rewake_scripted_model::{Completion as Scripted, ModelRequest, ScriptedModel};

use super::{requests::*, *};
use crate::{
    Failure, Providers, Request,
    dialect::{Dialect, Negotiation, Vendor},
};

const CHAT: &str = "openai-chat";
const RESPONSES: &str = "openai-responses";
const ANTHROPIC: &str = "anthropic";
const SCHEMA: &str = r#"{"type":"object","properties":{"n":{"type":"integer","minimum":1}}}"#;

struct Server {
    scripted: ScriptedModel,
    providers: Providers,
}

impl Server {
    async fn start(
        api: &str,
        settings: &str,
        script: impl Fn(&ModelRequest) -> Scripted + Send + Sync + 'static,
    ) -> Self {
        let scripted = ScriptedModel::start(script).await.unwrap();
        let text =
            format!("[providers.local]\napi = '{api}'\nbase_url = '{}'\n{settings}", scripted.base_url());
        Self { scripted, providers: Providers::new(&Config::parse(&text, "test").unwrap()).unwrap() }
    }

    /// Refuses in these words each request whose text is not `fine`.
    async fn picky(api: &str, settings: &str, words: &'static str, fine: fn(&str) -> bool) -> Self {
        let script = move |request: &ModelRequest| match fine(&request.json.to_string()) {
            true => Scripted::say("ok"),
            false => Scripted::error(400, words),
        };
        Self::start(api, settings, script).await
    }

    /// Asks with another model's call in the history, and gives the number of requests that it took.
    async fn ask(&self, model: &str, output_schema: Option<&str>) -> (usize, Result<Completion, Failure>) {
        let file =
            v1::File { mime_type: "application/pdf".into(), attachment_id: "a".into(), ..Default::default() };
        let first = prompt(v1::Prompt { files: vec![file], ..Default::default() });
        let input_schema = json!({"type": "object", "properties": {"k": {"const": "a"}}}).into();
        let request = Request {
            model: &model.parse().unwrap(),
            system: "Be brief.",
            messages: &[first, assistant(vec![call("1", "f", "{}", None)]), user("go on")],
            tools: &[ToolDefinition { name: "f".into(), description: String::new(), input_schema }],
            tool_use: output_schema.is_none(),
            attachments: &[("a".into(), "%PDF".into())].into(),
            max_output_tokens: None,
            output_schema,
            cache_key: "session",
        };
        let before = self.scripted.requests().count();
        let outcome = self.providers.completion(&request, &mut |_| {}).await;
        assert_eq!(self.scripted.violations(), [""; 0]);
        (self.scripted.requests().count() - before, outcome)
    }

    async fn sends(&self) -> usize {
        let (sends, outcome) = self.ask("local/small", None).await;
        outcome.unwrap();
        sends
    }
}

#[tokio::test]
async fn a_refusal_that_names_a_field_is_mended_once_and_for_that_model_only() {
    type Case = (&'static str, &'static str, &'static str, fn(&str) -> bool);
    let cases: &[Case] = &[
        (CHAT, "", r#"{"loc":["body","stream_options"]}"#, |it| !it.contains("stream_options")),
        (CHAT, "max_output_tokens = 900", "No 'max_tokens': use 'max_completion_tokens'", |it| {
            it.contains(r#""max_completion_tokens":900"#) && !it.contains("max_tokens")
        }),
        (CHAT, "temperature = 0.5", "'temperature' must be the default value", |it| {
            !it.contains("temperature")
        }),
        (CHAT, "reasoning_effort = 'low'", "Unknown field reasoning_effort", |it| !it.contains("effort")),
        (CHAT, "reasoning_budget = 900", "Unknown field `reasoning`", |it| !it.contains("reasoning")),
        (CHAT, "", "With tools, set reasoning_effort to 'none'", |it| it.contains(r#"effort":"none""#)),
        (CHAT, "", "reasoning_content must be passed back", |it| {
            it.matches(r#"reasoning_content":"""#).count() == 2
        }),
        (CHAT, "", "A call lacks its thought_signature", |it| it.contains("skip_thought_signature")),
        (CHAT, "", "file_id: field required", |it| it.contains(r#""document_url":"data:application/pdf"#)),
        (CHAT, "", "text content blocks must be non-empty", |it| it.contains(r#""content":null"#)),
        (CHAT, "", "function_response.name cannot be empty", |it| it.contains(r#""name":"f","content""#)),
        (CHAT, "", r#"Unknown name "const" at function_declarations[0]"#, |it| !it.contains(r#""const":"#)),
        (RESPONSES, "", "Encrypted content is not supported here", |it| !it.contains(r#""include""#)),
        (RESPONSES, "", "Unknown parameter prompt_cache_key", |it| !it.contains("prompt_cache_key")),
        (RESPONSES, "top_p = 0.5", "Unsupported parameter: 'top_p'", |it| !it.contains("top_p")),
        (ANTHROPIC, "temperature = 0.5", "`temperature` is deprecated", |it| !it.contains("temperature")),
        (ANTHROPIC, "", "max_tokens: 32000 > 8,192 for m-20240307", |it| it.contains(r#"max_tokens":8192"#)),
        (ANTHROPIC, "", "cache_control: extra field", |it| !it.contains("cache_control")),
        (ANTHROPIC, "reasoning_effort = 'low'", "thinking.display: extra field", |it| {
            it.contains(r#"{"type":"adaptive"}"#)
        }),
    ];
    for &(api, settings, words, fine) in cases {
        let server = Server::picky(api, settings, words, fine).await;
        for (model, expected) in [("local/small", 2), ("local/small", 1), ("local/large", 2)] {
            let (sends, outcome) = server.ask(model, None).await;
            assert_eq!((sends, outcome.map(drop)), (expected, Ok(())), "{words}");
        }
    }
}

#[tokio::test]
async fn a_dialect_changes_back_when_its_server_does() {
    let thinks = Arc::new(AtomicBool::new(true));
    let thinking = thinks.clone();
    let server = Server::start(CHAT, "", move |request| {
        match (thinking.load(Relaxed), request.json["messages"][2]["reasoning_content"].as_str()) {
            (true, None | Some("")) => Scripted::error(400, "reasoning_content is missing"),
            (false, Some(_)) => Scripted::error(400, "reasoning_content is unsupported"),
            _ => Scripted::say("ok"),
        }
    })
    .await;
    for (state, sends) in [(true, 3), (false, 2), (true, 2)] {
        thinks.store(state, Relaxed);
        assert_eq!([server.sends().await, server.sends().await], [sends, 1]);
    }
}

#[tokio::test]
async fn what_did_not_help_is_bounded_and_forgotten_and_the_cap_stays() {
    let words = "stream_options max_tokens temperature top_p reasoning_content name missing schema file_id";
    let server =
        Server::picky(CHAT, "max_output_tokens = 900\ntop_p = 1\ntemperature = 1", words, |_| false).await;
    for _ in 0..2 {
        let (sends, outcome) = server.ask("local/small", None).await;
        assert!(sends == 8 && outcome.unwrap_err().error.message.contains(words));
    }
    let requests = server.scripted.requests().all();
    assert_eq!(requests[0].json, requests[8].json);
    assert!(
        requests.iter().all(|it| it.json["max_tokens"] == 900 || it.json["max_completion_tokens"] == 900)
    );
}

#[tokio::test]
async fn other_failures_are_sent_once() {
    for completion in [
        Scripted::error(400, "No."),
        Scripted::error(400, "reasoning_effort has the value 'hihg'"),
        Scripted::error(429, "stream_options"),
        Scripted::say("so").fail("invalid_request: stream_options"),
    ] {
        let server = Server::start(CHAT, "reasoning_effort = 'hihg'", move |_| completion.clone()).await;
        assert!(matches!(server.ask("local/small", None).await, (1, Err(_))));
    }
}

#[tokio::test]
async fn a_default_cap_that_crowds_the_window_is_lowered_for_that_request() {
    let words = "The maximum context length is 32768, and you asked for 32000 in the completion";
    let server = Server::picky(ANTHROPIC, "", words, |it| it.contains(r#""max_tokens":4096"#)).await;
    assert_eq!([server.sends().await, server.sends().await], [2, 2]);
    let capped = Server::picky(ANTHROPIC, "max_output_tokens = 32000", words, |_| false).await;
    let (sends, outcome) = capped.ask("local/small", None).await;
    assert_eq!((sends, outcome.unwrap_err().error.reason()), (1, ErrorReason::ModelContextOverflow));
}

#[tokio::test]
async fn a_refused_output_schema_does_not_cost_another_its_mode() {
    for api in [CHAT, RESPONSES, ANTHROPIC] {
        let server = Server::picky(api, "", "Too complex.", |it| !it.contains(r#""n":{"#)).await;
        let other = SCHEMA.replace(r#""n""#, r#""m""#);
        for (schema, expected) in [(SCHEMA, 2), (SCHEMA, 1), (&other, 1)] {
            assert!(
                matches!(server.ask("local/small", Some(schema)).await, (sends, Ok(_)) if sends == expected)
            );
        }
        assert!(server.scripted.requests().all()[3].json.to_string().contains("json_schema"));
    }
}

#[tokio::test]
async fn a_model_that_stalled_in_silent_thought_is_asked_to_show_it() {
    let server = Server::start(ANTHROPIC, "idle_timeout = '300ms'", |request| {
        let shown = request.json["thinking"]["display"] == "summarized";
        if shown { Scripted::say("ok") } else { Scripted::new().reasoning("").keep_alive() }
    })
    .await;
    assert_eq!(
        server.ask("local/small", None).await.1.unwrap_err().error.reason(),
        ErrorReason::ModelTimeout
    );
    assert_eq!(server.sends().await, 1);
}

fn at(url: &str, api: Api, settings: &str) -> Asking {
    Asking { vendor: Vendor::at(&url.parse().unwrap()), ..Asking::new(api, settings) }
}

#[test]
fn known_hosts_need_no_refusal() {
    let history = [user("a"), assistant(vec![part(Kind::Text("b".into()))]), user("c")];
    let body = |url| at(url, Api::OpenAiChat, "max_output_tokens = 5").body(&history);
    assert_eq!(body("https://a.services.ai.azure.com")["max_completion_tokens"], 5);
    assert_eq!(body("https://api.mistral.ai").get("stream_options"), None);
    assert_eq!(body("https://api.deepseek.com")["messages"][2]["reasoning_content"], "");
}

#[test]
fn an_output_schema_goes_beside_tools_only_where_they_stay_usable() {
    let tool = ToolDefinition { name: "f".into(), description: "d".into(), input_schema: json!({}).into() };
    let schema: Value = SCHEMA.parse().unwrap();
    let closed =
        json!({"type": "object", "properties": {"n": {"type": "integer"}}, "additionalProperties": false});
    for (api, vendor, place, expected) in [
        (Api::OpenAiChat, Vendor::OpenAi, "/response_format/json_schema/schema", &schema),
        (Api::OpenAiResponses, Vendor::OpenAi, "/text/format/schema", &schema),
        (Api::Anthropic, Vendor::Anthropic, "/output_config/format/schema", &closed),
    ] {
        let sent = |vendor, tool_use| {
            let (tools, output_schema) = (vec![tool.clone()], Some(SCHEMA));
            Asking { vendor, tools, tool_use, output_schema, ..Asking::new(api, "") }
                .body(&[])
                .pointer(place)
                .cloned()
        };
        assert_eq!(
            [sent(vendor, true), sent(Vendor::Other, false)],
            [(); 2].map(|()| Some(expected.clone()))
        );
        assert_eq!(sent(Vendor::Other, true), None);
    }
}

#[test]
fn changed_instructions_have_the_systems_role() {
    let history = [user("a"), assistant(vec![part(Kind::Text("b".into()))]), system("Be kind."), user("c")];
    for (api, vendor, role) in [
        (Api::OpenAiChat, Vendor::OpenAi, "system"),
        (Api::OpenAiResponses, Vendor::OpenAi, "developer"),
        (Api::Anthropic, Vendor::Anthropic, "system"),
    ] {
        let known = Asking { vendor, ..Asking::new(api, "") }.body(&history);
        let last = messages_in(&known).last().unwrap();
        assert!(last["role"] == role && last.to_string().contains("Be kind."), "{known}");
        assert!(known.to_string().contains("Be brief.") && known.get("instructions").is_none());

        let unknown = Asking::new(api, "").body(&history);
        let prompt = unknown.get("system").or(unknown.get("instructions")).unwrap_or(&unknown["messages"][0]);
        assert!(prompt.to_string().contains("Be kind.") && !unknown.to_string().contains("Be brief."));
        assert_eq!(unknown.to_string().matches("Be kind.").count(), 1);
    }
}

#[test]
fn a_refused_system_message_in_mid_history_becomes_the_system_prompt() {
    let history = [user("a"), assistant(vec![part(Kind::Text("b".into()))]), system("Be kind."), user("c")];
    for (api, vendor, words) in [
        (Api::OpenAiChat, Vendor::OpenAi, "System message must be at the beginning."),
        (Api::OpenAiResponses, Vendor::OpenAi, "Unexpected message role."),
        (Api::Anthropic, Vendor::Anthropic, "messages: Unexpected role \"system\"."),
    ] {
        let (asking, dialect) = (Asking::new(api, ""), Dialect::guess(api, vendor, "small"));
        let refused = asking.bytes(&history, dialect);
        assert!(String::from_utf8_lossy(&refused).contains("Be brief."));
        let fault = Fault::new(ErrorReason::ModelRejected, words);
        let encode = |dialect| Ok(asking.bytes(&history, dialect));
        let (_, body) = Negotiation::default().next((dialect, &refused, None), fault, encode).unwrap();
        let body = String::from_utf8(body).unwrap();
        assert!(!body.contains("Be brief.") && !body.contains("has changed"), "{body}");
        assert_eq!(body.matches("Be kind.").count(), 1, "{body}");
        let body: Value = serde_json::from_str(&body).unwrap();
        assert!(!json!(messages_in(&body)[1..]).to_string().contains("Be kind."), "{body}");
    }
}
