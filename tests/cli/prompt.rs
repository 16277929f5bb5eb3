use std::process::Stdio;

use super::*;
use crate::telemetry::{get, with_metrics};

fn prompt(text: &str) -> [&str; 4] {
    ["prompt", "--session", "s", text]
}

async fn prompt_from_stdin(cluster: &Cluster, input: impl Into<Vec<u8>>) -> Output {
    Process::spawn_with_input("cli", &mut cluster.command(&prompt("-")), input.into()).output().await
}

#[tokio::test]
async fn a_reply_streams_to_stdout_and_all_else_goes_to_stderr() {
    let gate = Gate::new();
    let first =
        Completion::new().reasoning("hmm").text("Let me ").wait(&gate).text("look.").call("find", "{}");
    let builder = Cluster::with_completions([first, Completion::say("Found it.")]);
    let cluster = builder.fixed_tool("find", ToolResponse::ok("here")).start().await;
    let cli = cluster.spawn_cli(&prompt("Where?"));
    cli.printed("Let me ").await;
    gate.open();
    let output = cli.output().await;
    assert_prints(&output, "Let me look.\nFound it.");
    assert_eq!(output.stderr, "[calling find]\n");
}

#[tokio::test]
async fn control_characters_split_emoji_and_a_mebibyte_come_back_unchanged() {
    let cluster = Cluster::with_model(|request| match request.last_user_text() {
        short if short.len() < 100 => Completion::new().split_text(short),
        long => Completion::say(long),
    });
    let cluster = cluster.start().await;
    for text in ["a\0b \x1b[2J 👩‍🚀\r\n".to_owned(), "é\0x".repeat(1 << 18)] {
        assert_prints(&prompt_from_stdin(&cluster, text.as_str()).await, &text);
    }
}

#[tokio::test]
async fn a_prompt_that_cannot_be_sent_leaves_no_session() {
    let cluster = Cluster::builder().runners(0).recoveries(0).start().await;
    assert_exits(&prompt_from_stdin(&cluster, "").await, USAGE, "the prompt is empty");
    assert_exits(&prompt_from_stdin(&cluster, [0xff]).await, USAGE, "not UTF-8");
    assert_exits(&prompt_from_stdin(&cluster, "x".repeat(5 << 20)).await, USAGE, "larger than the limit");
    let over_by_one = format!("\u{feff}{}", "x".repeat(rewake_api::limits::PROMPT_BYTES + 1));
    assert_exits(&prompt_from_stdin(&cluster, over_by_one).await, USAGE, "larger than the limit");
    assert_prints(&cluster.cli(&["sessions", "--json"]).await, "");
}

#[tokio::test]
async fn a_byte_order_mark_on_stdin_is_not_part_of_the_text() {
    let cluster = Cluster::builder().start().await;
    assert_prints(&prompt_from_stdin(&cluster, "\u{feff}hi").await, "re: hi");
}

#[tokio::test]
async fn a_reply_is_printed_once_when_admission_is_killed_in_the_middle() {
    let gate = Gate::new();
    let (reply, end) = (Completion::say("one ").wait(&gate).text("two "), Gate::new());
    let cluster = Cluster::with_completions([reply.wait(&end).text("three")]).start().await;
    let cli = cluster.spawn_cli(&prompt("Count"));
    cli.printed("one ").await;
    cluster.admission(0).kill().await;
    cli.logged("trying again").await;
    gate.open();
    cluster.restart(&cluster.admission(0)).await;
    cli.printed("two ").await;
    end.open();
    assert_prints(&cli.output().await, "one two three");
    assert_eq!(cluster.model.requests().count(), 1);
}

#[tokio::test]
async fn a_retry_says_that_it_withdraws_printed_text() {
    let gate = Gate::new();
    let cluster = Cluster::with_completions([
        Completion::say("Lyon").wait(&gate).break_off(),
        Completion::say("Paris"),
    ]);
    let cluster = cluster.start().await;
    let cli = cluster.spawn_cli(&prompt("Capital?"));
    cli.printed("Lyon").await;
    gate.open();
    let output = cli.output().await;
    assert_prints(&output, "Lyon\nParis");
    assert!(output.stderr.contains("4 bytes printed are withdrawn"), "{}", output.stderr);
    assert!(output.stderr.contains("retrying, attempt 2"), "{}", output.stderr);
}

#[tokio::test]
async fn text_that_a_crash_withdraws_is_not_printed_twice() {
    let cluster = Cluster::with_completions([
        Completion::say("It is ").wait(&Gate::new()),
        Completion::say("It is Paris"),
    ]);
    let cluster = cluster.start().await;
    let cli = cluster.spawn_cli(&prompt("Capital?"));
    cli.printed("It is ").await;
    cluster.restart(&cluster.runner(0)).await;
    let output = cli.output().await;
    assert_prints(&output, "It is Paris");
    assert!(output.stderr.contains("6 bytes printed are withdrawn"), "{}", output.stderr);
}

#[tokio::test]
async fn the_same_id_prints_the_same_reply_and_another_text_conflicts() {
    let cluster = Cluster::builder().start().await;
    let send =
        async |flags: &[&str], text| cluster.cli(&[&prompt(text)[..], &["--id", "a"], flags].concat()).await;
    assert_prints(&send(&["--no-resume"], "one").await, "");
    assert_eq!(Session::at(&cluster.admission(0), "s").input("a").await.state(), InputState::Held);
    assert_prints(&send(&[], "one").await, "re: one");
    assert_prints(&cluster.cli(&prompt("two")).await, "re: two");
    assert_prints(&send(&[], "one").await, "re: one");
    assert_fails(&send(&[], "other").await, "PROMPT_CONFLICT");
    assert_eq!(cluster.model.requests().count(), 2);
}

