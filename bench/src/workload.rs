//! What a turn is made of: the two units of work that every system is measured on.

use std::sync::LazyLock;

use clap::ValueEnum;
use serde_json::{Value, json};

/// The text of each delta of a standard completion.
pub const WORD: &str = "word ";
pub const CALLS_PER_TURN: usize = 2;
pub const PROMPT: &str = "Please do the two things.";

/// Real text, from files that never change.
const PROSE: &str = include_str!("../../LICENSE");
const CODE: &str = include_str!("../../crates/store/migrations/0002_commit.sql");
const SYSTEM_BYTES: usize = 20_000;
const RESULT_BYTES: usize = 10_000;
const WORKING_TOOLS: usize = 40;
const TOOL_PARAMETERS: usize = 5;

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Unit {
    Standard,
    Working,
}

pub struct Workload {
    /// Also that of its agent, and the start of its paths at the scripted model.
    pub name: &'static str,
    pub system: String,
    pub tools: Vec<Tool>,
    /// Of each completion.
    pub deltas: Vec<&'static str>,
    /// What they add up to.
    pub answer: String,
    /// The tool of each of a turn's calls, and its result.
    pub calls: [(&'static str, &'static str); CALLS_PER_TURN],
    pub turns_per_session: usize,
}

pub struct Tool {
    pub name: String,
    pub description: &'static str,
    pub schema: Value,
}

pub static STANDARD: LazyLock<Workload> = LazyLock::new(|| {
    let deltas = vec![WORD; 20];
    Workload {
        name: "standard",
        system: String::new(),
        tools: vec![Tool { name: "effect".into(), description: "", schema: json!({ "type": "object" }) }],
        answer: deltas.concat(),
        calls: [("effect", "ok"); CALLS_PER_TURN],
        turns_per_session: 1,
        deltas,
    }
});

pub static WORKING: LazyLock<Workload> = LazyLock::new(|| {
    let words = PROSE.split_inclusive(char::is_whitespace).filter(|word| !word.trim().is_empty());
    let deltas: Vec<_> = words.take(300).collect();
    Workload {
        name: "working",
        system: [PROSE, CODE].concat()[..SYSTEM_BYTES].into(),
        tools: (0..WORKING_TOOLS).map(working_tool).collect(),
        answer: deltas.concat(),
        calls: [("tool_0", &PROSE[..RESULT_BYTES]), ("tool_1", &CODE[..RESULT_BYTES])],
        turns_per_session: 10,
        deltas,
    }
});

/// About 1 KB in a request.
fn working_tool(number: usize) -> Tool {
    let text = |place: usize, bytes: usize| &PROSE[number * 200 + place * 300..][..bytes];
    let parameter =
        |place| (format!("field_{place}"), json!({ "type": "string", "description": text(place, 80) }));
    let properties: Value = (1..=TOOL_PARAMETERS).map(parameter).collect();
    Tool {
        name: format!("tool_{number}"),
        description: text(0, 260),
        schema: json!({ "type": "object", "properties": properties }),
    }
}

impl Unit {
    pub fn workload(self) -> &'static Workload {
        match self {
            Self::Standard => &STANDARD,
            Self::Working => &WORKING,
        }
    }
}

impl Workload {
    /// The least that a request has once the session has had this many calls.
    pub fn least_request_bytes(&self, calls: usize) -> usize {
        let tools: usize = self.tools.iter().map(|tool| tool.description.len()).sum();
        self.system.len() + tools + calls * (self.answer.len() + self.calls[0].1.len())
    }

    /// As `bench/peers/agent.py` reads it.
    pub fn for_peer(&self) -> Value {
        let declared = |Tool { name, description, schema }: &Tool| json!({ "type": "function", "function": { "name": name, "description": description, "parameters": schema } });
        json!({
            "name": self.name,
            "system": self.system,
            "prompt": PROMPT,
            "tools": self.tools.iter().map(declared).collect::<Value>(),
            "answer": self.answer,
            "results": self.calls.map(|(_, result)| result),
            "turns_per_session": self.turns_per_session,
        })
    }
}
