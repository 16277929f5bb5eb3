//! The requests that a session waits on, and how they are put to a person.

use std::{
    collections::{HashMap, HashSet},
    future::pending,
    time::Duration,
};

use anyhow::Result;
use rewake_api::v1::{
    GetSessionRequest, ListRequestsRequest, Reply, ReplyRequest, Request, RequestKind, RequestState,
    event::Kind, reply,
};
use tokio::time::{Instant, sleep_until};

use super::{Connection, plain_time, tasks::describe_subagent};
use crate::{
    output::note,
    visible::{self, shell_word},
};

/// A call that is claimed this soon is not worth a word.
pub const CLAIM_PATIENCE: Duration = Duration::from_secs(2);

/// The open requests of a session that is being followed, with its subagents' approvals and questions, oldest first.
pub struct OpenRequests {
    session_id: String,
    known: Vec<Request>,
    /// When to speak of each request that has not been spoken of. A claimed one has no entry.
    due: HashMap<String, Instant>,
    /// Events name a request, and only the service has its arguments.
    is_stale: bool,
    /// What each task last waited for, by its call.
    task_waits: HashMap<String, Vec<String>>,
    /// Requests of subagents that are being stopped. They are listed as open until the stop has reached them.
    moot: HashSet<String>,
}

impl OpenRequests {
    pub fn of(session_id: &str) -> Self {
        Self {
            session_id: session_id.into(),
            known: Vec::new(),
            due: HashMap::new(),
            is_stale: true,
            task_waits: HashMap::new(),
            moot: HashSet::new(),
        }
    }

    /// Does not ask the service before it has a reason to.
    pub fn from_now(session_id: &str) -> Self {
        Self { is_stale: false, ..Self::of(session_id) }
    }

    pub fn all(&self) -> &[Request] {
        &self.known
    }

    pub fn observe(&mut self, event: &Kind) {
        if let Kind::RequestOpened(opened) = event {
            self.is_stale |= !self.knows(&opened.request_id);
        } else if let Kind::RequestClosed(closed) = event {
            self.forget(&closed.request_id);
        } else if let Kind::CallClaimed(claim) = event {
            self.set_claimed(&claim.request_id, true);
        } else if let Kind::ClaimLapsed(lapsed) = event
            && lapsed.offered_again
        {
            self.set_claimed(&lapsed.request_id, false);
        } else if let Kind::TaskWaits(waits) = event {
            self.is_stale = true;
            self.task_waits.insert(waits.call_id.clone(), waits.request_ids.clone());
        } else if let Kind::TaskEnded(ended) = event
            && let Some(task) = &ended.task
        {
            let ids = self.task_waits.remove(&task.call_id).unwrap_or_default();
            self.dismiss(|request| request.session_id == task.child_session_id || ids.contains(&request.id));
        } else if let Kind::InterruptRequested(_) = event {
            self.note_interrupt();
        }
    }

    pub fn note_interrupt(&mut self) {
        self.dismiss(|_| true);
    }

    /// Has the next refresh ask the service. A subagent's request may close with no event in this session.
    pub fn doubt(&mut self) {
        self.is_stale = true;
    }

    fn dismiss(&mut self, is_moot: impl Fn(&Request) -> bool) {
        self.is_stale |= self.of_subagents().count() > 0;
        let moot: Vec<String> =
            self.of_subagents().filter(|it| is_moot(it)).map(|it| it.id.clone()).collect();
        moot.iter().for_each(|id| self.forget(id));
        self.moot.extend(moot);
    }

    fn of_subagents(&self) -> impl Iterator<Item = &Request> {
        self.known.iter().filter(|request| request.session_id != self.session_id)
    }

    pub fn forget(&mut self, id: &str) {
        self.known.retain(|request| request.id != id);
        self.due.remove(id);
    }

    pub async fn refresh(&mut self, connection: &Connection) -> Result<()> {
        if !std::mem::take(&mut self.is_stale) {
            return Ok(());
        }
        let open = ListRequestsRequest {
            session_id: self.session_id.clone(),
            state: RequestState::Open.into(),
            ..Default::default()
        };
        let mut listed = HashSet::new();
        let keep = |request: Request| {
            listed.insert(request.id.clone());
            // The claims on a subagent's calls are not in this session's log.
            let is_shown_here = request.session_id == self.session_id || is_for_a_person(&request);
            if is_shown_here && !self.knows(&request.id) && !self.moot.contains(&request.id) {
                let (id, claimed) = (request.id.clone(), request.claimed);
                self.known.push(request);
                self.set_claimed(&id, claimed);
            }
            Ok(())
        };
        connection.for_each(open, keep).await?;
        let closed: Vec<String> =
            self.of_subagents().map(|it| it.id.clone()).filter(|id| !listed.contains(id)).collect();
        closed.iter().for_each(|id| self.forget(id));
        self.moot.retain(|id| listed.contains(id));
        Ok(())
    }

