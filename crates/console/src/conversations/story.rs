//! A stretch of the log in plain words, with how long each thing took.

use std::{collections::HashMap, time::Duration};

use rewake_api::v1::{
    self, CompactionCause, CrashExcuse, ErrorReason, ExecutionEnd, FinishReason, Outcome, RequestKind,
    RequestState, Source, event::Kind,
};

use super::{excerpt, usage};
use crate::frame::text;

/// What time is spent on.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Activity {
    Model,
    Tool,
    Subagent,
    Reply,
    Setback,
    Queue,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Mood {
    #[default]
    Usual,
    Notable,
    Bad,
}

#[derive(Default)]
pub struct Entry {
    /// Of the event that began it.
    pub seq: i64,
    /// Since 1970, like `end`.
    pub start: Duration,
    pub words: String,
    pub detail: String,
    pub mood: Mood,
    /// `None` for what takes no time.
    pub activity: Option<Activity>,
    pub end: Option<Duration>,
    /// Of the event that ended it.
    pub end_seq: i64,
    pub link: Option<Link>,
    pub ends_turn: bool,
}

pub enum Link {
    Step(String),
    Message(String),
    Session(String),
}

/// Something that a later event ends.
#[derive(PartialEq, Eq, Hash)]
enum Open {
    Input,
    Attempt,
    Outage,
    Takeover,
    Summary,
    Quarantine,
    Call(String),
    Request(String),
    Task(String),
}

#[derive(Default)]
struct Story {
    entries: Vec<Entry>,
    open: HashMap<Open, usize>,
    /// By the call's id: its tool, or the agent of its task.
    names: HashMap<String, String>,
    /// By the request's id: its call and its tool.
    requests: HashMap<String, (String, String)>,
    model: Option<v1::ModelRef>,
    /// By a runner that had not finished.
    was_left: bool,
    is_in_turn: bool,
    seq: i64,
    now: Duration,
}

pub fn tell(events: &[v1::Event]) -> Vec<Entry> {
    let mut story = Story::default();
    for event in events {
        (story.seq, story.now) = (event.seq, time_of(event));
        let told = story.entries.len();
        event.kind.iter().for_each(|kind| story.take_in(kind));
        let actor = event.author.as_ref().map(|author| &author.actor).filter(|actor| !actor.is_empty());
        if let Some((entry, actor)) = story.entries.get_mut(told).zip(actor) {
            entry.add(format!("by {actor}"));
        }
    }
    story.entries
}

pub fn time_of(event: &v1::Event) -> Duration {
    text::between(Some(prost_types::Timestamp::default()), event.create_time)
}

impl Entry {
    fn add(&mut self, detail: impl AsRef<str>) -> &mut Self {
        if !self.detail.is_empty() && !detail.as_ref().is_empty() {
            self.detail.push_str(" · ");
        }
        self.detail.push_str(detail.as_ref());
        self
    }

    fn stop_at(&mut self, time: Duration) {
        self.end.get_or_insert(time.max(self.start));
    }

    fn feels(&mut self, mood: Mood) -> &mut Self {
        self.mood = mood;
        self
    }

    fn leads_to(&mut self, link: Link) -> &mut Self {
        self.link = Some(link);
        self
    }
}

