//! How runners take sessions through steps, tool calls and interrupts.

mod commits;
mod content;
mod exclusivity;
mod handoff;
mod history;
mod interrupts;
mod leases;
mod memory;
mod promotion;
mod tool_calls;
mod tool_errors;
mod walkthrough;
