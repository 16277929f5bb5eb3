//! Follows a session, and checks what arrives.

use std::time::Instant;

use anyhow::{Context, Result, ensure};
use rewake_api::v1::{self, Outcome, event, part, subscribe_response::Kind};
use tonic::Streaming;

use crate::workload::{CALLS_PER_TURN, Workload};

pub struct Subscriber {
    pub stream: Streaming<v1::SubscribeResponse>,
    /// The last event received.
    pub seq: i64,
}

/// What a subscriber received of one turn.
#[derive(Default)]
pub struct Received {
    pub delta_bytes: usize,
    pub first_delta: Option<Instant>,
    /// Whether the deltas of some part did not add up to its text.
    pub missed_deltas: bool,
    pub executions: usize,
    texts: Vec<String>,
    results: Vec<String>,
    is_answered: bool,
    /// The deltas of the open part.
    live_text: String,
}

impl Subscriber {
    /// Reads to the last event of a turn or to its outcome, and checks that it was answered and that no event is missing.
    pub async fn read_turn(&mut self) -> Result<Received> {
        let mut received = Received::default();
        loop {
            match self.next().await? {
                Some(Kind::Delta(delta)) if delta.kind() == v1::DeltaKind::Text => received.delta(&delta),
                Some(Kind::Event(event)) => {
                    let is_last = matches!(event.kind, Some(event::Kind::ExecutionEnded(_)));
                    received.event(event)?;
                    if is_last && received.is_answered {
                        return Ok(received);
                    }
                }
                Some(Kind::Outcome(end)) => {
                    ensure!(end.outcome() == Outcome::Answered, "the input was not answered: {end:?}");
                    ensure!(self.stream.message().await?.is_none(), "the stream went on after its outcome");
                    return Ok(received);
                }
                _ => {}
            }
        }
    }

    /// Reads to the end of a turn, however it ends.
    pub async fn until_turn_ends(&mut self) -> Result<()> {
        loop {
            if let Some(Kind::Event(v1::Event { kind: Some(event::Kind::TurnEnded(_)), .. })) =
                self.next().await?
            {
                return Ok(());
            }
        }
    }

    /// Reads to the end of the replay.
    pub async fn catch_up(&mut self) -> Result<()> {
        while !matches!(self.next().await?, Some(Kind::CaughtUp(_))) {}
        Ok(())
    }

    async fn next(&mut self) -> Result<Option<Kind>> {
        let kind = self.stream.message().await?.context("the stream ended")?.kind;
        if let Some(Kind::Receipt(receipt)) = &kind {
            self.seq = receipt.admitted_seq - 1;
        } else if let Some(Kind::Event(event)) = &kind {
            self.seq += 1;
            ensure!(event.seq == self.seq, "event {} came in place of {}", event.seq, self.seq);
        }
        Ok(kind)
    }
}

impl Received {
    fn delta(&mut self, delta: &v1::Delta) {
        self.delta_bytes += delta.text.len();
        self.first_delta.get_or_insert_with(Instant::now);
        self.missed_deltas |= delta.offset != self.live_text.len() as i64;
        self.live_text += &delta.text;
    }

    pub fn event(&mut self, event: v1::Event) -> Result<()> {
        if let Some(event::Kind::ExecutionStarted(_)) = event.kind {
            self.executions += 1;
        } else if let Some(event::Kind::StepRetried(_)) = event.kind {
            self.live_text.clear();
        } else if let Some(event::Kind::PartFinished(finished)) = event.kind {
            if let Some(part::Kind::Text(text)) = finished.part.and_then(|part| part.kind) {
                self.missed_deltas |= text != self.live_text;
                self.live_text.clear();
                self.texts.push(text);
            }
        } else if let Some(event::Kind::ToolCallFinished(finished)) = event.kind {
            self.results.extend(finished.result.map(|result| result.output));
        } else if let Some(event::Kind::TurnEnded(ended)) = event.kind {
            ensure!(ended.outcome() == Outcome::Answered, "the turn was not answered: {ended:?}");
            self.is_answered = true;
        }
        Ok(())
    }

    /// Checks that this is so many whole turns.
    pub fn check(&self, workload: &Workload, turns: usize) -> Result<()> {
        let Self { texts, results, is_answered, .. } = self;
        let texts_are_right =
            texts.len() == turns * (CALLS_PER_TURN + 1) && texts.iter().all(|text| *text == workload.answer);
        let expected = workload.calls.iter().map(|(_, result)| result).cycle().take(turns * CALLS_PER_TURN);
        ensure!(
            *is_answered && texts_are_right && results.iter().eq(expected),
            "not a {} turn: answered is {is_answered}, with the results {results:?} and the texts {texts:?}",
            workload.name
        );
        Ok(())
    }
}