impl Story {
    fn take_in(&mut self, kind: &Kind) {
        match kind {
            Kind::SessionCreated(created) => {
                _ = self.say(format!("Created with the agent {}", created.agent))
            }
            Kind::SessionUpdated(updated) => match &updated.title {
                Some(title) => _ = self.say("Renamed").add(title),
                None => _ = self.say("The labels were changed"),
            },
            Kind::AgentSwitched(switched) => {
                _ = self.say(format!("Switched to the agent {}", switched.agent))
            }
            Kind::ModelSwitched(switched) => {
                let model = switched.model.as_ref().map_or("the agent's model".into(), ToString::to_string);
                self.say(format!("Switched to {model}"));
            }
            Kind::InstructionsSet(_) => _ = self.say("New instructions were set"),
            Kind::ClientToolsSet(_) => _ = self.say("The client declared its tools"),
            Kind::SystemChanged(changed) => {
                self.say("The system prompt changed").leads_to(Link::Message(changed.message_id.clone()));
            }
            Kind::Forked(forked) => {
                self.end_all(|_| true);
                self.is_in_turn = false;
                let entry = self.say("Forked. All above is a copy of the original");
                entry.leads_to(Link::Session(forked.parent_session_id.clone())).ends_turn = true;
            }
            Kind::Rewound(_) => {
                _ = self.say("An earlier prompt was replaced, with all that followed it").feels(Mood::Notable)
            }

            Kind::InputAdmitted(admitted) => self.admit(admitted),
            Kind::InputArmed(_) => _ = self.say("A held prompt was released"),
            Kind::InputPromoted(promoted) => {
                self.is_in_turn = true;
                if self.end(&Open::Input).is_none()
                    && !promoted.input_id.starts_with(rewake_api::RECOVERY_PREFIX)
                {
                    self.say("A pending prompt reached the model")
                        .leads_to(Link::Message(promoted.input_id.clone()));
                }
            }
            Kind::InputCancelled(_) => {
                self.end(&Open::Input);
                self.say("A pending prompt was withdrawn");
            }
            Kind::InterruptRequested(_) => {
                self.end(&Open::Input);
                self.say("Told to stop").feels(Mood::Notable);
            }
            Kind::Resumed(resumed) => {
                _ = self.say(if resumed.retries_turn {
                    "The failed turn was retried"
                } else {
                    "Told to go on"
                })
            }
            Kind::TurnEnded(ended) => self.end_turn(ended),

            Kind::StepStarted(started) => {
                self.is_in_turn = true;
                self.model.clone_from(&started.model);
                self.ask(&started.message_id, Duration::ZERO);
            }
            Kind::PartFinished(finished) => {
                if let Some(v1::part::Kind::ToolCall(call)) =
                    finished.part.as_ref().and_then(|part| part.kind.as_ref())
                {
                    let name = call.delegation.as_ref().map_or(&call.name, |delegation| &delegation.agent);
                    self.names.insert(call.id.clone(), excerpt::line(name));
                }
            }
            Kind::AttemptEnded(ended) => self.end_attempt(ended),
            Kind::StepRetried(retried) => self.retry(retried),
            Kind::StepPostponed(postponed) => self.postpone(postponed.outage.clone().unwrap_or_default()),
            Kind::StepEnded(_) => self.end_all(|open| !matches!(open, Open::Task(_) | Open::Input)),
            Kind::AnswerRejected(rejected) => {
                self.say("The answer did not match its schema")
                    .add(excerpt::line(&rejected.text))
                    .feels(Mood::Notable);
            }

            Kind::ToolCallStarted(started) => {
                let again =
                    if self.end(&Open::Call(started.call_id.clone())).is_some() { " again" } else { "" };
                let words = format!("Called {}{again}", self.name(&started.call_id));
                self.begin(Open::Call(started.call_id.clone()), Activity::Tool, words)
                    .leads_to(Link::Message(started.message_id.clone()));
            }
            Kind::ToolCallFinished(finished) => self.finish_call(finished),
            Kind::RequestOpened(opened) => self.open_request(opened),
            Kind::CallClaimed(claimed) => {
                self.end(&Open::Request(claimed.request_id.clone()));
                if let Some((call, tool)) = self.requests.get(&claimed.request_id).cloned() {
                    self.begin(Open::Call(call), Activity::Tool, format!("Ran {tool}")).add(&claimed.worker);
                }
            }
            Kind::ClaimLapsed(lapsed) => self.lapse(lapsed),
            Kind::RequestClosed(closed) => {
                if let Some(entry) = self.end(&Open::Request(closed.request_id.clone())) {
                    entry.add(text::words(closed.state().as_str_name(), "REQUEST_STATE_"));
                    entry.feels(if closed.state() == RequestState::TimedOut {
                        Mood::Bad
                    } else {
                        Mood::Usual
                    });
                }
            }
            Kind::TaskStarted(started) => {
                let task = started.task.clone().unwrap_or_default();
                let words = format!(
                    "Gave a task to {}",
                    self.names.get(&task.call_id).map_or("a subagent", String::as_str)
                );
                let entry = self.begin(Open::Task(task.call_id), Activity::Subagent, words);
                entry
                    .add(if task.background { "in the background" } else { "" })
                    .leads_to(Link::Session(task.child_session_id));
            }
            Kind::TaskEnded(ended) => {
                if let Some(entry) =
                    ended.task.as_ref().and_then(|task| self.end(&Open::Task(task.call_id.clone())))
                {
                    entry.add(text::words(ended.outcome().as_str_name(), "OUTCOME_"));
                }
            }

            Kind::CompactionRequested(_) => _ = self.say("A summary was asked for"),
            Kind::CompactionStarted(started) => self.start_summary(started),
            Kind::CompactionEnded(ended) => self.end_summary(ended),

            Kind::ExecutionStarted(started) => {
                self.end(&Open::Takeover);
                if std::mem::take(&mut self.was_left) {
                    self.say("A runner took over").add(&started.runner_id).feels(Mood::Notable);
                }
            }
            Kind::ExecutionEnded(ended) => self.end_execution(ended),
            Kind::Recovered(_) => {
                _ = self
                    .begin(Open::Takeover, Activity::Queue, "Recovery picked the turn up where it was cut")
                    .feels(Mood::Notable)
            }
            Kind::Quarantined(quarantined) => self.quarantine(&quarantined.reason),
            Kind::QuarantineLifted(lifted) => {
                self.end(&Open::Quarantine);
                let work = if lifted.discarded { "discarded" } else { "tried again" };
                self.say(format!("The quarantine was lifted, and its work {work}")).feels(Mood::Notable);
            }
            Kind::EpochStarted(_) | Kind::TaskWaits(_) => {}
        }
    }

