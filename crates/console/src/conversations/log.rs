//! What a session's log knows and its messages do not. Only short stretches of it are read.

use std::{
    collections::{HashMap, HashSet},
    time::Duration,
};

use prost_types::Timestamp;
use rewake_api::v1::{self, event::Kind, part};

use super::session_id;
use crate::frame::{Result, Visit, text};

/// Each brings about 1 MiB at most.
const MAX_READS: usize = 8;
const EVENTS_PER_READ: i64 = 400;
const APPROVED: i32 = v1::RequestState::Approved as i32;
const DECLINED: i32 = v1::RequestState::Declined as i32;

/// The events in `(after, through]`, or the first of them if they are large.
pub async fn read(visit: &Visit, mut after: i64, through: i64) -> Result<Vec<v1::Event>> {
    let mut events = Vec::new();
    for _ in 0..MAX_READS {
        if after < through {
            events.extend(read_once(visit, after, through - after).await?);
            after = events.last().map_or(through, |event| event.seq);
        }
    }
    Ok(events)
}

async fn read_once(visit: &Visit, after_seq: i64, count: i64) -> Result<Vec<v1::Event>> {
    let page_size = count.try_into().unwrap_or(i32::MAX);
    let request =
        v1::ListEventsRequest { session_id: session_id(visit), after_seq, page_size, ..Default::default() };
    Ok(visit.admission().list_events(request).await?.into_inner().events)
}

/// The name of the reply that the model is writing for an open step, if it is writing one.
pub async fn draft(visit: &Visit, step: &v1::Message, last_seq: i64) -> Result<Option<String>> {
    let events = read(visit, (step.seq - 1).max(last_seq - EVENTS_PER_READ), last_seq).await?;
    let attempt = events.iter().rev().find_map(|event| match event.kind.as_ref()? {
        Kind::StepStarted(_) => Some(Some(1)),
        Kind::StepRetried(retried) => Some(Some(retried.attempt)),
        Kind::AttemptEnded(_) => Some(None),
        _ => None,
    });
    Ok(attempt.flatten().map(|attempt| format!("{}/{attempt}", step.id)))
}

/// How calls went, by their ids.
#[derive(Default)]
pub struct Courses(HashMap<String, Course>);

#[derive(Default)]
pub struct Course {
    start: Option<Timestamp>,
    pub duration: Option<Duration>,
    /// The request that it is waiting on.
    pub request: Option<(String, v1::RequestKind)>,
    pub was_declined: bool,
    pub child: Option<String>,
}

impl Courses {
    /// Of the calls in these messages, which are in order. What was replaced between them is skipped.
    pub async fn read(visit: &Visit, messages: &[v1::Message], last_seq: i64) -> Result<Self> {
        let is_call = |part: &v1::Part| matches!(part.kind, Some(part::Kind::ToolCall(_)));
        let has_calls = |message: &&v1::Message| {
            message.as_assistant().is_some_and(|step| step.parts.iter().any(is_call))
        };
        let steps: Vec<_> = messages.iter().filter(has_calls).collect();
        let (mut courses, mut ended, mut after) = (Self::default(), HashSet::new(), 0);
        for _ in 0..MAX_READS {
            let next = steps.iter().find(|step| !ended.contains(&step.seq));
            let Some(step) = next.filter(|_| after < last_seq) else { break };
            for event in read_once(visit, after.max(step.seq), EVENTS_PER_READ).await? {
                after = event.seq;
                if matches!(event.kind, Some(Kind::StepEnded(_) | Kind::Forked(_))) {
                    ended.extend(steps.iter().map(|step| step.seq).filter(|seq| *seq < after));
                }
                courses.take_in(event);
            }
        }
        Ok(courses)
    }

    pub fn of(&self, call: &v1::ToolCall) -> Option<&Course> {
        self.0.get(&call.id)
    }

    fn waiting_on(&self, request_id: &str) -> Option<String> {
        let waits = |course: &Course| course.request.as_ref().is_some_and(|(id, _)| id == request_id);
        self.0.iter().find(|(_, course)| waits(course)).map(|(call, _)| call.clone())
    }

    /// A call's time counts from when it was last set going, and so leaves out the wait for an approval or a worker.
    fn take_in(&mut self, event: v1::Event) -> Option<()> {
        let started = Course { start: event.create_time, ..Course::default() };
        let (call, course) = match event.kind? {
            Kind::ToolCallStarted(call) => (call.call_id, started),
            Kind::RequestOpened(opened) => {
                let request = Some((opened.request_id.clone(), opened.kind()));
                (opened.call_id, Course { request, ..started })
            }
            Kind::CallClaimed(v1::CallClaimed { request_id, .. })
            | Kind::RequestClosed(v1::RequestClosed { request_id, state: APPROVED, .. }) => {
                (self.waiting_on(&request_id)?, started)
            }
            Kind::RequestClosed(v1::RequestClosed { request_id, state: DECLINED, .. }) => {
                (self.waiting_on(&request_id)?, Course { was_declined: true, ..Course::default() })
            }
            Kind::TaskStarted(v1::TaskStarted { task: Some(task), .. }) => {
                (task.call_id, Course { child: Some(task.child_session_id), ..started })
            }
            Kind::ToolCallFinished(finished) => {
                let course = self.0.remove(&finished.call_id)?;
                let has_run = !course.was_declined
                    && !matches!(
                        course.request,
                        Some((_, v1::RequestKind::Approval | v1::RequestKind::PoolTool))
                    );
                let duration = has_run.then(|| text::between(course.start, event.create_time));
                (finished.call_id, Course { duration, ..course })
            }
            _ => return None,
        };
        self.0.insert(call, course);
        Some(())
    }
}
