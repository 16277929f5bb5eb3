//! Two schedules that are due every second: one prompts a given session, and one makes new sessions.

use std::{
    sync::Arc,
    time::{Duration, SystemTime},
};

use rewake_api::v1::{self, FiringResult, schedule::Target};
use tokio::time::{sleep, timeout};

use super::{
    client::{Client, RETRY_PAUSE, call},
    fleet::Address,
    journal::Journal,
    script,
};

/// It skips a firing while its last run is going.
pub const INTO_GIVEN: &str = "given";
/// Its runs may overlap. All have the same prompt, so the model cannot tell them apart.
pub const INTO_NEW: &str = "new";
pub const NAMES: [&str; 2] = [INTO_GIVEN, INTO_NEW];
/// These numbers are beyond those of the clients' sessions, and before those of children.
pub const GIVEN_SESSION: &str = "s900000000";
const NEW_SESSIONS: &str = "s900000001";

/// The schedule and the instant, in milliseconds, that an input's id names.
pub fn firing_of(input_id: &str) -> Option<(&str, u64)> {
    let (name, instant) = input_id.strip_prefix("msg_schedule_")?.rsplit_once('_')?;
    Some((name, instant.parse().ok()?))
}

pub struct Schedules(Client);

impl Schedules {
    pub async fn put(admissions: Vec<Address>, journal: Arc<Journal>) -> Self {
        let client = Client::named(GIVEN_SESSION, admissions, journal);
        client.create().await;
        for (name, known_as, target) in [
            (INTO_GIVEN, GIVEN_SESSION, Target::SessionId(GIVEN_SESSION.into())),
            (INTO_NEW, NEW_SESSIONS, Target::NewSession(v1::SessionTemplate::default())),
        ] {
            let schedule = Some(v1::Schedule {
                name: name.into(),
                when: Some(v1::schedule::When::Cron("* * * * * *".into())),
                // No client is there to reply to a request, so they call no tool.
                prompt: Some(v1::Prompt { text: script::prompt_text(known_as, 0, 0), ..Default::default() }),
                target: Some(target),
                allow_overlap: name == INTO_NEW,
                ..Default::default()
            });
            call!(client, put_schedule, v1::PutScheduleRequest { schedule: schedule.clone() });
        }
        Self(client)
    }

    /// Pauses each once it has started a run for an instant after `mended`, or has had its time to.
    pub async fn pause_after(&self, mended: SystemTime, patience: Duration) {
        futures::future::join_all(NAMES.map(async |name| {
            let _ = timeout(patience, self.until_started(name, mended)).await;
            call!(self.0, pause_schedule, v1::PauseScheduleRequest { name: name.into() });
        }))
        .await;
    }

    async fn until_started(&self, name: &str, after: SystemTime) {
        let is_awaited = |firing: &v1::Firing| {
            let time = firing.time.and_then(|time| SystemTime::try_from(time).ok());
            firing.result() == FiringResult::Started && time > Some(after)
        };
        loop {
            let schedule = call!(self.0, get_schedule, v1::GetScheduleRequest { name: name.into() });
            if schedule.firings.iter().any(is_awaited) {
                return;
            }
            sleep(RETRY_PAUSE).await;
        }
    }
}
