//! Titles, labels, edited prompts and other answers.

use super::{terminal::Terminal, workspace::assert_has, *};

async fn message_ids(cluster: &Cluster) -> Vec<String> {
    let messages = json_lines(&cli(cluster, "transcript s --json").await.stdout);
    messages.iter().map(|message| message["id"].as_str().unwrap().into()).collect()
}

#[tokio::test]
async fn sessions_have_titles_and_labels_and_are_listed_by_activity() {
    let cluster = Cluster::builder().start().await;
    for flags in ["a --title Trip one", "b two", "a --title Ignored three"] {
        lines(&cli(&cluster, &format!("prompt --session {flags}")).await);
    }
    let table = lines(&cli(&cluster, "sessions").await);
    assert!(table[1].ends_with(" b two") && table[2].ends_with(" a Trip"), "{table:?}");
    let table = lines(&cli(&cluster, "sessions --by-activity").await);
    assert!(table[0].starts_with("STATUS ACTIVE ") && table[1].ends_with(" a Trip"), "{table:?}");

    let title = format!("\u{202e}{}", "é".repeat(100));
    assert_prints(&cli(&cluster, &format!("set b --title {title} --label x=1 --label y=2")).await, "");
    assert_prints(&cli(&cluster, "set b --remove-label x").await, "");
    let session = &json_lines(&cli(&cluster, "sessions --label y=2 --json").await.stdout)[0];
    assert_eq!([&session["title"], &session["labels"]], [&json!(title), &json!({ "y": "2" })]);
    let row = &lines(&cli(&cluster, "sessions").await)[1];
    assert!(row.ends_with(&format!(" b \\u{{202e}}{}…", "é".repeat(23))), "{row}");
    assert_fails(&cli(&cluster, "set b --title two\nlines").await, "title");
}

#[tokio::test]
async fn inputs_lists_the_prompts_that_wait_and_the_transcript_lacks() {
    let gate = Gate::new();
    let cluster =
        Cluster::with_completions([Completion::say("1"), Completion::new().wait(&gate)]).start().await;
    lines(&cli(&cluster, "prompt --session s --id first one").await);
    assert_has(&cli(&cluster, "inputs s --pending").await.stderr, "no input is pending");
    lines(&cli(&cluster, "prompt --session s --id running --detach two").await);
    gate.reached().soon().await;
    let long = format!("three\n{}", "é".repeat(100));
    lines(&cli(&cluster, &format!("prompt --session s --id stopped --detach --queue {long}")).await);
    lines(&cli(&cluster, "interrupt s").await);
    cli(&cluster, "wait s").await;

    let table = lines(&cli(&cluster, "inputs s").await);

    let states: Vec<_> = table.iter().map(|row| row.split(' ').next().unwrap()).collect();
    assert_eq!(states, ["STATE", "answered", "interrupted", "disarmed"]);
    assert!(table[3].ends_with(&format!(" stopped three\\u{{a}}{}…", "é".repeat(49))), "{table:?}");
    let pending = json_lines(&cli(&cluster, "inputs s --pending --json").await.stdout);
    assert_eq!(pending.iter().map(|input| &input["prompt"]["text"]).collect::<Vec<_>>(), [&json!(long)]);
    assert_fails(&cli(&cluster, "inputs nothing").await, "SESSION_NOT_FOUND");
}

#[tokio::test]
async fn an_edited_prompt_takes_the_place_of_all_from_there_on() {
    let cluster =
        Cluster::with_model(|request| Completion::say(request.user_texts().join("+"))).start().await;
    let session = cluster.session("s").await;
    for text in ["a", "b", "c"] {
        session.ask(text).await;
    }
    let mut chat = Terminal::run(cluster.command(&["chat", "--session", "s"]));
    chat.expect("\n> ").await;
    let edit = format!("prompt --session s --id edit --replace {} B", message_ids(&cluster).await[2]);
    for _ in 0..2 {
        assert_prints(&cli(&cluster, &edit).await, "a+B");
    }
    chat.expect("an earlier prompt is replaced").await;
    chat.expect("a+B").await;
    let transcript = lines(&cli(&cluster, "transcript s").await);
    assert_eq!(transcript, ["user a", "assistant a", "user B", "assistant a+B"]);
    assert!(cli(&cluster, "events s").await.stdout.contains(" rewound "));
    assert_fails(&cli(&cluster, "prompt --session s --replace nothing x").await, "MESSAGE_NOT_FOUND");
    assert_fails(&cli(&cluster, "prompt --session new --replace m x").await, "SESSION_NOT_FOUND");
    assert_eq!(cluster.model.requests().count(), 4);
}

#[tokio::test]
async fn regenerate_answers_the_newest_prompt_or_a_chosen_one_again() {
    let cluster = Cluster::with_completions(["1", "2", "3", "4"].map(Completion::say)).start().await;
    let session = cluster.session("s").await;
    assert_fails(&cli(&cluster, "regenerate s").await, "no prompt to answer again");
    session.ask("a").await;
    session.ask("b").await;
    assert_exits(&cli(&cluster, "regenerate s --id again").await, USAGE, "<MESSAGE>");
    assert_prints(&cli(&cluster, "regenerate s").await, "3");
    assert_eq!(session.texts().await, ["a", "1", "b", "3"]);
    let first = format!("regenerate s {} --id again", message_ids(&cluster).await[1]);
    for _ in 0..2 {
        assert_prints(&cli(&cluster, &first).await, "4");
    }
    assert_eq!(cluster.model.requests().count(), 4);
    assert_eq!(session.texts().await, ["a", "4"]);
}

#[tokio::test]
async fn regenerate_keeps_the_schema_and_is_refused_during_a_turn() {
    let gate = Gate::new();
    let completions = [Completion::say("{}").wait(&gate), Completion::say("no"), Completion::say("{}")];
    let cluster = Cluster::with_completions(completions).start().await;
    let folder = tempfile::tempdir().unwrap();
    let schema = write(&folder, "schema.json", r#"{"type":"object"}"#);
    let prompt = cluster.spawn_cli(&["prompt", "--session", "s", "--schema", &schema, "hi"]);
    gate.reached().soon().await;
    assert_fails(&cli(&cluster, "regenerate s").await, "SESSION_BUSY");
    gate.open();
    assert_prints(&prompt.output().await, "{}\n");
    assert_prints(&cli(&cluster, "regenerate s").await, "{}\n");
}
