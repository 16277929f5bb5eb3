//! What a subscriber receives.

mod deltas;
mod events;
mod prompting;
