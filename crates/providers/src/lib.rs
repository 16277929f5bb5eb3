//! Streams replies from model providers.
