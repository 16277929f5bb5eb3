//! The store's rule, and the three services reduced to the decisions that they commit.

use std::{collections::BTreeSet, time::Duration};

use rewake_api::v1::{self, Delivery, Event, event::Kind};

use super::{actions::*, audit::Audit, model::*};
use crate::*;

const MAX_CRASHES: u32 = 3;
const MAX_PENDING: usize = 8;
pub const MAX_PARALLEL_TOOLS: usize = 2;
pub const MAX_CHILDREN: usize = 2;
/// Far more than `MAX_PENDING` turns need.
const MAX_CLOSING_MOVES: usize = 200;

/// Counts claims and takeovers, so none repeats.
type Fence = usize;

pub struct World {
    /// The state after each commit.
    states: Vec<State>,
    fence: Option<Fence>,
    last_fence: Fence,
    runs: Vec<Run>,
    recoverers: Vec<Fence>,
    prompts: usize,
    now: Stamp,
    audit: Audit,
}

/// A runner's task. It lives until it ends its execution, dies, or finds that it is fenced out.
struct Run {
    fence: Fence,
    view: State,
    asking: bool,
    calling: Vec<CallId>,
    draining: bool,
}

struct Fenced;

impl World {
    pub fn new(is_child: bool) -> Self {
        let mut world = Self {
            states: vec![State::default()],
            fence: None,
            last_fence: 0,
            runs: Vec::new(),
            recoverers: Vec::new(),
            prompts: 0,
            now: Stamp::default(),
            audit: Audit::default(),
        };
        let caller = is_child.then(|| v1::Caller {
            session_id: "caller".into(),
            levels_left: 1,
            ..Default::default()
        });
        let created = v1::SessionCreated { agent: PLAIN_AGENT.into(), caller, ..Default::default() };
        world.commit_unleased(0, |change| change.create(created.clone(), ""));
        world
    }

    pub fn act(&mut self, action: &Action) {
        match action {
            Action::Ask { request, lag } => self.ask(request, *lag),
            Action::Claim { lag } => self.claim(*lag),
            Action::Run { run, news } => {
                if let Some(index) = self.runs.len().checked_sub(run + 1) {
                    self.run(index, news);
                }
            }
            Action::Drain => self.runs.iter_mut().rev().take(1).for_each(|run| run.draining = true),
            Action::Crash => drop(self.runs.pop()),
            Action::TakeOver if self.fence.is_some() && self.state().quarantine.is_none() => {
                let fence = self.new_fence();
                self.recoverers.push(fence);
            }
            Action::Settle { recoverer, finding } => {
                if let Some(index) = self.recoverers.len().checked_sub(recoverer + 1) {
                    let fence = self.recoverers.remove(index);
                    self.settle(fence, *finding);
                }
            }
            Action::QuarantineRecord if self.state().is_due() && self.state().continuation.is_some() => {
                self.commit_unleased(0, |change| change.quarantine("a broken record"));
            }
            Action::Tick => self.now.time.seconds += 1,
            Action::TakeOver | Action::QuarantineRecord => {}
        }
    }

    /// From here on nothing fails and nobody asks for more.
    pub fn drive_to_quiescence(&mut self) {
        for _ in 0..MAX_CLOSING_MOVES {
            let Some(action) = self.next_move() else { return };
            self.act(&action);
        }
        panic!("the session never goes idle: {:?}", self.state());
    }

