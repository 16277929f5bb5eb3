//! Tenants' own agents, subagents, prices and budgets.

mod agents;
mod budgets;
mod prices;
mod stopping;
mod tasks;

use rewake_scripted_model::Usage;
use serde_json::Value;

use crate::{
    cluster::client::{Client, Key, REQUIRE_KEYS},
    harness::{replies::*, *},
};

const USED: Usage = Usage { input: 100, output: 10, cached: 0, reasoning: 0 };

/// The model makes the calls that a prompt lists as `[[TOOL, ARGUMENTS], ...]`, and then says their results' first
/// lines. `hold` waits at the gate, `fail` fails, `loop` calls a tool without end, and `whoami` tells what it was sent.
fn builder(gate: &Gate) -> Builder {
    let gate = gate.clone();
    let model = Cluster::with_model(move |request| {
        let (text, completion) = (request.last_user_text(), Completion::new().usage(USED));
        let calls = serde_json::from_str::<Vec<(String, Value)>>(text);
        match (text, calls) {
            ("loop", _) => completion.call("effect", json!({ "n": request.index })),
            (_, Ok(calls)) if request.follows_tool() => {
                let results = request.tool_results();
                let own = results[results.len() - calls.len()..].iter().filter_map(|it| it.lines().next());
                completion.text(own.collect::<Vec<_>>().join(" | "))
            }
            (_, Ok(calls)) => calls.into_iter().fold(completion, |all, (tool, it)| all.call(tool, it)),
            ("hold", _) => completion.wait(&gate).text("held"),
            ("fail", _) => Completion::error(400, "no such luck"),
            ("whoami", _) => completion.text(format!("{} {:?}", request.system, request.tool_names())),
            _ => completion.text(format!("re: {text}")),
        }
    });
    model.fixed_tool("effect", ToolResponse::ok("effected")).fixed_tool("pay", ToolResponse::ok("paid")).config(
        r#"
        tools.pay.permission = "ask"
        agents.default.subagents = ["helper"]
        agents.helper = { model = "local/scripted", system = "Help.", tools = ["effect", "pay", "question"], subagents = ["helper"] }
        "#,
    )
}

async fn start() -> Cluster {
    builder(&Gate::new()).start().await
}

fn calls(calls: impl IntoIterator<Item = Value>) -> String {
    Value::from_iter(calls).to_string()
}

fn task(prompt: &str) -> Value {
    json!(["task", { "agent": "helper", "prompt": prompt }])
}

fn task_with(prompt: &str, key: &str, value: impl Into<Value>) -> Value {
    let mut call = task(prompt);
    call[1][key] = value.into();
    call
}

/// A prompt that has `prompt` given to a session this many levels below.
fn nested(levels: usize, prompt: &str) -> String {
    (0..levels).fold(prompt.into(), |prompt, _| calls([task(&prompt)]))
}

fn pay() -> String {
    calls([json!(["pay", {}])])
}

/// Oldest first, once there are this many.
async fn children<const N: usize>(cluster: &Cluster, caller: &Session) -> [Session; N] {
    let ids = format!("SELECT id FROM sessions WHERE caller_id = '{}' ORDER BY ordinal", caller.id);
    eventually("the children", async || cluster.db.column::<String>(&ids).await.len() == N).await;
    let ids = cluster.db.column::<String>(&ids).await;
    std::array::from_fn(|index| Session::at(&cluster.admission(0), &ids[index]))
}

async fn until_status(session: &Session, status: SessionStatus) {
    eventually(&format!("{} to be {status:?}", session.id), async || session.status().await == status).await;
}

async fn until_all_rest(cluster: &Cluster) {
    let busy =
        "(SELECT FROM signals UNION ALL SELECT FROM sessions WHERE status NOT IN ('idle', 'deleted')) AS it";
    eventually("the trees to rest", async || cluster.db.count(busy).await == 0).await;
}

/// Returns the message.
#[track_caller]
fn refused<T: std::fmt::Debug>(result: Result<T, tonic::Status>, reason: ErrorReason) -> String {
    let status = result.unwrap_err();
    assert_eq!(reason_of(&status), Some(reason), "{status}");
    status.message().into()
}

/// Prompts a session that exists, and returns what Wait says.
async fn turn(client: &Client, session: &str, text: &str) -> Value {
    let input = client.call("Prompt", json!({ "sessionId": session, "prompt": { "text": text } })).await;
    client.call("Wait", json!({ "sessionId": session, "inputId": input["inputId"] })).await
}

async fn ask(client: &Client, session: &str, text: &str) -> String {
    let end = turn(client, session, text).await;
    end["message"]["assistant"]["parts"][0]["text"].as_str().unwrap_or_else(|| panic!("{end}")).into()
}
