//! A decision in the making: the events so far, and the state that they lead to.

use prost_types::Timestamp;
use rewake_api::v1::{Author, Event, event::Kind};

use crate::{Attachment, Meaning, State};

/// What the caller knows and the state machine must not look up.
#[derive(Clone, Debug, Default)]
pub struct Stamp {
    pub time: Timestamp,
}

/// The call that a change comes from. Runners and recovery have none.
#[derive(Clone, Debug, Default)]
pub struct Origin {
    pub trace_parent: String,
    pub author: Option<Author>,
    pub idempotency_key: String,
}

/// Collects the events of one commit. Its decisions are in the other modules of this crate.
#[derive(Debug)]
pub struct Change {
    pub(crate) state: State,
    pub(crate) events: Vec<Event>,
    pub(crate) attachments: Vec<Attachment>,
    pub(crate) stamp: Stamp,
    origin: Origin,
}

/// Events to append, and the state after them.
#[derive(Clone, Debug)]
pub struct Decision {
    pub events: Vec<Event>,
    /// Content that the events refer to.
    pub attachments: Vec<Attachment>,
    pub state: State,
}

impl Change {
    pub fn new(state: &State, stamp: Stamp) -> Self {
        Self {
            state: state.clone(),
            events: Vec::new(),
            attachments: Vec::new(),
            stamp,
            origin: Origin::default(),
        }
    }

    /// Marks the events from here on as caused by a call.
    pub fn attribute_to(&mut self, origin: &Origin) {
        self.origin.clone_from(origin);
    }

    /// Whether the call is a retry of one that has already changed the session.
    pub fn is_retry(&self) -> bool {
        self.state.idempotency_keys.contains(&self.origin.idempotency_key)
    }

    /// The state with the events so far applied.
    pub fn state(&self) -> &State {
        &self.state
    }

    pub fn finish(self) -> Decision {
        Decision { events: self.events, attachments: self.attachments, state: self.state }
    }

    /// New events pass through the same fold as stored ones, so a log that was written can be read.
    pub(crate) fn record(&mut self, kind: Kind) {
        let event = Event {
            seq: self.state.seq.next().0,
            create_time: Some(self.stamp.time),
            trace_parent: self.origin.trace_parent.clone(),
            author: self.origin.author.clone(),
            idempotency_key: self.origin.idempotency_key.clone(),
            format: Meaning::of_kind(&kind).format.0,
            kind: Some(kind),
        };
        self.state.apply(&event).expect("decisions record only legal events");
        self.events.push(event);
    }
}
