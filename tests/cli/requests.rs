use std::process::Command;

use serde_json::Value;

use super::{
    terminal::{CTRL_C, CTRL_D, Terminal},
    *,
};

const PROMPT: [&str; 4] = ["prompt", "--session", "s", "go"];
const CHAT: [&str; 3] = ["chat", "--session", "s"];

/// The model makes these calls for each prompt, then says their results.
async fn calling(calls: Completion) -> Cluster {
    let model = move |request: &ModelRequest| match request.follows_tool() {
        true => Completion::say(format!("got {}", request.tool_results().join("|"))),
        false => calls.clone(),
    };
    let config = "agents.default.tools = ['pay', 'question']
                  tools.pay = { permission = 'ask', allow_always = true }";
    Cluster::with_model(model).fixed_tool("pay", ToolResponse::ok("paid")).config(config).start().await
}

fn pay() -> Completion {
    Completion::new().call("pay", json!({ "cents": 5 }))
}

fn colour() -> Value {
    json!({ "question": "Which colour?", "choices": ["red", "blue"] })
}

async fn listed(cluster: &Cluster, filters: &[&str]) -> Vec<String> {
    let output = cluster.cli(&[&["requests", "--json"], filters].concat()).await;
    assert!(output.status.success(), "{}", output.stderr);
    json_lines(&output.stdout).iter().map(|request| request["id"].as_str().unwrap().into()).collect()
}

/// Prompts, and returns the ids of the requests that the session parks on.
async fn park(cluster: &Cluster, session: &Session) -> Vec<String> {
    session.prompt("go").await;
    assert_eq!(session.wait().await.outcome(), Outcome::NeedsReply);
    listed(cluster, &[&session.id]).await
}

#[tokio::test]
async fn prompt_waits_and_names_a_command_that_works_when_pasted() {
    let cluster = calling(pay()).await;
    let (url, session) = (cluster.admission(0).url(), "--session=-it's $HOME \u{202e}");
    for session in [session, session.trim_end_matches('\u{202e}')] {
        let prompt = Process::spawn("cli", rewake().args(["prompt", "--url", &url, session, "go"]));
        let command = prompt.logged("rewake approve").await;
        assert!(prompt.log().contains("[waiting for approval to call pay]\n  {\"cents\":5}\n"));
        assert!(command.contains(&url) && prompt.is_running());
        let mut shell = Command::new("bash");
        shell.env_clear().arg("-c").arg(command.replacen("rewake", "\"$0\"", 1)).arg(rewake().get_program());
        assert_prints(&Process::spawn("shell", &mut shell).output().await, "approved\n");
        assert_prints(&prompt.output().await, "got paid");
    }
    assert_eq!(cluster.tools.calls_to("pay").len(), 2);
}

