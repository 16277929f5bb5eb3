//! Delivers signals. Each delivery reads the sessions concerned and commits at most one change to one of them.

use std::sync::Arc;

use futures::{StreamExt, stream};
use rewake_api::{
    TaskArguments, check_id, completion_text,
    v1::{self, Delivery, ErrorReason, Outcome, event::Kind, part},
};
use rewake_config::Config;
use rewake_session::{
    CallId, Change, Hint, NewInput, Origin, SessionId, SessionKey, Signal, Task, TaskNews, TenantId, TurnEnd,
    task_input_id,
};
use rewake_store::{Error, Result, Snapshot, Store, StoredSignal, Writer};
use tokio_util::task::AbortOnDropHandle;

use crate::{Runners, ServeError, Wake, spent};

const DELIVERIES_AT_ONCE: usize = 32;

pub struct Courier {
    store: Store,
    runners: Runners,
}

impl Courier {
    pub fn new(store: &Store, config: &Config) -> Result<Arc<Self>, ServeError> {
        Ok(Arc::new(Self { store: store.clone(), runners: Runners::new(store.clone(), config)? }))
    }

    /// Delivers the signals of this process's own commits, until the handle is dropped.
    pub fn start(self: Arc<Self>) -> AbortOnDropHandle<()> {
        AbortOnDropHandle::new(tokio::spawn(async move {
            let signals = stream::unfold((), |()| async { Some((self.store.next_own_signal().await?, ())) });
            signals
                .for_each_concurrent(DELIVERIES_AT_ONCE, |signal| async { _ = self.deliver(signal).await })
                .await;
        }))
    }

    /// Returns false after a failure. A signal that is not done with stays, for Recovery to deliver later.
    pub async fn deliver(&self, stored: StoredSignal) -> bool {
        let key = |id: &SessionId| SessionKey { tenant: stored.tenant.clone(), id: id.clone() };
        let delivering = async {
            match &stored.signal {
                Signal::Task { caller, child, call } => {
                    self.see_to_task(&key(caller), &key(child), call).await?
                }
                Signal::Erase(id) => self.erase(&key(id)).await?,
                Signal::Recheck(id) => self.recheck(&key(id)).await?,
                Signal::Forget(id) if self.runners.forget(&key(id)).await => {}
                Signal::Forget(_) => return Ok(()),
                Signal::EraseSubject(subject) if self.erase_some(&stored.tenant, subject).await? => {
                    return self.store.continue_signal(&stored).await;
                }
                // What was in flight during the last batch, such as a new child, has a second to show up.
                Signal::EraseSubject(_) if !stored.has_waited => return Ok(()),
                Signal::EraseSubject(_) => {}
            }
            self.store.end_signal(&stored).await
        };
        let delivered = Box::pin(delivering).await;
        let failed = |error: &Error| tracing::warn!(tenant = %stored.tenant, signal = %stored, %error, "cannot deliver a signal yet");
        delivered.inspect_err(failed).is_ok()
    }

    async fn see_to_task(&self, caller: &SessionKey, key: &SessionKey, call: &CallId) -> Result<()> {
        let caller_now = self.find(caller).await?;
        // The model chose the id, if the child is an earlier one.
        let child = if check_id("", key.id.as_str()).is_ok() { self.find(key).await } else { Ok(None) };
        let child = child.map(|found| found.filter(|child| child.state.is_child_of(&caller.id)));
        let task = caller_now.as_ref().and_then(|caller| caller.state.task(call).cloned());
        let (mut caller, task) = match (caller_now, task) {
            (Some(caller), Some(task)) => (caller, task),
            (caller, _) => return self.abandon(child, call, caller.is_none()).await,
        };
        let news = match child {
            Ok(Some(child)) => self.follow(&caller, &task, child).await?,
            Ok(None) if task.has_new_child() => self.start_child(&caller, &task, key).await?,
            Ok(None) => {
                Some(failed(ErrorReason::SessionNotFound, "session_id names none of your earlier subagents"))
            }
            Err(Error::Damaged(_)) => Some(failed(ErrorReason::Internal, "its session cannot be read")),
            Err(error) => return Err(error),
        };
        let Some(news) = news else { return Ok(()) };
        self.change(&mut caller, |change| change.hear_of_task(call, &news)).await
    }

    /// Sees to a child whose result nobody waits for. One that was created just as its caller was deleted ends here.
    async fn abandon(&self, child: Result<Option<Snapshot>>, call: &CallId, is_orphan: bool) -> Result<()> {
        let withdraw = |change: &mut Change| {
            change.withdraw_task(call);
            Ok(())
        };
        match child {
            Ok(Some(child)) if is_orphan => self.erase(&child.key).await,
            Ok(Some(mut child)) => self.change(&mut child, withdraw).await,
            Ok(None) | Err(Error::Damaged(_)) => Ok(()),
            Err(error) => Err(error),
        }
    }

    /// `None` if the child has only now been started, which leaves a signal of its own.
    async fn start_child(
        &self,
        caller: &Snapshot,
        task: &Task,
        key: &SessionKey,
    ) -> Result<Option<TaskNews>> {
        let (input, described) =
            tokio::try_join!(self.input_for(caller, task), self.store.get_session(&caller.key))?;
        let created = v1::SessionCreated {
            subject: described.subject,
            context: described.context,
            agent: task.delegation.agent.clone(),
            caller: Some(v1::Caller {
                session_id: caller.key.id.to_string(),
                call_id: task.call.to_string(),
                root_session_id: caller.state.root(&caller.key.id).into(),
                levels_left: task.levels_left,
            }),
            ..Default::default()
        };
        let creating = self.store.create(key, |change| {
            change.attribute_to(&origin(caller));
            change.create(created.clone(), "");
            change.admit(&input, usize::MAX)
        });
        if let Some((child, ..)) = creating.await? {
            self.hint(&child).await;
            return Ok(None);
        }
        // Another deliverer has been quicker, or the child has come and gone.
        let is_there = self.find(key).await?.is_some_and(|child| child.state.is_child_of(&caller.key.id));
        Ok((!is_there).then(|| failed(ErrorReason::SessionDeleted, "its session was deleted")))
    }

