//! The configuration file, read and validated.

mod settings;

pub use settings::*;
