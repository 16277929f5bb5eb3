//! A tool call in a transcript: one line, which opens to its arguments and its result.

use maud::{Markup, html};
use rewake_api::v1::{self, ErrorReason, RequestKind};

use super::{
    excerpt, files,
    log::Course,
    messages::{Shown, code},
};
use crate::frame::{
    text,
    widgets::{self, Tone, badge},
};

const SHOWN_BYTES: usize = 4096;

pub fn render(shown: Shown, call: &v1::ToolCall) -> Markup {
    let course = shown.courses.of(call);
    let child = course.and_then(|course| course.child.as_deref());
    let is_cut = !shown.is_whole && call.arguments.len() > SHOWN_BYTES;
    let arguments = if is_cut { widgets::start_of_arguments } else { widgets::arguments };
    html! {
        div.call data-key=(call.id) {
            details open[shown.is_whole] {
                summary {
                    span.tool { (text::exact(&excerpt::line(&call.name))) }
                    span.gist { (text::in_order(&excerpt::line(&call.arguments))) }
                    (state(call, course))
                    @if let Some(duration) = course.and_then(|course| course.duration) {
                        span.duration { (text::duration(duration)) }
                    }
                }
                div.inside {
                    p.caption { "Arguments" }
                    (shown.bounded(&call.arguments, SHOWN_BYTES, arguments))
                    @if let Some(result) = &call.result { (outcome(shown, result)) }
                }
            }
            @if let Some(result) = &call.result { (files::list(shown.visit, &result.files)) }
            @if let Some((child, delegation)) = child.zip(call.delegation.as_ref()) {
                p.child {
                    a href=(shown.visit.session_link(child)) {
                        "Open the conversation of " (text::exact(&delegation.agent))
                    }
                }
            }
        }
    }
}

fn outcome(shown: Shown, result: &v1::ToolResult) -> Markup {
    html! {
        @if let Some(error) = &result.error {
            p.caption { "Error" }
            (code(&error.message))
            @if result.outcome_unknown { p.alert.wait { "The call may have taken effect all the same." } }
        }
        @if !result.output.is_empty() {
            p.caption { "Result" }
            (shown.bounded(&result.output, SHOWN_BYTES, code))
        } @else if result.error.is_none() {
            p.caption { "It returned no text." }
        }
    }
}

fn state(call: &v1::ToolCall, course: Option<&Course>) -> Markup {
    let Some(result) = &call.result else {
        return match course.and_then(|course| course.request.as_ref()) {
            Some((_, RequestKind::Approval)) => badge(Tone::Wait, "Needs approval"),
            Some((_, RequestKind::PoolTool)) => badge(Tone::Wait, "Needs a worker"),
            Some(_) => badge(Tone::Wait, "Needs a reply"),
            None => badge(Tone::Busy, "Under way"),
        };
    };
    match result.error.as_ref().map(v1::Error::reason) {
        None => html! {},
        Some(_) if result.outcome_unknown => badge(Tone::Wait, "Outcome unknown"),
        // With no reason given, a decline stops the turn, and the result speaks only of that.
        Some(_) if course.is_some_and(|course| course.was_declined) => badge(Tone::Plain, "Declined"),
        Some(ErrorReason::ToolDeclined) => badge(Tone::Plain, "Declined"),
        Some(ErrorReason::ToolInterrupted) => badge(Tone::Plain, "Stopped"),
        Some(ErrorReason::ToolTimeout) => badge(Tone::Bad, "Timed out"),
        Some(_) => badge(Tone::Bad, "Failed"),
    }
}
