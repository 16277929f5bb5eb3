//! What a session needs of a runner, beside a slot.

use rewake_api::limits::ATTACHMENT_BYTES;

use crate::{State, Weight};

/// What a session takes with no content: its task, its connection to the model and its completion so far.
const BASE_BYTES: u64 = 32 * 1024;
/// Demands are rounded up to this, so that most commits change none.
const GRAIN_BYTES: u64 = 16 * 1024;
const MAX_LIGHT_BYTES: u64 = 1024 * 1024;
/// Keeps sums of demands far from overflowing.
const MAX_TEXT_BYTES: u64 = 1 << 40;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Demand {
    /// The memory that it takes at the height of a model request.
    pub bytes: u64,
    /// Its share of the runner's [`SUSPECT_ROOM`](crate::SUSPECT_ROOM).
    pub suspicion: u64,
}

/// Sessions wait for room in order within a lane, and pass those in other lanes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lane {
    Light,
    Heavy,
    Suspect,
}

impl Lane {
    pub const ALL: [Self; 3] = [Self::Light, Self::Heavy, Self::Suspect];
}

impl Demand {
    pub fn lane(self) -> Lane {
        if self.suspicion > 0 {
            Lane::Suspect
        } else if self.bytes > MAX_LIGHT_BYTES {
            Lane::Heavy
        } else {
            Lane::Light
        }
    }
}

impl State {
    pub fn demand(&self) -> Demand {
        let pending = self.pending.iter().map(|input| input.weight);
        let Weight { text, files } = pending.fold(self.context.weight.total(), Weight::plus);
        // Text is in the transcript, in the request's own form and in its body. A file is held as it is, and until
        // the body is sent also in Base64.
        let content = 3 * text.min(MAX_TEXT_BYTES) + files.min(ATTACHMENT_BYTES as u64) * 7 / 3;
        Demand {
            bytes: (BASE_BYTES + content).next_multiple_of(GRAIN_BYTES),
            suspicion: self.crashes.share(),
        }
    }
}
