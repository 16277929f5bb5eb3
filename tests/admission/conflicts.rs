//! One id, claimed for different inputs.

use tonic::Code;

use super::support::*;
use crate::harness::*;

#[tokio::test]
async fn of_racing_prompts_with_one_id_one_wins_and_the_other_arms_nothing() {
    let cluster = admission_only().admissions(2).start().await;
    for (id, sessions, texts) in
        [("two texts", ["a", "a"], ["one", "two"]), ("two sessions", ["b", "c"], ["same", "same"])]
    {
        let sessions = [cluster.session(sessions[0]).await, cluster.session(sessions[1]).await];
        let requests = [held(&named(&sessions[0], id, texts[0])), named(&sessions[1], id, texts[1])];

        let mut results = Lock::table(&cluster.db, "inputs").await.race(&cluster, requests).await;

        let winner = results.iter().position(Result::is_ok).expect("one of them is admitted");
        refused(results.remove(1 - winner), Code::AlreadyExists, ErrorReason::PromptConflict);
        let input = sessions[winner].input(id).await;
        assert_eq!(input.state(), [InputState::Held, InputState::Armed][winner]);
        assert_eq!(input.prompt.unwrap().text, texts[winner]);
        for session in &sessions {
            let has_it = session.id == sessions[winner].id;
            assert_eq!(session.events().await.len(), 1 + usize::from(has_it));
            let wakes = cluster.db.count(&format!("wakes WHERE session_id = '{}'", session.id)).await;
            assert_eq!(wakes, i64::from(has_it && winner == 1));
        }
    }
}

#[tokio::test]
async fn an_id_stays_taken_after_its_input_was_answered() {
    let cluster = Cluster::builder().start().await;
    let session = cluster.session("s").await;
    session.send(named(&session, "in", "original")).await;
    session.wait().await;

    let result = session.client().prompt(named(&session, "in", "another")).soon().await;

    refused(result, Code::AlreadyExists, ErrorReason::PromptConflict);
    assert_eq!(session.status().await, SessionStatus::Idle);
    assert_eq!(session.texts().await, ["original", "re: original"]);
}

#[tokio::test]
async fn clients_cannot_use_the_ids_of_recovery() {
    let cluster = admission_only().start().await;
    let session = cluster.session("s").await;

    for id in ["msg_recovery_", "msg_recovery_continue_exe_1"] {
        let result = session.client().prompt(named(&session, id, "continue")).soon().await;
        let message = refused(result, Code::InvalidArgument, ErrorReason::InvalidArgument);
        assert!(message.contains("input_id") && message.contains("msg_recovery_"), "{message}");
    }

    assert_eq!(session.inputs().await, []);
    assert_eq!(session.send(named(&session, "msg_recovery", "hello")).await.input_id, "msg_recovery");
}
