//! Trees of sessions, as the commands show them at the root.

use rewake_scripted_model::Usage;

use super::{
    terminal::{CTRL_C, Terminal},
    *,
};

const CONFIG: &str = "
    agents.default.subagents = ['helper']
    agents.helper = { model = 'local/scripted', tools = ['pay', 'question'], subagents = ['helper'] }
    tools.pay.permission = 'ask'";
const CHAT: [&str; 3] = ["chat", "--session", "s"];

/// A prompt's first word is what the model does, and the rest is a child's prompt. The model repeats the first line of
/// a result. `later` runs a task in the background, and `hold` waits at the gate before it does the rest.
async fn start(gate: &Gate) -> Cluster {
    let gate = gate.clone();
    let model = move |request: &ModelRequest| {
        let completion = Completion::new().usage(Usage { input: 100, output: 10, cached: 0, reasoning: 0 });
        let text = request.last_user_text();
        if request.follows_tool() {
            let result = request.tool_results().pop().unwrap().lines().next().unwrap_or_default();
            return completion.text(if text.starts_with("later") {
                "begun".into()
            } else {
                format!("got {result}")
            });
        }
        let (completion, text) = match text.strip_prefix("hold ") {
            Some(rest) => (completion.wait(&gate), rest),
            None => (completion, text),
        };
        match text.split_once(' ').unwrap_or((text, "")) {
            (word @ ("task" | "later"), prompt) => completion
                .call("task", json!({ "agent": "helper", "prompt": prompt, "background": word == "later" })),
            ("pay", _) => completion.call("pay", json!({ "cents": 5 })),
            ("ask", _) => {
                completion.call("question", json!({ "question": "Which?", "choices": ["red", "blue"] }))
            }
            _ => completion.text(format!("re: {text}")),
        }
    };
    Cluster::with_model(model).fixed_tool("pay", ToolResponse::ok("paid")).config(CONFIG).start().await
}

async fn child_of(cluster: &Cluster, id: &str) -> String {
    let children = json_lines(&cli(cluster, &format!("sessions --of {id} --json")).await.stdout);
    let [child] = &children[..] else { panic!("{children:?}") };
    child["id"].as_str().unwrap().into()
}

/// The id of the one open request at the root.
async fn open_request(cluster: &Cluster) -> String {
    let open = json_lines(&cli(cluster, "requests s --json").await.stdout);
    let [request] = &open[..] else { panic!("{open:?}") };
    request["id"].as_str().unwrap().into()
}

#[tokio::test]
async fn a_tree_shows_in_prompt_sessions_transcript_and_usage() {
    let cluster = start(&Gate::new()).await;
    let prompt = cluster.cli(&["prompt", "--session", "s", "task task hi"]).await;
    assert_prints(&prompt, "got got re: hi");
    let child = child_of(&cluster, "s").await;
    let grandchild = child_of(&cluster, &child).await;
    let notes = format!(
        "[subagent helper ({child}) starts a task]\n[subagent helper ({child}) ended its task: answered]\n"
    );
    assert!(prompt.stderr.contains(&notes), "{}", prompt.stderr);

    assert_eq!(lines(&cli(&cluster, "sessions").await).len(), 2);
    let all = lines(&cli(&cluster, "sessions --children").await);
    assert!(all[1].contains(&format!("{grandchild} {child}")) && all[3].contains(" s - "), "{all:?}");

    let tree = lines(&cli(&cluster, "transcript s --tree").await);
    let outline: Vec<&String> = tree
        .iter()
        .filter(|line| ["user ", "subagent ", "assistant "].iter().any(|it| line.contains(it)))
        .collect();
    let expected = [
        "user task task hi",
        &format!("subagent helper {child}"),
        "| user task hi",
        &format!("| subagent helper {grandchild}"),
        "| | user hi",
        "| | assistant re: hi",
        "| assistant got re: hi",
        "assistant got got re: hi",
    ];
    assert_eq!(outline, expected);
    assert!(!cli(&cluster, "transcript s").await.stdout.contains('|'));
    let messages = json_lines(&cli(&cluster, "transcript s --tree --json").await.stdout);
    assert_eq!(Vec::from_iter(messages.iter().map(|line| &line["depth"])), [0, 0, 1, 1, 2, 2, 1, 0]);
    assert_eq!(
        [&messages[4]["sessionId"], &messages[4]["message"]["user"]["prompt"]["text"]],
        [&*grandchild, "hi"]
    );

    for (filter, requests) in [("s", 5), ("s --no-children", 2), (&grandchild, 1), ("--by tree", 5)] {
        let totals = json_lines(&cli(&cluster, &format!("usage {filter} --total --json")).await.stdout);
        assert_eq!(totals[0]["requests"], requests, "{filter}");
    }
    assert!(cli(&cluster, "agents").await.stdout.contains("\n  subagents: helper\n"));
}