#[tokio::test]
async fn a_queued_prompt_prints_its_own_reply_alone() {
    let gate = Gate::new();
    let cluster =
        Cluster::with_completions([Completion::say("fir").wait(&gate).text("st"), Completion::say("second")]);
    let cluster = cluster.start().await;
    assert_prints(&cluster.cli(&["prompt", "--session", "s", "--detach", "one"]).await, "");
    gate.reached().soon().await;
    let queued = cluster.spawn_cli(&["prompt", "--session", "s", "--queue", "two"]);
    let session = Session::at(&cluster.admission(0), "s");
    eventually("the second input", async || session.inputs().await.len() == 2).await;
    gate.open();
    assert_prints(&queued.output().await, "second");
    assert_prints(&cluster.cli(&["wait", "s"]).await, "answered\n");
}

#[tokio::test]
async fn an_interrupt_fails_the_running_prompt_and_the_queued_one() {
    let cluster =
        Cluster::with_completions([Completion::say("so far").wait(&Gate::new()), Completion::say("later")]);
    let cluster = cluster.start().await;
    let running = cluster.spawn_cli(&prompt("one"));
    running.printed("so far").await;
    let second = ["prompt", "--session", "s", "--queue", "--id", "second", "two"];
    let queued = cluster.spawn_cli(&second);
    let session = Session::at(&cluster.admission(0), "s");
    eventually("the second input", async || session.inputs().await.len() == 2).await;

    assert_prints(&cluster.cli(&["interrupt", "s"]).await, "");
    let running = running.output().await;
    assert_exits(&running, NO_ANSWER, "interrupted");
    assert_eq!(running.stdout, "so far");
    assert!(!running.stderr.contains("withdrawn"), "{}", running.stderr);
    assert_exits(&queued.output().await, NO_ANSWER, "interrupted before the input ran");
    let waited = cluster.cli(&["wait", "s"]).await;
    assert_eq!((waited.status.code(), waited.stdout.as_str()), (Some(NO_ANSWER), "interrupted\n"));

    session.resume().await;
    assert_prints(&cluster.cli(&second).await, "later");
}

#[tokio::test]
async fn a_session_that_has_a_subject_takes_prompts() {
    let cluster = Cluster::builder().start().await;
    let request =
        v1::CreateSessionRequest { session_id: "s".into(), subject: "u1".into(), ..Default::default() };
    cluster.admission(0).admission_client().create_session(request).await.unwrap();
    assert_prints(&cluster.cli(&prompt("hi")).await, "re: hi");
}

#[tokio::test]
async fn an_unreachable_model_fails_the_prompt_and_says_what_to_check() {
    let (_socket, address) = dead_address();
    let config = format!("providers.local = {{ base_url = 'http://{address}/v1', retry.max_attempts = 2 }}");
    let cluster = Cluster::builder().config(&config).start().await;
    let output = cluster.cli(&prompt("hi")).await;
    assert_exits(&output, NO_ANSWER, "MODEL_UNAVAILABLE");
    assert_exits(&output, NO_ANSWER, "check that the model server is running");
    assert_eq!(output.stdout, "");
}

#[tokio::test]
async fn an_unreachable_service_gets_a_message_that_says_what_to_check() {
    let (_socket, address) = dead_address();
    let output = run(&["prompt", "--url", &address, "--session", "s", "hi"]).await;
    assert_exits(&output, UNREACHABLE, &format!("cannot reach Rewake at http://{address}"));
    assert_exits(&output, UNREACHABLE, "Check that `rewake dev` or `rewake admission` is running");
    assert_exits(&output, UNREACHABLE, "safe to repeat this command with --id msg_");
    assert_exits(&run(&["sessions", "--url", "ftp://x y"]).await, USAGE, "expect http://HOST:PORT");
}

#[tokio::test]
async fn a_closed_stdout_ends_the_command_quietly() {
    let cluster = Cluster::builder().start().await;
    for args in [&prompt("hi")[..], &["events", "s", "--follow"]] {
        let (_, closed) = std::io::pipe().unwrap();
        let mut command = tokio::process::Command::from(cluster.command(args));
        let child = command.stdout(closed).stderr(Stdio::piped()).kill_on_drop(true).spawn().unwrap();
        let output = child.wait_with_output().soon().await.unwrap();
        assert_eq!((output.status.code(), output.stderr), (Some(141), Vec::new()));
    }
}

#[tokio::test]
async fn a_prompt_to_a_new_session_takes_one_call() {
    let cluster = with_metrics(Cluster::builder()).start().await;
    assert_prints(&cluster.cli(&prompt("hi")).await, "re: hi");

    let (_, metrics) = get(&cluster.admission(0), "/metrics").await;
    // When a turn is slow to start, the command looks for requests that hold it up.
    let calls = metrics
        .lines()
        .filter(|line| line.contains("rewake.v1.Admission/") && !line.contains("/ListRequests"));
    assert_eq!(
        calls.collect::<Vec<_>>(),
        [r#"rewake_rpcs_total{method="rewake.v1.Admission/PromptAndSubscribe",code="OK"} 1"#]
    );
}
