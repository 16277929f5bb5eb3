use std::{collections::HashMap, sync::Arc};

use bytes::Bytes;
use rewake_api::{
    ToolDefinition,
    v1::{self, ErrorReason, Part, ToolResult, message},
};
use rewake_config::{Config, ModelSettings};

use super::*;
use crate::{
    Request,
    dialect::{Dialect, Vendor},
    options::Options,
};

pub(super) type History = [Arc<v1::Message>];

/// A request, less its history.
pub(super) struct Asking {
    pub api: Api,
    pub settings: ModelSettings,
    pub vendor: Vendor,
    pub model: ModelRef,
    pub cap: Option<u32>,
    pub tools: Vec<ToolDefinition>,
    pub tool_use: bool,
    pub output_schema: Option<&'static str>,
    pub attachments: HashMap<String, Bytes>,
}

impl Asking {
    pub fn new(api: Api, settings: &str) -> Self {
        let text = format!("[providers.local]\napi = 'anthropic'\nbase_url = 'http://127.0.0.1'\n{settings}");
        let settings = Config::parse(&text, "test").unwrap().model(&model()).unwrap().clone();
        Self {
            api,
            settings,
            vendor: Vendor::Other,
            model: model(),
            cap: None,
            tools: Vec::new(),
            tool_use: true,
            output_schema: None,
            attachments: HashMap::new(),
        }
    }

    pub fn body(&self, messages: &History) -> Value {
        let dialect = Dialect::guess(self.api, self.vendor, &self.model.model);
        serde_json::from_slice(&self.bytes(messages, dialect)).unwrap()
    }

    pub fn bytes(&self, messages: &History, dialect: Dialect) -> Vec<u8> {
        let request = Request {
            model: &self.model,
            system: "Be brief.",
            messages,
            tools: &self.tools,
            tool_use: self.tool_use,
            attachments: &self.attachments,
            max_output_tokens: self.cap,
            output_schema: self.output_schema,
            cache_key: "tenant/session",
        };
        let options = Options::new(&request, &self.settings, dialect);
        formats::of(self.api).body(&request, &options).unwrap()
    }
}

pub(super) fn prompt(prompt: v1::Prompt) -> Arc<v1::Message> {
    let user = v1::UserMessage { prompt: Some(prompt), ..Default::default() };
    Arc::new(v1::Message { kind: Some(message::Kind::User(user)), ..Default::default() })
}

pub(super) fn user(text: &str) -> Arc<v1::Message> {
    prompt(v1::Prompt { text: text.into(), ..Default::default() })
}

pub(super) fn system(text: &str) -> Arc<v1::Message> {
    let kind = Some(message::Kind::System(v1::SystemMessage { text: text.into() }));
    Arc::new(v1::Message { kind, ..Default::default() })
}

pub(super) fn messages_in(body: &Value) -> &[Value] {
    body.get("input").unwrap_or(&body["messages"]).as_array().unwrap()
}

pub(super) fn assistant(parts: Vec<Part>) -> Arc<v1::Message> {
    let assistant = v1::AssistantMessage { parts, ..Default::default() };
    Arc::new(v1::Message { kind: Some(message::Kind::Assistant(assistant)), ..Default::default() })
}

pub(super) fn part(kind: Kind) -> Part {
    Part { kind: Some(kind), ..Default::default() }
}

pub(super) fn call(id: &str, name: &str, arguments: &str, result: Option<ToolResult>) -> Part {
    let (id, name, arguments) = (id.into(), name.into(), arguments.into());
    part(Kind::ToolCall(v1::ToolCall { id, name, arguments, result, ..Default::default() }))
}

fn body(request: Request<'_>) -> Value {
    let settings = Default::default();
    let options = Options::new(&request, &settings, Dialect::guess(Api::OpenAiChat, Vendor::Other, ""));
    serde_json::from_slice(&formats::of(Api::OpenAiChat).body(&request, &options).unwrap()).unwrap()
}