#[tokio::test]
async fn a_grandchilds_approval_shows_at_the_root_and_is_given_there() {
    let cluster = start(&Gate::new()).await;
    let prompt = cluster.spawn_cli(&["prompt", "--session", "s", "task task pay"]);
    prompt.logged("rewake decline").await;
    let grandchild = child_of(&cluster, &child_of(&cluster, "s").await).await;
    let asked =
        format!("approval to call pay, asked by subagent helper ({grandchild})]\n  {{\"cents\":5}}\n");
    assert!(prompt.log().contains(&asked), "{}", prompt.log());
    assert_exits(&cli(&cluster, "wait s").await, NEEDS_REPLY, &asked);
    let table = cli(&cluster, "requests s").await.stdout;
    assert!(table.contains(&grandchild) && table.ends_with("[a subagent asks]\n"), "{table}");
    assert!(cli(&cluster, "sessions").await.stdout.ends_with("waits for subagents: 1\n"));

    assert_prints(&cli(&cluster, &format!("approve s {}", open_request(&cluster).await)).await, "approved\n");
    assert_prints(&prompt.output().await, "got got got paid");
    assert_eq!(prompt.log().matches("asked by").count(), 1);
}

#[tokio::test]
async fn chat_puts_a_childs_requests_and_drops_one_that_is_answered_elsewhere() {
    let cluster = start(&Gate::new()).await;
    let mut terminal = Terminal::run(cluster.command(&CHAT));
    terminal.enter("task ask").await;
    terminal.expect("starts a task]").await;
    terminal.expect("an answer, asked by subagent helper (").await;
    terminal.expect("2. \"blue\"\nAnswer").await;
    terminal.press("2\n");
    terminal.expect("ended its task: answered]").await;
    terminal.expect("got got blue").await;
    terminal.enter("task pay").await;
    terminal.expect("Approve?").await;
    lines(&cli(&cluster, &format!("approve s {}", open_request(&cluster).await)).await);
    terminal.expect("got got paid").await;
    terminal.enter("task task pay").await;
    terminal.expect("Approve?").await;
    terminal.press(CTRL_C);
    terminal.expect("[interrupted]").await;
    terminal.enter("hi").await;
    terminal.expect("re: hi").await;
    assert_eq!(cluster.tools.calls_to("pay").len(), 1);
}

#[tokio::test]
async fn a_background_task_asks_in_an_idle_chat_and_its_result_starts_a_turn_there() {
    let gate = Gate::new();
    let cluster = start(&gate).await;
    let mut terminal = Terminal::run(cluster.command(&CHAT));
    terminal.enter("later hold pay").await;
    terminal.expect("starts a task in the background]").await;
    terminal.expect("begun\n> ").await;
    gate.open();
    terminal.expect("asked by subagent helper (").await;
    terminal.expect("Approve?").await;
    terminal.press("yes\n");
    terminal.expect("ended its task: answered]\nre: ").await;
    terminal.expect("got paid").await;
    terminal.expect("\n> ").await;
    assert!(labels(&cli(&cluster, "transcript s").await.stdout).ends_with(&["task", "assistant"]));
}

#[tokio::test]
async fn ctrl_c_at_a_background_tasks_request_stops_the_task() {
    let gate = Gate::new();
    let cluster = start(&gate).await;
    let mut terminal = Terminal::run(cluster.command(&CHAT));
    terminal.enter("later hold pay").await;
    terminal.expect("begun\n> ").await;
    gate.open();
    terminal.expect("Approve?").await;
    terminal.press(CTRL_C);
    terminal.expect("ended its task: cancelled]").await;
    terminal.enter("hi").await;
    terminal.expect("re: hi").await;
    assert_eq!((terminal.screen().matches("asked by").count(), cluster.tools.calls().count()), (1, 0));
}

#[tokio::test]
async fn a_budget_that_stops_a_child_is_said_at_the_root() {
    let cluster = start(&Gate::new()).await;
    lines(&cli(&cluster, "budgets set --session s --tokens 100").await);
    let prompt = cluster.spawn_cli(&["prompt", "--session", "s", "task hi"]);
    prompt.logged("[waiting for a budget: ").await;
    let wait = cluster.spawn_cli(&["wait", "s"]);
    wait.logged("[waiting for a budget: ").await;
    let mut chat = Terminal::run(cluster.command(&CHAT));
    chat.expect("[waiting for a budget: ").await;
    assert!(cli(&cluster, "sessions --of s").await.stdout.contains("waits for a budget: "));

    lines(&cli(&cluster, "budgets delete --session s").await);
    assert_prints(&prompt.output().await, "got re: hi");
    assert_prints(&wait.output().await, "answered\n");
    assert!(wait.log().contains("ended its task: answered]"), "{}", wait.log());
    chat.expect("got re: hi").await;
}
