//! The row changes that go with a decision. They follow from its events and from the states around them.

use std::time::{SystemTime, UNIX_EPOCH};

use rewake_api::v1::{WaitReason, event::Kind};
use rewake_config::Config;
use rewake_session::{Attachment, Decision, Execution, OpenRequest, SessionKey, State};

use super::{indexes::Indexer, kinds::Changes, notices, types::*};
use crate::{
    columns::{epoch_seconds, lane_name, status_name, stop_name, wait_name, wake_kind_name},
    encoding,
    fence::Writer,
    signals::StoredSignal,
    state_cache,
};

/// A commit with no lease is followed by a direct call to a runner, which gets this long before recovery repeats it.
const HEAD_START_SECONDS: f64 = 1.0;

/// Everything that one commit writes.
pub(crate) struct Rows {
    pub key: SessionKey,
    pub commit: CommitRow,
    pub new_session: Option<SessionRow>,
    pub new_claim: Option<ClaimRow>,
    pub changes: Changes,
    pub signals: Vec<StoredSignal>,
}

impl Rows {
    pub fn new(
        key: &SessionKey,
        before: &State,
        decision: &Decision,
        writer: Writer,
        config: &Config,
    ) -> Self {
        let Decision { events, attachments, state: after } = decision;
        let commit = CommitRow {
            commit_id: rand::random(),
            tenant: key.tenant.to_string(),
            session_id: key.id.to_string(),
            base_seq: before.seq.0,
            seq: after.seq.0,
            status: status_name(after.status()),
            state: state_cache::encode(after),
            events: encoding::encode(events),
            held: match writer {
                Writer::Holder(fence) => Some(fence.0),
                Writer::Unleased | Writer::Claimant => None,
            },
            format: after.format.0,
        };
        let mut changes = Changes::default();
        let mut indexer = Indexer {
            commit: &commit,
            before,
            changes: &mut changes,
            new_session: None,
            config,
            event_bytes: 0,
        };
        events.iter().for_each(|event| indexer.index(event));
        let new_session = indexer.new_session;

        changes.add_attachments.extend(attachments.iter().map(|Attachment { id, data }| AttachmentRow {
            id: id.clone(),
            seq: before.seq.next().0,
            data: data.to_vec(),
            ..(&commit).into()
        }));
        changes.change_recoveries.extend(recovery(&commit, before, after));
        changes.set_waits.extend(wait(&commit, before, after));
        changes.set_stops.extend(stop(&commit, before, decision));
        if new_session.is_none() && before.agent != after.agent {
            let agent = Some(rewake_api::unpinned(&after.agent).0.into());
            changes.describe_sessions.push(DescriptionRow { agent, ..(&commit).into() });
        }
        for notice in decision.notices(before) {
            let row = notices::row(&key.tenant, after.labels.clone(), notices::about(key, after, notice));
            changes.add_notices.push(NoticeRow { commit_id: commit.commit_id, ..row });
        }
        let signals = after.signals_since(before, &key.id).into_iter();
        let signals: Vec<_> = signals.map(|signal| StoredSignal::new(&key.tenant, signal)).collect();
        changes.add_signals.extend(signals.iter().map(|signal| {
            let (kind, target_id, caller_id, call_id) = signal.columns();
            SignalRow { id: signal.id, kind, target_id, caller_id, call_id, ..(&commit).into() }
        }));
        let mut rows = Self { key: key.clone(), commit, new_session, new_claim: None, changes, signals };
        rows.add_claim(before, after);
        rows.add_wake(before, after);
        rows.add_calls(before, after);
        rows
    }

    fn add_claim(&mut self, before: &State, after: &State) {
        let commit = &self.commit;
        let message = |state: &State| state.step().map(|step| step.message.clone());
        let row = |execution: &Execution, is_owners: bool| ClaimRow {
            id: execution.id.to_string(),
            owner: after.last_runner.as_ref().map(ToString::to_string),
            phase: execution.phase.name(),
            message_id: message(after).map(|id| id.to_string()),
            last_seq: is_owners.then_some(commit.seq),
            ..commit.into()
        };
        match (&before.execution, &after.execution) {
            (None, Some(is)) => self.new_claim = Some(row(is, true)),
            (Some(was), None) => self.changes.end_claims.push(row(was, false)),
            (Some(was), Some(is)) if was.phase != is.phase || message(before) != message(after) => {
                self.changes.change_claims.push(row(is, commit.held.is_some()));
            }
            _ => {}
        }
    }