fn sent(model: &str, messages: &[Arc<v1::Message>]) -> Value {
    let model = &model.parse().unwrap();
    body(Request {
        model,
        system: "",
        messages,
        tools: &[],
        tool_use: true,
        attachments: &Default::default(),
        max_output_tokens: None,
        output_schema: None,
        cache_key: "",
    })["messages"]
        .take()
}

#[test]
fn a_request_has_the_system_prompt_and_tools() {
    let tools =
        [ToolDefinition { name: "f".into(), description: "Does f.".into(), input_schema: json!({}).into() }];
    let request = Request {
        model: &model(),
        system: "Be brief.",
        messages: &[user("a\0")],
        tools: &tools,
        tool_use: false,
        attachments: &Default::default(),
        max_output_tokens: None,
        output_schema: None,
        cache_key: "",
    };
    let expected = json!({
        "model": "small",
        "messages": [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "a\0"}],
        "tools": [{"type": "function", "function": {"name": "f", "description": "Does f.", "parameters": {"type": "object", "properties": {}}}}],
        "tool_choice": "none",
        "stream": true,
        "stream_options": {"include_usage": true},
    });
    assert_eq!(body(request), expected);
    assert_eq!(body(Request { tool_use: true, ..request }).get("tool_choice"), None);
    let toolless = body(Request { tools: &[], ..request });
    assert_eq!((toolless.get("tools"), toolless.get("tool_choice")), (None, None));
}

#[test]
fn no_message_is_empty_and_the_model_has_something_to_answer() {
    let text = |text: &str| assistant(vec![part(Kind::Text(text.into()))]);
    let thought = assistant(vec![part(Kind::Reasoning("hm".into()))]);
    let history =
        [user(""), assistant(vec![]), thought, text(" \n"), text("a"), text("b"), assistant(vec![])];
    let expected = json!([
        {"role": "user", "content": "(empty message)"},
        {"role": "assistant", "content": "a"},
        {"role": "user", "content": "continue"},
        {"role": "assistant", "content": "b"},
        {"role": "user", "content": "continue"},
    ]);
    assert_eq!(sent("local/small", &history), expected);
}

