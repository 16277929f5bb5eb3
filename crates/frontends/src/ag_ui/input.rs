//! Reads a `RunAgentInput`.

use rewake_api::{
    check_id,
    limits::COMPLETION_PARTS,
    v1::{self, reply::Kind},
};
use serde::Deserialize;
use serde_json::value::RawValue;
use tonic::Status;

use crate::{
    http::{List, invalid},
    post::{Chat, Intent, Post, READ_MESSAGES, UserMessage},
    requests::{Addressee, Response, verdict},
};

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Input {
    thread_id: String,
    run_id: String,
    messages: List<Box<RawValue>>,
    tools: Option<List<Tool>>,
    resume: Option<List<Resume>>,
    forwarded_props: Option<Box<RawValue>>,
}

#[derive(Default, Deserialize)]
struct Props {
    regenerate: bool,
}

#[derive(Deserialize)]
struct Tool {
    name: String,
    #[serde(default)]
    description: String,
    parameters: Option<Box<RawValue>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Resume {
    interrupt_id: String,
    status: ResumeStatus,
    payload: Option<Box<RawValue>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
enum ResumeStatus {
    Resolved,
    Cancelled,
}

#[derive(Default, Deserialize)]
struct Payload {
    approved: Option<bool>,
    reason: Option<String>,
    answer: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Message {
    id: String,
    role: String,
    content: Option<Box<RawValue>>,
    tool_call_id: Option<String>,
    error: Option<String>,
}

#[derive(Deserialize)]
struct Part {
    text: Option<String>,
    source: Option<Source>,
    metadata: Option<Box<RawValue>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Source {
    r#type: String,
    value: String,
    provider: Option<String>,
    mime_type: Option<String>,
}

#[derive(Default, Deserialize)]
struct FileMetadata {
    filename: String,
}

pub struct Run {
    pub id: String,
    pub chat: Chat,
    pub post: Option<Post>,
    pub responses: Vec<Response>,
    pub last_reasoning: Option<String>,
}

impl Input {
    pub fn read(self, agent: String) -> Result<Run, Status> {
        check_id("threadId", &self.thread_id)?;
        check_id("runId", &self.run_id)?;
        let tools = self.tools.map(|tools| tools.0.into_iter().map(Tool::declared).collect());
        let resume = self.resume.unwrap_or_default().0.into_iter();
        let mut responses = resume.map(Resume::response).collect::<Result<Vec<_>, _>>()?;

        let mut messages: Vec<Message> = self.messages.last_messages(COMPLETION_PARTS + READ_MESSAGES)?;
        let last_reasoning = messages.iter().rfind(|it| it.role == "reasoning").map(|it| it.id.clone());
        messages.retain(|message| matches!(message.role.as_str(), "user" | "assistant" | "tool"));
        let first = messages.iter().rposition(|message| message.role != "user").map_or(0, |other| other + 1);
        let said = messages.split_off(first.max(messages.len().saturating_sub(READ_MESSAGES)));
        let said = said.into_iter().map(Message::said).collect::<Result<_, _>>()?;
        for message in messages.into_iter().filter(|message| message.role == "tool") {
            responses.push(message.response()?);
        }

        let props: Props = lenient(self.forwarded_props.as_deref());
        let post = Post::new(said, if props.regenerate { Intent::Regenerate } else { Intent::SendOrEdit });
        if props.regenerate && post.is_none() {
            return Err(invalid("to regenerate, messages must end with a user's message"));
        }
        let chat = Chat { id: self.thread_id, agent: Some(agent), tools };
        Ok(Run { id: self.run_id, chat, post, responses, last_reasoning })
    }
}

/// For a field that may hold anything.
fn lenient<'a, T: Deserialize<'a> + Default>(json: Option<&'a RawValue>) -> T {
    json.and_then(|json| serde_json::from_str(json.get()).ok()).unwrap_or_default()
}

impl Tool {
    fn declared(self) -> v1::ClientTool {
        let input_schema = self.parameters.map(|schema| schema.get().into()).unwrap_or_default();
        v1::ClientTool { name: self.name, description: self.description, input_schema }
    }
}

impl Resume {
    fn response(self) -> Result<Response, Status> {
        let json = self.payload.as_deref();
        let Payload { approved, reason, answer } = lenient(json);
        let reply = match (self.status, approved.or_else(|| lenient(json)), answer.or_else(|| lenient(json)))
        {
            (ResumeStatus::Cancelled, ..) => verdict(false, reason),
            (ResumeStatus::Resolved, Some(approved), _) => verdict(approved, reason),
            (ResumeStatus::Resolved, None, Some(answer)) => Kind::Answer(answer),
            (ResumeStatus::Resolved, None, None) => {
                return Err(invalid(
                    r#"a payload in resume must be {"approved": BOOLEAN} or {"answer": TEXT}"#,
                ));
            }
        };
        Ok(Response { to: Addressee::Request(self.interrupt_id), reply })
    }
}

impl Message {
    fn said(self) -> Result<UserMessage, Status> {
        let (prompt, lacks_file) = self.prompt()?;
        Ok(UserMessage { prompt, id: self.id, lacks_file })
    }

    fn response(self) -> Result<Response, Status> {
        let output = self.prompt()?.0.text;
        let reply = self.error.map_or(Kind::Output(output), Kind::Error);
        Ok(Response { to: Addressee::Call(self.tool_call_id.unwrap_or_default()), reply })
    }

    /// Also says whether it names a file whose content a snapshot left out.
    fn prompt(&self) -> Result<(v1::Prompt, bool), Status> {
        let json = self.content.as_deref().map_or("[]", RawValue::get);
        let unreadable =
            |error| invalid(format!("the content of the message {:?} is not valid: {error}", self.id));
        if json.starts_with('"') {
            let text = serde_json::from_str(json).map_err(unreadable)?;
            return Ok((v1::Prompt { text, ..Default::default() }, false));
        }
        let parts = serde_json::from_str::<List<Part>>(json).map_err(unreadable)?.0;
        let lacks_file = parts.iter().flat_map(|part| &part.source).any(Source::names_attachment);
        let (mut texts, mut files) = (Vec::new(), Vec::new());
        for part in parts {
            match (part.text, part.source) {
                (_, Some(source)) => files.push(source.file(lenient(part.metadata.as_deref()))),
                (Some(text), None) => texts.push(text),
                (None, None) => return Err(invalid("each part of a message needs a text or a source")),
            }
        }
        Ok((v1::Prompt { text: texts.join("\n\n"), files, ..Default::default() }, lacks_file))
    }
}

impl Source {
    /// Rewake's other handles are URIs, which lose nothing when they are posted back.
    fn names_attachment(&self) -> bool {
        self.provider.as_deref() == Some("rewake") && !self.value.contains(':')
    }

    fn file(self, FileMetadata { filename }: FileMetadata) -> v1::File {
        let uri = if self.r#type == "data" { format!("data:;base64,{}", self.value) } else { self.value };
        v1::File { uri, name: filename, mime_type: self.mime_type.unwrap_or_default(), ..Default::default() }
    }
}
