//! The session state machine: no I/O and no clock.
