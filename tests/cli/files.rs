use super::{terminal::Terminal, *};

async fn prompt(cluster: &Cluster, flags: &[&str]) -> Output {
    cluster.cli(&[&["prompt", "--session", "s"], flags].concat()).await
}

#[tokio::test]
async fn files_reach_the_model_and_are_saved_again_unchanged() {
    let (cluster, folder) =
        (Cluster::with_completions([Completion::say("seen")]).start().await, tempfile::tempdir().unwrap());
    let image: Vec<u8> = (0..5 << 20).map(|index: u32| (index % 251) as u8).collect();
    let paths = [write(&folder, "a:b.txt", "buy milk"), write(&folder, "chart.png", &image)];
    let url = format!("http://{}/report.pdf", dead_address().1);
    assert_prints(
        &prompt(&cluster, &["--file", &paths[0], "--file", &paths[1], "--file", &url]).await,
        "seen",
    );
    let sent = cluster.model.requests().nth(0).await.json.to_string();
    assert!(["buy milk", "data:image/png;base64,", &url].iter().all(|text| sent.contains(text)));
    assert!(!sent.contains(folder.path().to_str().unwrap()));

    let transcript = cluster.cli(&["transcript", "s"]).await.stdout;
    assert!(transcript.contains(&format!("file       {url} (application/pdf)\n")), "{transcript}");
    let id_after = |text| transcript.split_once(text).unwrap().1.lines().next().unwrap();
    let notes = ["attachment", "s", id_after("a:b.txt (text/plain, 8 bytes) ")];
    assert_prints(&cluster.cli(&notes).await, "buy milk");
    let copy = write(&folder, "copy", "old");
    assert_fails(&cluster.cli(&["attachment", "s", "none", "--output", &copy]).await, "ATTACHMENT_NOT_FOUND");
    assert_eq!(fs::read(&copy).unwrap(), b"old");
    let chart = id_after("chart.png (image/png, 5242880 bytes) ");
    assert_prints(&cluster.cli(&["attachment", "s", chart, "--output", &copy]).await, "");
    assert!(fs::read(&copy).unwrap() == image);
    Terminal::run(cluster.command(&notes)).expect("not written to a terminal").await;
}

#[tokio::test]
async fn source_files_reach_the_model_as_text_whatever_their_extension() {
    let (cluster, folder) =
        (Cluster::with_completions([Completion::say("seen")]).start().await, tempfile::tempdir().unwrap());
    let paths = [write(&folder, "Makefile", "all: build"), write(&folder, "main.ts", "let answer")];
    assert_prints(&prompt(&cluster, &["--file", &paths[0], "--file", &paths[1], "Read"]).await, "seen");
    let sent = cluster.model.requests().nth(0).await.json.to_string();
    assert!(sent.contains("all: build") && sent.contains("let answer"), "{sent}");
}

#[tokio::test]
async fn a_file_or_schema_that_cannot_be_sent_is_named_and_leaves_no_session() {
    let cluster = Cluster::builder().runners(0).recoveries(0).start().await;
    let folder = tempfile::tempdir().unwrap();
    let (big, empty) = (write(&folder, "big", vec![0; 17 << 20]), write(&folder, "empty", ""));
    assert_fails(&prompt(&cluster, &["--file", "/no/such"]).await, "cannot read /no/such");
    assert_fails(&prompt(&cluster, &["--file", &empty]).await, "empty is empty");
    assert_fails(&prompt(&cluster, &["--file", &big, "--file", &big]).await, "past the limit");
    assert_fails(&prompt(&cluster, &["--schema", &empty, "hi"]).await, "is not JSON");
    assert_fails(&prompt(&cluster, &["--schema", &big, "hi"]).await, "larger than the limit");
    assert_prints(&cluster.cli(&["sessions", "--json"]).await, "");
}

#[tokio::test]
async fn with_a_schema_stdout_gets_only_the_validated_json() {
    let replies = [Completion::say("It is seven"), Completion::say(r#"{"n":7}"#), Completion::say("[]")];
    let (cluster, folder) = (Cluster::with_completions(replies).start().await, tempfile::tempdir().unwrap());
    let schema = write(&folder, "schema.json", r#"{"type":"object","required":["n"]}"#);
    let output = prompt(&cluster, &["--schema", &schema, "How many?"]).await;
    assert_prints(&output, "{\"n\":7}\n");
    assert!(output.stderr.contains("asking again"), "{}", output.stderr);
    let transcript = cluster.cli(&["transcript", "s"]).await.stdout;
    assert_eq!(labels(&transcript), ["user", "schema", "assistant", "validation", "assistant", "output"]);
    assert!(cluster.cli(&["events", "s"]).await.stdout.contains(" answerRejected "));

    let output = prompt(&cluster, &["--schema", &schema, "And now?"]).await;
    assert_exits(&output, NO_ANSWER, "INVALID_OUTPUT");
    assert_eq!(output.stdout, "");
}

#[tokio::test]
async fn a_schema_may_begin_with_a_byte_order_mark() {
    let (cluster, folder) =
        (Cluster::with_completions([Completion::say("{}")]).start().await, tempfile::tempdir().unwrap());
    let schema = write(&folder, "schema.json", "\u{feff}{\"type\":\"object\"}");
    assert_prints(&prompt(&cluster, &["--schema", &schema, "Anything?"]).await, "{}\n");
}
