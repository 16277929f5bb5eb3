//! Takes what is new in the history that a page posts.

use std::time::Duration;

use futures::StreamExt;
use rewake_api::{
    check_id, reason_of, unpinned,
    v1::{self, ErrorReason, SessionStatus, admission_server::Admission, subscribe_response::Kind as Item},
};
use tonic::{Code, Status};

use crate::{
    answer::Start,
    api::Api,
    files,
    history::{Current, Stage},
    http::invalid,
    ids,
    requests::{Open, Response},
};

/// Of the user messages at the end of a history, this many can be new.
const NEW_MESSAGES: usize = 8;
/// The one before those shows whether any would be left out.
pub const READ_MESSAGES: usize = NEW_MESSAGES + 1;
const STOP_TIMEOUT: Duration = Duration::from_secs(30);

/// The session that a page talks to, and how it wants it set up.
pub struct Chat {
    pub id: String,
    pub agent: Option<String>,
    pub tools: Option<Vec<v1::ClientTool>>,
}

pub struct UserMessage {
    pub id: String,
    pub prompt: v1::Prompt,
    /// It names a file whose content the page was not given.
    pub lacks_file: bool,
}

/// What it means if the chat already has the last message's id.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Intent {
    /// A repeat. Other text is a mistake.
    Send,
    /// A repeat, or with other text an edit.
    SendOrEdit,
    /// An edit, unless it changes nothing in the chat's last message.
    Edit,
    Regenerate,
}

/// A history that ends with the user's words.
pub struct Post {
    /// The user messages right before `last`, which an earlier post may have failed to deliver.
    pub earlier: Vec<UserMessage>,
    pub last: UserMessage,
    pub intent: Intent,
}

pub enum Taken {
    New(Start),
    Repeat(Current),
}

impl Post {
    /// `None` if there are no messages.
    pub fn new(mut messages: Vec<UserMessage>, intent: Intent) -> Option<Self> {
        let last = messages.pop()?;
        Some(Self { earlier: messages, last, intent })
    }
}

impl Chat {
    /// `responses` are taken only with a new message.
    pub async fn take<A: Admission>(
        &self,
        api: &Api<A>,
        Post { earlier, last, intent }: Post,
        responses: &mut Vec<Response>,
    ) -> Result<Taken, Status> {
        check_id("the message's id", &last.id)?;
        let session = api.find_session(&self.id).await?;
        if let Some(session) = &session {
            let is_known = api.has_taken(session, &last.id).await?;
            let replaces = matches!(intent, Intent::Edit | Intent::Regenerate);
            if is_known || replaces {
                match Current::find(api, &self.id, Some(&last.id)).await? {
                    // Sending it again starts it.
                    Some(current) if current.said.stage == Stage::Held && !replaces => {}
                    Some(current) => return self.take_again(api, session, current, last, intent).await,
                    None if is_known => return Err(conflict(&last, "is no longer in the chat")),
                    None => {}
                }
            }
        }
        let earlier = new_among(api, session.as_ref(), earlier).await?;
        if let Some(session) = &session {
            self.set_up(api, session).await?;
        }
        let mut create = session.is_none().then(|| v1::CreateSessionRequest {
            session_id: self.id.clone(),
            agent: self.agent.clone().unwrap_or_default(),
            client_tools: self.tools.clone().unwrap_or_default(),
            ..Default::default()
        });
        if let Some(create) = create.take_if(|_| !earlier.is_empty()) {
            api.create_session(create).await?;
        }
        for message in earlier {
            self.hold(api, message).await?;
        }
        let (mut start, is_held_up) = admit(api, self.request(last), create).await?;
        // A step's requests are open while its other calls run, or wait for a runner.
        let was_busy = session.is_some_and(|session| session.status() != SessionStatus::Idle);
        if is_held_up || was_busy || !responses.is_empty() {
            // This stream would end at once, for the requests that are about to be closed.
            start.subscription = None;
            let mut open = Open::read(api, &self.id).await?;
            open.reply(api, &self.id, std::mem::take(responses)).await?;
            open.pass_over(api, &self.id).await?;
        }
        Ok(Taken::New(start))
    }

    /// Admits an earlier message without starting it, so that the model reads them all at once.
    async fn hold<A: Admission>(&self, api: &Api<A>, message: UserMessage) -> Result<(), Status> {
        match api.prompt(v1::PromptRequest { resume: Some(false), ..self.request(message) }).await {
            // The page posts a message again that it was refused, and that must not block all later ones.
            Err(status) if status.code() == Code::InvalidArgument => Ok(()),
            Err(status) if reason_of(&status) == Some(ErrorReason::PromptConflict) => Ok(()),
            held => held.map(drop),
        }
    }

