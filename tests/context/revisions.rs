//! Runners with old and new configuration side by side.

use super::*;

async fn revision(admission: &Service) -> String {
    let listed = admission.admission_client().list_agents(v1::ListAgentsRequest::default()).soon().await;
    listed.unwrap().into_inner().agents.remove(0).revision
}

/// An old runner and a new one, with the revision of each. Only an explicit wake brings them work.
async fn rollout() -> (Cluster, [Service; 2], [String; 2]) {
    let cluster = Cluster::builder().config("agents.default.system = 'Old.'").manual_recovery();
    let cluster = cluster.config("runner.poll_interval = '1h'").start().await;
    cluster.configure("agents.default.system = 'New.'");
    let runners = [cluster.runner(0), cluster.add("runner").await];
    let revisions = [revision(&cluster.admission(0)).await, revision(&cluster.add("admission").await).await];
    assert_ne!(revisions[0], revisions[1]);
    (cluster, runners, revisions)
}

/// Runs a turn whose only wake goes to `runner`, and returns the revision that its step recorded.
async fn turn_woken_at(cluster: &Cluster, runner: &Service, session: &Session) -> String {
    let doomed = cluster.add_with_env("admission", &[("REWAKE_FAULTS", "after:InputAdmitted=kill")]).await;
    doomed.admission_client().prompt(session.request("go")).soon().await.unwrap_err();
    runner.wake(session).await;
    let answer = session.wait().await.message.unwrap();
    for runner in [cluster.runner(0), cluster.runner(1)].iter().filter(|runner| runner.is_running()) {
        runner.until_idle().await;
    }
    answer.assistant().agent_revision.clone()
}

async fn systems_told(session: &Session) -> Vec<String> {
    events_of!(session.events().await, SystemChanged).into_iter().map(|change| change.system).collect()
}

#[tokio::test]
async fn a_session_moves_to_the_new_revision_once_and_never_flaps() {
    let (cluster, [old, new], [before, after]) = rollout().await;
    let session = cluster.session("s").await;

    let mut used = Vec::new();
    for runner in [&old, &new, &old, &new, &old] {
        used.push(turn_woken_at(&cluster, runner, &session).await);
    }

    assert_eq!(used, [&*before, &after, &after, &after, &after]);
    let steps = events_of!(session.events().await, StepStarted);
    assert_eq!(steps.into_iter().map(|step| step.agent_revision).collect::<Vec<_>>(), used);
    assert_eq!(systems_told(&session).await, ["New."]);
}

#[tokio::test]
async fn an_old_runner_that_restarts_during_a_rollout_is_still_old() {
    let (cluster, [_, new], [_, after]) = rollout().await;
    let session = cluster.session("s").await;
    turn_woken_at(&cluster, &new, &session).await;

    cluster.configure("agents.default.system = 'Old.'");
    let restarted = cluster.add("runner").await;

    assert_eq!(turn_woken_at(&cluster, &restarted, &session).await, after);
}

#[tokio::test]
async fn after_a_rollback_a_session_goes_back_to_the_old_revision() {
    let (cluster, [old, new], [before, after]) = rollout().await;
    let session = cluster.session("s").await;
    assert_eq!(turn_woken_at(&cluster, &new, &session).await, after);

    new.signal(Signal::SIGTERM);
    new.exit().await;

    assert_eq!(turn_woken_at(&cluster, &old, &session).await, before);
    assert_eq!(systems_told(&session).await, ["Old."]);
}

#[tokio::test]
async fn a_session_is_not_stuck_when_the_last_new_runner_is_killed() {
    let cluster = Cluster::builder().config("agents.default.system = 'New.'").runners(0).start().await;
    cluster.configure("agents.default.system = 'Old.'");
    let old = cluster.add("runner").await;
    cluster.configure("agents.default.system = 'New.'");
    let (new, session) = (cluster.add("runner").await, cluster.session("s").await);
    old.freeze().await;
    session.ask("one").await;
    old.signal(Signal::SIGCONT);

    new.kill().await;

    assert_eq!(session.ask("two").await, "re: two");
    assert_eq!(systems_told(&session).await, ["Old."]);
}
