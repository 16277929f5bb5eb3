//! The feed, webhooks, schedules, retention and erasure.

mod erasure;
mod feed;
mod retention;
mod schedules;
mod webhooks;

use serde_json::Value;
use tonic::Code;

use crate::{
    cluster::client::{Client, Key, REQUIRE_KEYS, assert_refused, tables_containing},
    harness::*,
    telemetry::{metric, with_metrics},
};

/// The model calls `pay`, which needs an approval, and `task` when told to. `hold` waits at the gate, and `fail` fails.
fn builder(gate: &Gate) -> Builder {
    let gate = gate.clone();
    let model = Cluster::with_model(move |request| {
        let usage = rewake_scripted_model::Usage { input: 100, output: 10, cached: 0, reasoning: 0 };
        let completion = Completion::new().usage(usage);
        match request.last_user_text() {
            _ if request.follows_tool() => completion.text("done"),
            "pay" => completion.call("pay", "{}"),
            "delegate" => completion.call("task", json!({ "agent": "helper", "prompt": "help" })),
            "hand off" => {
                completion.call("task", json!({ "agent": "helper", "prompt": "hold", "background": true }))
            }
            "hold" => completion.wait(&gate).text("held"),
            "fail" => Completion::error(400, "no such luck"),
            "down" => Completion::error(503, "come back later"),
            text => completion.text(format!("re: {text}")),
        }
    });
    model.fixed_tool("pay", ToolResponse::ok("paid")).config(
        r#"
        tools.pay.permission = "ask"
        agents.default.subagents = ["helper"]
        agents.helper.model = "local/scripted"
        "#,
    )
}

fn client(cluster: &Cluster) -> Client {
    Client::of(&cluster.admission(0))
}

/// A cron expression for a day about half a year away, so its instants come only when a test moves them here.
fn yearly() -> String {
    const MEAN_MONTH_SECONDS: u64 = 2_629_746;
    let months = std::time::UNIX_EPOCH.elapsed().unwrap().as_secs() / MEAN_MONTH_SECONDS;
    format!("0 0 1 {} *", (months + 6) % 12 + 1)
}

fn items(list: &Value) -> Vec<Value> {
    list.as_array().cloned().unwrap_or_default()
}

/// Creates the session with these fields, and runs a turn until it ends or waits.
async fn turn(client: &Client, id: &str, mut fields: Value, text: &str) -> Value {
    fields["sessionId"] = id.into();
    client.call("CreateSession", fields).await;
    client.prompt_only(id, text).await;
    client.call("Wait", json!({ "sessionId": id })).await
}

impl Client {
    async fn prompt_only(&self, id: &str, text: &str) {
        self.call("Prompt", json!({ "sessionId": id, "prompt": { "text": text } })).await;
    }
}

/// Pages to the feed's end. Also returns the cursor there.
async fn notices(client: &Client, mut query: Value) -> (Vec<Value>, Value) {
    let mut all = Vec::new();
    loop {
        let page = client.call("ListNotices", json!({ "query": query, "pageSize": 3 })).await;
        all.extend(items(&page["notices"]));
        query["afterCursor"] = page["cursor"].clone();
        if page["hasMore"] != true {
            return (all, page["cursor"].clone());
        }
    }
}

/// Each as its session and its kind, such as "s INPUT_ENDED".
fn brief(notices: &[Value]) -> Vec<String> {
    let line = |notice: &Value| {
        let kind = notice["kind"].as_str().unwrap().trim_start_matches("NOTICE_KIND_");
        format!("{} {kind}", notice["sessionId"].as_str().unwrap_or("-"))
    };
    notices.iter().map(line).collect()
}
