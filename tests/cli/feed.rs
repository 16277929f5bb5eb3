//! `rewake feed`.

use serde_json::Value;

use super::*;

/// Returns once each prompt's notice can be read.
async fn ask(cluster: &Cluster, sessions: &[&str]) {
    for flags in sessions {
        assert_prints(&cli(cluster, &format!("prompt --session {flags} hi")).await, "re: hi");
        let id = json!(labels(flags)[0]);
        eventually("the notice", async || field(cluster, "", "sessionId").await.contains(&id)).await;
    }
}

async fn field(cluster: &Cluster, flags: &str, name: &str) -> Vec<Value> {
    let output = cli(cluster, &format!("feed --json{flags}")).await;
    assert!(output.status.success(), "{}", output.stderr);
    json_lines(&output.stdout).iter().map(|notice| notice[name].clone()).collect()
}

#[tokio::test]
async fn the_feed_is_read_from_a_cursor_and_by_kind_subject_and_label() {
    let cluster = Cluster::builder().start().await;
    let labels = [("team".into(), "red".into())].into();
    let labelled = v1::CreateSessionRequest { session_id: "c".into(), labels, ..Default::default() };
    cluster.admission(0).admission_client().create_session(labelled).soon().await.unwrap();
    ask(&cluster, &["a --subject u1 --id first"]).await;
    let now = lines(&cli(&cluster, "feed --from-now").await).remove(0);
    ask(&cluster, &["b", "c"]).await;
    assert_prints(&cli(&cluster, "delete b").await, "");
    let sessions = async |flags: &str| field(&cluster, flags, "sessionId").await;
    eventually("the deletion", async || sessions(" --kind session.deleted").await == ["b"]).await;

    assert_eq!(sessions("").await, ["a", "b", "c", "b"]);
    assert_eq!(sessions(&format!(" --after {now} --kind input.ended,request.opened")).await, ["b", "c"]);
    assert_eq!(sessions(" --subject u1").await, ["a"]);
    assert_eq!(sessions(" --label team=red").await, ["c"]);
    let cursors = field(&cluster, "", "cursor").await;
    assert_eq!(sessions(&format!(" --after {}", cursors[1].as_str().unwrap())).await, ["c", "b"]);
    assert!(field(&cluster, " --from-now", "cursor").await[0].is_string());
    let text = cli(&cluster, "feed --subject u1").await;
    let first = lines(&text).remove(0);
    assert!(first.starts_with(cursors[0].as_str().unwrap()), "{first}");
    assert!(first.ends_with("Z input.ended session=a subject=u1 input=first outcome=answered"), "{first}");
    let rest = text.stderr.trim().strip_prefix("read on with ").unwrap();
    assert_prints(&cli(&cluster, &format!("feed {rest}")).await, "");
}

#[tokio::test]
async fn following_prints_each_notice_once_through_a_kill_and_a_freeze() {
    let cluster = Cluster::builder().admissions(2).config("admission.heartbeat_interval = '300ms'");
    let cluster = cluster.start().await;
    ask(&cluster, &["early"]).await;
    let ask_elsewhere = async |id: &str| Session::create(&cluster.admission(1), id).await.ask("hi").await;
    let feed = cluster.spawn_cli(&["feed", "--follow", "--from-now", "--json"]);
    feed.logged("following the feed after ").await;

    // No notice has given it a cursor yet.
    cluster.admission(0).kill().await;
    ask_elsewhere("while-dead").await;
    // Counted before the restart, since an outage is said once, and one that began later may last into the freeze.
    let outages = feed.log().matches("the feed fell silent").count();
    let admission = cluster.restart(&cluster.admission(0)).await;
    feed.printed("while-dead").await;
    admission.freeze().await;
    eventually("the silence", async || feed.log().matches("the feed fell silent").count() > outages).await;
    admission.signal(Signal::SIGCONT);
    ask_elsewhere("last").await;
    feed.printed("\"last\"").await;

    feed.kill().await;
    let notices = json_lines(&feed.output().await.stdout);
    assert_eq!(notices.iter().map(|notice| &notice["sessionId"]).collect::<Vec<_>>(), ["while-dead", "last"]);
}

#[tokio::test]
async fn an_expired_cursor_ends_the_command_and_is_never_skipped() {
    let cluster = Cluster::builder().config("retention.notices = '1s'").start().await;
    let start = lines(&cli(&cluster, "feed --from-now").await).remove(0);
    cluster.session("s").await.ask("hi").await;
    eventually("the sweep", async || cluster.db.count("notices").await == 0).await;

    for flags in ["", " --follow"] {
        let output = cli(&cluster, &format!("feed --after {start}{flags}")).await;
        assert_fails(&output, "CURSOR_EXPIRED");
        assert!(output.stderr.contains("without --after") && output.stdout.is_empty(), "{output:?}");
    }
    assert_fails(&cli(&cluster, "feed --after nonsense").await, "cursor");
    assert_exits(&cli(&cluster, "feed --kind input").await, USAGE, "input.ended");
    assert_exits(&cli(&cluster, "feed --after x --from-now").await, USAGE, "cannot be used with");
    assert_exits(&cli(&cluster, "feed --after=").await, USAGE, "--after");
}
