//! What people do to a conversation.

use axum::http::StatusCode;
use rewake_api::v1::{self, ErrorReason};

use super::{composer, session_id};
use crate::frame::{Done, Form, Problem, Result, Visit};

pub async fn prompt(visit: Visit, form: Form) -> Result<Done> {
    visit.admission().prompt(composer::request(session_id(&visit), form)?).await?;
    Ok(Done::here(""))
}

pub async fn cancel_input(visit: Visit, _: Form) -> Result<Done> {
    let request =
        v1::CancelInputRequest { session_id: session_id(&visit), input_id: visit.parameter("input").into() };
    visit.admission().cancel_input(request).await?;
    Ok(Done::here("The prompt was withdrawn."))
}

pub async fn interrupt(visit: Visit, form: Form) -> Result<Done> {
    let request =
        v1::InterruptRequest { session_id: session_id(&visit), idempotency_key: form.idempotency_key() };
    visit.admission().interrupt(request).await?;
    Ok(Done::here(""))
}

pub async fn resume(visit: Visit, form: Form) -> Result<Done> {
    let request =
        v1::ResumeRequest { session_id: session_id(&visit), idempotency_key: form.idempotency_key() };
    visit.admission().resume(request).await?;
    Ok(Done::here(""))
}

pub async fn retry(visit: Visit, form: Form) -> Result<Done> {
    let request = v1::RetryTurnRequest {
        session_id: session_id(&visit),
        last_seq: form.number("last_seq")?.unwrap_or_default(),
        idempotency_key: form.idempotency_key(),
    };
    if !visit.admission().retry_turn(request).await?.into_inner().retried {
        return Err(Problem::new(
            StatusCode::CONFLICT,
            "The conversation has moved on, so nothing was retried.",
        ));
    }
    Ok(Done::here(""))
}

pub async fn fork(visit: Visit, form: Form) -> Result<Done> {
    let request = v1::ForkSessionRequest {
        session_id: session_id(&visit),
        message_id: visit.parameter("message").into(),
        fork_session_id: format!("ses_{}", form.idempotency_key()),
    };
    let fork = visit.admission().fork_session(request).await?.into_inner();
    Ok(Done::at(visit.session_link(&fork.id), "This is the fork. The original is unchanged."))
}

pub async fn switch_agent(visit: Visit, form: Form) -> Result<Done> {
    let request = v1::SwitchAgentRequest { session_id: session_id(&visit), agent: form.text("agent").into() };
    visit.admission().switch_agent(request).await?;
    Ok(Done::here("The next step uses this agent."))
}

pub async fn switch_model(visit: Visit, form: Form) -> Result<Done> {
    let (name, variant) = (form.text("model").trim(), form.text("variant").trim().into());
    let (model, notice) = match name.parse() {
        Ok(model) => (Some(v1::ModelRef { variant, ..model }), "The next step uses this model."),
        Err(_) if name.is_empty() => (None, "The next step uses the agent's model."),
        Err(_) => return Err(Problem::invalid("Give the model as provider/model.")),
    };
    visit.admission().switch_model(v1::SwitchModelRequest { session_id: session_id(&visit), model }).await?;
    Ok(Done::here(notice))
}

pub async fn rename(visit: Visit, form: Form) -> Result<Done> {
    let title = Some(form.text("title").trim().into());
    visit
        .admission()
        .update_session(v1::UpdateSessionRequest {
            session_id: session_id(&visit),
            title,
            ..Default::default()
        })
        .await?;
    Ok(Done::here("Renamed."))
}

pub async fn delete(visit: Visit, _: Form) -> Result<Done> {
    let deleted =
        visit.admission().delete_session(v1::DeleteSessionRequest { session_id: session_id(&visit) }).await;
    match deleted.map_err(Problem::from) {
        // An earlier try may have gone through.
        Ok(_) | Err(Problem { reason: Some(ErrorReason::SessionNotFound), .. }) => {
            Ok(Done::at(visit.link("/sessions", &[]), "The conversation was deleted."))
        }
        Err(problem) => Err(problem),
    }
}
