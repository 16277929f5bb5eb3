//! The requests that a page is asked, and its replies.

use rewake_api::{
    limits::COMPLETION_PARTS,
    reason_of,
    v1::{self, ErrorReason, Request, RequestKind, RequestState, admission_server::Admission, reply::Kind},
};
use tonic::{Code, Status};

use crate::api::Api;

/// A decline without words would stop the turn, and front ends expect the model to go on.
const DECLINED: &str = "The user declined.";
const PASSED_OVER: &str = "The user did not reply to this, and wrote a new message instead.";

/// What a page says to a request.
pub struct Response {
    pub to: Addressee,
    pub reply: Kind,
}

pub enum Addressee {
    Request(String),
    Call(String),
}

pub fn verdict(approved: bool, reason: Option<String>) -> Kind {
    if approved {
        return Kind::Approve(v1::Approve::default());
    }
    let feedback = reason.filter(|reason| !reason.trim().is_empty()).unwrap_or_else(|| DECLINED.into());
    Kind::Decline(v1::Decline { feedback })
}

/// Open requests, by who must reply.
#[derive(Default)]
pub struct Open {
    pub callers: Vec<Request>,
    pub staffs: Vec<Request>,
}

impl Open {
    /// Those of the session and of its subagents.
    pub async fn read<A: Admission>(api: &Api<A>, session: &str) -> Result<Self, Status> {
        let request = v1::ListRequestsRequest {
            session_id: session.into(),
            state: RequestState::Open.into(),
            page_size: COMPLETION_PARTS as i32,
            ..Default::default()
        };
        Self::sort(api, session, api.list_requests(request).await?.requests).await
    }

    pub async fn sort<A: Admission>(
        api: &Api<A>,
        session: &str,
        requests: Vec<Request>,
    ) -> Result<Self, Status> {
        let mut open = Self::default();
        // The answer is the same for all approvals with the same mark.
        let mut allowed = [None; 2];
        for request in requests {
            let is_callers = match (request.kind(), &mut allowed[usize::from(request.end_user_approves)]) {
                (RequestKind::Approval, Some(known)) => *known,
                (RequestKind::Approval, unknown) => *unknown.insert(may_reply(api, session, &request).await?),
                (RequestKind::Question | RequestKind::ClientTool, _) if !request.claimed => true,
                _ => continue,
            };
            if is_callers { &mut open.callers } else { &mut open.staffs }.push(request);
        }
        Ok(open)
    }

    /// Sends the responses whose requests are open. A page posts the others again and again.
    pub async fn reply<A: Admission>(
        &mut self,
        api: &Api<A>,
        session: &str,
        responses: Vec<Response>,
    ) -> Result<(), Status> {
        for Response { to, reply } in responses {
            let is_meant = |request: &Request| match &to {
                Addressee::Request(id) => *id == request.id,
                Addressee::Call(id) => *id == request.call_id && request.kind() != RequestKind::Approval,
            };
            // Admission refuses a reply to one of the staff's, and so the page is told.
            let Some(request) = self.callers.iter().chain(&self.staffs).find(|it| is_meant(it)).cloned()
            else {
                continue;
            };
            let reply = match (request.kind(), reply) {
                (RequestKind::Question, Kind::Output(text)) => Kind::Answer(text),
                (RequestKind::Question, Kind::Error(text)) => verdict(false, Some(text)),
                (_, reply) => reply,
            };
            send(api, session, &request, reply).await?;
            self.callers.retain(|other| other.id != request.id);
        }
        Ok(())
    }

    /// Declines the caller's requests, which would hold up a new message for ever.
    pub async fn pass_over<A: Admission>(self, api: &Api<A>, session: &str) -> Result<(), Status> {
        for request in self.callers {
            send(api, session, &request, verdict(false, Some(PASSED_OVER.into()))).await?;
        }
        Ok(())
    }
}

/// Only Admission knows the caller's rights. It checks them before it refuses a reply for being empty.
async fn may_reply<A: Admission>(api: &Api<A>, session: &str, request: &Request) -> Result<bool, Status> {
    let empty =
        v1::ReplyRequest { session_id: session.into(), request_id: request.id.clone(), ..Default::default() };
    match api.reply(empty).await {
        Err(status) if status.code() == Code::PermissionDenied => Ok(false),
        Err(status) if status.code() != Code::InvalidArgument => Err(status),
        _ => Ok(true),
    }
}

async fn send<A: Admission>(
    api: &Api<A>,
    session: &str,
    request: &Request,
    reply: Kind,
) -> Result<(), Status> {
    let request = v1::ReplyRequest {
        session_id: session.into(),
        request_id: request.id.clone(),
        reply: Some(v1::Reply { kind: Some(reply) }),
        ..Default::default()
    };
    match api.reply(request).await {
        // Someone was quicker, and the stream shows what came of that.
        Err(status)
            if matches!(
                reason_of(&status),
                Some(ErrorReason::ReplyConflict | ErrorReason::RequestClosed)
            ) =>
        {
            Ok(())
        }
        other => other.map(drop),
    }
}