    fn admit(&mut self, admitted: &v1::InputAdmitted) {
        let is_at_rest = self.open.keys().all(|open| matches!(open, Open::Task(_)));
        let words = match admitted.source() {
            // `Recovered` tells of it.
            Source::Recovery => return,
            Source::Task => "News of a task in the background",
            _ if !admitted.armed => "A prompt was held",
            _ if is_at_rest => "Prompt",
            _ if admitted.delivery() == v1::Delivery::Queue => "A prompt was queued",
            _ => "Steered",
        };
        let starts_turn = is_at_rest && admitted.armed;
        self.was_left &= !starts_turn;
        let entry =
            if starts_turn { self.begin(Open::Input, Activity::Queue, words) } else { self.say(words) };
        entry.add(admitted.prompt.as_ref().map(v1::Prompt::title).unwrap_or_default());
        entry.leads_to(Link::Message(admitted.input_id.clone()));
    }

    fn end_turn(&mut self, ended: &v1::TurnEnded) {
        self.end(&Open::Takeover);
        self.is_in_turn = false;
        let entry = match ended.outcome() {
            Outcome::Answered => self.say("Answered"),
            Outcome::Failed => self.say("The turn failed").feels(Mood::Bad),
            _ => self.say("The turn was stopped"),
        };
        entry.add(cause(ended.error.as_ref())).ends_turn = true;
    }

    fn ask(&mut self, step: &str, delay: Duration) {
        let words = format!("Asked {}", named(self.model.as_ref()));
        self.begin(Open::Attempt, Activity::Model, words).leads_to(Link::Step(step.into())).start += delay;
    }

    fn end_attempt(&mut self, ended: &v1::AttemptEnded) {
        self.model.clone_from(&ended.model);
        let Some(entry) = self.end(&Open::Attempt) else { return };
        let verb = if ended.skipped { "Held back a request to" } else { "Asked" };
        entry.words = format!("{verb} {}", named(ended.model.as_ref()));
        entry.add(ended.usage.as_ref().and_then(usage::tokens).unwrap_or_default()).add(
            match ended.finish_reason() {
                FinishReason::Unspecified if !ended.skipped => "no whole reply came",
                FinishReason::Length => "cut at its output limit",
                FinishReason::ContentFilter => "refused or filtered",
                FinishReason::Paused => "paused by the provider",
                _ => "",
            },
        );
    }

    fn retry(&mut self, retried: &v1::StepRetried) {
        let delay = retried.delay.and_then(|delay| Duration::try_from(delay).ok()).unwrap_or_default();
        // After a wait, the wait's own entry has said why.
        if self.end(&Open::Outage).is_none() {
            let words = match retried.model.as_ref().filter(|model| self.model.as_ref() != Some(*model)) {
                Some(model) => format!("Fell back to {model}"),
                None if retried.omissions().next().is_some() => {
                    "Retried without what the provider may have refused".into()
                }
                None => format!("Retried, as attempt {}", retried.attempt),
            };
            let entry = self.say(words).add(cause(retried.error.as_ref())).feels(Mood::Notable);
            if !delay.is_zero() {
                (entry.activity, entry.end) = (Some(Activity::Setback), Some(entry.start + delay));
            }
        }
        self.model = retried.model.clone().or(self.model.take());
        self.ask(&retried.message_id, delay);
    }

    fn postpone(&mut self, outage: v1::Outage) {
        let words = match outage.error.as_ref().map(v1::Error::reason) {
            Some(ErrorReason::BudgetSpent) => "Waited, because a budget was spent".into(),
            _ => format!("Waited out an outage of {}", named(outage.model.as_ref())),
        };
        self.begin(Open::Outage, Activity::Setback, words)
            .add(cause(outage.error.as_ref()))
            .feels(Mood::Notable);
    }

    fn open_request(&mut self, opened: &v1::RequestOpened) {
        let tool = &opened.tool;
        let (activity, words) = match opened.kind() {
            RequestKind::Approval => (Activity::Reply, format!("Waited for approval of {tool}")),
            RequestKind::Question => (Activity::Reply, "Waited for the answer to a question".into()),
            RequestKind::PoolTool => {
                (Activity::Queue, format!("Waited for a worker of {} to take {tool}", opened.pool))
            }
            _ => (Activity::Reply, format!("Waited for the client to run {tool}")),
        };
        self.requests.insert(opened.request_id.clone(), (opened.call_id.clone(), tool.clone()));
        self.begin(Open::Request(opened.request_id.clone()), activity, words)
            .leads_to(Link::Message(opened.message_id.clone()));
    }

