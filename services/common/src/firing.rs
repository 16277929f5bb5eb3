//! Fires a schedule: starts its run, or records why it does not.

use prost_types::Timestamp;
use rewake_access::validate;
use rewake_api::{
    SCHEDULE_PREFIX,
    v1::{self, Delivery, ErrorReason, Firing, FiringResult, schedule::Target},
};
use rewake_session::{InputId, NewInput, Origin, SessionKey};
use rewake_store::{Advance, Error, Result, Snapshot, StoredSchedule};

use crate::{Catalog, Timetable, new_id, telemetry};

/// A firing that is recorded, and the session that it has prompted.
pub struct Fired {
    pub firing: Firing,
    pub session: Option<Snapshot>,
}

impl Catalog {
    /// Fires the instant that is due. Returns `None`, having changed nothing, if the schedule has changed since it was read.
    pub async fn fire_due(&self, stored: &StoredSchedule) -> Result<Option<Fired>> {
        let Some(time) = stored.due else { return Ok(None) };
        let millis = time.seconds * 1000 + i64::from(time.nanos / 1_000_000);
        // Counting on from now makes this one firing stand for all that were missed.
        let next = Timetable::of(&stored.schedule)?.after(stored.now);
        self.fire(stored, time, format!("{SCHEDULE_PREFIX}{}_{millis}", stored.schedule.name), next).await
    }

    /// The same for any time and input id. `due` is the instant that the schedule fires at next.
    pub async fn fire(
        &self,
        stored: &StoredSchedule,
        time: Timestamp,
        input_id: String,
        due: Option<Timestamp>,
    ) -> Result<Option<Fired>> {
        let firing = Firing { time: Some(time), input_id, ..Firing::default() };
        let missed = if !stored.schedule.allow_overlap
            && let Some(session_id) = self.store.run_under_way(stored).await?
        {
            Firing { result: FiringResult::Skipped.into(), session_id, ..firing }
        } else {
            let error = match self.start_run(stored, firing.clone(), due).await {
                Err(Error::Refused(why)) if why.reason() != ErrorReason::UpgradeUnderWay => why,
                Err(Error::InputExists) => {
                    ErrorReason::PromptConflict.because("this firing has taken place before")
                }
                Err(error @ Error::Damaged(_)) => error.into(),
                started => return Ok(started?.inspect(|_| telemetry::schedule_fired(FiringResult::Started))),
            };
            Firing { result: FiringResult::Refused.into(), error: Some(error), ..firing }
        };
        let advance = Advance { firing: missed, due };
        let is_recorded = self.store.miss_run(stored, &advance).await?;
        let fired = is_recorded.then_some(Fired { firing: advance.firing, session: None });
        Ok(fired.inspect(|fired| telemetry::schedule_fired(fired.firing.result())))
    }

    async fn start_run(
        &self,
        stored: &StoredSchedule,
        firing: Firing,
        due: Option<Timestamp>,
    ) -> Result<Option<Fired>> {
        let StoredSchedule { tenant, schedule, subject, .. } = stored;
        let (session_id, root, agent, template) = match &schedule.target {
            Some(Target::SessionId(id)) => {
                let Snapshot { key, state } = self.store.load(&SessionKey::new(tenant.as_str(), id)).await?;
                (id.clone(), state.root(&key.id).to_owned(), state.agent, None)
            }
            Some(Target::NewSession(template)) => {
                validate::model(&self.config, tenant, template.model.clone())?;
                let id = new_id("ses_");
                (id.clone(), id, template.agent.clone(), Some(template))
            }
            None => return Err(Error::Damaged("the schedule has no target".into())),
        };
        self.agent(tenant, &agent).await??;
        let input = NewInput {
            prompt: schedule.prompt.clone().unwrap_or_default(),
            ..NewInput::of_text(InputId::new(&firing.input_id), String::new(), Delivery::Queue)
        };
        let input = self.prepare(tenant, &root, subject, &agent, &input).await?;
        let author = v1::Author { key_id: String::new(), actor: format!("schedule:{}", schedule.name) };
        let origin =
            Origin { author: Some(author), trace_parent: crate::caller::new_trace(), ..Origin::default() };
        let advance = Advance {
            firing: Firing {
                result: FiringResult::Started.into(),
                input_state: v1::InputState::Armed.into(),
                session_id,
                ..firing
            },
            due,
        };
        let starting = self.store.start_run(stored, &advance, |change| {
            change.attribute_to(&origin);
            if let Some(v1::SessionTemplate { subject, labels, context, agent, model, instructions }) =
                template.cloned()
            {
                change.create(
                    v1::SessionCreated { subject, labels, context, agent, model, ..Default::default() },
                    &instructions,
                );
            }
            change.admit(&input, self.config.admission.max_pending_inputs).map(drop)
        });
        Ok(starting.await?.map(|session| Fired { firing: advance.firing, session: Some(session) }))
    }
}
