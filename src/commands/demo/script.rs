//! The scripted model and tool, and the configuration that names them.

use std::{io, time::Duration};

use rewake_scripted_model::{Completion, Gate, ModelRequest, ScriptedModel, ToolResponse, ToolServer};

pub const PROMPT: &str = "Please refund order 1042.";
/// The completion that never ends, so that the kill always lands in the middle of it.
pub const CUT_SHORT: &str = "Done! The $25 should reach your";
const TOOL: &str = "refund";
const WORD_PAUSE: Duration = Duration::from_millis(60);

pub struct Script {
    model: ScriptedModel,
    tools: ToolServer,
}

impl Script {
    pub async fn start() -> io::Result<Self> {
        let tools = ToolServer::start().await?;
        tools.serve(TOOL, |_| ToolResponse::ok("refunded $25"));
        Ok(Self { model: ScriptedModel::start(completion).await?, tools })
    }

    /// As the tool's own server counted them.
    pub fn tool_calls(&self) -> usize {
        self.tools.calls().count()
    }

    pub fn config(&self) -> String {
        let (model_url, tool_url) = (self.model.base_url(), self.tools.url(TOOL));
        format!(
            r#"
            providers.scripted = {{ api = "openai-chat", base_url = "{model_url}" }}
            agents.default = {{ model = "scripted/demo", tools = ["{TOOL}"] }}
            tools.{TOOL} = {{ url = "{tool_url}", description = "Refunds an order.", permission = "allow" }}
            "#
        )
    }
}

/// Goes by the history alone: if the tool's result were lost, it would call the tool again.
fn completion(request: &ModelRequest) -> Completion {
    if request.tool_results().is_empty() {
        word_by_word("I'll refund it now.").call(TOOL, r#"{"order":1042}"#)
    } else if request.follows_tool() {
        word_by_word(CUT_SHORT).wait(&Gate::new())
    } else {
        word_by_word("Order 1042 is refunded. The $25 should reach your card in three days.")
    }
}

fn word_by_word(text: &str) -> Completion {
    text.split_inclusive(' ')
        .fold(Completion::new(), |completion, word| completion.pause(WORD_PAUSE).text(word))
}