    fn add_calls(&mut self, before: &State, after: &State) {
        let row = |request: &OpenRequest| CallRow {
            request_id: request.id.to_string(),
            pool: request.pool.as_ref().map(ToString::to_string),
            tool: request.tool.clone(),
            claim_id: request.claim.as_ref().map(|claim| claim.id.to_string()),
            lease_seconds: request.claim.as_ref().map(|claim| claim.lease.as_secs_f64()),
            expires: request.expires.map(seconds),
            ..(&self.commit).into()
        };
        let (were, are): (Vec<_>, Vec<_>) =
            (before.outside_calls().collect(), after.outside_calls().collect());
        self.changes.put_calls.extend(are.iter().filter(|is| !were.contains(is)).map(|is| row(is)));
        let ended = were.iter().filter(|was| are.iter().all(|is| is.id != was.id));
        self.changes.end_calls.extend(ended.map(|was| row(was)));
    }

    fn add_wake(&mut self, before: &State, after: &State) {
        let commit = &self.commit;
        let demand = after.demand();
        let weighed = || WakeRow {
            lane: lane_name(demand.lane()),
            bytes: demand.bytes as i64,
            suspicion: demand.suspicion as i64,
            ..commit.into()
        };
        match (before.wake(), after.wake()) {
            (was, Some(is)) if was != Some(is) || before.format != after.format => {
                self.changes.put_wakes.push(WakeRow {
                    kind: wake_kind_name(is.kind),
                    due: is.at.map(seconds),
                    head_start: if commit.held.is_none() { HEAD_START_SECONDS } else { 0.0 },
                    format: commit.format,
                    ..weighed()
                })
            }
            (Some(_), Some(_)) if before.demand() != demand => self.changes.weigh_wakes.push(weighed()),
            (Some(_), None) => self.changes.end_wakes.push(commit.into()),
            _ => {}
        }
    }
}

fn seconds(time: SystemTime) -> f64 {
    time.duration_since(UNIX_EPOCH).unwrap_or_default().as_secs_f64()
}

fn recovery(commit: &CommitRow, before: &State, after: &State) -> Option<RecoveryRow> {
    let lifted = before.quarantine.is_some() && after.quarantine.is_none();
    let new = after.continuation.as_ref();
    (lifted || before.continuation != after.continuation).then(|| RecoveryRow {
        earlier: if lifted { Some("replace") } else { before.continuation.is_some().then_some("settle") },
        execution_id: new.map(|record| record.execution.to_string()),
        input_id: new.map(|record| record.input.to_string()),
        message_id: new.and_then(|record| record.message.as_ref()).map(ToString::to_string),
        seq: commit.seq,
        ..commit.into()
    })
}

fn wait(commit: &CommitRow, before: &State, after: &State) -> Option<WaitRow> {
    let columns = |state: &State| {
        let outage = state.outage().filter(|_| state.waits_for() == WaitReason::Provider);
        (wait_name(state.waits_for()), outage.and_then(|outage| outage.start_time).map(epoch_seconds))
    };
    let (waits_for, since) = columns(after);
    (columns(before) != (waits_for, since)).then(|| WaitRow { waits_for, since, ..commit.into() })
}

/// One answer after another writes nothing.
fn stop(commit: &CommitRow, before: &State, decision: &Decision) -> Option<StopRow> {
    let name = |state: &State| stop_name(state.last_turn.as_ref()?.outcome);
    let (outcome, last_turn) = (name(&decision.state), &decision.state.last_turn);
    let has_ended = before.last_turn != *last_turn
        || decision.events.iter().any(|event| matches!(event.kind, Some(Kind::TurnEnded(_))));
    (has_ended && (outcome.is_some() || name(before).is_some())).then(|| StopRow {
        outcome,
        reason: last_turn.as_ref().and_then(|turn| turn.error.as_ref()).map(|error| error.reason),
        ..commit.into()
    })
}
