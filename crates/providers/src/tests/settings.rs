//! What all formats make of a model's settings, of files and of signatures.

use rewake_api::{ToolDefinition, v1};

use super::{requests::*, *};
use crate::dialect::Vendor;

#[test]
fn the_lower_cap_and_sampling_are_sent() {
    for (api, name) in APIS.into_iter().zip(["max_tokens", "max_output_tokens", "max_tokens"]) {
        let mut asking = Asking::new(api, "max_output_tokens = 500\ntemperature = 0.5\ntop_p = 0.25");
        for (asked, sent) in [(None, 500), (Some(100), 100), (Some(900), 500)] {
            asking.cap = asked;
            let body = asking.body(&[]);
            assert_eq!(json!([body[name], body["temperature"], body["top_p"]]), json!([sent, 0.5, 0.25]));
        }
    }
    let openai =
        Asking { vendor: Vendor::OpenAi, ..Asking::new(Api::OpenAiChat, "max_output_tokens = 5") }.body(&[]);
    assert_eq!((openai.get("max_tokens"), &openai["max_completion_tokens"]), (None, &json!(5)));
}

#[test]
fn an_effort_is_sent_in_each_formats_words() {
    let [chat, responses, anthropic] =
        APIS.map(|api| Asking::new(api, "reasoning_effort = 'low'\ntemperature = 0.5").body(&[]));
    assert_eq!(
        [&chat["reasoning_effort"], &responses["reasoning"]["effort"], &anthropic["output_config"]["effort"]],
        ["low"; 3]
    );
    assert_eq!(
        (&anthropic["thinking"], anthropic.get("temperature")),
        (&json!({"type": "adaptive", "display": "summarized"}), None)
    );
}

#[test]
fn a_budget_is_dropped_when_the_cap_leaves_no_room() {
    for (api, place) in
        APIS.into_iter().zip(["/reasoning/max_tokens", "/reasoning/max_tokens", "/thinking/budget_tokens"])
    {
        let asking = Asking { vendor: Vendor::OpenRouter, ..Asking::new(api, "reasoning_budget = 9000") };
        assert_eq!(asking.body(&[]).pointer(place), Some(&json!(9000)));
        assert_eq!(Asking { cap: Some(9000), ..asking }.body(&[]).pointer(place), None);
    }
    assert_eq!(Asking::new(Api::Anthropic, "reasoning_budget = 9000").body(&[])["max_tokens"], 9000 + 32_000);
}

#[test]
fn body_fields_are_laid_over_the_request() {
    let settings =
        "reasoning_effort = 'low'\nbody = { model = 'other', seed = 1, reasoning.summary = 'auto' }";
    let bodies = APIS.map(|api| Asking::new(api, settings).body(&[]));
    assert!(
        bodies.iter().all(|body| body["model"] == "other" && body["seed"] == 1 && body["stream"] == true)
    );
    assert_eq!(bodies[1]["reasoning"], json!({"effort": "low", "summary": "auto"}));
}

#[test]
fn tools_stay_declared_when_their_use_is_off() {
    let schema = json!({"type": "object", "properties": {}});
    let tools = vec![ToolDefinition {
        name: "f".into(),
        description: "d".into(),
        input_schema: schema.clone().into(),
    }];
    let body = |api, tool_use| Asking { tools: tools.clone(), tool_use, ..Asking::new(api, "") }.body(&[]);
    assert!(APIS.iter().all(|api| body(*api, true).get("tool_choice").is_none()));
    let [_, responses, anthropic] = APIS.map(|api| body(api, false));
    assert_eq!(
        json!([responses["tool_choice"], anthropic["tool_choice"]]),
        json!(["none", {"type": "none"}])
    );
    assert_eq!(
        responses["tools"],
        json!([{"type": "function", "name": "f", "description": "d", "parameters": schema, "strict": false}])
    );
    assert_eq!(anthropic["tools"], json!([{"name": "f", "description": "d", "input_schema": schema}]));
}

#[test]
fn caching_is_asked_for_where_it_is_understood_and_the_key_is_hashed() {
    let body = |api, url: &str, settings| {
        let (vendor, model) = (Vendor::at(&url.parse().unwrap()), "local/anthropic/claude".parse().unwrap());
        Asking { vendor, model, ..Asking::new(api, settings) }.body(&[])
    };
    let (openai, openrouter) = ("https://api.openai.com/v1", "https://openrouter.ai/api/v1");
    for api in [Api::OpenAiChat, Api::OpenAiResponses] {
        let key = body(api, openai, "")["prompt_cache_key"].as_str().unwrap().to_owned();
        assert!(key.len() == 32 && key.bytes().all(|byte| byte.is_ascii_hexdigit()), "{key}");
    }
    assert_eq!(body(Api::OpenAiChat, openrouter, "").to_string().matches("cache_control").count(), 2);
    assert!(!body(Api::OpenAiChat, "http://127.0.0.1/v1", "").to_string().contains("cache"));
    for (api, url) in APIS.into_iter().flat_map(|api| [(api, openai), (api, openrouter)]) {
        assert!(!body(api, url, "prompt_caching = false").to_string().contains("cache"));
    }
}

