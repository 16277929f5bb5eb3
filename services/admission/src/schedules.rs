//! Putting, reading and steering schedules. Recovery fires them.

use std::iter;

use prost::Message;
use rewake_access::{Caller, validate};
use rewake_api::{
    SCHEDULE_PREFIX,
    v1::{self, ErrorReason, schedule::Target},
};
use rewake_common::{Timetable, new_id, paging::List};
use rewake_store::StoredSchedule;

use crate::{Admission, inputs::new_input};

const SCHEDULES: List = List("schedules");
/// The label that names the schedule which made a session.
const SCHEDULE_LABEL: &str = "schedule";
const SCHEDULE_BYTES: usize = 256 * 1024;
/// With the longest name, an input's id has room for this much.
const KEY_BYTES: usize = 48;
const SHOWN_TIMES: usize = 5;
const LATENESS_SECONDS: i64 = 60;
/// How often a change is tried on a schedule that keeps firing in between.
const TRIES: usize = 10;

impl Admission {
    pub async fn put_schedule(
        &self,
        caller: &Caller,
        request: v1::PutScheduleRequest,
    ) -> Result<v1::Schedule, v1::Error> {
        let given = request.schedule.ok_or_else(|| validate::invalid("schedule is required"))?;
        validate::portable_name("schedule.name", &given.name)?;
        validate::at_most("schedule", given.encoded_len(), SCHEDULE_BYTES, "bytes")?;
        let timetable = Timetable::of(&given)?;
        let v1::Schedule { name, when, time_zone, prompt, target, allow_overlap, .. } = given;
        let input = new_input(v1::PromptRequest { prompt, ..Default::default() }, &self.config.admission)?;
        if !input.attachments.is_empty() {
            return Err(validate::invalid("schedule.prompt.files must be references, with no content"));
        }
        let now = std::time::SystemTime::now().into();
        let due = timetable
            .first(now)
            .ok_or_else(|| validate::invalid("schedule.cron names no time that ever comes"))?;
        // A retry of a put that went through must not fail because its time has passed since.
        if due.seconds < now.seconds - LATENESS_SECONDS
            && !self.store.get_schedule(&caller.tenant, &name).await.is_ok_and(|it| it.schedule.when == when)
        {
            return Err(validate::invalid(format!("schedule.time is {due}, which has passed")));
        }
        let (target, subject, agent) = self.check_target(caller, &name, target).await?;
        validate::skills(&*self.catalog.agent(&caller.tenant, &agent).await??, &input.prompt.skills)?;
        let times = match &when {
            Some(v1::schedule::When::Cron(cron)) => format!("{cron} {time_zone}"),
            _ => due.to_string(),
        };
        let (prompt, target) = (Some(input.prompt), Some(target));
        let schedule =
            v1::Schedule { name, when, time_zone, prompt, target, allow_overlap, ..Default::default() };
        self.store.put_schedule(&caller.tenant, &schedule, &subject, &times, Some(due)).await?;
        self.get_schedule(caller, v1::GetScheduleRequest { name: schedule.name }).await
    }

    /// Returns the target as it is stored, with its subject and its agent.
    async fn check_target(
        &self,
        caller: &Caller,
        name: &str,
        target: Option<Target>,
    ) -> Result<(Target, String, String), v1::Error> {
        let v1::SessionTemplate { subject, mut labels, context, agent, model, instructions } = match target {
            Some(Target::SessionId(id)) => {
                let state = self.store.load(&caller.session(&id)?).await?.state;
                return Ok((Target::SessionId(id), state.subject, state.agent));
            }
            Some(Target::NewSession(template)) => template,
            None => Default::default(),
        };
        if labels.insert(SCHEDULE_LABEL.into(), name.into()).is_some_and(|given| given != name) {
            return Err(validate::invalid(format!(
                "labels must not have {SCHEDULE_LABEL:?}, which Rewake sets"
            )));
        }
        let request = v1::CreateSessionRequest {
            subject,
            labels,
            context,
            agent,
            model,
            instructions,
            ..Default::default()
        };
        let template = self.new_session(caller, request).await?.into_template()?;
        let (subject, agent) = (template.subject.clone(), template.agent.clone());
        Ok((Target::NewSession(template), subject, agent))
    }

