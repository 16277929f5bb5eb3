//! An input that arrives just as the runner leaves is still answered.

use futures::future::join_all;

use crate::harness::*;

async fn cluster_held_in_its_first_reply(gate: &Gate) -> (Cluster, Session) {
    let cluster =
        Cluster::with_completions([Completion::say("one").wait(gate), Completion::say("two")]).start().await;
    let session = cluster.session("s").await;
    session.prompt("first").await;
    gate.reached().soon().await;
    (cluster, session)
}

#[tokio::test]
async fn an_input_that_commits_just_after_the_runner_leaves_is_answered() {
    let gate = Gate::new();
    let (cluster, session) = cluster_held_in_its_first_reply(&gate).await;
    let leaving = cluster.db.barrier("DELETE ON executions", "true").await;
    gate.open();
    leaving.reached().await;

    // Admission sees a session that is running, and commits to one that is not.
    let (input, ()) = tokio::join!(session.prompt("second"), async {
        cluster.db.until_blocked(2).await;
        leaving.release().await;
    });

    assert_eq!(session.answer(&input).await, "two");
    assert_eq!(session.texts().await, ["first", "one", "second", "two"]);
}

#[tokio::test]
async fn an_input_that_commits_just_before_the_runner_leaves_is_answered() {
    let gate = Gate::new();
    let (cluster, session) = cluster_held_in_its_first_reply(&gate).await;
    let admitting = cluster.db.barrier("INSERT ON inputs", "true").await;

    // The runner decides to leave a session with no input, and commits to one that has one.
    let (input, ()) = tokio::join!(session.queue("second"), async {
        admitting.reached().await;
        gate.open();
        cluster.db.until_blocked(2).await;
        admitting.release().await;
    });

    assert_eq!(session.answer(&input).await, "two");
    assert_eq!(session.texts().await, ["first", "one", "second", "two"]);
}

#[tokio::test]
async fn inputs_that_race_with_the_ends_of_runs_each_reach_the_model_once() {
    const CLIENTS: usize = 4;
    const PROMPTS: usize = 10;
    let cluster = Cluster::builder().admissions(2).runners(2).start().await;
    let session = cluster.session("s").await;

    join_all((0..CLIENTS).map(async |client| {
        let session = session.through(&cluster.admission(client % 2));
        for number in 0..PROMPTS {
            let text = format!("{client}.{number}");
            let input =
                if number % 2 == 0 { session.prompt(&text).await } else { session.queue(&text).await };
            session.answer(&input).await;
        }
    }))
    .await;

    let request = cluster.model.requests().all().pop().unwrap();
    let mut texts = request.user_texts();
    texts.sort_unstable();
    let sent = (0..CLIENTS).flat_map(|client| (0..PROMPTS).map(move |number| format!("{client}.{number}")));
    assert_eq!(texts, sent.collect::<Vec<_>>());
}
