//! What a commit says in its tenant's feed.

use std::collections::BTreeMap;

use rewake_api::{
    RECOVERY_PREFIX,
    v1::{
        ErrorReason, Event, InputState, Notice, NoticeKind, Outcome, RequestKind, RequestState, event::Kind,
    },
};
use sha2::{Digest, Sha256};

use crate::{Decision, InputChange, Meaning, Outage, RequestChange, State};

/// What the feed is filtered by. Labels are content, which a notice must not keep beyond its session.
pub fn label_digests(labels: &BTreeMap<String, String>) -> Vec<i64> {
    let digest = |(key, value): (&String, &String)| {
        let hash = Sha256::new().chain_update(key).chain_update([0]).chain_update(value).finalize();
        hash[..8].iter().fold(0, |digest, byte| digest << 8 | i64::from(*byte))
    };
    labels.iter().map(digest).collect()
}

impl Decision {
    /// In the order of their events, and without what all of a session's notices share.
    pub fn notices(&self, before: &State) -> Vec<Notice> {
        let mut notices = Vec::new();
        for event in &self.events {
            let (first, Meaning { inputs, request, .. }) = (notices.len(), Meaning::of(event));
            notices.extend(inputs.iter().flat_map(of_inputs));
            notices.extend(request.and_then(|change| self.of_request(before, change)));
            notices.extend(of_session(before, event));
            notices[first..].iter_mut().for_each(|notice| notice.seq = event.seq);
        }
        notices
    }

    fn of_request(&self, before: &State, change: RequestChange<'_>) -> Option<Notice> {
        let (kind, id, state) = match change {
            RequestChange::Opened(opened) => {
                (NoticeKind::RequestOpened, &opened.request_id, RequestState::Open)
            }
            RequestChange::Closed(closed) => (NoticeKind::RequestClosed, &closed.request_id, closed.state()),
        };
        let earlier = before.open_requests().find(|open| open.id == *id).map(|open| (open.kind, &open.tool));
        let (request_kind, tool) = earlier.or_else(|| {
            self.events.iter().find_map(|event| match &event.kind {
                Some(Kind::RequestOpened(it)) if it.request_id == *id => Some((it.kind(), &it.tool)),
                _ => None,
            })
        })?;
        (request_kind != RequestKind::PoolTool).then(|| Notice {
            request_id: id.clone(),
            request_kind: request_kind.into(),
            request_state: state.into(),
            tool: tool.clone(),
            ..notice(kind)
        })
    }
}

fn notice(kind: NoticeKind) -> Notice {
    Notice { kind: kind.into(), ..Notice::default() }
}

fn of_inputs(change: &InputChange<'_>) -> Vec<Notice> {
    let shared = match (change.ending, change.state) {
        (Some(ended), _) => Notice {
            outcome: ended.outcome,
            error_reason: ended.error.as_ref().map_or(0, |error| error.reason),
            ..notice(NoticeKind::InputEnded)
        },
        (None, InputState::Cancelled) => {
            Notice { outcome: Outcome::Cancelled.into(), ..notice(NoticeKind::InputEnded) }
        }
        (None, InputState::Disarmed) => notice(NoticeKind::InputDisarmed),
        (None, _) => return Vec::new(),
    };
    // Recovery's input only continues the turn of others.
    let ids = change.ids.iter().filter(|id| !id.starts_with(RECOVERY_PREFIX));
    let notices: Vec<_> = ids.map(|id| Notice { input_id: id.clone(), ..shared.clone() }).collect();
    if notices.is_empty() && change.ending.is_some() {
        return vec![Notice { kind: NoticeKind::TurnEnded.into(), ..shared }];
    }
    notices
}

fn of_session(before: &State, event: &Event) -> Option<Notice> {
    match event.kind.as_ref()? {
        Kind::Quarantined(_) => Some(notice(NoticeKind::SessionQuarantined)),
        Kind::StepPostponed(postponed) => {
            let reason = postponed.outage.as_ref()?.error.as_ref()?.reason();
            // Each further try during one outage postpones the step again.
            let waited_for = before.step().and_then(|step| step.outage.as_ref()).map(Outage::is_for_budget);
            (waited_for != Some(reason == ErrorReason::BudgetSpent))
                .then(|| Notice { error_reason: reason.into(), ..notice(NoticeKind::SessionPaused) })
        }
        _ => None,
    }
}
