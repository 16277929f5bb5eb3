//! `rewake schedules`.

use serde_json::Value;

use super::*;

const NEW_YEAR: &str = "0 9 1 1 *";

async fn put(cluster: &Cluster, name: &str, cron: &str, rest: &str) -> Output {
    let words = ["schedules", "put", name, "--cron", cron].into_iter().chain(rest.split(' '));
    cluster.cli(&words.collect::<Vec<_>>()).await
}

async fn object(cluster: &Cluster, line: &str) -> Value {
    let output = cli(cluster, &format!("schedules {line} --json")).await;
    assert!(output.status.success(), "{}", output.stderr);
    json_lines(&output.stdout).remove(0)
}

#[tokio::test]
async fn a_schedule_fires_in_the_session_that_put_creates_until_it_is_paused_or_deleted() {
    let cluster = Cluster::builder().start().await;
    assert!(cli(&cluster, "schedules list").await.stderr.contains("there is no schedule"));
    let table = lines(&put(&cluster, "tick", "* * * * * *", "--session s --subject u1 ping").await);
    assert_eq!(table[0], "NAME STATE NEXT LAST OUTCOME WHEN");
    assert!(table[1].starts_with("tick active 20") && table[1].ends_with(" * * * * * * (UTC)"), "{table:?}");
    let session = Session::at(&cluster.admission(0), "s");
    assert_eq!(session.get().await.subject, "u1");
    eventually("an answer", async || cli(&cluster, "transcript s").await.stdout.contains("re: ping")).await;

    assert!(lines(&cli(&cluster, "schedules pause tick").await)[1].starts_with("tick paused - 20"));
    let shown = lines(&cli(&cluster, "schedules show tick").await);
    assert!(shown.contains(&"session s".into()) && shown.contains(&"prompt \"ping\"".into()), "{shown:?}");
    assert!(shown.last().unwrap().contains(" s msg_schedule_tick_"), "{shown:?}");
    assert_eq!(object(&cluster, "resume tick").await["nextTimes"].as_array().unwrap().len(), 5);
    assert_eq!(labels(&cli(&cluster, "schedules list").await.stdout), ["NAME", "tick"]);
    for _ in 0..2 {
        assert_prints(&cli(&cluster, "schedules delete tick").await, "");
    }
    assert_fails(&cli(&cluster, "schedules show tick").await, "SCHEDULE_NOT_FOUND");
}

#[tokio::test]
async fn each_firing_gets_a_session_with_the_options_and_show_keeps_text_as_text() {
    let cluster = Cluster::builder().start().await;
    let options = "--timezone Asia/Tokyo --subject u1 --label team=red --context k=v --instructions Brief. \
                   --model local/other --allow-overlap go\x1b[2J\nstate";
    assert!(lines(&put(&cluster, "yearly", NEW_YEAR, options).await)[1].contains("-01-01T00:00:00Z - - "));
    let shown = lines(&cli(&cluster, "schedules show yearly").await);
    for line in [
        "overlap allowed",
        "labels schedule=yearly team=red",
        "context k=v",
        r#"prompt "go\u001b[2J\nstate""#,
    ] {
        assert!(shown.contains(&line.into()), "{shown:?}");
    }

    let firing = object(&cluster, "run yearly --id once").await;
    assert_eq!(object(&cluster, "run yearly --id once").await["sessionId"], firing["sessionId"]);
    let made = json_lines(&cli(&cluster, "sessions --json --label schedule=yearly").await.stdout);
    let [session] = &made[..] else { panic!("{made:?}") };
    assert_eq!([&session["id"], &session["subject"]], [&firing["sessionId"], &json!("u1")]);
    assert_eq!(session["labels"]["team"], "red");
    let listed = async || lines(&cli(&cluster, "schedules list").await).remove(1);
    eventually("the outcome", async || listed().await.ends_with(" answered 0 9 1 1 * (Asia/Tokyo)")).await;
}

#[tokio::test]
async fn a_single_time_fires_once_with_a_prompt_from_stdin() {
    let cluster = Cluster::builder().start().await;
    let now = cluster.session("s").await.get().await.update_time.unwrap().to_string();
    let mut command = cluster.command(&["schedules", "put", "soon", "--at", &now, "--session", "s", "-"]);
    lines(&Process::spawn_with_input("cli", &mut command, "piped".into()).output().await);

    let listed = async || lines(&cli(&cluster, "schedules list").await).remove(1);
    eventually("the outcome", async || listed().await.contains(" answered once, at 20")).await;
    assert!(listed().await.starts_with("soon finished - 20"));
    assert!(cli(&cluster, "transcript s").await.stdout.contains("re: piped"));
}

#[tokio::test]
async fn a_run_that_is_skipped_or_refused_fails_and_says_why() {
    let cluster = Cluster::builder().runners(0).start().await;
    lines(&put(&cluster, "job", NEW_YEAR, "--session s go").await);
    assert!(lines(&cli(&cluster, "schedules run job").await)[1].contains(" pending s msg_schedule_job"));
    assert_fails(&cli(&cluster, "schedules run job").await, "the last run is still going");
    assert_prints(&cli(&cluster, "delete s").await, "");
    assert_fails(&cli(&cluster, "schedules run job").await, "the firing was refused: SESSION_");

    let shown = lines(&cli(&cluster, "schedules show job").await);
    let outcomes: Vec<_> = shown.iter().rev().take(3).map(|row| row.split(' ').nth(1).unwrap()).collect();
    assert_eq!(outcomes, ["deleted", "skipped", "refused"]);
}

#[tokio::test]
async fn a_wrong_schedule_is_refused_with_its_cause() {
    let cluster = Cluster::builder().runners(0).recoveries(0).start().await;
    let folder = tempfile::tempdir().unwrap();
    let local_file = format!("--file {} go", write(&folder, "a.txt", "text"));
    for (rest, code, explanation) in [
        ("--at 2099-01-01T00:00Z go", USAGE, "cannot be used with"),
        ("--session s --label a=b go", USAGE, "cannot be used with"),
        ("--label a go", USAGE, "KEY=VALUE"),
        ("--json", USAGE, "<TEXT>"),
        (local_file.as_str(), USAGE, "--file takes a URL"),
        ("--timezone Mars/Olympus go", 1, "zone"),
        ("--agent nobody go", 1, "UNKNOWN_AGENT"),
    ] {
        assert_exits(&put(&cluster, "job", NEW_YEAR, rest).await, code, explanation);
    }
    assert_fails(&put(&cluster, "job", "99 * * * *", "--session s go").await, "cron is \"99 * * * *\"");
    assert_exits(&cli(&cluster, "schedules put job go").await, USAGE, "--cron");
    assert_exits(&cli(&cluster, "schedules put job --at 2099-01-01T09:00:00 go").await, USAGE, "an offset");
    assert_fails(
        &cli(&cluster, "schedules put job --at 2001-01-01T00:00Z --session s go").await,
        "has passed",
    );
    assert_eq!(cluster.db.count("sessions").await, 0);
    assert_prints(&cli(&cluster, "schedules list").await, "");
}
