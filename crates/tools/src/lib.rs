//! Checks and sends tool calls.
