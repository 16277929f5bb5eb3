//! The OpenAI Responses format, without stored state.

use axum::http::HeaderMap;
use serde_json::{Value, json};

use crate::{
    AssistantTurn, Call, Finish, ModelRequest, SignedReasoning, ToolOutcome, Turn, Usage,
    completion::Content,
    fields::{DOCUMENTS, IMAGES, file_in_url, items, list, offered_tool, string, text_of},
    format::{Format, event},
};

/// Encodes one completion.
#[derive(Default)]
pub(crate) struct Responses {
    done: Vec<Value>,
    /// The open item, and the text of its deltas.
    open: Option<(Value, String)>,
}

impl Format for Responses {
    const PATH: &str = "/v1/responses";

    fn parse(json: &Value, _: &HeaderMap) -> Result<ModelRequest, String> {
        if json["store"] != false {
            return Err("the scripted model stores nothing, so `store` must be false".into());
        }
        let tools = items(&json["tools"]).iter().map(|tool| offered_tool(tool, "parameters"));
        let mut request = ModelRequest {
            system: text_of(&json["instructions"]),
            tools: tools.collect::<Result<_, _>>()?,
            tools_off: json["tool_choice"] == "none",
            ..ModelRequest::default()
        };
        let input = list(json, "input")?;
        for run in input.chunk_by(|one, next| is_output(one) && is_output(next)) {
            let turn = match &run[0] {
                item if is_output(item) => read_output(run, &mut request)?,
                item if item["type"] == "function_call_output" => Turn::Tool(ToolOutcome {
                    call_id: string(item, "call_id")?,
                    text: text_of(&item["output"]),
                }),
                item if item["role"] == "user" => read_user(&item["content"], &mut request)?,
                item => return Err(format!("the item {} of {} is unknown", item["type"], item["role"])),
            };
            request.turns.push(turn);
        }
        Ok(request)
    }

    fn error(_: u16, message: &str) -> Value {
        json!({ "error": { "message": message } })
    }

    fn start(&mut self, _: Option<Usage>) -> String {
        event(json!({ "type": "response.created", "response": { "status": "in_progress", "output": [] } }))
    }

    fn content(&mut self, content: Content) -> String {
        match content {
            Content::Text(text) => {
                self.enter("msg", json!({ "type": "message", "role": "assistant", "content": [] }))
                    + &self.delta("response.output_text.delta", &text)
            }
            Content::Reasoning(text) => {
                self.enter("rs", json!({ "type": "reasoning", "summary": [] }))
                    + &self.delta("response.reasoning_summary_text.delta", &text)
            }
            Content::Signature(signature) => {
                if let Some((item, _)) = &mut self.open {
                    item["encrypted_content"] = signature.into();
                }
                self.close()
            }
            Content::Call { id, name } => {
                let item = json!({ "type": "function_call", "call_id": id, "name": name, "arguments": "" });
                self.close() + &self.enter("fc", item)
            }
            Content::Arguments(text) => self.delta("response.function_call_arguments.delta", &text),
        }
    }

    fn failure(message: &str) -> String {
        let error = json!({ "code": "server_error", "message": message });
        event(json!({ "type": "response.failed", "response": { "status": "failed", "error": error } }))
    }

    fn end(mut self, finish: Finish, usage: Option<Usage>) -> String {
        let last = self.close();
        let (status, reason) = match finish {
            Finish::Stop | Finish::ToolCalls => ("completed", None),
            Finish::Length => ("incomplete", Some("max_output_tokens")),
            Finish::ContentFilter => ("incomplete", Some("content_filter")),
        };
        let usage = usage.map(|usage| {
            json!({
                "input_tokens": usage.input,
                "output_tokens": usage.output,
                "input_tokens_details": { "cached_tokens": usage.cached },
                "output_tokens_details": { "reasoning_tokens": usage.reasoning },
            })
        });
        let details = reason.map(|reason| json!({ "reason": reason }));
        let response =
            json!({ "status": status, "output": self.done, "incomplete_details": details, "usage": usage });
        last + &event(json!({ "type": format!("response.{status}"), "response": response }))
    }
}

impl Responses {
    /// Adds `item`, unless one of its type is open.
    fn enter(&mut self, id_prefix: &str, mut item: Value) -> String {
        if self.open.as_ref().is_some_and(|(open, _)| open["type"] == item["type"]) {
            return String::new();
        }
        let closed = self.close();
        item["id"] = format!("{id_prefix}_{}", self.done.len()).into();
        self.open = Some((item.clone(), String::new()));
        closed
            + &event(
                json!({ "type": "response.output_item.added", "output_index": self.done.len(), "item": item }),
            )
    }

    fn delta(&mut self, kind: &str, text: &str) -> String {
        let Some((item, whole)) = &mut self.open else { return String::new() };
        whole.push_str(text);
        event(json!({ "type": kind, "item_id": item["id"], "output_index": self.done.len(), "delta": text }))
    }

    fn close(&mut self) -> String {
        let Some((mut item, text)) = self.open.take() else { return String::new() };
        match item["type"].as_str() {
            Some("message") => item["content"] = json!([{ "type": "output_text", "text": text }]),
            Some("reasoning") => item["summary"] = json!([{ "type": "summary_text", "text": text }]),
            _ => item["arguments"] = text.into(),
        }
        let frame = event(
            json!({ "type": "response.output_item.done", "output_index": self.done.len(), "item": item }),
        );
        self.done.push(item);
        frame
    }
}

fn is_output(item: &Value) -> bool {
    item["role"] == "assistant" || item["type"] == "reasoning" || item["type"] == "function_call"
}

fn read_user(content: &Value, request: &mut ModelRequest) -> Result<Turn, String> {
    for part in items(content) {
        match string(part, "type")?.as_str() {
            "input_text" => {}
            "input_image" => request.files.push(file_in_url(part, "image_url", IMAGES)?),
            "input_file" => {
                string(part, "filename")?;
                request.files.push(file_in_url(part, "file_data", DOCUMENTS)?);
            }
            kind => return Err(format!("a user's message has a part of the type {kind:?}")),
        }
    }
    Ok(Turn::User(text_of(content)))
}

fn read_output(run: &[Value], request: &mut ModelRequest) -> Result<Turn, String> {
    if run.last().is_some_and(|item| item["type"] == "reasoning") {
        return Err("a reasoning item lacks its following item".into());
    }
    let mut turn = AssistantTurn::default();
    for item in run {
        match item["type"].as_str() {
            Some("reasoning") if !item["summary"].is_array() => return Err("`summary` must be a list".into()),
            Some("reasoning") => {
                let (text, signature) = (text_of(&item["summary"]), string(item, "encrypted_content")?);
                turn.reasoning += &text;
                request.signed.push(SignedReasoning { text, signature });
            }
            Some("function_call") => turn.calls.push(Call {
                id: string(item, "call_id")?,
                name: string(item, "name")?,
                arguments: string(item, "arguments")?,
            }),
            _ if !turn.calls.is_empty() => return Err("a message comes among unanswered calls".into()),
            _ if items(&item["content"]).iter().any(|part| part["type"] != "output_text") => {
                return Err("an assistant's message has a part that is not `output_text`".into());
            }
            _ => turn.text += &text_of(&item["content"]),
        }
    }
    Ok(Turn::Assistant(turn))
}
