//! Replying to a request. The first reply wins, and whoever comes later is told so.

use axum::http::StatusCode;
use rewake_api::v1::{self, ErrorReason, RequestState, reply::Kind};

use super::addressed;
use crate::frame::{Done, Form, Problem, Result, Visit};

pub async fn reply(visit: Visit, form: Form) -> Result<Done> {
    let request = addressed(&visit).await?;
    // The service would take a second approval for a retry of the first, and say nothing.
    if request.state() != RequestState::Open {
        return Err(too_late(&request));
    }
    let (kind, notice) = read(&form, &request)?;
    let reply = Some(v1::Reply { kind: Some(kind) });
    let request = v1::ReplyRequest {
        session_id: request.session_id,
        request_id: request.id,
        reply,
        ..Default::default()
    };
    match visit.admission().reply(request).await.map_err(Problem::from) {
        Ok(_) => Ok(Done::here(notice)),
        Err(Problem { reason: Some(ErrorReason::ReplyConflict | ErrorReason::RequestClosed), .. }) => {
            Err(too_late(&addressed(&visit).await?))
        }
        Err(problem) => Err(problem),
    }
}

fn read(form: &Form, request: &v1::Request) -> Result<(Kind, &'static str)> {
    if let Some(number) = form.number::<usize>("choice")? {
        let choice = request.question.as_ref().and_then(|question| question.choices.get(number));
        let choice = choice.ok_or_else(|| Problem::invalid("The question has no such choice."))?;
        return Ok((Kind::Answer(choice.clone()), "You answered."));
    }
    let decline = |feedback: &str| Kind::Decline(v1::Decline { feedback: feedback.into() });
    Ok(match (form.text("reply"), form.text("reason").trim()) {
        ("approve", _) => (Kind::Approve(v1::Approve { always: false }), "You approved."),
        ("always", _) => {
            (Kind::Approve(v1::Approve { always: true }), "You approved, for the rest of the session.")
        }
        ("answer", _) => (Kind::Answer(form.text("answer").into()), "You answered."),
        ("decline", "") => (decline(""), "You declined, and the turn has stopped."),
        ("decline", reason) => (decline(reason), "You declined, and the model was told why."),
        _ => return Err(Problem::invalid("The reply must be to approve, to answer or to decline.")),
    })
}

fn too_late(request: &v1::Request) -> Problem {
    let what = match request.state() {
        RequestState::Approved => "This is already approved",
        RequestState::Declined => "This is already declined",
        RequestState::Answered => "This is already answered",
        RequestState::Cancelled => "Its turn was stopped",
        RequestState::Lapsed => "Its claim has lapsed",
        // One whose time has run out may still be listed as open.
        RequestState::TimedOut | RequestState::Open => "This has timed out",
        RequestState::Unspecified => "This is closed",
    };
    Problem::new(StatusCode::CONFLICT, format!("{what}, so your reply changed nothing."))
}