#[test]
fn each_call_is_well_formed_and_has_one_result() {
    let output = |text: &str| Some(ToolResult { output: text.into(), ..Default::default() });
    let error = Some(ErrorReason::ToolInterrupted.because("Cut."));
    let unknown = "The outcome is unknown: the call may or may not have taken effect.";
    let step = assistant(vec![
        call("call_1", "f", "{\"a\": 1}", output("done")),
        call("call_2", "a.b é", "{\"a\":", output("")),
        call("call_3", "", "[1]", Some(ToolResult { error, outcome_unknown: true, ..Default::default() })),
        call("call_4", &"n".repeat(99), r#"{"a":"\ud83e"}"#, None),
    ]);
    let expected = [
        ("f", "{\"a\": 1}", "done"),
        ("a_b__", "{}", "(no output)"),
        ("unnamed", "{}", &format!("Cut.\n{unknown}")),
        (&"n".repeat(64), "{}", unknown),
    ];
    let messages = sent("local/small", &[user("go"), step]);
    assert_eq!(messages.as_array().unwrap().len(), 6);
    assert_eq!(messages[1]["content"], "");
    let mut ids = std::collections::HashSet::new();
    for (position, (name, arguments, content)) in expected.into_iter().enumerate() {
        let call = &messages[1]["tool_calls"][position];
        let id = call["id"].as_str().unwrap();
        assert!(id.len() == 9 && id.chars().all(|letter| letter.is_ascii_alphanumeric()) && ids.insert(id));
        assert_eq!(
            *call,
            json!({"type": "function", "id": id, "function": {"name": name, "arguments": arguments}})
        );
        assert_eq!(messages[2 + position], json!({"role": "tool", "tool_call_id": id, "content": content}));
    }
}

#[test]
fn files_are_named_in_the_text() {
    let file = |uri: &str| v1::File {
        uri: uri.into(),
        name: "a.png".into(),
        mime_type: "image/png".into(),
        ..Default::default()
    };
    let files = vec![file("file:///a.png"), file("data:image/png;base64,AAAA")];
    assert_eq!(
        sent("local/small", &[prompt(v1::Prompt { text: "See".into(), files, ..Default::default() })])[0]["content"],
        "See\n[File: a.png, image/png, file:///a.png]\n[File: a.png, image/png, content not included]"
    );
}

#[test]
fn signatures_go_back_only_to_the_model_that_made_them() {
    let detail = |detail: Value| delta(json!({"reasoning_details": [detail]}));
    let signature = json!({"google": {"thought_signature": "abc"}});
    let completion = completion(&[
        delta(
            json!({"reasoning_content": "so ", "reasoning_details": [{"type": "t", "index": 0, "text": "so "}]}),
        ),
        detail(json!({"type": "t", "index": 0, "text": "yes", "signature": ""})),
        detail(json!({"type": "e", "index": 0, "data": "one"})),
        detail(json!({"type": "e", "index": 0, "data": "two"})),
        detail(json!({"type": "t", "index": 0, "signature": "late"})),
        delta(json!({"tool_calls": [{"function": {"name": "f"}, "extra_content": signature}]})),
        finish("tool_calls"),
    ]);
    let history = [user("go"), assistant(completion.parts)];
    let own = &sent("local/small", &history)[1];
    let details = json!([
        {"type": "t", "index": 0, "text": "so yes", "signature": "late"},
        {"type": "e", "index": 0, "data": "one"},
        {"type": "e", "index": 0, "data": "two"},
    ]);
    assert_eq!((&own["reasoning_content"], &own["reasoning_details"]), (&json!("so yes"), &details));
    assert_eq!(own["tool_calls"][0]["extra_content"], signature);
    for stranger in ["local/large", "remote/small"] {
        let text = sent(stranger, &history).to_string();
        assert!(!text.contains("reasoning") && !text.contains("extra_content"), "{text}");
    }
    let google = Asking {
        vendor: Vendor::Google,
        model: "remote/m".parse().unwrap(),
        ..Asking::new(Api::OpenAiChat, "")
    };
    let placeholder = &google.body(&history)["messages"][2]["tool_calls"][0]["extra_content"];
    assert_eq!(placeholder["google"]["thought_signature"], "skip_thought_signature_validator");
}

#[test]
fn reasoning_stays_out_of_turns_without_calls() {
    let completion = completion(&[delta(json!({"reasoning_content": "hm"})), say("a")]);
    let messages = sent("local/small", &[user("go"), assistant(completion.parts)]);
    assert_eq!(messages[1], json!({"role": "assistant", "content": "a"}));
}

#[test]
fn stored_provider_data_may_have_unknown_fields() {
    let stored = br#"{"provider":"local","model":"small","new":1,"data":{"reasoning_details":[7],"new":2}}"#;
    let thought = Part { provider_data: stored.to_vec(), ..part(Kind::Reasoning(String::new())) };
    let history = [user("go"), assistant(vec![thought, part(Kind::Text("a".into()))])];
    assert_eq!(sent("local/small", &history)[1]["reasoning_details"], json!([7]));
}

#[test]
fn reasoning_details_name_calls_by_the_ids_that_are_sent() {
    let details = json!([{"id": "tool_f", "data": "sealed"}, {"id": "rs_1", "data": "other"}]);
    let completion = completion(&[
        delta(json!({"tool_calls": [{"id": "tool_f", "function": {"name": "f"}}]})),
        delta(json!({"reasoning_details": details})),
        finish("tool_calls"),
    ]);
    let own = &sent("local/small", &[user("go"), assistant(completion.parts)])[1];
    let id = &own["tool_calls"][0]["id"];
    assert_ne!(id, "tool_f");
    assert_eq!(
        own["reasoning_details"],
        json!([{"id": id, "data": "sealed"}, {"id": "rs_1", "data": "other"}])
    );
}
