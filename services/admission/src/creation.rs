//! Creating a session, alone or with its first prompt.

use rewake_access::{Caller, validate};
use rewake_api::{
    check_id,
    v1::{self, ErrorReason},
};
use rewake_session::{Change, NewInput, SessionKey};
use rewake_store::{Error, Snapshot};

use crate::{Admission, sessions::or_new_id};

const DEFAULT_AGENT: &str = "default";

/// What a session is created with.
pub struct NewSession {
    created: v1::SessionCreated,
    instructions: String,
    client_tools: Vec<v1::ClientTool>,
    /// Why no session can be created this way now. One that exists is returned all the same.
    refusal: Option<v1::Error>,
}

impl NewSession {
    /// For sessions that are to be created later.
    pub fn into_template(self) -> Result<v1::SessionTemplate, v1::Error> {
        let Self {
            created: v1::SessionCreated { subject, labels, context, agent, model, .. },
            instructions,
            ..
        } = self;
        self.refusal
            .map_or(Ok(v1::SessionTemplate { subject, labels, context, agent, model, instructions }), Err)
    }

    fn record(&self, caller: &Caller, change: &mut Change) -> Result<(), v1::Error> {
        if let Some(refusal) = &self.refusal {
            return Err(refusal.clone());
        }
        change.attribute_to(&caller.origin);
        change.create(self.created.clone(), &self.instructions);
        change.set_client_tools(&self.client_tools, &[]);
        Ok(())
    }
}

impl Admission {
    pub async fn new_session(
        &self,
        caller: &Caller,
        request: v1::CreateSessionRequest,
    ) -> Result<NewSession, v1::Error> {
        let v1::CreateSessionRequest {
            subject,
            labels,
            context,
            agent,
            model,
            instructions,
            client_tools,
            title,
            ..
        } = request;
        validate::one_line("title", &title)?;
        validate::instructions(&instructions)?;
        validate::optional_id("subject", &subject)?;
        validate::text_map("labels", &labels)?;
        validate::text_map("context", &context)?;
        let agent = if agent.is_empty() { DEFAULT_AGENT.into() } else { agent };
        let known_agent = self.catalog.agent(&caller.tenant, check_id("agent", &agent)?).await?;
        let (model, client_tools, refusal) =
            match known_agent.and(validate::model(&self.config, &caller.tenant, model)) {
                Ok(model) => (model, validate::client_tools(&self.config, client_tools)?, None),
                Err(refusal) => (None, Vec::new(), Some(refusal)),
            };
        let created = v1::SessionCreated { subject, labels, context, agent, model, caller: None, title };
        Ok(NewSession { created, instructions, client_tools, refusal })
    }

    pub async fn create_session(
        &self,
        caller: &Caller,
        mut request: v1::CreateSessionRequest,
    ) -> Result<v1::Session, v1::Error> {
        let key = caller.session(&or_new_id(std::mem::take(&mut request.session_id)))?;
        Ok(self.ensure_session(caller, &key, self.new_session(caller, request).await?).await?)
    }

    /// Creates the session unless it exists, and returns it as it is.
    pub async fn ensure_session(
        &self,
        caller: &Caller,
        key: &SessionKey,
        new: NewSession,
    ) -> Result<v1::Session, Error> {
        let existing = match self.store.create(key, |change| new.record(caller, change)).await {
            Ok(Some((Snapshot { state, .. }, _, time))) => {
                let v1::SessionCreated { subject, labels, context, agent, model, caller: _, title } =
                    new.created;
                return Ok(v1::Session {
                    id: key.id.to_string(),
                    status: state.status().into(),
                    last_seq: state.seq.0,
                    create_time: Some(time),
                    update_time: Some(time),
                    active_time: Some(time),
                    title,
                    subject,
                    labels,
                    context,
                    agent,
                    model,
                    ..Default::default()
                });
            }
            Ok(None) => self.store.get_taken(key).await?,
            Err(refusal @ Error::Refused(_)) => self.existing_or(key, refusal).await?,
            Err(error) => return Err(error),
        };
        if existing.subject != new.created.subject {
            let message = format!("the session {:?} exists with another subject", key.id);
            return Err(ErrorReason::SessionConflict.because(message).into());
        }
        Ok(existing)
    }

    async fn existing_or(&self, key: &SessionKey, refusal: Error) -> Result<v1::Session, Error> {
        match self.store.get_session(key).await {
            Err(error) if error.reason() == ErrorReason::SessionNotFound => Err(refusal),
            found => found,
        }
    }

    /// Creates a session and admits its first input in one commit. Returns `None`, having changed nothing, if
    /// that is not possible: the separate steps then find out why.
    pub async fn create_with_input(
        &self,
        caller: &Caller,
        key: &SessionKey,
        new: &NewSession,
        input: &NewInput,
    ) -> Result<Option<(Snapshot, v1::PromptResponse)>, Error> {
        let v1::SessionCreated { agent, subject, .. } = &new.created;
        let input = match self.catalog.prepare(&key.tenant, key.id.as_str(), subject, agent, input).await {
            Err(Error::Refused(_)) if new.refusal.is_some() => return Ok(None),
            // The separate steps would leave an empty session. One that exists may have the input already.
            Err(refusal @ Error::Refused(_)) => {
                return self.existing_or(key, refusal).await.map(|_| None);
            }
            prepared => prepared?,
        };
        let created = self.store.create(key, |change| {
            new.record(caller, change)?;
            change.admit(&input, self.config.admission.max_pending_inputs)
        });
        match created.await {
            Ok(Some((session, committed, _))) => {
                self.announce(&session, committed.events).await;
                Ok(committed.value.map(|receipt| (session, receipt)))
            }
            Ok(None) | Err(Error::Refused(_) | Error::InputExists) => Ok(None),
            Err(error) => Err(error),
        }
    }
}
