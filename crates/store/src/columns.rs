//! How values are written in columns.

use std::time::{Duration, SystemTime};

use prost_types::Timestamp;
use rewake_api::v1::{
    InputState, Outcome, RequestKind, RequestState, SessionStatus, UsagePurpose, WaitReason,
};
use rewake_session::{Lane, Role, SessionKey, WakeKind};

const REQUEST_STATE: &str = "REQUEST_STATE_";

const INPUT_STATES: [(InputState, &str); 8] = [
    (InputState::Held, "held"),
    (InputState::Armed, "armed"),
    (InputState::Disarmed, "disarmed"),
    (InputState::Promoted, "promoted"),
    (InputState::Answered, "answered"),
    (InputState::Failed, "failed"),
    (InputState::Interrupted, "interrupted"),
    (InputState::Cancelled, "cancelled"),
];

pub(crate) fn input_state_name(state: InputState) -> &'static str {
    INPUT_STATES.iter().find(|(known, _)| *known == state).map_or("", |(_, name)| name)
}

pub(crate) fn input_state_named(name: &str) -> InputState {
    INPUT_STATES.iter().find(|(_, known)| *known == name).map_or(InputState::Unspecified, |(state, _)| *state)
}

pub(crate) fn status_name(status: SessionStatus) -> &'static str {
    match status {
        SessionStatus::Unspecified | SessionStatus::Idle => "idle",
        SessionStatus::Due => "due",
        SessionStatus::Running => "running",
        SessionStatus::Quarantined => "quarantined",
        SessionStatus::Parked => "parked",
        SessionStatus::Unreadable => "unreadable",
    }
}

/// `None` for a turn that was answered.
pub(crate) fn stop_name(outcome: Outcome) -> Option<&'static str> {
    match outcome {
        Outcome::Failed => Some("failed"),
        Outcome::Interrupted => Some("interrupted"),
        _ => None,
    }
}

const WAITS: [(WaitReason, &str); 5] = [
    (WaitReason::Budget, "budget"),
    (WaitReason::Provider, "provider"),
    (WaitReason::Reply, "reply"),
    (WaitReason::Worker, "worker"),
    (WaitReason::Child, "child"),
];

pub(crate) fn wait_name(reason: WaitReason) -> Option<&'static str> {
    WAITS.iter().find(|(known, _)| *known == reason).map(|(_, name)| *name)
}

pub(crate) fn wait_named(name: &str) -> WaitReason {
    WAITS.iter().find(|(_, known)| *known == name).map_or(WaitReason::Unspecified, |(reason, _)| *reason)
}

pub(crate) fn lane_name(lane: Lane) -> &'static str {
    match lane {
        Lane::Light => "light",
        Lane::Heavy => "heavy",
        Lane::Suspect => "suspect",
    }
}

pub(crate) fn key_columns(keys: &[SessionKey]) -> (Vec<&str>, Vec<&str>) {
    keys.iter().map(|key| (key.tenant.as_str(), key.id.as_str())).unzip()
}

/// From `date_part('epoch', ...)`, which is exact to the microsecond.
pub(crate) fn timestamp(epoch_seconds: f64) -> Timestamp {
    (SystemTime::UNIX_EPOCH + Duration::from_micros((epoch_seconds * 1e6).round() as u64)).into()
}

pub(crate) fn epoch_seconds(time: Timestamp) -> f64 {
    time.seconds as f64 + f64::from(time.nanos) / 1e9
}

pub(crate) fn request_state_name(state: RequestState) -> String {
    state.as_str_name().trim_start_matches(REQUEST_STATE).to_ascii_lowercase()
}

pub(crate) fn request_state_named(name: &str) -> RequestState {
    RequestState::from_str_name(&format!("{REQUEST_STATE}{}", name.to_ascii_uppercase())).unwrap_or_default()
}

pub(crate) fn request_kind_name(kind: RequestKind) -> String {
    kind.as_str_name().trim_start_matches("REQUEST_KIND_").to_ascii_lowercase()
}

pub(crate) fn role_name(role: Role) -> &'static str {
    match role {
        Role::User => "user",
        Role::Assistant => "assistant",
        Role::Summary => "summary",
        Role::System => "system",
    }
}

pub(crate) fn purpose_name(purpose: UsagePurpose) -> &'static str {
    if purpose == UsagePurpose::Summary { "summary" } else { "step" }
}

pub(crate) fn wake_kind_name(kind: WakeKind) -> &'static str {
    match kind {
        WakeKind::Recovery => "recovery",
        WakeKind::Ordinary => "ordinary",
    }
}