    async fn take_again<A: Admission>(
        &self,
        api: &Api<A>,
        session: &v1::Session,
        current: Current,
        message: UserMessage,
        intent: Intent,
    ) -> Result<Taken, Status> {
        let (posted, stored) = (&message.prompt, &current.said.prompt);
        let has_same_text = posted.text == stored.text;
        // A page may lack files that were too large for it, so only an outright edit goes by them.
        let has_same_files = || {
            posted.files.len() == stored.files.len()
                && posted
                    .files
                    .iter()
                    .zip(&stored.files)
                    .all(|(posted, stored)| files::is_same(posted, stored))
        };
        let is_under_way = current.is_last && current.said.stage != Stage::Held;
        let prompt = match intent {
            Intent::Send | Intent::SendOrEdit if has_same_text => return Ok(Taken::Repeat(current)),
            Intent::Send => return Err(conflict(&message, "has other text in the chat")),
            Intent::Edit if is_under_way && has_same_text && has_same_files() => {
                return Ok(Taken::Repeat(current));
            }
            Intent::SendOrEdit | Intent::Edit if message.lacks_file => {
                return Err(invalid("the edit would lose a file: attach it again, or remove its part"));
            }
            Intent::SendOrEdit | Intent::Edit => Some(message.prompt),
            Intent::Regenerate => None,
        };
        let input_id = ids::version(current.said.message_id(), &self.id, session.last_seq)?;
        self.set_up(api, session).await?;
        let request = v1::PromptRequest {
            session_id: self.id.clone(),
            input_id,
            prompt,
            replaces_message_id: current.said.input_id,
            ..Default::default()
        };
        let admitted = match admit(api, request.clone(), None).await {
            // Admission has found nothing else wrong with it, so a bad edit does not cost the running answer.
            Err(status) if reason_of(&status) == Some(ErrorReason::SessionBusy) => {
                stop(api, &self.id).await?;
                admit(api, request, None).await
            }
            admitted => admitted,
        };
        Ok(Taken::New(admitted?.0))
    }

    async fn set_up<A: Admission>(&self, api: &Api<A>, session: &v1::Session) -> Result<(), Status> {
        let is_other = |agent: &String| *agent != session.agent && agent != unpinned(&session.agent).0;
        if let Some(agent) = self.agent.clone().filter(is_other) {
            api.switch_agent(v1::SwitchAgentRequest { session_id: self.id.clone(), agent }).await?;
        }
        self.set_tools(api).await
    }

    async fn set_tools<A: Admission>(&self, api: &Api<A>) -> Result<(), Status> {
        if let Some(client_tools) = self.tools.clone() {
            api.set_client_tools(v1::SetClientToolsRequest { session_id: self.id.clone(), client_tools })
                .await?;
        }
        Ok(())
    }

    /// Gives the page's responses to the requests that are still open.
    pub async fn respond<A: Admission>(&self, api: &Api<A>, responses: Vec<Response>) -> Result<(), Status> {
        if responses.is_empty() {
            return Ok(());
        }
        let mut open = Open::read(api, &self.id).await?;
        // A page that only re-attaches may name no tools, and must not take them from the turn.
        if !open.callers.is_empty() && self.tools.as_ref().is_some_and(|tools| !tools.is_empty()) {
            self.set_tools(api).await?;
        }
        open.reply(api, &self.id, responses).await
    }

    fn request(&self, UserMessage { id, prompt, .. }: UserMessage) -> v1::PromptRequest {
        v1::PromptRequest {
            session_id: self.id.clone(),
            input_id: id,
            prompt: Some(prompt),
            ..Default::default()
        }
    }
}

/// Those of the earlier messages that the chat lacks.
async fn new_among<A: Admission>(
    api: &Api<A>,
    session: Option<&v1::Session>,
    earlier: Vec<UserMessage>,
) -> Result<Vec<UserMessage>, Status> {
    let (may_be_more, mut new) = (earlier.len() >= NEW_MESSAGES, Vec::new());
    for (position, message) in earlier.into_iter().enumerate() {
        if check_id("the message's id", &message.id).is_err() {
            continue;
        }
        if let Some(session) = session
            && api.has_taken(session, &message.id).await?
        {
            continue;
        }
        if may_be_more && position == 0 {
            return Err(invalid(format!("at most {NEW_MESSAGES} messages can be new: load the chat again")));
        }
        new.push(message);
    }
    Ok(new)
}

/// Also says whether open requests hold the input up.
async fn admit<A: Admission>(
    api: &Api<A>,
    prompt: v1::PromptRequest,
    create: Option<v1::CreateSessionRequest>,
) -> Result<(Start, bool), Status> {
    let request = v1::PromptAndSubscribeRequest {
        prompt: Some(prompt),
        create,
        deltas: true,
        until_outcome: true,
        ..Default::default()
    };
    let mut subscription = api.prompt_and_subscribe(request).await?;
    let Some(Item::Receipt(receipt)) = subscription.next().await.transpose()?.and_then(|first| first.kind)
    else {
        return Err(ErrorReason::Internal.because("the prompt got no receipt").into());
    };
    let start = Start::of_new_input(receipt.input_id, receipt.admitted_seq, subscription);
    Ok((start, !receipt.waiting_on_request_ids.is_empty()))
}

/// Returns once the session has stopped.
pub async fn stop<A: Admission>(api: &Api<A>, session: &str) -> Result<(), Status> {
    api.interrupt(v1::InterruptRequest { session_id: session.into(), ..Default::default() }).await?;
    let wait = api.wait(v1::WaitRequest { session_id: session.into(), ..Default::default() });
    let late = |_| ErrorReason::SessionBusy.because("the chat was told to stop, and is still running");
    tokio::time::timeout(STOP_TIMEOUT, wait).await.map_err(late)?.map(drop)
}

fn conflict(message: &UserMessage, problem: &str) -> Status {
    ErrorReason::PromptConflict
        .because(format!("the message {:?} {problem}: load the chat again", message.id))
        .into()
}
