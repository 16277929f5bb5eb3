//! `rewake chat --workspace`.

use super::{
    terminal::{CTRL_C, Terminal},
    workspace::*,
    *,
};

const CHAT: [&str; 3] = ["chat", "--session", "s"];
const APPROVE: &str = "\nApprove? (yes, always, no, no FEEDBACK) ";

fn chat(site: &Site, flags: &[&str]) -> Terminal {
    Terminal::run(site.command(&CHAT, &[&["--no-sandbox"], flags].concat()))
}

#[tokio::test]
async fn it_reads_freely_and_asks_before_a_change_which_it_shows_as_a_diff() {
    let site = Site::new(obedient()).await;
    site.put("a.txt", "one\r\ntwo\r\nthree\r\n");
    let mut terminal = chat(&site, &[]);
    terminal.enter(&json!([["read_file", { "path": "a.txt" }]]).to_string()).await;
    terminal.expect("[calling read_file]\n  {\"path\":\"a.txt\"}\n[read_file returned]\n  | one\n").await;
    terminal
        .enter(&json!([["edit_file", { "path": "a.txt", "old_text": "two", "new_text": "2" }]]).to_string())
        .await;
    terminal
        .expect(&format!("  file a.txt\n  @@ -1,3 +1,3 @@\n   one\n  -two\n  +2\n   three{APPROVE}"))
        .await;
    assert_has(&site.text("a.txt"), "two");
    terminal.press("y\r");
    terminal.expect("[edit_file returned]").await;
    assert_eq!(site.text("a.txt"), "one\r\n2\r\nthree\r\n");

    terminal.enter(&json!([["write_file", { "path": "b", "content": "new\n" }]]).to_string()).await;
    terminal.expect(&format!("  file b (a new file)\n  @@ -0,0 +1 @@\n  +new{APPROVE}")).await;
    terminal.press("no, not now\r");
    terminal.expect("not now\ndone").await;
    assert!(!site.path("b").exists());
}

#[tokio::test]
async fn what_is_approved_is_the_change_to_the_file_as_it_is_then() {
    let site = Site::new(obedient()).await;
    site.put("a", "one\n");
    let mut terminal = chat(&site, &[]);
    let write = |content: &str| json!(["write_file", { "path": "a", "content": content }]);
    terminal.enter(&json!([write("two\n"), write("three\n")]).to_string()).await;
    terminal.expect(&format!("  -one\n  +two{APPROVE}")).await;
    site.put("a", "by hand\n");
    terminal.press("y\r");
    terminal.expect(&format!("  -by hand\n  +two{APPROVE}")).await;
    assert_eq!(site.text("a"), "by hand\n");
    terminal.press("y\r");
    terminal.expect(&format!("  -two\n  +three{APPROVE}")).await;
}

#[tokio::test]
async fn it_does_not_start_where_a_pool_has_the_same_tools() {
    let site = Site::new(obedient().config(POOL)).await;
    let _worker = site.worker(&["--no-sandbox"]).await;
    let chat = Process::spawn("chat", &mut site.command(&CHAT, &["--no-sandbox"])).output().await;
    assert_fails(&chat, "already: leave out --workspace");
    assert_eq!(site.calls_in("s", &shell("echo served")).await, ["served\n"]);
}

#[tokio::test]
async fn always_covers_one_tool_and_a_command_hides_nothing() {
    let site = Site::new(obedient()).await;
    let mut terminal = chat(&site, &[]);
    terminal.enter(&shell(&format!("echo a #\r\x1b[K{}b{}echo c", " ".repeat(99), "\n".repeat(99)))).await;
    let shown = "  $ echo a #\\u{d}\\u{1b}[K <99 blanks> b\n  > <98 blank lines>\n  > echo c";
    terminal.expect(&format!("{shown}{APPROVE}")).await;
    terminal.press("always\r");
    terminal.expect("  | a\n  | c\ndone").await;
    terminal.enter(&shell("printf '\\033]0;x\\007'")).await;
    terminal
        .expect("[calling shell]\n  $ printf '\\033]0;x\\007'\n[shell returned]\n  | \\u{1b}]0;x\\u{7}\n")
        .await;
    terminal.enter(&json!([["write_file", { "path": "b\n", "content": "\x1b[2J" }]]).to_string()).await;
    terminal.expect("  file $'b\\n' (a new file)").await;
    terminal.expect(APPROVE).await;
    terminal.press("no\r");
    terminal.expect("[interrupted]").await;
    assert!(!terminal.screen().contains(|character: char| character.is_control() && character != '\n'));
}

