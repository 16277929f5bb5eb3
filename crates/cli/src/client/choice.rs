//! The flags that choose a session's agent, model and subject.

use anyhow::{Result, ensure};
use clap::builder::NonEmptyStringValueParser;
use rewake_api::{
    reason_of,
    v1::{CreateSessionRequest, ErrorReason, ModelRef, Session, SessionTemplate},
};

use super::{Connection, Refusal};

#[derive(clap::Args)]
pub struct Choice {
    /// An agent. NAME@REVISION pins one of your own to that revision
    #[arg(long, value_name = "NAME", value_parser = NonEmptyStringValueParser::new())]
    pub agent: Option<String>,
    /// A model to use in place of the agent's
    #[arg(long, value_name = "PROVIDER/MODEL")]
    model: Option<ModelRef>,
    /// A named set of the model's settings
    #[arg(long, value_name = "NAME", requires = "model", value_parser = NonEmptyStringValueParser::new())]
    variant: Option<String>,
}

impl Choice {
    pub fn model(&self) -> Option<ModelRef> {
        let variant = self.variant.clone().unwrap_or_default();
        self.model.clone().map(|model| ModelRef { variant, ..model }.normalised())
    }
}

#[derive(clap::Args)]
#[command(next_help_heading = NewSession::HEADING)]
pub struct NewSession {
    #[command(flatten)]
    choice: Choice,
    /// The end user that the session is for
    #[arg(long, value_name = "ID", value_parser = NonEmptyStringValueParser::new())]
    pub subject: Option<String>,
}

impl NewSession {
    pub const HEADING: &str = "For a new session";

    pub fn template(&self) -> SessionTemplate {
        SessionTemplate {
            subject: self.subject.clone().unwrap_or_default(),
            agent: self.choice.agent.clone().unwrap_or_default(),
            model: self.choice.model(),
            ..Default::default()
        }
    }

    /// Creates the session if need be. One that exists must agree with the flags that were given.
    pub async fn open(&self, connection: &Connection, session_id: &str) -> Result<Session> {
        let SessionTemplate { subject, agent, model, .. } = self.template();
        let request = CreateSessionRequest {
            session_id: session_id.into(),
            subject,
            agent,
            model,
            ..Default::default()
        };
        let created = connection.call(async || connection.admission().create_session(request.clone()).await);
        let session = match created.await {
            Err(error) if self.subject.is_none() && is_conflict(&error) => {
                connection.session(session_id).await
            }
            other => other,
        }?;
        ensure!(
            self.choice.agent.as_ref().is_none_or(|agent| *agent == session.agent)
                && (request.model.is_none() || request.model == session.model),
            "the session exists, with {}. `rewake set` changes that",
            describe_choice(&session)
        );
        Ok(session)
    }
}

/// The session exists, with another subject.
fn is_conflict(error: &anyhow::Error) -> bool {
    error.downcast_ref().and_then(|Refusal(status)| reason_of(status)) == Some(ErrorReason::SessionConflict)
}

pub fn describe_choice(session: &Session) -> String {
    match &session.model {
        Some(model) => format!("agent {} and model {model}", session.agent),
        None => format!("agent {} and its model", session.agent),
    }
}
