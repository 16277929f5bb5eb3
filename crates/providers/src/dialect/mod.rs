//! What servers of one wire format disagree on.
//!
//! A model's dialect starts as a guess from its server's host. A refusal that names a field suggests others
//! (see `mending`), and the one that the server takes is kept for a while (see `memory`).

mod features;
mod memory;
mod mending;

pub(crate) use features::{Dialect, Feature, Vendor};
pub(crate) use memory::Memory;
pub(crate) use mending::Negotiation;
