//! The shop's scripted model, tools and webhook, and the configuration that names them.

use std::{io, time::Duration};

use rewake_scripted_model::{ScriptedModel, ToolResponse, ToolServer};
use serde_json::{Value, json};

use super::assistant::Assistant;

pub const MAX_CRASHES: usize = 3;
pub const WEBHOOK: &str = "crm";
/// It signs only what the demo sends to itself.
pub const SECRETS: [(&str, &str); 1] = [("CRM_SECRET", "whsec_dGhlLWRlbW8tc2lnbnMtb25seS1mb3ItaXRzZWxm")];
const CONFIG: &str = include_str!("rewake.toml");

pub struct Servers {
    pub model: ScriptedModel,
    tools: ToolServer,
}

impl Servers {
    pub async fn start() -> io::Result<Self> {
        let (tools, assistant) = (ToolServer::start().await?, Assistant::default());
        let serve = |name, millis, answer: fn(Value) -> Value| {
            let pause = Duration::from_millis(millis);
            tools
                .serve(name, move |call| ToolResponse::ok(answer(call.arguments()).to_string()).pause(pause));
        };
        serve("find_order", 180, |asked| {
            let items = json!([{ "tea": "sencha", "tins": 2 }, { "tea": "assam", "tins": 1 }]);
            json!({ "order": asked["order"], "items": items, "total": "$42.00", "status": "shipped", "due_in_days": 2 })
        });
        serve("refund", 650, |asked| json!({ "refunded": asked["amount"], "order": asked["order"] }));
        serve(
            "check_stock",
            120,
            |asked| json!({ "tea": asked["tea"], "tins": if asked["tea"] == "sencha" { 4 } else { 38 } }),
        );
        serve(
            "search_notes",
            900,
            |asked| json!({ "query": asked["query"], "matches": ["tasting-notes.md", "harvests.md"] }),
        );
        tools.serve(WEBHOOK, |_| ToolResponse::status(503, "down for maintenance"));
        Ok(Self { model: ScriptedModel::start(move |request| assistant.answer(request)).await?, tools })
    }

    /// So that a delivery which is sent again gets through.
    pub fn mend_webhook(&self) {
        self.tools.serve(WEBHOOK, |_| ToolResponse::ok(""));
    }

    pub fn config(&self) -> String {
        CONFIG
            .replace("{model}", &self.model.base_url())
            .replace("{tools}/", &self.tools.url(""))
            .replace("'{max_crashes}'", &MAX_CRASHES.to_string())
    }
}