    /// Waits for a request that is worth speaking of, and gives each once. Loses nothing if it is cancelled.
    pub async fn next_due(&mut self) -> Request {
        let times = self.known.iter().filter_map(|request| Some((request, *self.due.get(&request.id)?)));
        let Some((request, time)) = times.min_by_key(|(_, time)| *time) else { return pending().await };
        sleep_until(time).await;
        self.due.remove(&request.id);
        request.clone()
    }

    fn set_claimed(&mut self, id: &str, claimed: bool) {
        let Some(request) = self.known.iter_mut().find(|request| request.id == id) else { return };
        request.claimed = claimed;
        let patience = match request.kind() {
            RequestKind::ClientTool | RequestKind::PoolTool => CLAIM_PATIENCE,
            RequestKind::Approval | RequestKind::Question | RequestKind::Unspecified => Duration::ZERO,
        };
        if claimed {
            self.due.remove(id);
        } else {
            self.due.insert(id.into(), Instant::now() + patience);
        }
    }

    fn knows(&self, id: &str) -> bool {
        self.known.iter().any(|request| request.id == id)
    }
}

impl Connection {
    pub async fn reply(&self, session_id: &str, request_id: &str, reply: reply::Kind) -> Result<Request> {
        let request = ReplyRequest {
            session_id: session_id.into(),
            request_id: request_id.into(),
            reply: Some(Reply { kind: Some(reply) }),
            claim_id: String::new(),
        };
        self.call(async || self.admission().reply(request.clone()).await).await
    }
}

/// A tool is left to the client or the worker that runs it.
pub fn is_for_a_person(request: &Request) -> bool {
    matches!(request.kind(), RequestKind::Approval | RequestKind::Question)
}

/// Says on stderr what is asked of those who follow `session_id`, and the commands that reply.
pub async fn announce(connection: &Connection, session_id: &str, request: &Request) {
    let command = |name: &str, flags: &str, text: &str| {
        let flags_end = if request.session_id.starts_with('-') { " --" } else { "" };
        let (session, id) = (shell_word(&request.session_id), shell_word(&request.id));
        format!("\n  rewake {name}{}{flags}{flags_end} {session} {id}{text}", connection.flags())
    };
    let mut commands = match request.kind() {
        RequestKind::Approval => command("approve", "", ""),
        RequestKind::Question => command("answer", "", " TEXT"),
        RequestKind::ClientTool => command("result", " [--error]", " TEXT"),
        RequestKind::PoolTool => return announce_pool_call(&request.tool, &request.pool),
        RequestKind::Unspecified => String::new(),
    };
    if request.allows_always {
        commands += &command("approve", " --always", "");
    }
    commands += &command("decline", " [--feedback TEXT]", "");
    let asked = describe_request(connection, session_id, request, &request_content(request)).await;
    note(format_args!("{asked}\nReply with one of:{commands}"));
}

pub fn announce_pool_call(tool: &str, pool: &str) {
    note(format_args!("[{} waits for a worker of pool {}]", shell_word(tool), shell_word(pool)));
}

/// What is waited for, who asks if `session_id` itself does not, and under it `content`.
pub async fn describe_request(
    connection: &Connection,
    session_id: &str,
    request: &Request,
    content: &str,
) -> String {
    let tool = shell_word(&request.tool);
    let wanted = match request.kind() {
        RequestKind::Approval => format!("approval to call {tool}"),
        RequestKind::Question => "an answer".into(),
        RequestKind::ClientTool => format!("a client's result of {tool}"),
        RequestKind::PoolTool => format!("a worker's result of {tool}"),
        RequestKind::Unspecified => format!("a reply about {tool}"),
    };
    let until = request.expire_time.map(|time| format!(", until {}", plain_time(Some(time))));
    let asker = if request.session_id == session_id {
        String::new()
    } else {
        format!(", asked by {}", subagent(connection, &request.session_id).await)
    };
    format!("[waiting for {wanted}{asker}{}]\n{content}", until.unwrap_or_default())
}

/// Its agent's name is not worth holding a request back for.
async fn subagent(connection: &Connection, session_id: &str) -> String {
    let request = GetSessionRequest { session_id: session_id.into() };
    let child = connection.admission().get_session(request).await.ok();
    describe_subagent(child.as_ref().map(|child| child.get_ref().agent.as_str()), session_id)
}

/// The whole question or the whole arguments, indented.
pub fn request_content(request: &Request) -> String {
    let Some(question) = &request.question else { return format!("  {}", visible::json(&request.arguments)) };
    let mut lines = vec![format!("  {}", visible::quoted(&question.text))];
    let choices = question.choices.iter().zip(1..);
    lines.extend(choices.map(|(choice, number)| format!("  {number}. {}", visible::quoted(choice))));
    if question.free_text && !question.choices.is_empty() {
        lines.push("  or any other text".into());
    }
    lines.join("\n")
}