    /// Gives the child its prompt if it has yet to get it, and else tells how the task stands.
    async fn follow(&self, caller: &Snapshot, task: &Task, mut child: Snapshot) -> Result<Option<TaskNews>> {
        if let Some(news) = child.state.task_news(&task.call) {
            return Ok(Some(news));
        }
        let Some(input) = self.store.find_input(&child.key, &task_input_id(&task.call)).await? else {
            if !task.has_new_child() && child.state.agent != task.delegation.agent {
                return Ok(Some(failed(
                    ErrorReason::InvalidArgument,
                    "session_id names a subagent of another kind",
                )));
            }
            let input = self.input_for(caller, task).await?;
            let admitting = self.change(&mut child, |change| {
                change.attribute_to(&origin(caller));
                change.admit(&input, usize::MAX).map(drop)
            });
            return match admitting.await {
                Ok(()) | Err(Error::InputExists) => Ok(None),
                Err(Error::Refused(why)) if why.reason() != ErrorReason::UpgradeUnderWay => {
                    Ok(Some(TaskNews::Failed(Outcome::Failed, why)))
                }
                Err(error) => Err(error),
            };
        };
        if input.admitted_seq > child.state.seq.0 {
            return Ok(None);
        }
        Ok(Some(match TurnEnd::of_ended_input(input) {
            TurnEnd { outcome: Outcome::Answered, message: Some(id), .. } => {
                let message = self.store.get_message(&child, &id).await?;
                TaskNews::Answered(
                    message.as_assistant().map(|it| completion_text(&it.parts)).unwrap_or_default(),
                )
            }
            TurnEnd { outcome, error, .. } => TaskNews::Failed(
                outcome,
                error.unwrap_or_else(|| ErrorReason::Interrupted.because("its prompt was cancelled")),
            ),
        }))
    }

    async fn input_for(&self, caller: &Snapshot, task: &Task) -> Result<NewInput> {
        if let Some(Kind::PartFinished(finished)) =
            self.store.event_at(&caller.key, task.call_seq).await?.kind
            && let Some(part::Kind::ToolCall(call)) = finished.part.and_then(|part| part.kind)
        {
            let prompt = TaskArguments::read(&call.arguments).prompt;
            return Ok(NewInput::of_text(task_input_id(&task.call), prompt, Delivery::Queue));
        }
        Err(Error::Damaged(format!("event {} of {} is not a call", task.call_seq, caller.key)))
    }

    async fn erase(&self, key: &SessionKey) -> Result<()> {
        match self.store.delete_session(key, &Origin::default()).await {
            Err(error) if error.reason() == ErrorReason::SessionNotFound => Ok(()),
            deleted => deleted,
        }
    }

    /// Erases a batch of what a subject has. Returns whether there was anything.
    async fn erase_some(&self, tenant: &TenantId, subject: &str) -> Result<bool> {
        let (sessions, had_schedules) = self.store.sessions_to_erase(tenant, subject).await?;
        for key in &sessions {
            self.erase(key).await?;
        }
        Ok(had_schedules || !sessions.is_empty() || self.store.erase_traces(tenant, subject).await?)
    }

    async fn recheck(&self, key: &SessionKey) -> Result<()> {
        let Some(mut session) = self.find(key).await?.filter(|it| it.state.over_budget().is_some()) else {
            return Ok(());
        };
        let standings =
            self.store.standings(&key.tenant, session.state.root(&key.id), &session.state.subject).await?;
        // What is spent now may be another budget, which ends sooner than the one that the session waits for.
        let waits_until = session.state.outage().and_then(|outage| outage.retry_time);
        if spent(&standings).is_some_and(|(budget, _)| budget.reset_time == waits_until) {
            return Ok(());
        }
        self.change(&mut session, |change| {
            change.budget_allows();
            Ok(())
        })
        .await
    }

    /// `None` if it was deleted, or has never been.
    async fn find(&self, key: &SessionKey) -> Result<Option<Snapshot>> {
        match self.store.load(key).await {
            Err(error) if error.reason() == ErrorReason::SessionNotFound => Ok(None),
            found => found.map(Some),
        }
    }

    async fn change(
        &self,
        session: &mut Snapshot,
        decide: impl FnMut(&mut Change) -> Result<(), v1::Error> + Send,
    ) -> Result<()> {
        let events = self.store.commit(session, Writer::Unleased, decide).await?.events;
        if !events.is_empty() {
            self.hint(session).await;
        }
        Ok(())
    }

    /// Calls the runner that a commit concerns.
    pub async fn hint(&self, Snapshot { key, state }: &Snapshot) {
        match state.hint_after(&[]) {
            Some(Hint::Interrupt { holder }) => self.runners.interrupt(key, holder).await,
            Some(Hint::Wake { preferred }) => {
                self.runners.wake(vec![Wake { preferred: preferred.cloned(), ..key.clone().into() }]).await;
            }
            None => {}
        }
    }
}

/// The child's work belongs to its caller's trace.
fn origin(caller: &Snapshot) -> Origin {
    Origin { trace_parent: caller.state.trace_parent.clone(), ..Origin::default() }
}

fn failed(reason: ErrorReason, why: &str) -> TaskNews {
    TaskNews::Failed(Outcome::Failed, reason.because(why))
}
