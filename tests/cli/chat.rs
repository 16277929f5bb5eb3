use super::{
    terminal::{CTRL_C, CTRL_D, Terminal},
    *,
};

const CHAT: [&str; 3] = ["chat", "--session", "s"];

fn chat(cluster: &Cluster) -> Terminal {
    Terminal::run(cluster.command(&CHAT))
}

#[tokio::test]
async fn chat_takes_turns_and_ctrl_d_leaves() {
    let cluster = Cluster::builder().start().await;
    let mut terminal = chat(&cluster);
    terminal.enter("one").await;
    terminal.enter("//two").await;
    terminal.expect("\n> ").await;
    assert!(terminal.screen().ends_with("\n> one\nre: one\n> //two\nre: /two\n> "), "{}", terminal.screen());
    terminal.press(CTRL_D);
    assert!(terminal.exit().await.success());
}

#[tokio::test]
async fn typing_during_a_reply_steers_the_turn() {
    let gate = Gate::new();
    let cluster =
        Cluster::with_completions([Completion::say("To Lyon").wait(&gate), Completion::say("To Paris")]);
    let cluster = cluster.start().await;
    let mut terminal = chat(&cluster);
    terminal.enter("Plan a trip").await;
    terminal.expect("To Lyon").await;
    terminal.press("Go north\n");
    terminal.expect("[steering").await;
    terminal.press(CTRL_D);
    gate.open();
    terminal.expect("To Paris").await;
    assert!(terminal.exit().await.success());
    assert_eq!(cluster.model.requests().nth(1).await.user_texts(), ["Plan a trip", "Go north"]);
    let inputs = Session::at(&cluster.admission(0), "s").inputs().await;
    assert_eq!(inputs[1].delivery(), v1::Delivery::Steer);
}

#[tokio::test]
async fn ctrl_c_interrupts_a_reply_and_leaves_when_idle() {
    let cluster =
        Cluster::with_completions([Completion::say("so far").wait(&Gate::new()), Completion::say("afresh")]);
    let cluster = cluster.start().await;
    let mut terminal = chat(&cluster);
    terminal.enter("one").await;
    terminal.expect("so far").await;
    terminal.press(CTRL_C);
    terminal.expect("[interrupted]").await;
    terminal.enter("two").await;
    terminal.expect("afresh\n> ").await;
    terminal.press(CTRL_C);
    assert!(terminal.exit().await.success());
    let inputs = Session::at(&cluster.admission(0), "s").inputs().await;
    let states: Vec<_> = inputs.iter().map(v1::Input::state).collect();
    assert_eq!(states, [InputState::Interrupted, InputState::Answered]);
}

#[tokio::test]
async fn control_sequences_from_the_model_do_not_reach_the_terminal() {
    let text = "\x1b]0;title\x07\x1b[2J\u{9b}31m\rover\x08";
    let first = Completion::new().split_text(text).call("\x1b[1mfind", "{}");
    let cluster = Cluster::with_completions([first, Completion::error(400, text)]).start().await;
    let mut terminal = chat(&cluster);
    terminal.enter("hi").await;
    terminal.expect("␛]0;title␇␛[2J").await;
    terminal.expect("[the turn failed").await;
    terminal.enter("/context").await;
    terminal.expect("assistant  ␛]0;title").await;
    terminal.expect("\n> ").await;
    let screen = terminal.screen();
    assert!(!screen.contains(|character: char| character.is_control() && character != '\n'), "{screen:?}");
}

#[tokio::test]
async fn slash_commands_act_and_a_bad_line_leaves_the_chat_running() {
    let cluster = Cluster::builder().config("agents.poet.model = 'local/verse'").start().await;
    let folder = tempfile::tempdir().unwrap();
    let attach = format!("/file {}", write(&folder, "my notes.txt", "buy milk"));
    let mut terminal = chat(&cluster);
    for (line, shown) in [
        ("/help", "/model PROVIDER/MODEL"),
        ("/nothing", "there is no command"),
        ("/model elsewhere/big", "UNKNOWN_MODEL"),
        (&"x".repeat(5000), "was not sent"),
        ("/compact", "nothing to compact"),
        ("/agent", "local/verse"),
        ("/agent poet", "now with agent poet"),
        ("/model local/big", "model local/big"),
        (&attach, "next message: 1"),
        ("one", "re: "),
        ("/model agent", "and its model"),
        ("two", "re: two"),
        ("/usage", "requests: 2"),
        ("/compact", "[older history is summarised]"),
    ] {
        terminal.enter(line).await;
        terminal.expect(shown).await;
    }
    terminal.enter("/quit").await;
    assert!(terminal.exit().await.success());
    let (first, second) = (cluster.model.requests().nth(0).await, cluster.model.requests().nth(1).await);
    assert_eq!([&first.model, &second.model], ["big", "verse"]);
    assert!(first.last_user_text().contains("buy milk"));
    assert_eq!(second.last_user_text(), "two");
}

#[tokio::test]
async fn chat_shows_the_reply_to_another_client_and_ctrl_c_leaves_in_an_outage() {
    let cluster = Cluster::builder().start().await;
    let mut terminal = chat(&cluster);
    terminal.expect("\n> ").await;
    Session::at(&cluster.admission(0), "s").ask("elsewhere").await;
    terminal.expect("\nre: elsewhere").await;
    terminal.expect("\n> ").await;
    cluster.admission(0).kill().await;
    terminal.expect("trying again").await;
    terminal.press("anyone?\n");
    terminal.expect("anyone?").await;
    terminal.press(CTRL_C);
    assert!(terminal.exit().await.code().is_some());
}

#[tokio::test]
async fn piped_lines_take_turns_with_the_replies() {
    let cluster = Cluster::builder().start().await;
    let script = async |lines: &str| {
        Process::spawn_with_input("cli", &mut cluster.command(&CHAT), lines.into()).output().await
    };
    assert_prints(&script("one\n\ntwo").await, "re: one\nre: two\n");
    assert_fails(&script("/agent nobody\nthree\n").await, "UNKNOWN_AGENT");
    assert_eq!(cluster.model.requests().count(), 2);
}
