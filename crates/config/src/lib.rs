//! The configuration file, read and validated.

mod field;
mod file;
mod lookup;
mod sections;
mod settings;
#[cfg(test)]
mod tests;

pub use file::ConfigError;
pub use settings::*;