#[test]
fn signatures_stay_with_their_provider_model_and_format() {
    for (maker, sample) in
        [(Api::Anthropic, anthropic::sample()), (Api::OpenAiResponses, responses::sample())]
    {
        let history = [user("go"), assistant(read_as(maker, [sample.as_bytes()]).unwrap().parts)];
        let replays = |api, model: &str, history: &History| {
            let asking = Asking { model: model.parse().unwrap(), ..Asking::new(api, "") };
            asking.body(history).to_string().contains("sealed")
        };
        for api in APIS {
            assert_eq!(replays(api, "local/small", &history), api == maker);
            assert!(!replays(api, "local/large", &history) && !replays(api, "remote/small", &history));
        }
    }
}

/// The first user message's content, for a prompt with these files: name, type and content.
fn with_files(api: Api, settings: &str, files: &[(&str, &str, Option<&'static [u8]>)]) -> Value {
    let mut asking = Asking::new(api, &format!("prompt_caching = false\n{settings}"));
    asking.attachments = files.iter().filter_map(|file| Some((file.0.into(), file.2?.into()))).collect();
    let files = files.iter().map(|&(name, mime_type, _)| v1::File {
        name: name.into(),
        mime_type: mime_type.into(),
        attachment_id: name.into(),
        ..Default::default()
    });
    let body = asking.body(&[prompt(v1::Prompt { files: files.collect(), ..Default::default() })]);
    messages_in(&body).last().unwrap()["content"].clone()
}

#[test]
fn images_and_pdfs_take_each_formats_form() {
    // The image is a renamed GIF.
    let files = [("a", "image/png", Some(&b"GIF8"[..])), ("b", "Application/PDF; x=1", Some(b"%PDF"))];
    let (image, pdf) = ("data:image/gif;base64,R0lGOA==", "data:application/pdf;base64,JVBERg==");
    let text = "[File: a, image/png, attached]\n[File: b, Application/PDF; x=1, attached]";
    let expected = [
        json!([
            {"type": "image_url", "image_url": {"url": image}},
            {"type": "file", "file": {"filename": "b", "file_data": pdf}},
            {"type": "text", "text": text},
        ]),
        json!([
            {"type": "input_image", "image_url": image, "detail": "auto"},
            {"type": "input_file", "filename": "b", "file_data": pdf},
            {"type": "input_text", "text": text},
        ]),
        json!([
            {"type": "image", "source": {"type": "base64", "media_type": "image/gif", "data": "R0lGOA=="}},
            {"type": "document", "source": {"type": "base64", "media_type": "application/pdf", "data": "JVBERg=="}},
            {"type": "text", "text": text},
        ]),
    ];
    assert_eq!(APIS.map(|api| with_files(api, "", &files)), expected);
}

#[test]
fn text_files_are_inlined_and_the_rest_is_named() {
    let files = [
        ("a", "application/ld+json", Some(&b"{}"[..])),
        ("b", "image/png", Some(b"\x89PNG")),
        ("c", "application/zip", Some(b"PK")),
        ("d", "application/pdf", None),
        ("e", "application/pdf", Some(b"")),
    ];
    let expected = "[File: a, application/ld+json]\n{}\n[End of file]\n\
        [File: b, image/png, content not included: the model cannot take this type]\n\
        [File: c, application/zip, content not included: the model cannot take this type]\n\
        [File: d, application/pdf, content not included]\n[File: e, application/pdf, empty]";
    for api in APIS {
        let content = with_files(api, "accepts = ['pdf']", &files);
        assert_eq!(content.get(0).map_or(&content, |first| &first["text"]), expected);
    }
}

#[test]
fn an_output_schema_is_asked_for_in_its_message() {
    let history =
        [prompt(v1::Prompt { text: "Count".into(), output_schema: "{}".into(), ..Default::default() })];
    for api in APIS {
        let body = Asking::new(api, "").body(&history).to_string();
        assert!(
            body.contains(r"Count\n\nGive your final answer as JSON only") && body.contains(r"Schema:\n{}")
        );
    }
}