#[tokio::test]
async fn ctrl_c_ends_a_command() {
    let site = Site::new(obedient()).await;
    let mut terminal = chat(&site, &["--yes"]);
    for (line, shown) in
        [(shell("touch 0; sleep 600"), "[interrupted]"), ("!touch 0; sleep 600".into(), "was stopped")]
    {
        terminal.enter(&line).await;
        site.until_made("0").await;
        terminal.press(CTRL_C);
        terminal.expect(shown).await;
        site.until_gone("sleep").await;
        fs::remove_file(site.path("0")).unwrap();
    }
    terminal.enter("still here").await;
    terminal.expect("done").await;
}

#[tokio::test]
#[ignore = "needs bubblewrap"]
async fn a_bang_runs_a_command_in_the_sandbox_and_starts_no_turn() {
    let site = Site::new(obedient()).await;
    let mut terminal = Terminal::run(site.command(&CHAT, &[]));
    terminal.enter("!ls ..; echo $((6 * 7))").await;
    terminal.expect("\nwork\n42\n> ").await;
    let session = Session::at(&site.cluster.admission(0), "s");
    assert_eq!(session.inputs().await[0].state(), InputState::Held);
    terminal.press("!!why?\r");
    terminal.expect("done").await;
    let sent = site.cluster.model.requests().nth(0).await.user_texts().join("\n");
    assert!(sent.contains("$ ls ..; echo $((6 * 7))\nwork\n42") && sent.ends_with("\n!why?"), "{sent}");
    assert_eq!(site.cluster.model.requests().count(), 1);
}

#[tokio::test]
async fn two_chats_run_a_call_once_and_other_readers_keep_following() {
    let site = Site::new(obedient()).await;
    let mut chats = [chat(&site, &["--yes"]), chat(&site, &["--yes"])];
    for chat in &mut chats {
        chat.expect("\n> ").await;
    }
    let calls = json!([
        ["shell", { "command": "echo a >> log; until [ -e b ]; do sleep 0.05; done; sleep 3" }],
        ["shell", { "command": "echo b >> b" }],
    ]);
    let prompt = site.cluster.spawn_cli(&["prompt", "--session", "s", &calls.to_string()]);
    site.until_made("log").await;
    site.until_made("b").await;
    // A call that was slow to be claimed has rightly been announced by now.
    let before_claims = prompt.log().len();
    assert_prints(&site.cluster.cli(&["wait", "s"]).await, "answered\n");
    let prompt = prompt.output().await;
    assert_prints(&prompt, "done");
    assert!(!prompt.stderr[before_claims..].contains("rewake result"), "{}", prompt.stderr);
    assert_eq!([site.text("log"), site.text("b")], ["a\n", "b\n"]);
}

#[tokio::test]
async fn a_script_approves_with_its_lines_and_leaves_a_call_open_at_its_end() {
    let site = Site::new(obedient()).await;
    let own = vec![v1::ClientTool { name: "locate".into(), ..Default::default() }];
    let tools = v1::SetClientToolsRequest { session_id: "s".into(), client_tools: own };
    site.cluster.session("s").await.client().set_client_tools(tools).await.unwrap();
    let script = async |lines: String| {
        Process::spawn_with_input("cli", &mut site.command(&CHAT, &["--no-sandbox"]), lines.into())
            .output()
            .await
    };
    assert_prints(&script(shell("touch made")).await, "");
    assert!(!site.path("made").exists());
    assert_prints(&script("yes\n".into()).await, "done\n");
    assert!(site.path("made").exists());
    let offered = site.cluster.model.requests().nth(0).await;
    assert!(["locate", "shell"].iter().all(|name| offered.tool_names().contains(name)));
}
