//! The rewake.v1 protocol, generated from the protos.