    fn lapse(&mut self, lapsed: &v1::ClaimLapsed) {
        if let Some((call, _)) = self.requests.get(&lapsed.request_id).cloned() {
            self.end(&Open::Call(call));
        }
        self.say("The worker or client that ran a call went silent").feels(Mood::Bad);
        if lapsed.offered_again {
            self.begin(
                Open::Request(lapsed.request_id.clone()),
                Activity::Queue,
                "Waited for another to take the call",
            );
        }
    }

    fn finish_call(&mut self, finished: &v1::ToolCallFinished) {
        let was_sent = self.end(&Open::Call(finished.call_id.clone())).is_some();
        let Some(result) = finished.result.as_ref().filter(|result| result.error.is_some()) else { return };
        let what = match (result.outcome_unknown, was_sent) {
            (true, _) => "may or may not have taken effect",
            (false, true) => "failed",
            (false, false) => "gave no result",
        };
        let words = format!("The call to {} {what}", self.name(&finished.call_id));
        self.say(words).add(cause(result.error.as_ref())).feels(Mood::Notable);
    }

    fn start_summary(&mut self, started: &v1::CompactionStarted) {
        let why = match started.cause() {
            CompactionCause::Window => "the context window was nearly full",
            CompactionCause::Overflow => "the provider said that the request was too long",
            CompactionCause::Requested | CompactionCause::Unspecified => "on request",
        };
        let words = format!("Had {} summarise the earlier messages", named(started.model.as_ref()));
        self.begin(Open::Summary, Activity::Model, words).add(why).feels(Mood::Notable);
    }

    fn end_summary(&mut self, ended: &v1::CompactionEnded) {
        let stands_alone = !self.is_in_turn && !self.open.contains_key(&Open::Input);
        let Some(entry) = self.end(&Open::Summary) else { return };
        entry.ends_turn = stands_alone;
        entry.add(ended.usage.as_ref().and_then(usage::tokens).unwrap_or_default());
        match &ended.error {
            Some(error) => entry.add(format!("no summary came: {}", cause(Some(error)))).feels(Mood::Bad),
            None => entry.leads_to(Link::Message(ended.message_id.clone())),
        };
    }

    fn end_execution(&mut self, ended: &v1::ExecutionEnded) {
        let (words, mood) = match (ended.reason(), ended.excuse()) {
            (ExecutionEnd::Lost, CrashExcuse::Shutdown) => {
                ("The runner shut down before it had finished", Mood::Bad)
            }
            (ExecutionEnd::Lost, _) => ("The runner crashed, or lost its lease", Mood::Bad),
            (ExecutionEnd::HandedOver, _) => ("The runner handed the rest of the work over", Mood::Usual),
            _ => return,
        };
        self.was_left = true;
        self.say(words).feels(mood);
    }

    /// What was under way takes no more time, though the events that close it come only when the quarantine is lifted.
    fn quarantine(&mut self, reason: &str) {
        for (_, position) in self.open.iter().filter(|(open, _)| !matches!(open, Open::Task(_))) {
            self.entries[*position].stop_at(self.now);
        }
        self.begin(Open::Quarantine, Activity::Setback, "Quarantined").add(reason).feels(Mood::Bad);
    }

    fn name(&self, call: &str) -> &str {
        self.names.get(call).map_or("a tool", String::as_str)
    }

    fn say(&mut self, words: impl Into<String>) -> &mut Entry {
        self.entries.push_mut(Entry {
            seq: self.seq,
            start: self.now,
            words: words.into(),
            ..Entry::default()
        })
    }

    fn begin(&mut self, what: Open, activity: Activity, words: impl Into<String>) -> &mut Entry {
        self.end(&what);
        self.open.insert(what, self.entries.len());
        let entry = self.say(words);
        entry.activity = Some(activity);
        entry
    }

    /// `None` if it is not open, or began before this stretch.
    fn end(&mut self, what: &Open) -> Option<&mut Entry> {
        let entry = &mut self.entries[self.open.remove(what)?];
        entry.stop_at(self.now);
        entry.end_seq = self.seq;
        Some(entry)
    }

    fn end_all(&mut self, is_over: fn(&Open) -> bool) {
        for (_, position) in self.open.extract_if(|open, _| is_over(open)) {
            self.entries[position].stop_at(self.now);
        }
    }
}

fn named(model: Option<&v1::ModelRef>) -> String {
    model.map_or("the model".into(), ToString::to_string)
}

fn cause(error: Option<&v1::Error>) -> String {
    error.map(|error| excerpt::line(&error.message)).unwrap_or_default()
}
