//! Sessions that crashed, and an operator who looks after them.

use tonic::Status;

use super::*;

/// The reply to "go" never ends. Every other one is "done".
pub fn stalling_on_go() -> Builder {
    let stall = Completion::new().wait(&Gate::new());
    Cluster::with_model(move |request| match request.last_user_text() {
        "go" => stall.clone(),
        _ => Completion::say("done"),
    })
    .manual_recovery()
}

/// Crashes the runner during the first reply of each session.
pub async fn crashed(cluster: &Cluster, ids: &[&str]) -> Vec<Session> {
    let mut sessions = Vec::new();
    for id in ids {
        let session = cluster.session(id).await;
        session.prompt("go").await;
        sessions.push(session);
    }
    cluster.model.requests().nth(ids.len() - 1).soon().await;
    crash(cluster).await;
    sessions
}

pub async fn quarantined(cluster: &Cluster) -> Vec<v1::QuarantinedSession> {
    let mut client = cluster.recovery(0).recovery_client();
    let page = client.list_quarantined(v1::ListQuarantinedRequest::default()).soon().await;
    page.unwrap().into_inner().sessions
}

pub async fn retry(cluster: &Cluster, session: &Session) -> Result<(), Status> {
    let request = v1::RetryQuarantinedRequest { session: Some(session.reference()) };
    cluster.recovery(0).recovery_client().retry_quarantined(request).soon().await.map(drop)
}

pub async fn discard(cluster: &Cluster, session: &Session) -> Result<(), Status> {
    let request = v1::DiscardQuarantinedRequest { session: Some(session.reference()) };
    cluster.recovery(0).recovery_client().discard_quarantined(request).soon().await.map(drop)
}

pub const BAD_PHASE: &str = "Invalid execution phase: bogus";
const BAD_IDENTITY: &str = "Invalid recovery continuation identity";
pub const BAD_INPUT: &str = "Invalid recovery continuation input";
const BAD_PROJECTION: &str = "Invalid recovery projection identity";
const SUPERSEDED: &str = "Recovery continuation superseded by a newer assistant message";

/// A session's id, the statement that breaks it once `WHERE` names it, and the reason for its quarantine.
pub const DAMAGE: [(&str, &str, &str); 9] = [
    ("phase", "UPDATE executions SET phase = 'bogus' WHERE", BAD_PHASE),
    ("identity", "UPDATE recoveries SET input_id = 'other' WHERE", BAD_IDENTITY),
    ("input-missing", "DELETE FROM inputs WHERE wake_pending AND", BAD_INPUT),
    ("input-undecodable", r"UPDATE inputs SET error = '\xff' WHERE wake_pending AND", BAD_INPUT),
    ("input-misplaced", "UPDATE inputs SET admitted_seq = 1 WHERE wake_pending AND", BAD_INPUT),
    ("input-foreign", "UPDATE inputs SET session_id = 'phase' WHERE wake_pending AND", BAD_INPUT),
    ("message-missing", "UPDATE recoveries SET message_id = 'missing' WHERE", BAD_PROJECTION),
    (
        "message-foreign",
        "UPDATE recoveries SET message_id = (SELECT max(id) FROM messages WHERE session_id = 'phase') WHERE",
        BAD_PROJECTION,
    ),
    (
        "superseded",
        "INSERT INTO messages SELECT tenant, session_id, seq + 1, 'newer', 'assistant' FROM recoveries WHERE",
        SUPERSEDED,
    ),
];

/// One quarantined session for each kind of [`DAMAGE`], in that order, and no runner.
pub async fn quarantine_each_kind() -> (Cluster, Vec<Session>) {
    let cluster = stalling_on_go().start().await;
    let sessions = crashed(&cluster, &DAMAGE.map(|(id, ..)| id)).await;
    // The first kind is in a claim. The others are in records, which the first pass makes.
    for kinds in [&DAMAGE[..1], &DAMAGE[1..]] {
        for (id, statement, _) in kinds {
            assert_eq!(cluster.db.execute(&format!("{statement} session_id = '{id}'")).await, 1, "{id}");
        }
        let pass = cluster.recover().await;
        assert_eq!((pass.quarantined, pass.failed), (kinds.len() as i32, 0));
    }
    (cluster, sessions)
}
