//! Whatever a session goes through, the strictest reader of each format takes its next request.

use std::{collections::HashMap, mem, sync::Arc};

use proptest::{collection::vec, prelude::*, sample::select, test_runner::RngSeed};
use rewake_api::{
    Omission, ToolDefinition,
    v1::{self, ErrorReason, ToolResult, message},
};
use rewake_config::Config;
use rewake_scripted_model::{Completion as Scripted, ScriptedModel};
use rewake_session::History;

use super::{requests::*, *};
use crate::{Providers, Request};

const FORMATS: [&str; 3] = ["openai-chat", "openai-responses", "anthropic"];

#[derive(Clone, Copy, Debug)]
enum Happening {
    /// A prompt, a steer, a correction or Recovery's "continue": all are a user's message.
    Said(&'static str),
    SentFile,
    Step(Ending),
    Instructed(&'static str),
    /// All but this many messages are summarised. The newest request among them may be kept.
    Summarised(usize, bool),
    Switched(usize, &'static str),
    /// The provider refuses a step, which ends its turn.
    Refused(ErrorReason),
    /// The next step goes without this.
    LeftOut(Omission),
    /// The next step is asked again with a note, and has this text from its first attempt.
    Noted(&'static str),
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Ending {
    Answer,
    Calls,
    CallsReturnFiles,
    CallsInterrupted,
    CutInReasoning,
    CutInText,
    CutInCall,
    Failed,
}

fn happening() -> impl Strategy<Value = Happening> {
    use Ending::*;
    let endings =
        vec![Answer, Calls, CallsReturnFiles, CallsInterrupted, CutInReasoning, CutInText, CutInCall, Failed];
    prop_oneof![
        4 => select(vec!["go", "continue", " "]).prop_map(Happening::Said),
        1 => Just(Happening::SentFile),
        8 => select(endings).prop_map(Happening::Step),
        2 => select(vec!["Be kind.", ""]).prop_map(Happening::Instructed),
        1 => (0..4usize, any::<bool>()).prop_map(|(kept, request)| Happening::Summarised(kept, request)),
        2 => (0..3usize, select(vec!["a", "b"])).prop_map(|(format, model)| Happening::Switched(format, model)),
        3 => select(vec![ErrorReason::ModelFiltered, ErrorReason::ModelRejected]).prop_map(Happening::Refused),
        4 => select(Omission::ALL.to_vec()).prop_map(Happening::LeftOut),
        2 => select(vec!["", "Half"]).prop_map(Happening::Noted),
    ]
}

fn image() -> v1::File {
    v1::File { mime_type: "image/png".into(), attachment_id: "image".into(), ..Default::default() }
}

/// What is stored of a completion that had reasoning, text and two calls.
fn stored(mut parts: Vec<v1::Part>, ending: Ending, step: usize) -> Vec<v1::Part> {
    parts.truncate(match ending {
        Ending::Failed => 0,
        Ending::CutInReasoning => 1,
        Ending::Answer | Ending::CutInText => 2,
        _ => parts.len(),
    });
    if ending == Ending::Calls {
        parts.retain(|part| !matches!(part.kind, Some(Kind::Text(_))));
    }
    for (index, part) in parts.iter_mut().enumerate() {
        if ending == Ending::CutInText {
            part.provider_data.clear();
        }
        let Some(Kind::ToolCall(call)) = &mut part.kind else { continue };
        call.id = format!("{step}_{index}");
        let interrupted = Some(ErrorReason::ToolInterrupted.because("Stopped."));
        match ending {
            Ending::CutInCall => call.arguments.truncate(1),
            Ending::CallsInterrupted => {
                call.result = Some(ToolResult { error: interrupted, ..Default::default() })
            }
            Ending::CallsReturnFiles => {
                call.result = Some(ToolResult { files: vec![image()], ..Default::default() })
            }
            _ => call.result = Some(ToolResult { output: "done".into(), ..Default::default() }),
        }
    }
    parts
}

fn forget_signatures(history: &mut [Arc<v1::Message>]) {
    for message in history {
        if let Some(message::Kind::Assistant(completion)) = &mut Arc::make_mut(message).kind {
            completion.parts.iter_mut().for_each(|part| part.provider_data.clear());
        }
    }
}

fn from_user(mut message: Arc<v1::Message>) -> Arc<v1::Message> {
    if let Some(message::Kind::User(user)) = &mut Arc::make_mut(&mut message).kind {
        user.set_source(v1::Source::User);
    }
    message
}

fn step_message(mut step: v1::AssistantMessage, state: v1::StepState, model: &ModelRef) -> Arc<v1::Message> {
    step.set_state(state);
    step.model = Some(model.clone());
    Arc::new(v1::Message { kind: Some(message::Kind::Assistant(step)), ..Default::default() })
}

fn summarise(history: &mut Vec<Arc<v1::Message>>, kept: usize, keeps_request: bool) {
    history.retain(|message| !matches!(message.kind, Some(message::Kind::System(_))));
    let end = history.len().saturating_sub(kept);
    let request = history[..end].iter().rfind(|message| keeps_request && message.is_from_user()).cloned();
    let kept_prompt_seqs = request.iter().map(|request| request.seq).collect();
    let kind = Some(message::Kind::Summary(v1::SummaryMessage { kept_prompt_seqs, ..Default::default() }));
    history.splice(..end, [Arc::new(v1::Message { kind, ..Default::default() })].into_iter().chain(request));
    forget_signatures(history);
}

async fn live(first_format: usize, happenings: Vec<Happening>) {
    let script =
        |_: &_| Scripted::new().signed_reasoning("hm").text("so").call("f", "{}").call("f", r#"{"a":1}"#);
    let scripted = ScriptedModel::start(script).await.unwrap();
    let url = scripted.base_url();
    let config = FORMATS.map(|api| {
        format!("providers.{api} = {{ api = '{api}', base_url = '{url}', prompt_caching = false }}\n")
    });
    let providers = Providers::new(&Config::parse(&config.concat(), "test").unwrap()).unwrap();
    let attachments = HashMap::from([("image".into(), b"\x89PNG"[..].into())]);
    let tools =
        [ToolDefinition { name: "f".into(), description: String::new(), input_schema: json!({}).into() }];
    let model_at = |format: usize, name| format!("{}/{name}", FORMATS[format]).parse::<ModelRef>().unwrap();

    let (mut model, mut history, mut instructions) =
        (model_at(first_format, "a"), vec![from_user(user("go"))], "Be brief.");
    let (mut epoch_system, mut cached) = (instructions, Vec::new());
    let (mut open, mut is_noted) = (v1::AssistantMessage::default(), false);
    for (step, happening) in happenings.into_iter().chain([Happening::Step(Ending::Answer)]).enumerate() {
        match happening {
            Happening::Said(text) => history.push(from_user(user(text))),
            Happening::SentFile => {
                history.push(from_user(prompt(v1::Prompt { files: vec![image()], ..Default::default() })))
            }
            Happening::Instructed(text) => {
                instructions = text;
                history.push(system(text));
            }
            Happening::Summarised(kept, keeps_request) => {
                summarise(&mut history, kept, keeps_request);
                epoch_system = instructions;
            }
            Happening::Switched(format, name) => model = model_at(format, name),
            Happening::Refused(reason) => {
                let refused =
                    v1::AssistantMessage { error: Some(reason.because("No.")), ..Default::default() };
                history.extend([step_message(refused, v1::StepState::Failed, &model), from_user(user("go"))]);
            }
            Happening::LeftOut(omission) => open.omit(omission),
            Happening::Noted(text) => (open.parts, is_noted) = (vec![part(Kind::Text(text.into()))], true),
            Happening::Step(ending) => {
                let context =
                    [&history[..], &[step_message(open.clone(), v1::StepState::Open, &model)]].concat();
                let mut asked = History::for_step(context, &model);
                if is_noted {
                    asked.add_note("Go on.".into());
                }
                let request = Request {
                    model: &model,
                    system: epoch_system,
                    messages: &asked.messages,
                    tools: &tools,
                    tool_use: true,
                    attachments: &attachments,
                    max_output_tokens: None,
                    output_schema: None,
                    cache_key: "",
                };
                let completion = providers.completion(&request, &mut |_| {}).await.unwrap();
                let seen = scripted.requests().all().pop().unwrap();
                assert_eq!((&*seen.system, scripted.violations()), (instructions, vec![]));
                let said = |message: &&Arc<v1::Message>| **message == from_user(user("go"));
                let heard = seen.user_texts().into_iter().filter(|text| *text == "go");
                assert_eq!(heard.count(), asked.messages.iter().filter(said).count());
                let sent = pieces(&seen.json);
                assert!(sent.starts_with(&cached), "{cached:?} then {sent:?}");
                // The "continue" that nothing answered gives way to what a user says next.
                let was_prodded = !matches!(history.last().unwrap().kind, Some(message::Kind::User(_)));
                cached = sent[..sent.len() - usize::from(was_prodded)].to_vec();
                // A note is for one request, and an omission holds only once it has helped.
                let failed = ending == Ending::Failed;
                if mem::take(&mut is_noted) || (failed && open.omissions().next().is_some()) {
                    cached.clear();
                }
                open.parts = stored(completion.parts, ending, step);
                let state = if failed { v1::StepState::Failed } else { v1::StepState::Completed };
                history.push(step_message(mem::take(&mut open), state, &model));
            }
        }
        if !matches!(
            happening,
            Happening::Said(_) | Happening::SentFile | Happening::Step(_) | Happening::Refused(_)
        ) {
            cached.clear();
        }
    }
}

/// The units that a cache matches: messages, or their blocks where the format joins messages.
fn pieces(body: &Value) -> Vec<Value> {
    let blocks = |message: &Value| match message["content"].as_array() {
        Some(blocks) if body.get("max_tokens").is_some() => blocks.clone(),
        _ => vec![message.clone()],
    };
    messages_in(body).iter().flat_map(blocks).collect()
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 96, rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..Default::default() })]

    #[test]
    fn every_history_is_taken_and_only_grows(format in 0..3usize, happenings in vec(happening(), 0..24)) {
        tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(live(format, happenings));
    }
}
