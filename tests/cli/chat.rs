use super::{
    terminal::{CTRL_C, CTRL_D, LEFT, Terminal, UP},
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
    assert!(!terminal.is_restored());
    terminal.press(CTRL_D);
    assert!(terminal.exit().await.success());
    assert!(terminal.is_restored());
}

#[tokio::test]
async fn a_paste_is_one_message_whether_or_not_the_terminal_marks_it() {
    let cluster = Cluster::with_completions([Completion::say("seen")]).start().await;
    let block = format!("/usr/bin/env\n!x\n\n/quit\n\t{}\nsix", "long ".repeat(1500));
    let mut terminal = chat(&cluster);
    terminal.expect("\n> ").await;
    terminal.press(&format!("\x1b[200~{}\x1b[201~", block.replace('\n', "\r")));
    terminal.expect("six").await;
    terminal.press("!\r");
    terminal.expect("seen").await;
    terminal.enter("/one\r\ntwo\r\n/three").await;
    terminal.expect("seen\n> ").await;
    let sent = cluster.model.requests().nth(1).await;
    assert_eq!(sent.user_texts(), [&(block + "!"), "/one\ntwo\n/three"]);
}

#[tokio::test]
async fn arrow_keys_edit_and_recall_and_ctrl_c_drops_a_line() {
    let cluster = Cluster::builder().start().await;
    let mut terminal = chat(&cluster);
    terminal.enter(&format!("wod{LEFT}r")).await;
    terminal.expect("re: word").await;
    terminal.enter(&format!("{UP}s")).await;
    terminal.expect("re: words\n> ").await;
    terminal.press("never");
    terminal.expect("never").await;
    terminal.press(CTRL_C);
    terminal.expect("\n> ").await;
    terminal.press(&format!("last\r{CTRL_D}"));
    assert!(terminal.exit().await.success());
    assert_eq!(cluster.model.requests().nth(2).await.user_texts(), ["word", "words", "last"]);
}

#[tokio::test]
async fn a_reply_goes_on_above_the_line_that_is_being_typed() {
    let gate = Gate::new();
    let reply = Completion::say("first\n").wait(&gate).split_text("second\nthird");
    let cluster = Cluster::with_completions([reply, Completion::say("fine")]).start().await;
    let mut terminal = chat(&cluster);
    terminal.enter("go").await;
    terminal.expect("first\n").await;
    terminal.press("half a ");
    terminal.expect_end("> half a ").await;
    gate.open();
    terminal.expect_end("\n> go\nfirst\nsecond\nthird\n> half a ").await;
    terminal.press("line\r");
    terminal.expect_end("third\n> half a line\nfine\n> ").await;
}

#[tokio::test]
async fn a_dumb_terminal_gets_no_editor() {
    let cluster = Cluster::builder().start().await;
    let mut command = cluster.command(&CHAT);
    command.env("TERM", "dumb");
    let mut terminal = Terminal::run(command);
    terminal.enter(&"x".repeat(5000)).await;
    terminal.expect("was not sent").await;
    terminal.enter("one").await;
    terminal.expect("re: one\n> ").await;
    assert!(terminal.is_restored());
}

#[tokio::test]
async fn each_call_is_shown_with_its_arguments_and_the_start_of_its_result() {
    let completions =
        [Completion::new().call("find", json!({ "city": "Ly\u{202e}on" })), Completion::say("done")];
    let result = ToolResponse::ok("\x1b[2Jone\rtwo\n2\n3\n4\n5\n6\n7\n8\n");
    let cluster = Cluster::with_completions(completions).fixed_tool("find", result).start().await;
    let mut terminal = chat(&cluster);
    terminal.enter("go").await;
    terminal.expect("[calling find]\n  {\"city\":\"Ly\\u202eon\"}\n[find returned]\n").await;
    terminal.expect("  | \\u{1b}[2Jone\\u{d}two\n  | 2\n").await;
    terminal.expect("  | 6\n  [more lines: 2]\ndone").await;
}

#[tokio::test]
async fn continue_opens_the_newest_session_and_shows_its_last_messages() {
    let cluster = Cluster::builder().start().await;
    assert_fails(&cluster.cli(&["chat", "--continue"]).await, "no session to continue");
    cluster.session("older").await.ask("elsewhere").await;
    let newest = cluster.session("newest").await;
    for text in ["one", "two", "three", "four"] {
        newest.ask(text).await;
    }
    assert_prints(
        &cluster.cli(&["prompt", "--session", "theirs", "--subject", "ann", "private"]).await,
        "re: private",
    );
    let mut terminal = Terminal::run(cluster.command(&["chat", "--continue"]));
    terminal.expect("Session newest").await;
    terminal.expect("earlier messages]\nuser       two\nassistant  re: two\n").await;
    terminal.enter(&format!("{UP}teen")).await;
    terminal.expect("re: fourteen").await;
    assert_eq!(newest.inputs().await.len(), 5);
}

#[tokio::test]
async fn chat_and_prompt_load_a_skill() {
    let skills = tempfile::tempdir().unwrap();
    fs::create_dir(skills.path().join("haiku")).unwrap();
    write(&skills, "haiku/SKILL.md", "---\nname: haiku\ndescription: Short poems.\n---\nCount syllables.\n");
    let config = format!("agents.default.skills = [{:?}]", skills.path());
    let cluster = Cluster::with_completions([Completion::say("seen")]).config(&config).start().await;
    let mut terminal = chat(&cluster);
    for (line, shown) in
        [("/skill", "Short poems."), ("/skill ode", "INVALID_ARGUMENT"), ("/skill haiku rain", "seen")]
    {
        terminal.enter(line).await;
        terminal.expect(shown).await;
    }
    assert_prints(&cluster.cli(&["prompt", "--session", "other", "--skill", "haiku"]).await, "seen");
    for index in 0..2 {
        assert!(cluster.model.requests().nth(index).await.json.to_string().contains("Count syllables."));
    }
    assert!(cluster.cli(&["transcript", "s"]).await.stdout.contains("user       rain\nskill      haiku\n"));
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
        ("!ls", "needs --workspace"),
        ("/skill", "has no skills"),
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
    assert_prints(&script("one\n\n!two").await, "re: one\nre: !two\n");
    assert_fails(&script("/agent nobody\nthree\n").await, "UNKNOWN_AGENT");
    assert_eq!(cluster.model.requests().count(), 2);
}