#[tokio::test]
async fn a_parked_session_shows_in_wait_sessions_events_and_later_prompts() {
    let cluster = calling(pay()).await;
    let (session, _idle) = (cluster.session("s").await, cluster.session("idle").await);
    let id = &park(&cluster, &session).await[0];
    let command = format!("rewake approve s {id}");
    let wait = cluster.cli(&["wait", "s"]).await;
    assert_exits(&wait, NEEDS_REPLY, &command);
    assert_eq!(wait.stdout, "needs-reply\n");
    let wait = cluster.cli(&["wait", "s", "--json"]).await;
    assert_exits(&wait, NEEDS_REPLY, &command);
    assert_eq!(json_lines(&wait.stdout)[0]["requests"][0]["state"], "REQUEST_STATE_OPEN");
    assert_eq!(labels(&cluster.cli(&["sessions", "--status", "parked"]).await.stdout), ["STATUS", "parked"]);
    let detached = cluster.cli(&["prompt", "--session", "s", "--detach", "and"]).await;
    assert!(detached.stderr.contains("is parked"), "{}", detached.stderr);
    let later = cluster.spawn_cli(&PROMPT);
    later.logged(&command).await;

    assert_prints(&cluster.cli(&["decline", "s", id, "--actor", "Zoë 100%+"]).await, "declined\n");
    assert_exits(&later.output().await, NO_ANSWER, "interrupted");
    let events = cluster.cli(&["events", "s"]).await.stdout;
    let line = |kind| events.lines().find(|line| line.contains(kind)).unwrap();
    assert!(line("requestOpened").contains(id));
    assert!(line("requestClosed").ends_with(r#" by {"actor":"Zoë 100%+"}"#), "{events}");
    assert_eq!(cluster.tools.calls().count(), 0);
}

#[tokio::test]
async fn requests_are_filtered_and_each_kind_takes_its_own_reply() {
    let cluster = calling(pay().call("question", colour()).call("locate", "{}").call("locate", "{}")).await;
    let (session, _other) = (cluster.session("s").await, cluster.session("other").await);
    let client_tools = vec![v1::ClientTool { name: "locate".into(), ..Default::default() }];
    let tools = v1::SetClientToolsRequest { session_id: "s".into(), client_tools };
    session.client().set_client_tools(tools).await.unwrap();
    assert_eq!(park(&cluster, &session).await.len(), 4);
    let approval = &listed(&cluster, &["--tool", "pay"]).await[0];
    let question = &listed(&cluster, &["--kind", "question"]).await[0];
    let calls = listed(&cluster, &["--kind", "client-tool", "--since", "2001-01-01"]).await;
    for filter in [&["other"][..], &["--until", "2001-01-01"], &["--state", "timed-out"]] {
        assert_eq!(listed(&cluster, filter).await, [""; 0]);
    }
    let table = cluster.cli(&["requests"]).await.stdout;
    assert!(table.contains("  \"Which colour?\"\n  1. \"red\"\n  2. \"blue\"\n"), "{table}");

    assert_fails(&cluster.cli(&["approve", "s", "nothing"]).await, "REQUEST_NOT_FOUND");
    assert_fails(&cluster.cli(&["approve", "s", question]).await, "must be answer");
    assert_fails(&cluster.cli(&["answer", "s", question, "green"]).await, "one of the choices");
    assert_exits(
        &cluster.cli(&["decline", "s", approval, "--feedback", " "]).await,
        USAGE,
        "feedback is empty",
    );
    let mut answer = cluster.command(&["answer", "s", question, "-"]);
    assert_prints(
        &Process::spawn_with_input("cli", &mut answer, "blue\n".into()).output().await,
        "answered\n",
    );
    assert_prints(&cluster.cli(&["result", "s", &calls[0], "-3.5"]).await, "answered\n");
    assert_prints(&cluster.cli(&["result", "s", &calls[1], "--error", "no signal"]).await, "answered\n");
    for _ in 0..2 {
        assert_prints(
            &cluster.cli(&["decline", "s", approval, "--feedback", "too dear"]).await,
            "declined\n",
        );
    }
    assert_fails(&cluster.cli(&["approve", "s", approval]).await, "REPLY_CONFLICT");
    assert_prints(&cluster.cli(&["wait", "s"]).await, "answered\n");
    let results = session.calls().await.into_iter().map(|call| call.result.unwrap());
    let results =
        results.map(|result| result.error.map_or(result.output, |error| format!("!{}", error.message)));
    assert_eq!(Vec::from_iter(results), ["!too dear", "blue", "-3.5", "!no signal"]);
    assert_eq!((listed(&cluster, &[]).await.len(), listed(&cluster, &["--all"]).await.len()), (0, 4));
}

#[tokio::test]
async fn approve_always_covers_later_calls() {
    let cluster = calling(pay()).await;
    let session = cluster.session("s").await;
    let id = &park(&cluster, &session).await[0];
    assert_prints(&cluster.cli(&["approve", "--always", "s", id]).await, "approved\n");
    session.wait().await;
    assert_prints(&cluster.cli(&PROMPT).await, "got paid|paid");
}

#[tokio::test]
async fn arguments_are_shown_whole_with_nothing_hidden() {
    let text = format!("\x1b[2K\r\u{9b}\u{202e}\u{2066}\u{200b}\u{e0041}{}end", "x".repeat(100_000));
    let arguments = json!({ "to": text });
    let cluster =
        calling(Completion::new().call("pay", format!("{{\r\n\n\"to\":\t{}}}", arguments["to"]))).await;
    let prompt = cluster.spawn_cli(&PROMPT);
    prompt.logged("rewake decline").await;
    let mut terminal = Terminal::run(cluster.command(&CHAT));
    terminal.expect("Approve?").await;
    let (wait, list) = (cluster.cli(&["wait", "s"]).await, cluster.cli(&["requests"]).await);
    for shown in [prompt.log(), terminal.screen(), wait.stderr, list.stdout] {
        assert!(shown.bytes().all(|byte| matches!(byte, b' '..=b'~' | b'\n')), "{shown:.500?}");
        let line = shown.lines().find(|line| line.starts_with("  {")).unwrap();
        assert!(serde_json::from_str::<Value>(line).unwrap() == arguments);
    }
    assert!(cluster.cli(&["requests", "--json"]).await.stdout.is_ascii());
}

#[tokio::test]
async fn chat_asks_for_each_reply_in_turn() {
    let cluster = calling(pay().call("pay", json!({ "cents": 6 })).call("question", colour())).await;
    let mut terminal = Terminal::run(cluster.command(&CHAT));
    terminal.enter("go").await;
    for (shown, line) in [
        ("{\"cents\":5}\nApprove?", "yes, but less"),
        ("was not sent\nApprove?", "y"),
        ("{\"cents\":6}\nApprove?", "no, too dear"),
        ("2. \"blue\"\nAnswer", "green"),
        ("one of the choices", "2"),
    ] {
        terminal.expect(shown).await;
        terminal.press(&format!("{line}\n"));
    }
    terminal.expect("got paid|").await;
    terminal.expect("too dear|blue\n> ").await;
    assert_eq!(cluster.tools.calls_to("pay").len(), 1);
}

#[tokio::test]
async fn what_was_typed_before_a_request_is_shown_does_not_approve_it() {
    let gate = Gate::new();
    let cluster = calling(Completion::say("Let me see").wait(&gate).call("pay", "{}")).await;
    let mut terminal = Terminal::run(cluster.command(&CHAT));
    terminal.enter("go").await;
    terminal.expect("Let me see").await;
    terminal.press("y");
    terminal.expect("y").await;
    gate.open();
    terminal.expect_end("no FEEDBACK) ").await;
    terminal.press("\n");
    terminal.expect("no FEEDBACK) \nApprove?").await;
    terminal.press("/help\n");
    terminal.expect("/decline").await;
    terminal.expect("Approve?").await;
    terminal.press(CTRL_C);
    terminal.expect("[interrupted]").await;
    assert_eq!(cluster.tools.calls().count(), 0);
}

#[tokio::test]
async fn chat_follows_a_reply_from_elsewhere_and_leaves_a_request_open_at_the_end_of_input() {
    let cluster = calling(pay()).await;
    let id = &park(&cluster, &cluster.session("s").await).await[0];
    let mut terminal = Terminal::run(cluster.command(&CHAT));
    terminal.expect("Approve?").await;
    assert_prints(&cluster.cli(&["approve", "s", id]).await, "approved\n");
    terminal.expect("got paid").await;
    terminal.enter("again").await;
    terminal.expect("Approve?").await;
    terminal.press(CTRL_D);
    terminal.expect("rewake approve s ").await;
    assert!(terminal.exit().await.success());

    let script = async |lines: &str| {
        Process::spawn_with_input("cli", &mut cluster.command(&CHAT), lines.into()).output().await
    };
    assert_fails(&script("another message\n").await, "expected yes or no");
    assert_prints(&script("always\nmore\n").await, "got paid|paid\ngot paid|paid|paid\n");
}
