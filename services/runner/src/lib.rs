//! The Runner service: calls models and tools under a fenced lease.
