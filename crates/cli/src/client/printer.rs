//! Prints completions as they stream: their text on stdout, and on stderr what explains a pause.

use anyhow::Result;
use rewake_api::v1::{Delta, Error, ErrorReason, Outage, RequestState, event::Kind, part};

use super::{CompletionText, Piece, plain_name};
use crate::output::{note, print};

#[derive(Default)]
pub struct CompletionPrinter {
    completion: CompletionText,
    line_is_open: bool,
}

impl CompletionPrinter {
    pub fn delta(&mut self, delta: &Delta) -> Result<()> {
        let pieces = self.completion.delta(delta);
        self.show(pieces)
    }

    /// Prints only the text. [`report`] says the rest.
    pub fn event(&mut self, event: &Kind) -> Result<()> {
        let pieces = self.completion.event(event);
        self.show(pieces)
    }

    /// Ends the last line of text, also in a pipe.
    pub fn end_line(&mut self) -> Result<()> {
        if std::mem::take(&mut self.line_is_open) { crate::output::end_line() } else { Ok(()) }
    }

    fn show(&mut self, pieces: Vec<Piece>) -> Result<()> {
        for piece in pieces {
            match piece {
                Piece::Text(text) => {
                    print(&text)?;
                    self.line_is_open = !text.ends_with('\n');
                }
                Piece::Break => self.end_line()?,
                Piece::Withdrawn(bytes) => {
                    note(format_args!("[the reply broke off: the last {bytes} bytes printed are withdrawn]"));
                }
                Piece::Reinstated => note("[the new reply repeats the withdrawn text, which stands]"),
            }
        }
        Ok(())
    }
}

/// Says on stderr what explains a pause in the text, but for what [`super::TaskNotes`] says.
pub fn report(event: &Kind) {
    match event {
        Kind::PartFinished(finished) => {
            let part = finished.part.as_ref().and_then(|part| part.kind.as_ref());
            if let Some(part::Kind::ToolCall(call)) = part {
                note(format_args!("[calling {}]", call.name));
            }
        }
        Kind::ToolCallFinished(finished) => {
            if let Some(error) = finished.result.as_ref().and_then(|result| result.error.as_ref()) {
                note(format_args!("[the call failed: {error}]"));
            }
        }
        Kind::StepRetried(retry) if retry.error.as_ref().is_some_and(is_budget) => {
            note("[the wait for the budget is over: trying again]");
        }
        Kind::StepRetried(retry) => {
            let error = retry.error.clone().unwrap_or_default();
            let without: String =
                retry.omissions().map(|it| format!(" without {}", it.description())).collect();
            let with = retry.model.as_ref().map(|model| format!(" with {model}")).unwrap_or_default();
            note(format_args!("[retrying{with}{without}, attempt {}: {error}]", retry.attempt));
        }
        Kind::StepPostponed(postponed) => report_outage(postponed.outage.as_ref()),
        Kind::RequestClosed(closed) if closed.state() != RequestState::Answered => {
            note(format_args!("[request {}: {}]", closed.request_id, plain_name(closed.state())));
        }
        Kind::ClaimLapsed(lapsed) if lapsed.offered_again => {
            note("[the process that ran a call was lost: the call is offered again]");
        }
        Kind::AnswerRejected(_) => note("[the answer does not match the schema: asking again]"),
        Kind::CompactionStarted(_) => note("[summarising older history]"),
        Kind::CompactionEnded(ended) => match &ended.error {
            Some(error) => note(format_args!("[no summary: {error}]")),
            None => note("[older history is summarised]"),
        },
        Kind::Recovered(_) => note("[the runner was lost: another continues the turn]"),
        Kind::Rewound(_) => note("[an earlier prompt is replaced, and all that followed it is dropped]"),
        Kind::SessionCreated(_)
        | Kind::SessionUpdated(_)
        | Kind::AgentSwitched(_)
        | Kind::ModelSwitched(_)
        | Kind::Resumed(_)
        | Kind::InterruptRequested(_)
        | Kind::InstructionsSet(_)
        | Kind::CompactionRequested(_)
        | Kind::Forked(_)
        | Kind::ClientToolsSet(_)
        | Kind::InputAdmitted(_)
        | Kind::InputArmed(_)
        | Kind::InputCancelled(_)
        | Kind::InputPromoted(_)
        | Kind::TurnEnded(_)
        | Kind::StepStarted(_)
        | Kind::AttemptEnded(_)
        | Kind::ToolCallStarted(_)
        | Kind::StepEnded(_)
        | Kind::RequestOpened(_)
        | Kind::RequestClosed(_)
        | Kind::CallClaimed(_)
        | Kind::ClaimLapsed(_)
        | Kind::TaskStarted(_)
        | Kind::TaskWaits(_)
        | Kind::TaskEnded(_)
        | Kind::EpochStarted(_)
        | Kind::SystemChanged(_)
        | Kind::ExecutionStarted(_)
        | Kind::ExecutionEnded(_)
        | Kind::Quarantined(_)
        | Kind::QuarantineLifted(_) => {}
    }
}

/// Says on stderr what the session waits for and until when, if its provider is down or a budget is spent.
pub fn report_outage(outage: Option<&Outage>) {
    if let Some(error) = spent_budget(outage) {
        return report_budget(error);
    }
    let Some(Outage { model: Some(model), error: Some(error), retry_time, give_up_time, .. }) = outage else {
        return;
    };
    let (retry, give_up) = (super::plain_time(*retry_time), super::plain_time(*give_up_time));
    note(format_args!(
        "[waiting for {model}: {error}. The next try is at {retry}, and the last at {give_up}]"
    ));
}

pub(super) fn report_budget(error: &Error) {
    note(format_args!("[waiting for a budget: {error}. `rewake budgets set` raises it]"));
}

/// The error that names the budget, if that is what a step waits for.
pub fn spent_budget(outage: Option<&Outage>) -> Option<&Error> {
    outage?.error.as_ref().filter(|error| is_budget(error))
}

fn is_budget(error: &Error) -> bool {
    error.reason() == ErrorReason::BudgetSpent
}
