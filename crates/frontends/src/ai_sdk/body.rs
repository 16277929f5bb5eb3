//! Reads what `useChat` posts.

use std::collections::HashMap;

use rewake_api::{
    check_id,
    v1::{self, ErrorReason, reply::Kind},
};
use serde::Deserialize;
use serde_json::value::RawValue;
use tonic::Status;

use super::chunks::Shown;
use crate::{
    answer::Known,
    http::{List, invalid, text_of},
    post::{Chat, Intent, Post, READ_MESSAGES, UserMessage},
    requests::{Addressee, Response, verdict},
};

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Body {
    id: String,
    messages: List<Box<RawValue>>,
    trigger: Option<Trigger>,
    message_id: Option<String>,
    agent: Option<String>,
    client_tools: Option<List<Tool>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
enum Trigger {
    SubmitMessage,
    RegenerateMessage,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Tool {
    name: String,
    #[serde(default)]
    description: String,
    input_schema: Option<Box<RawValue>>,
}

#[derive(Deserialize)]
struct Message {
    id: String,
    role: String,
    parts: List<Part>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Part {
    r#type: String,
    state: String,
    text: String,
    provider_metadata: Option<Metadata>,
    url: String,
    media_type: String,
    filename: Option<String>,
    tool_call_id: Option<String>,
    provider_executed: Option<bool>,
    approval: Option<Approval>,
    output: Option<Box<RawValue>>,
    error_text: Option<String>,
}

#[derive(Deserialize)]
struct Metadata {
    rewake: Option<Mark>,
}

#[derive(Deserialize)]
struct Mark {
    #[serde(default)]
    withdrawn: bool,
}

#[derive(Deserialize)]
struct Approval {
    id: String,
    approved: Option<bool>,
    reason: Option<String>,
}

pub enum News {
    Said(Post),
    Responded(Sequel),
}

/// An answer that the page has a part of, and wants the rest of.
#[derive(Default)]
pub struct Sequel {
    pub answer_id: String,
    pub responses: Vec<Response>,
    pub known: Known,
    pub calls: HashMap<String, Shown>,
}

impl Body {
    pub fn read(self) -> Result<(Chat, News), Status> {
        check_id("id", &self.id)?;
        let tools = self.client_tools.map(|tools| tools.0.into_iter().map(Tool::declared).collect());
        let chat = Chat { id: self.id, agent: self.agent.filter(|agent| !agent.is_empty()), tools };
        let mut messages: Vec<Message> = self.messages.last_messages(READ_MESSAGES)?;
        let named = messages.iter().position(|message| Some(&message.id) == self.message_id.as_ref());
        let intent = match (self.trigger, named) {
            (Some(Trigger::RegenerateMessage), _) => Intent::Regenerate,
            (_, Some(position)) => {
                messages.truncate(position + 1);
                Intent::Edit
            }
            (_, None) if self.message_id.is_some() => {
                return Err(invalid(format!("messageId must name one of the last {READ_MESSAGES} messages")));
            }
            (_, None) => Intent::Send,
        };
        if let Some(answer) = messages.pop_if(|last| last.role == "assistant" && intent != Intent::Regenerate)
        {
            return Ok((chat, News::Responded(answer.sequel()?)));
        }
        let first = messages.iter().rposition(|message| message.role != "user").map_or(0, |other| other + 1);
        let post = Post::new(messages.drain(first..).map(Message::said).collect(), intent);
        Ok((chat, News::Said(post.ok_or_else(|| invalid("messages must end with a user's message"))?)))
    }
}

impl Tool {
    fn declared(self) -> v1::ClientTool {
        let input_schema = self.input_schema.map(|schema| schema.get().into()).unwrap_or_default();
        v1::ClientTool { name: self.name, description: self.description, input_schema }
    }
}

impl Message {
    fn said(self) -> UserMessage {
        let (mut texts, mut files) = (Vec::new(), Vec::new());
        let lacks_file = self.parts.0.iter().any(|part| part.r#type == "data-file");
        for part in self.parts.0 {
            match part.r#type.as_str() {
                "text" => texts.push(part.text),
                "file" => files.push(v1::File {
                    uri: part.url,
                    name: part.filename.unwrap_or_default(),
                    mime_type: part.media_type,
                    ..Default::default()
                }),
                _ => {}
            }
        }
        UserMessage {
            id: self.id,
            prompt: v1::Prompt { text: texts.join("\n\n"), files, ..Default::default() },
            lacks_file,
        }
    }

    fn sequel(self) -> Result<Sequel, Status> {
        let mut sequel = Sequel { answer_id: self.id, ..Default::default() };
        for mut part in self.parts.0 {
            if let Some(call_id) = part.tool_call_id.take() {
                sequel.add_call(call_id, part);
            } else if matches!(part.r#type.as_str(), "text" | "reasoning") {
                if part.state == "streaming" {
                    let message =
                        "the answer broke off in mid-text: resume its stream, or load the chat again";
                    return Err(ErrorReason::PromptConflict.because(message).into());
                }
                let mark = part.provider_metadata.and_then(|metadata| metadata.rewake);
                sequel.known.texts += usize::from(!mark.is_some_and(|mark| mark.withdrawn));
            }
        }
        Ok(sequel)
    }
}

impl Sequel {
    fn add_call(&mut self, id: String, part: Part) {
        let is_pages = part.provider_executed != Some(true);
        let mut respond = |to, reply| {
            self.responses.push(Response { to, reply });
            self.known.replied.insert(id.clone());
        };
        let shown = match (part.state.as_str(), part.approval) {
            ("approval-responded", Some(Approval { id, approved: Some(approved), reason })) => {
                respond(Addressee::Request(id), verdict(approved, reason));
                Shown::Responded { approved }
            }
            ("output-available", _) if is_pages => {
                let output = part.output.as_deref().map(text_of).unwrap_or_default();
                respond(Addressee::Call(id.clone()), Kind::Output(output));
                Shown::Open
            }
            ("output-error", _) if is_pages => {
                respond(Addressee::Call(id.clone()), Kind::Error(part.error_text.unwrap_or_default()));
                Shown::Open
            }
            ("output-available" | "output-error" | "output-denied", _) => {
                self.known.results.insert(id.clone());
                Shown::Finished
            }
            ("approval-requested", _) => Shown::Asked,
            _ if is_pages => Shown::Asked,
            _ => Shown::Open,
        };
        self.calls.insert(id, shown);
    }
}
