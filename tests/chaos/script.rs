//! The model and the tools. Each answer names its entry in the ledger, so that the checker can trace it.

use std::time::Duration;

use rand::{RngExt, SeedableRng, rngs::StdRng};
use rewake_scripted::Turn;

use crate::harness::{Builder, Cluster, ModelRequest, Reply, ToolReply, ToolRequest, json};

pub const EFFECT_TOOL: &str = "effect";
pub const IDEMPOTENT_TOOL: &str = "lookup";
/// The longest that a tool takes.
const TOOL_PACE: Duration = Duration::from_millis(80);

pub fn cluster(seed: u64, pace: Duration) -> Builder {
    let tool = move |call: &ToolRequest| {
        ToolReply::ok(tool_output(call.index))
            .pause(TOOL_PACE.mul_f64(dice(seed, call.index as u64).random()))
    };
    Cluster::with_model(move |request| reply(request, dice(seed, request.index as u64), pace))
        .tool(EFFECT_TOOL, tool)
        .tool(IDEMPOTENT_TOOL, tool)
        .config(&format!("tools.{IDEMPOTENT_TOOL}.idempotent = true"))
}

/// The random choices of one session, request or fault.
pub fn dice(seed: u64, number: u64) -> StdRng {
    StdRng::seed_from_u64(seed.rotate_left(32) ^ number)
}

/// A prompt that the model answers after this many steps with tool calls.
pub fn prompt_text(session: &str, number: usize, tool_steps: usize) -> String {
    format!("{session} prompt {number}, tool steps: {tool_steps}")
}

pub fn session_of(request: &ModelRequest) -> Option<&str> {
    request.user_texts().first()?.split(' ').next()
}

/// The index of the request that this text answers.
pub fn request_of(reply_text: &str) -> Option<usize> {
    reply_text.strip_prefix("reply ")?.split_once(':')?.0.parse().ok()
}

pub fn tool_output(call_index: usize) -> String {
    format!("result {call_index}")
}

fn reply(request: &ModelRequest, mut dice: StdRng, pace: Duration) -> Reply {
    let start = Reply::say(format!("reply {}:", request.index)).pause(pace.mul_f64(dice.random()));
    let mut reply = match dice.random_range(0..100) {
        0 => return Reply::error(503, "overloaded"),
        1 => return start.break_off(),
        _ => start.text(" naïve").text(" words"),
    };
    if owes_tool_step(request) {
        for call in 0..dice.random_range(1..=2) {
            let tool = if dice.random_bool(0.6) { EFFECT_TOOL } else { IDEMPOTENT_TOOL };
            reply = reply.call(tool, json!({ "request": request.index, "call": call }));
        }
    }
    reply
}

fn owes_tool_step(request: &ModelRequest) -> bool {
    let mut taken = 0;
    for turn in request.turns.iter().rev() {
        match turn {
            Turn::Assistant(_) => taken += 1,
            Turn::User(text) if let Some((_, wanted)) = text.split_once("tool steps: ") => {
                return wanted.parse().is_ok_and(|wanted: usize| taken < wanted);
            }
            _ => {}
        }
    }
    false
}
