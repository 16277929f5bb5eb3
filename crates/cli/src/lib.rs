//! The rewake command.
