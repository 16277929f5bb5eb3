//! What the subscriber received against the log.

use std::collections::HashMap;

use prost::Message;
use rewake_api::v1::{Event, SubscribeResponse, event::Kind, part, subscribe_response::Kind as Received};

use super::{Findings, Rule, kinds};
use crate::chaos::journal::Account;

pub(super) fn check(account: &Account, log: &[Event], findings: &mut Findings) {
    let mut seen = 0;
    for connection in &account.connections {
        if let Err(problem) = follow(connection, log, &mut seen) {
            return findings.object(Rule::StreamEqualsLog, problem);
        }
    }
    if seen < log.len() {
        findings.object(Rule::StreamEqualsLog, format!("the subscriber got {seen} of {} events", log.len()));
    }
}

/// `seen` is how much of the log the subscriber has.
fn follow(mut connection: &[u8], log: &[Event], seen: &mut usize) -> Result<(), String> {
    let mut live = HashMap::<_, String>::new();
    let mut caught_up = false;
    while !connection.is_empty() {
        let Some(received) = SubscribeResponse::decode_length_delimited(&mut connection).unwrap().kind else {
            continue;
        };
        match received {
            Received::Event(event) => {
                if log.get(*seen) != Some(&event) {
                    return Err(format!("got {event:?} where the log has {:?}", log.get(*seen)));
                }
                *seen += 1;
                if let Some(Kind::PartFinished(it)) = &event.kind
                    && let Some(part::Kind::Text(text)) = it.part.as_ref().and_then(|part| part.kind.as_ref())
                    && let Some(streamed) = live.get(&(it.message_id.clone(), it.attempt, it.index))
                    // The model may stream on while an interrupt records the text so far.
                    && !(text.starts_with(streamed) || streamed.starts_with(text))
                {
                    return Err(format!("{streamed:?} was streamed for {text:?}"));
                }
            }
            Received::Delta(delta) => {
                let text = live.entry((delta.message_id.clone(), delta.attempt, delta.index)).or_default();
                let is_its_end = |kind: &Kind| matches!(kind, Kind::AttemptEnded(it) if it.message_id == delta.message_id && it.attempt == delta.attempt);
                if delta.offset != text.len() as i64 || kinds(&log[..*seen]).any(|(_, kind)| is_its_end(kind))
                {
                    return Err(format!("{delta:?} is out of place after {text:?} and event {seen}"));
                }
                text.push_str(&delta.text);
            }
            Received::CaughtUp(marker) => {
                if caught_up || marker.seq != *seen as i64 {
                    return Err(format!("{marker:?} is out of place after event {seen}"));
                }
                caught_up = true;
            }
            _ => {}
        }
    }
    Ok(())
}
