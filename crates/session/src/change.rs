//! A decision in the making: the events so far, and the state that they lead to.

use prost_types::Timestamp;
use rewake_api::v1::{Event, event::Kind};

use crate::State;

/// What the caller knows and the state machine must not look up.
#[derive(Clone, Debug, Default)]
pub struct Stamp {
    pub time: Timestamp,
}

/// Collects the events of one commit. Its decisions are in `admit`, `run` and `recover`.
#[derive(Debug)]
pub struct Change {
    pub(crate) state: State,
    events: Vec<Event>,
    stamp: Stamp,
}

/// Events to append, and the state after them.
#[derive(Clone, Debug)]
pub struct Decision {
    pub events: Vec<Event>,
    pub state: State,
}

impl Change {
    pub fn new(state: &State, stamp: Stamp) -> Self {
        Self { state: state.clone(), events: Vec::new(), stamp }
    }

    /// The state with the events so far applied.
    pub fn state(&self) -> &State {
        &self.state
    }

    pub fn finish(self) -> Decision {
        Decision { events: self.events, state: self.state }
    }

    /// New events pass through the same fold as stored ones, so a log that was written can be read.
    pub(crate) fn record(&mut self, kind: Kind) {
        let event =
            Event { seq: self.state.seq.next().0, create_time: Some(self.stamp.time), kind: Some(kind) };
        self.state.apply(&event).expect("decisions record only legal events");
        self.events.push(event);
    }
}