    async fn stored_schedule(&self, caller: &Caller, name: &str) -> Result<StoredSchedule, v1::Error> {
        validate::portable_name("name", name)?;
        Ok(self.store.get_schedule(&caller.tenant, name).await?)
    }

    pub async fn get_schedule(
        &self,
        caller: &Caller,
        request: v1::GetScheduleRequest,
    ) -> Result<v1::Schedule, v1::Error> {
        let mut schedule = describe(self.stored_schedule(caller, &request.name).await?);
        self.store.add_outcomes(&caller.tenant, std::slice::from_mut(&mut schedule)).await?;
        Ok(schedule)
    }

    pub async fn list_schedules(
        &self,
        caller: &Caller,
        request: v1::ListSchedulesRequest,
    ) -> Result<v1::ListSchedulesResponse, v1::Error> {
        let page = SCHEDULES.request(request.page_size, &request.page_token)?;
        let page = self.store.list_schedules(&caller.tenant, &page, describe).await?;
        Ok(v1::ListSchedulesResponse { schedules: page.items, next_page_token: SCHEDULES.token(page.next) })
    }

    pub async fn pause_schedule(
        &self,
        caller: &Caller,
        request: v1::PauseScheduleRequest,
    ) -> Result<v1::Schedule, v1::Error> {
        self.set_paused(caller, request.name, true).await
    }

    pub async fn resume_schedule(
        &self,
        caller: &Caller,
        request: v1::ResumeScheduleRequest,
    ) -> Result<v1::Schedule, v1::Error> {
        self.set_paused(caller, request.name, false).await
    }

    async fn set_paused(
        &self,
        caller: &Caller,
        name: String,
        paused: bool,
    ) -> Result<v1::Schedule, v1::Error> {
        for _ in 0..TRIES {
            let stored = self.stored_schedule(caller, &name).await?;
            let due = Timetable::of(&stored.schedule)?.after(stored.now).or(stored.due);
            if stored.schedule.paused == paused || self.store.set_paused(&stored, paused, due).await? {
                return self.get_schedule(caller, v1::GetScheduleRequest { name }).await;
            }
        }
        Err(keeps_changing())
    }

    pub async fn run_schedule(
        &self,
        caller: &Caller,
        request: v1::RunScheduleRequest,
    ) -> Result<v1::Firing, v1::Error> {
        let v1::RunScheduleRequest { name, idempotency_key: key } = request;
        validate::optional_id("idempotency_key", &key)?;
        validate::at_most("idempotency_key", key.len(), KEY_BYTES, "bytes")?;
        let input_id = format!("{SCHEDULE_PREFIX}{name}.{}", if key.is_empty() { new_id("") } else { key });
        for _ in 0..TRIES {
            let stored = self.stored_schedule(caller, &name).await?;
            if let Some(earlier) = stored.schedule.firings.iter().find(|firing| firing.input_id == input_id) {
                let mut shown = [v1::Schedule { firings: vec![earlier.clone()], ..Default::default() }];
                self.store.add_outcomes(&caller.tenant, &mut shown).await?;
                return Ok(shown[0].firings.remove(0));
            }
            if let Some(fired) = self.catalog.fire(&stored, stored.now, input_id.clone(), stored.due).await? {
                if let Some(session) = &fired.session {
                    self.announce(session, Vec::new()).await;
                }
                return Ok(fired.firing);
            }
        }
        Err(keeps_changing())
    }

    pub async fn delete_schedule(
        &self,
        caller: &Caller,
        request: v1::DeleteScheduleRequest,
    ) -> Result<v1::DeleteScheduleResponse, v1::Error> {
        validate::portable_name("name", &request.name)?;
        self.store.delete_schedule(&caller.tenant, &request.name).await?;
        Ok(v1::DeleteScheduleResponse {})
    }
}

fn describe(StoredSchedule { schedule, due, now, .. }: StoredSchedule) -> v1::Schedule {
    let timetable = Timetable::of(&schedule).ok();
    let following = |time: &prost_types::Timestamp| {
        timetable.as_ref()?.after(if time.seconds < now.seconds { now } else { *time })
    };
    let next_times =
        iter::successors(due.filter(|_| !schedule.paused), following).take(SHOWN_TIMES).collect();
    v1::Schedule { next_times, ..schedule }
}

fn keeps_changing() -> v1::Error {
    ErrorReason::RateLimited.because("the schedule is being changed by other calls; try again")
}
