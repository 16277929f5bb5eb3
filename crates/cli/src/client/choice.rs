//! The flags that choose a session's agent, model and subject.

use anyhow::{Result, ensure};
use clap::builder::NonEmptyStringValueParser;
use rewake_api::v1::{CreateSessionRequest, ErrorReason, ModelRef, Session, SessionTemplate};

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

    pub async fn open(self, connection: &Connection, session_id: &str) -> Result<Session> {
        TitledSession { session: self, title: None }.open(connection, session_id).await
    }
}

// Apart from NewSession, since a schedule's sessions take no title.
#[derive(clap::Args)]
pub struct TitledSession {
    #[command(flatten)]
    session: NewSession,
    /// Its title [default: the start of its first prompt]
    #[arg(long, value_name = "TEXT", value_parser = NonEmptyStringValueParser::new())]
    #[arg(help_heading = NewSession::HEADING)]
    title: Option<String>,
}

impl TitledSession {
    pub fn subject(&self) -> Option<&str> {
        self.session.subject.as_deref()
    }

    /// The service does not compare these with those of a session that exists. [`Self::open`] does.
    pub fn chooses_agent_or_model(&self) -> bool {
        self.session.choice.agent.is_some() || self.session.choice.model.is_some()
    }

    pub fn request(&self, session_id: &str) -> CreateSessionRequest {
        let SessionTemplate { subject, agent, model, .. } = self.session.template();
        let (session_id, title) = (session_id.into(), self.title.clone().unwrap_or_default());
        CreateSessionRequest { session_id, subject, agent, model, title, ..Default::default() }
    }

    /// Creates the session if need be. One that exists must agree with the flags, but for the title.
    pub async fn open(&self, connection: &Connection, session_id: &str) -> Result<Session> {
        let request = self.request(session_id);
        let created = connection.call(async || connection.admission().create_session(request.clone()).await);
        let session = match created.await {
            Err(error) if self.subject().is_none() && is_conflict(&error) => {
                connection.session(session_id).await
            }
            other => other,
        }?;
        ensure!(
            (request.agent.is_empty() || request.agent == session.agent)
                && (request.model.is_none() || request.model == session.model),
            "the session exists, with {}. `rewake set` changes that",
            describe_choice(&session)
        );
        Ok(session)
    }
}

/// The session exists, with another subject.
pub(super) fn is_conflict(error: &anyhow::Error) -> bool {
    Refusal::reason_of(error) == Some(ErrorReason::SessionConflict)
}

pub fn describe_choice(session: &Session) -> String {
    match &session.model {
        Some(model) => format!("agent {} and model {model}", session.agent),
        None => format!("agent {} and its model", session.agent),
    }
}
