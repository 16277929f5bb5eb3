//! The model and the tools. Each answer names its entry in the ledger, so that the checker can trace it.

use std::{
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use rand::{RngExt, SeedableRng, rngs::StdRng, seq::IndexedRandom};
use rewake_api::TASK_TOOL;
use rewake_scripted_model::{Turn, Usage};

use crate::harness::{Builder, Cluster, Completion, ModelRequest, ToolRequest, ToolResponse, json};

pub const EFFECT_TOOL: &str = "effect";
pub const IDEMPOTENT_TOOL: &str = "lookup";
pub const GATED_TOOL: &str = "refund";
pub const CLIENT_TOOL: &str = "screen";
pub const POOL: &str = "box";
pub const IDEMPOTENT_POOL_TOOL: &str = "pool_fetch";
pub const POOL_TOOLS: [&str; 2] = ["pool_build", IDEMPOTENT_POOL_TOOL];
const HELPER: &str = "helper";
/// Children go by numbers from here on, which no client's session reaches.
const FIRST_CHILD: usize = 1_000_000_000;
const TOOLS: [(&str, u32); 7] = [
    (TASK_TOOL, 3),
    (EFFECT_TOOL, 4),
    (IDEMPOTENT_TOOL, 3),
    (GATED_TOOL, 3),
    (CLIENT_TOOL, 1),
    (POOL_TOOLS[0], 3),
    (POOL_TOOLS[1], 2),
];
/// The model now and then says that a request filled this, which calls for a compaction.
const WINDOW_TOKENS: u64 = 2048;
/// The longest that a tool takes.
const TOOL_PACE: Duration = Duration::from_millis(80);

/// The session that kills each runner as soon as it has started a step.
pub const POISON: &str = "poison";

/// How many faults keep the model down at the moment.
pub type Outages = Arc<AtomicUsize>;

pub fn cluster(seed: u64, pace: Duration, outages: Outages) -> Builder {
    let tool = move |call: &ToolRequest| {
        ToolResponse::ok(tool_output(call.index))
            .pause(TOOL_PACE.mul_f64(dice(seed, call.index as u64).random()))
    };
    let model = move |request: &ModelRequest| match outages.load(Relaxed) {
        0 => reply(request, dice(seed, request.index as u64), pace),
        _ => Completion::error([503, 429][request.index % 2], "try again later"),
    };
    let tools = [EFFECT_TOOL, IDEMPOTENT_TOOL, GATED_TOOL];
    let both =
        format!("pools = ['{POOL}'], permissions = {{ 'pool_*' = 'allow' }}, subagents = ['{HELPER}']");
    Cluster::with_model(model)
        .tool(EFFECT_TOOL, tool)
        .tool(IDEMPOTENT_TOOL, tool)
        .tool(GATED_TOOL, tool)
        .config(&format!("tools.{GATED_TOOL}.permission = 'ask'"))
        .config(&format!("agents.default = {{ {both} }}"))
        .config(&format!("agents.{HELPER} = {{ model = 'local/scripted', tools = {tools:?}, {both} }}"))
        .config(&format!("providers.local.context_window = {WINDOW_TOKENS}"))
        .config(&format!("tools.{IDEMPOTENT_TOOL}.idempotent = true"))
}

/// The random choices of one session, request or fault.
pub fn dice(seed: u64, number: u64) -> StdRng {
    StdRng::seed_from_u64(seed.rotate_left(32) ^ number)
}

/// A prompt that the model answers after this many steps with tool calls. A few are worth a summary.
pub fn prompt_text(session: &str, number: usize, tool_steps: usize) -> String {
    format!("{session} prompt {number}, {}tool steps: {tool_steps}", "word ".repeat(120))
}

/// The session is named in each prompt and each summary, and so in the request for a summary too.
pub fn session_of(request: &ModelRequest) -> Option<&str> {
    session_in(request.user_texts().first()?)
}

/// For a child this is not its id, which the model cannot know when it writes the prompt.
pub fn session_in(text: &str) -> Option<&str> {
    text.split_whitespace()
        .find(|word| word.strip_prefix('s').is_some_and(|number| number.parse::<u64>().is_ok()))
}

pub fn is_summary(request: &ModelRequest) -> bool {
    request.system.starts_with("You summarise")
}

/// What Rewake adds after the prompts that it has kept past a summary.
pub fn is_note(text: &str) -> bool {
    text.starts_with("(That request is older than the summary")
}

pub fn summary_text(request: &ModelRequest) -> String {
    format!("summary {} of {}", request.index, session_of(request).unwrap_or_default())
}

pub fn client_output(call_id: &str) -> String {
    format!("shown for {call_id}")
}

/// The index of the request that this text answers.
pub fn request_of(completion_text: &str) -> Option<usize> {
    completion_text.strip_prefix("reply ")?.split_once(':')?.0.parse().ok()
}

pub fn tool_output(call_index: usize) -> String {
    format!("result {call_index}")
}

fn reply(request: &ModelRequest, mut dice: StdRng, pace: Duration) -> Completion {
    if is_summary(request) {
        return Completion::say(summary_text(request)).pause(pace.mul_f64(dice.random()));
    }
    let start = Completion::say(format!("reply {}:", request.index)).pause(pace.mul_f64(dice.random()));
    let mut reply = match dice.random_range(0..100) {
        0 => return Completion::error(503, "overloaded"),
        1 => return start.break_off(),
        _ => start.text(" naïve").text(" words"),
    };
    if owes_tool_step(request) {
        for call in 0..dice.random_range(1..=2) {
            let weight =
                |(tool, weight): &(&str, u32)| weight * u32::from(request.tool_names().contains(tool));
            let tool = TOOLS.choose_weighted(&mut dice, weight).unwrap().0;
            let mut arguments = json!({ "request": request.index, "call": call });
            if tool == TASK_TOOL {
                let child = format!("s{}", FIRST_CHILD + request.index * 2 + call);
                let prompt = prompt_text(&child, 0, dice.random_range(0..=2));
                arguments =
                    json!({ "agent": HELPER, "prompt": prompt, "background": dice.random_bool(0.25) });
            }
            reply = reply.call(tool, arguments);
        }
    }
    let input = if dice.random_bool(0.2) { WINDOW_TOKENS } else { 100 };
    reply.usage(Usage { input, output: 10, cached: 0, reasoning: 0 })
}

fn owes_tool_step(request: &ModelRequest) -> bool {
    let mut taken = 0;
    for turn in request.turns.iter().rev() {
        match turn {
            Turn::Assistant(_) => taken += 1,
            Turn::User(text) if is_note(text) => return false,
            Turn::User(text) if let Some((_, wanted)) = text.split_once("tool steps: ") => {
                return wanted.parse().is_ok_and(|wanted: usize| taken < wanted);
            }
            _ => {}
        }
    }
    false
}
