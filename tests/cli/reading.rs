use super::*;

fn seqs(stdout: &str) -> Vec<i64> {
    json_lines(stdout).iter().map(|event| event["seq"].as_str().unwrap().parse().unwrap()).collect()
}

#[tokio::test]
async fn events_are_printed_one_a_line_from_the_cursor() {
    let cluster = Cluster::builder().runners(0).recoveries(0).start().await;
    let session = cluster.session("s").await;
    session.hold("two\nlines\0").await;
    session.hold("more").await;

    let events = json_lines(&cluster.cli(&["events", "s", "--json"]).await.stdout);
    assert_eq!(events[1]["inputAdmitted"]["prompt"]["text"], "two\nlines\0");
    assert_eq!(events[1]["inputAdmitted"]["prompt"]["files"], json!([]));
    assert_eq!(seqs(&cluster.cli(&["events", "s", "--json", "--after", "1"]).await.stdout), [2, 3]);
    let plain = cluster.cli(&["events", "s"]).await.stdout;
    let kinds: Vec<_> = plain.lines().map(|line| line.split_whitespace().nth(2).unwrap()).collect();
    assert_eq!(kinds, ["sessionCreated", "inputAdmitted", "inputAdmitted"]);
    assert_fails(&cluster.cli(&["events", "s", "--after", "9"]).await, "CURSOR_OUT_OF_RANGE");
}

#[tokio::test]
async fn following_events_has_no_gap_or_repeat_across_a_restart() {
    let cluster = Cluster::builder().admissions(2).runners(0).recoveries(0).start().await;
    let session = cluster.session("s").await.through(&cluster.admission(1));
    let cli = cluster.spawn_cli(&["events", "s", "--follow", "--json"]);
    session.hold("before").await;
    cli.printed("before").await;
    cluster.admission(0).kill().await;
    session.hold("meanwhile").await;
    cluster.restart(&cluster.admission(0)).await;
    session.hold("after").await;
    cli.printed("after").await;
    assert_eq!(seqs(&cli.stdout()), [1, 2, 3, 4]);
}

#[tokio::test]
async fn an_unknown_session_or_the_wrong_service_is_named() {
    let cluster = Cluster::builder().recoveries(0).start().await;
    for command in ["events", "transcript", "wait", "interrupt", "resume", "compact", "fork", "context"] {
        assert_fails(&cluster.cli(&[command, "nothing"]).await, "SESSION_NOT_FOUND");
    }
    assert_fails(&cluster.cli(&["sessions", "--url", &cluster.runner(0).url()]).await, "names Admission");
}

#[tokio::test]
async fn sessions_are_listed_past_the_first_page_and_by_status() {
    let cluster = Cluster::builder().runners(0).recoveries(0).start().await;
    for index in 0..101 {
        cluster.session(&format!("idle-{index}")).await;
    }
    cluster.session("busy").await.prompt("hi").await;
    assert_eq!(json_lines(&cluster.cli(&["sessions", "--json"]).await.stdout).len(), 102);
    let due = cluster.cli(&["sessions", "--status", "due"]).await.stdout;
    let [_heading, row] = due.lines().collect::<Vec<_>>()[..] else { panic!("{due}") };
    assert!(row.starts_with("due ") && row.contains(" busy ") && row.ends_with(" hi"), "{row}");
}

#[tokio::test]
async fn a_transcript_shows_who_said_what() {
    let builder =
        Cluster::with_completions([Completion::new().call("find", "{}"), Completion::say("Here:\nuser  hi")]);
    let cluster = builder.fixed_tool("find", ToolResponse::ok("a key")).start().await;
    cluster.session("s").await.ask("Find it").await;
    let expected =
        "user       Find it\ncall       find {}\nresult     a key\nassistant  Here:\n           user  hi\n";
    assert_prints(&cluster.cli(&["transcript", "s"]).await, expected);
    assert_eq!(json_lines(&cluster.cli(&["transcript", "s", "--json"]).await.stdout).len(), 3);
}

#[tokio::test]
async fn sessions_are_found_by_text_agent_wait_and_time() {
    let completions =
        [Completion::say("Yes."), Completion::new().call("question", json!({ "question": "Why?" }))];
    let config = "agents.asker = { model = 'local/scripted', tools = ['question'] }";
    let cluster = Cluster::with_completions(completions).config(config).start().await;
    lines(&cli(&cluster, "prompt --session first Rain?").await);
    lines(&cli(&cluster, "prompt --session second --agent asker --detach Snow?").await);
    assert_exits(&cli(&cluster, "wait second").await, NEEDS_REPLY, "Why?");
    let all = json_lines(&cli(&cluster, "sessions --json").await.stdout);
    let prompted = all[0]["activeTime"].as_str().unwrap();
    for (flags, ids) in [
        ("--search rAIN", &["first"][..]),
        ("--search seco", &["second"]),
        ("--agent asker", &["second"]),
        ("--waits-for reply", &["second"]),
        ("--waits-for budget", &[]),
        (&format!("--active-since {prompted}"), &["second"]),
        (&format!("--active-until {prompted}"), &["first"]),
    ] {
        let found = json_lines(&cli(&cluster, &format!("sessions --json {flags}")).await.stdout);
        assert_eq!(Vec::from_iter(found.iter().map(|it| it["id"].as_str().unwrap())), ids, "{flags}");
    }
}

#[tokio::test]
async fn an_earlier_steps_context_and_hourly_usage_are_shown() {
    let cluster = Cluster::builder().start().await;
    let session = cluster.session("s").await;
    session.ask("one").await;
    session.ask("two").await;
    let answer = &session.messages().await[1].id;
    assert_eq!(
        lines(&cli(&cluster, &format!("context s --message {answer}")).await).last().unwrap(),
        "user one"
    );
    let hours = json_lines(&cli(&cluster, "usage --by hour --json").await.stdout);
    assert_eq!(hours.iter().map(|hour| hour["requests"].as_i64().unwrap()).sum::<i64>(), 2);
    assert_eq!(hours[0]["key"].as_str().unwrap().len(), "2030-01-31T09".len());
}
