//! Admitting prompts, and reading and cancelling the inputs that they become.

use rewake_access::{Caller, validate};
use rewake_api::{
    RECOVERY_PREFIX, SCHEDULE_PREFIX, TASK_PREFIX, check_id,
    v1::{self, Delivery, ErrorReason, InputState},
};
use rewake_common::{new_id, paging::List};
use rewake_config::AdmissionSettings;
use rewake_session::{InputId, MessageId, NewInput, SessionKey};
use rewake_store::{Error, Snapshot};

use crate::{Admission, files};

const INPUTS: List = List("inputs");

/// Its prompt is empty if it is to repeat the one that it replaces.
pub fn new_input(request: v1::PromptRequest, limits: &AdmissionSettings) -> Result<NewInput, v1::Error> {
    let v1::PromptRequest { input_id, prompt, delivery, resume, replaces_message_id, session_id: _ } =
        request;
    let repeats = prompt.is_none() && !replaces_message_id.is_empty();
    validate::optional_id("input_id", &input_id)?;
    if let Some(reserved) =
        [RECOVERY_PREFIX, TASK_PREFIX, SCHEDULE_PREFIX].iter().find(|prefix| input_id.starts_with(*prefix))
    {
        return Err(validate::invalid(format!("input_id must not begin with {reserved:?}")));
    }
    let mut prompt = prompt.unwrap_or_default();
    let attachments = files::detach(&mut prompt.files, limits.max_attachment_bytes)?;
    if !repeats {
        validate::prompt(&prompt, limits)?;
    }
    Ok(NewInput {
        id: InputId::new(if input_id.is_empty() { new_id("msg_") } else { input_id }),
        prompt,
        attachments,
        skills: Vec::new(),
        cut: None,
        delivery: match validate::known("delivery", delivery)? {
            Delivery::Unspecified | Delivery::Steer => Delivery::Steer,
            Delivery::Queue => Delivery::Queue,
        },
        armed: resume.unwrap_or(true),
    })
}

impl Admission {
    pub async fn prompt(
        &self,
        caller: &Caller,
        request: v1::PromptRequest,
    ) -> Result<v1::PromptResponse, v1::Error> {
        let key = caller.session(&request.session_id)?;
        let input = self.input_for(&key, request).await?;
        Ok(self.admit(caller, &key, &input).await?.0)
    }

    /// With what it replaces looked up.
    pub async fn input_for(
        &self,
        key: &SessionKey,
        request: v1::PromptRequest,
    ) -> Result<NewInput, v1::Error> {
        validate::optional_id("replaces_message_id", &request.replaces_message_id)?;
        let replaced = Some(&request.replaces_message_id).filter(|id| !id.is_empty()).map(MessageId::new);
        let (repeats, input) = (request.prompt.is_none(), new_input(request, &self.config.admission)?);
        let Some(replaced) = replaced else { return Ok(input) };
        if input.id.as_str() == replaced.as_str() {
            return Err(validate::invalid("input_id must differ from replaces_message_id"));
        }
        let (earlier, cut) = self.store.find_replaced(&self.store.load(key).await?, &replaced).await?;
        Ok(NewInput { cut: Some(cut), prompt: if repeats { earlier } else { input.prompt }, ..input })
    }

    /// Also returns the session as the commit left it, unless the input had been admitted before.
    pub async fn admit(
        &self,
        caller: &Caller,
        key: &SessionKey,
        input: &NewInput,
    ) -> Result<(v1::PromptResponse, Option<Snapshot>), Error> {
        match self.admit_new(caller, key, input).await? {
            Some((session, receipt)) => Ok((receipt, Some(session))),
            None => Ok((self.admit_again(caller, key, input).await?, None)),
        }
    }

    /// Returns `None`, having changed nothing, if the id is taken.
    async fn admit_new(
        &self,
        caller: &Caller,
        key: &SessionKey,
        input: &NewInput,
    ) -> Result<Option<(Snapshot, v1::PromptResponse)>, Error> {
        let (mut session, taken) = self.store.load_for_input(key, &input.id).await?;
        if taken {
            return Ok(None);
        }
        let (state, max_pending) = (&session.state, self.config.admission.max_pending_inputs);
        let input = self
            .catalog
            .prepare(&key.tenant, state.root(&key.id), &state.subject, &state.agent, input)
            .await?;
        match self.commit(caller, &mut session, |change| change.admit(&input, max_pending)).await {
            Err(Error::InputExists) => Ok(None),
            admitted => Ok(admitted?.map(|receipt| (session, receipt))),
        }
    }

    async fn admit_again(
        &self,
        caller: &Caller,
        key: &SessionKey,
        input: &NewInput,
    ) -> Result<v1::PromptResponse, Error> {
        let repeat = input.repeats(&key.id, self.store.find_input(key, &input.id).await?)?;
        if repeat.arms {
            self.commit(caller, &mut self.store.load(key).await?, |change| change.arm(&input.id)).await?;
        }
        Ok(repeat.receipt)
    }

    pub async fn get_input(
        &self,
        caller: &Caller,
        request: v1::GetInputRequest,
    ) -> Result<v1::Input, v1::Error> {
        let key = caller.session(&request.session_id)?;
        Ok(self.own_input(&key, &InputId::new(check_id("input_id", &request.input_id)?)).await?)
    }

    pub async fn own_input(&self, key: &SessionKey, id: &InputId) -> Result<v1::Input, Error> {
        if let Some(input) = self.store.find_input(key, id).await?.filter(|it| key.id == it.session_id) {
            return Ok(input);
        }
        // If the session is unknown too, that is the better error.
        self.store.load(key).await?;
        Err(ErrorReason::InputNotFound.because(format!("the session has no input {id:?}")).into())
    }

    pub async fn list_inputs(
        &self,
        caller: &Caller,
        request: v1::ListInputsRequest,
    ) -> Result<v1::ListInputsResponse, v1::Error> {
        let mut page = INPUTS.request(request.page_size, &request.page_token)?;
        let session = self.store.load(&caller.session(&request.session_id)?).await?;
        if request.pending_only {
            // The inputs before the oldest pending one need not be read.
            let oldest = session.state.pending.first().map(|input| input.admitted.previous());
            page.after = page.after.max(Some(oldest.unwrap_or(session.state.seq).0));
        }
        let page = self.store.list_inputs(&session.key, request.pending_only, &page).await?;
        Ok(v1::ListInputsResponse { inputs: page.items, next_page_token: INPUTS.token(page.next) })
    }

    pub async fn cancel_input(
        &self,
        caller: &Caller,
        request: v1::CancelInputRequest,
    ) -> Result<v1::Input, v1::Error> {
        let id = InputId::new(check_id("input_id", &request.input_id)?);
        let mut session = self.store.load(&caller.session(&request.session_id)?).await?;
        self.commit(caller, &mut session, |change| change.cancel_own_input(&id)).await?;
        let input = self.own_input(&session.key, &id).await?;
        if input.state() != InputState::Cancelled {
            let message = format!("the input {id:?} is not pending; use Interrupt to stop its turn");
            return Err(ErrorReason::InputNotPending.because(message));
        }
        Ok(input)
    }
}
