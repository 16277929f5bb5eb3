//! Rules that do not kill: panics, freezes and mistakes.

use super::FAULTS;
use crate::harness::*;

#[tokio::test]
async fn a_task_that_panics_is_taken_over_while_its_runners_other_sessions_go_on() {
    let gate = Gate::new();
    let replies = [Completion::say("undisturbed").wait(&gate), Completion::say("taken over")];
    let cluster = Cluster::with_completions(replies).runners(0).expect_panics().start().await;
    let runner = cluster.add_with_env("runner", &[(FAULTS, "after:StepStarted@2=panic")]).await;
    let (bystander, victim) = (cluster.session("bystander").await, cluster.session("victim").await);
    let slow = bystander.prompt("wait").await;
    gate.reached().soon().await;

    // The bystander's lease is the older one, so it would have expired first had renewals stopped for both.
    assert_eq!(victim.ask("go").await, "taken over");
    runner.logged("crash point fired: after:StepStarted@2=panic").await;
    gate.open();

    assert_eq!(bystander.answer(&slow).await, "undisturbed");
    assert_eq!(bystander.texts().await, ["wait", "undisturbed"]);
    assert_eq!(victim.texts().await, ["go", "", "continue", "taken over"]);
    assert!(runner.is_running());
}

#[tokio::test]
async fn a_frozen_process_commits_nothing_until_it_is_continued() {
    let cluster = Cluster::builder().start().await;
    let frozen = cluster.add_with_env("admission", &[(FAULTS, "before:InputAdmitted=stop")]).await;
    let session = cluster.session("s").await;
    let through_frozen = session.through(&frozen);
    let late = tokio::spawn(async move { through_frozen.prompt("late").await });
    frozen.logged("crash point fired").await;

    assert_eq!(session.ask("early").await, "re: early");
    assert_eq!(session.inputs().await.len(), 1);
    // The line is logged before the process stops, so one SIGCONT could come too early.
    eventually("the frozen call to end", async || {
        frozen.signal(Signal::SIGCONT);
        late.is_finished()
    })
    .await;

    assert_eq!(session.answer(&late.await.unwrap()).await, "re: late");
}

#[tokio::test]
async fn a_rule_that_could_never_fire_is_refused_at_start() {
    let db = Database::new().await;
    for (rule, why) in [
        ("after:ToolStarted=kill", "neither a kind of event nor a write"),
        ("during:Renew=kill", "before: or after:"),
        ("after:Renew@0=kill", "1 or more"),
        ("after:Renew", "=kill, =stop or =panic"),
    ] {
        let mut command = rewake();
        command.args(["migrate", "--database-url", &db.url]).env(FAULTS, rule);
        let output = Process::spawn("migrate", &mut command).output().await;
        assert!(!output.status.success() && output.stderr.contains(why), "{rule}: {output:?}");
    }
}