    /// Returns the cases that this history reached.
    pub fn finish(self) -> BTreeSet<&'static str> {
        self.audit.finish(self.states.last().unwrap())
    }

    fn next_move(&self) -> Option<Action> {
        let owner = self.runs.iter().rev().position(|run| Some(run.fence) == self.fence);
        let recoverer = self.recoverers.iter().rev().position(|fence| Some(*fence) == self.fence);
        Some(if self.state().quarantine.is_some() {
            Action::Ask { request: Request::RetryQuarantined, lag: 0 }
        } else if let Some(run) = owner {
            Action::Run {
                run,
                news: News::Progress {
                    answer: Answer::Completion {
                        calls: Vec::new(),
                        valid: true,
                        finish: v1::FinishReason::Stop,
                    },
                    first: 0,
                    calls: 1,
                },
            }
        } else if let Some(recoverer) = recoverer {
            Action::Settle { recoverer, finding: Finding::Sound }
        } else if self.fence.is_some() {
            Action::TakeOver
        } else if self.state().over_budget().is_some() {
            Action::Ask { request: Request::RaiseBudget, lag: 0 }
        } else if !self.state().tasks.is_empty() {
            Action::Ask { request: Request::Hear(0, ChildNews::Answered), lag: 0 }
        } else if self.state().outage().is_some() {
            let now = self.now.time.try_into().unwrap();
            if self.state().wants_runner(now) { Action::Claim { lag: 0 } } else { Action::Tick }
        } else if self.state().is_parked() {
            Action::Ask { request: Request::Reply(0, Response::Grant), lag: 0 }
        } else {
            self.state().is_due().then_some(Action::Claim { lag: 0 })?
        })
    }

    fn ask(&mut self, request: &Request, lag: usize) {
        self.prompts += usize::from(matches!(request, Request::Prompt { .. }));
        let prompts = self.prompts;
        let callers_call = |age: usize| CallId::new(format!("call_{}", prompts.saturating_sub(age)));
        let is_child = self.state().caller.is_some();
        let input = |age| {
            if is_child {
                task_input_id(&callers_call(age))
            } else {
                InputId::new(callers_call(age).as_str())
            }
        };
        let tasks: Vec<_> = self
            .states
            .iter()
            .rev()
            .flat_map(|state| &state.tasks)
            .map(|task| task.call.clone())
            .take(3)
            .collect();
        let claim_id = ClaimId::new(format!("claim_{}", self.states.len()));
        let mut open: Vec<_> = self.state().open_requests().cloned().collect();
        if open.is_empty() {
            open.extend(self.states.iter().flat_map(State::open_requests).last().cloned());
        }
        self.commit_unleased(lag, |change| {
            let before = change.state().seq;
            let answer = match *request {
                Request::Prompt { queued, armed, schema } => {
                    let output_schema = if schema { "{}" } else { "" }.into();
                    let delivery = if queued { Delivery::Queue } else { Delivery::Steer };
                    let new = NewInput {
                        id: input(0),
                        prompt: v1::Prompt { output_schema, ..Default::default() },
                        delivery,
                        armed,
                        attachments: Vec::new(),
                        skills: Vec::new(),
                        cut: None,
                    };
                    change.admit(&new, MAX_PENDING).map(drop)
                }
                Request::Arm(age) => change.arm(&input(age)),
                Request::Cancel(age) => change.cancel_own_input(&input(age)),
                Request::Resume => change.resume(),
                Request::RetryQuarantined => change.retry_quarantined(),
                Request::DiscardQuarantined => change.discard_quarantined(),
                Request::Compact => change.request_compaction(),
                Request::Reply(..) | Request::ClaimCall(..) | Request::Lapse(_) if open.is_empty() => return,
                Request::Reply(index, response) => {
                    let request = &open[index % open.len()];
                    let claim = request.claim.as_ref().filter(|_| !matches!(response, Response::Intrude));
                    let held = change
                        .state()
                        .open_requests()
                        .find(|it| it.id == request.id)
                        .and_then(|it| it.claim.clone());
                    let taken =
                        change.reply(&request.id, &reply(response, request.kind), claim.map(|it| &it.id));
                    assert!(
                        !matches!(taken, Ok(Some(_))) || held.as_ref() == claim,
                        "a reply passed a claim"
                    );
                    taken.map(drop)
                }
                Request::ClaimCall(index, idempotent) => {
                    let claim = Claim { id: claim_id.clone(), idempotent, lease: Duration::from_secs(1) };
                    change.claim_call(&open[index % open.len()].id, &claim, "").map(drop)
                }
                Request::Lapse(index) => {
                    let request = &open[index % open.len()];
                    request.claim.iter().for_each(|claim| _ = change.lapse(&request.id, &claim.id));
                    return;
                }
                Request::Hear(index, news) => match tasks.get(index) {
                    Some(call) => change.hear_of_task(call, &task_news(news)),
                    None => return,
                },
                Request::Withdraw(age) => return change.withdraw_task(&callers_call(age)),
                Request::RaiseBudget => return change.budget_allows(),
                Request::SetInstructions(text) => return change.set_instructions(text),
                Request::Interrupt => return change.interrupt(),
                Request::SwitchAgent(agent) => return change.switch_agent(agent),
                Request::SwitchModel(name) => {
                    return change.switch_model(name.map(model), Some(&model("p/usual")));
                }
            };
            assert!(answer.is_ok() || change.state().seq == before, "a refusal recorded events");
        });
    }

    fn claim(&mut self, lag: usize) {
        let execution = ExecutionId::new(format!("exe_{}", self.last_fence + 1));
        let (context, known) = (self.audit.context().clone(), self.state().clone());
        let events = self.commit_unleased(lag, |change| {
            let was_free = change.state().execution.is_none();
            change.claim(&execution, &RunnerId::new("runner"), 1);
            // As a runner that has the whole history does.
            if was_free && lag == 0 {
                change.advance(&policy(&context, &known, false));
            }
        });
        if events.iter().any(|event| matches!(event.kind, Some(Kind::ExecutionStarted(_))))
            && self.state().execution.is_some()
        {
            let (fence, view) = (self.new_fence(), self.state().clone());
            let mut run = Run { fence, view, asking: false, calling: Vec::new(), draining: false };
            run.start_activities(events);
            self.runs.push(run);
        }
    }

    /// One round of the runner's loop: record what finished, advance, and start what the new events announce.
    fn run(&mut self, index: usize, news: &News) {
        let mut run = self.runs.remove(index);
        let (mut answer, mut finished) = (None, Vec::new());
        match news {
            News::Nudge if self.state().execution.as_ref().map(|it| &it.id) != execution_of(&run) => return,
            News::Nudge => run.view = self.state().clone(),
            News::Progress { answer: given, .. } if run.asking => (answer, run.asking) = (Some(given), false),
            News::Progress { first, calls, .. } => {
                let first = first % run.calling.len().max(1);
                finished.extend(run.calling.drain(first..run.calling.len().min(first + calls)));
            }
        }
        let (context, known) = (self.audit.context().clone(), run.view.clone());
        let policy = policy(&context, &known, run.draining);
        let decide = |change: &mut Change| {
            answer.into_iter().for_each(|answer| record_answer(change, answer, &context));
            finished.iter().for_each(|call| change.finish_call(call, v1::ToolResult::default()));
            change.advance(&policy);
        };
        let Ok(events) = self.commit(&mut run.view, Some(run.fence), decide) else { return };
        run.start_activities(events);
        if run.view.execution.is_some() {
            self.runs.insert(index, run);
        }
    }

    fn settle(&mut self, fence: Fence, finding: Finding) {
        let mut verdict = Verdict::Cleared;
        let committed = self.commit(&mut self.state().clone(), Some(fence), |change| {
            verdict = match finding {
                Finding::Sound => change.recover(crate::Loss::Alone, MAX_CRASHES),
                Finding::Superseded => change.supersede(),
                Finding::Broken => Verdict::Quarantine("a broken claim".into()),
            }
        });
        if let (Ok(_), Verdict::Quarantine(reason)) = (committed, verdict)
            && self.fence == Some(fence)
        {
            self.commit_unleased(0, |change| change.quarantine(&reason));
        }
    }

    fn commit_unleased(&mut self, lag: usize, decide: impl FnMut(&mut Change)) -> Vec<Event> {
        // No caller sees the session from before it was created.
        let newest = self.states.len() - 1;
        let mut view = self.states[newest.saturating_sub(lag).max(1).min(newest)].clone();
        self.commit(&mut view, None, decide).unwrap_or_else(|Fenced| unreachable!("it has no fence"))
    }

    /// As the store does it: the fence must stand, and a decision on a log that has moved is made again.
    fn commit(
        &mut self,
        view: &mut State,
        held: Option<Fence>,
        mut decide: impl FnMut(&mut Change),
    ) -> Result<Vec<Event>, Fenced> {
        let now = self.now.clone();
        let mut decide_on = |state: &State| {
            let mut change = Change::new(state, now.clone());
            decide(&mut change);
            change.finish()
        };
        let mut decision = decide_on(view);
        if !decision.events.is_empty() && held.is_some() && held != self.fence {
            self.audit.reach("a fenced writer");
            return Err(Fenced);
        }
        if !decision.events.is_empty() && view.seq != self.state().seq {
            self.audit.reach("a commit decided again");
            decision = decide_on(self.state());
        }
        if !decision.events.is_empty() {
            self.audit.commit(self.states.last().unwrap(), &decision);
            self.fence = self.fence.filter(|_| decision.state.execution.is_some());
            self.states.push(decision.state.clone());
        }
        *view = decision.state;
        Ok(decision.events)
    }

    fn state(&self) -> &State {
        self.states.last().unwrap()
    }

    fn new_fence(&mut self) -> Fence {
        self.last_fence += 1;
        *self.fence.insert(self.last_fence)
    }
}

impl Run {
    fn start_activities(&mut self, events: Vec<Event>) {
        for event in events {
            let summarising = self.view.context.compaction.as_ref().map(|compaction| compaction.attempt);
            self.asking |= self.view.attempt().or(summarising).is_some_and(|it| it.opened.0 == event.seq);
            if let Some(Kind::ToolCallStarted(started)) = event.kind {
                self.calling.push(CallId::new(started.call_id));
            }
        }
    }
}

fn policy<'a>(context: &'a crate::Transcript, state: &'a State, draining: bool) -> Policy<'a> {
    Policy {
        plan: &|state, context, _| plan(state, context),
        partial_completion: &|| vec![text_part(), call_part(Tool::Effect)],
        max_parallel_tools: MAX_PARALLEL_TOOLS,
        terms: &|_| {
            Ok(Terms { timeout: Some(Duration::from_secs(3)), max_children: MAX_CHILDREN, max_depth: 2 })
        },
        agent: &state.agent,
        context,
        instructions: state.instructions,
        draining,
    }
}

fn execution_of(run: &Run) -> Option<&ExecutionId> {
    run.view.execution.as_ref().map(|execution| &execution.id)
}
