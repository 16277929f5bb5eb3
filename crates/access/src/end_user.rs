//! What an end user may ask. Each function here makes one kind of request theirs, or refuses it.

use std::time::SystemTime;

use prost::Message;
use rewake_api::{
    unpinned,
    v1::{self, Error, ErrorReason},
};
use rewake_session::{SessionId, State};

const TOOLS_BYTES: usize = 32 * 1024;

pub struct EndUser {
    pub subject: String,
    /// Any, if it is empty.
    pub agents: Vec<String>,
    /// The only session that they reach, with those below it.
    pub session: Option<String>,
    pub expires: SystemTime,
}

/// What must hold of a session before an end user's request is served.
#[derive(Clone, Debug, Default)]
pub enum Reach {
    /// The request names none that need exist.
    #[default]
    Nothing,
    /// It is theirs.
    Sees(String),
    /// It is theirs, and they may talk to its agent.
    Changes(String),
    /// The same for the top of its tree, which has room for its turn to go on.
    Answers(String),
    /// It is theirs to change, and they have room for another turn. With `creates`, it need not exist.
    Starts { id: String, creates: bool },
}

pub type Confined = Result<Reach, Error>;

pub fn denied(what: impl std::fmt::Display) -> Error {
    ErrorReason::PermissionDenied.because(format!("an end user's token does not allow {what}"))
}

impl EndUser {
    pub fn owns(&self, id: &SessionId, state: &State) -> bool {
        state.subject == self.subject && self.reaches(id.as_str(), state.root(id))
    }

    /// `root` may be empty.
    pub(crate) fn reaches(&self, id: &str, root: &str) -> bool {
        self.session.as_deref().is_none_or(|only| only == id || only == root)
    }

    pub fn may_change(&self, state: &State) -> Result<(), Error> {
        match state.caller {
            Some(_) => Err(denied("changing a subagent's session")),
            None if self.agents.contains(&state.agent) => Ok(()),
            // The backend has pinned it.
            None => self.may_choose(unpinned(&state.agent).0),
        }
    }

    /// An old revision is only for a token that names it.
    pub(crate) fn may_choose(&self, agent: &str) -> Result<(), Error> {
        let is_allowed = self.agents.iter().any(|it| it == agent)
            || (self.agents.is_empty() && unpinned(agent).1.is_none());
        is_allowed.then_some(()).ok_or_else(|| denied(format!("the agent {agent:?}")))
    }

    /// Fills in their subject, where a request has it or none.
    fn take_subject(&self, subject: &mut String) -> Result<(), Error> {
        let is_theirs = subject.is_empty() || *subject == self.subject;
        is_theirs.then(|| subject.clone_from(&self.subject)).ok_or_else(|| denied("another subject"))
    }

    fn take_session(&self, id: &mut String) -> Result<(), Error> {
        match &self.session {
            Some(only) if id.is_empty() => id.clone_from(only),
            Some(only) if only != id => return Err(denied("another session")),
            _ => {}
        }
        Ok(())
    }

    fn take_query(&self, query: &mut Option<v1::FeedQuery>) -> Confined {
        self.take_subject(query.get_or_insert_default().subject.get_or_insert_default())?;
        Ok(Reach::Nothing)
    }
}

pub fn never<R>(_: &mut R, _: &EndUser) -> Confined {
    Err(denied("this call"))
}

pub fn always<R>(_: &mut R, _: &EndUser) -> Confined {
    Ok(Reach::Nothing)
}

pub fn creating(request: &mut v1::CreateSessionRequest, user: &EndUser) -> Confined {
    // Every field is named, so that a new one must be judged.
    let v1::CreateSessionRequest {
        session_id,
        subject,
        agent,
        context,
        model,
        instructions,
        labels: _,
        title: _,
        client_tools,
    } = request;
    for (field, is_set) in [
        ("context", !context.is_empty()),
        ("model", model.is_some()),
        ("instructions", !instructions.is_empty()),
    ] {
        if is_set {
            return Err(denied(format!("setting {field}")));
        }
    }
    if let Some(first) = user.agents.first().filter(|_| agent.is_empty()) {
        agent.clone_from(first);
    } else if !agent.is_empty() {
        user.may_choose(agent)?;
    }
    few_tools(client_tools)?;
    user.take_subject(subject)?;
    user.take_session(session_id)?;
    Ok(Reach::Nothing)
}

pub fn prompting(request: &mut v1::PromptAndSubscribeRequest, user: &EndUser) -> Confined {
    let id = &mut request.prompt.get_or_insert_default().session_id;
    if let Some(create) = &mut request.create {
        user.take_session(id)?;
        creating(create, user)?;
    }
    Ok(Reach::Starts { id: id.clone(), creates: request.create.is_some() })
}

pub fn replying(request: &mut v1::ReplyRequest, _: &EndUser) -> Confined {
    Ok(Reach::Answers(request.session_id.clone()))
}

pub fn declaring(request: &mut v1::SetClientToolsRequest, _: &EndUser) -> Confined {
    few_tools(&request.client_tools).map(|()| Reach::Changes(request.session_id.clone()))
}

/// They go with every request to the model, and no summary shortens them.
fn few_tools(tools: &[v1::ClientTool]) -> Result<(), Error> {
    crate::validate::at_most(
        "client_tools",
        tools.iter().map(Message::encoded_len).sum(),
        TOOLS_BYTES,
        "bytes",
    )
}

pub fn forking(request: &mut v1::ForkSessionRequest, user: &EndUser) -> Confined {
    user.session
        .is_none()
        .then(|| Reach::Changes(request.session_id.clone()))
        .ok_or_else(|| denied("another session"))
}

pub fn switching(request: &mut v1::SwitchAgentRequest, user: &EndUser) -> Confined {
    user.may_choose(&request.agent).map(|()| Reach::Changes(request.session_id.clone()))
}

pub fn listing_sessions(request: &mut v1::ListSessionsRequest, user: &EndUser) -> Confined {
    user.take_subject(request.subject.get_or_insert_default()).map(|()| Reach::Nothing)
}

pub fn listing_requests(request: &mut v1::ListRequestsRequest, user: &EndUser) -> Confined {
    user.take_subject(&mut request.subject)?;
    if let Some(only) = user.session.as_ref().filter(|_| request.session_id.is_empty()) {
        request.session_id.clone_from(only);
    }
    Ok(if request.session_id.is_empty() { Reach::Nothing } else { Reach::Sees(request.session_id.clone()) })
}

pub fn listing_notices(request: &mut v1::ListNoticesRequest, user: &EndUser) -> Confined {
    user.take_query(&mut request.query)
}

pub fn following(request: &mut v1::FollowFeedRequest, user: &EndUser) -> Confined {
    user.take_query(&mut request.query)
}
