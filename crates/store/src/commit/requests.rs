//! The rows of the requests that a commit opens or closes.

use rewake_api::v1::{Event, RequestState, event::Kind};

use super::types::{CommitRow, RequestRow};
use crate::requests::{kind_name, state_name};

impl RequestRow {
    /// One row for each request that these events open or close. Of one that exists, only the state
    /// and the digest are taken.
    pub fn all(commit: &CommitRow, events: &[Event]) -> Vec<Self> {
        let mut rows: Vec<Self> = Vec::new();
        for event in events {
            match &event.kind {
                Some(Kind::RequestOpened(opened)) => rows.push(Self {
                    id: opened.request_id.clone(),
                    seq: event.seq,
                    call_seq: opened.call_seq,
                    kind: kind_name(opened.kind()),
                    tool: opened.tool.clone(),
                    state: state_name(RequestState::Open),
                    ..commit.into()
                }),
                Some(Kind::RequestClosed(closed)) => {
                    let opened = rows
                        .extract_if(.., |row| row.id == closed.request_id)
                        .next()
                        .unwrap_or_else(|| commit.into());
                    let (state, reply_digest) = (state_name(closed.state()), closed.reply_digest.clone());
                    rows.push(Self { id: closed.request_id.clone(), state, reply_digest, ..opened });
                }
                _ => {}
            }
        }
        rows
    }
}
