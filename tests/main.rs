//! Black-box tests over real processes and real Postgres.

mod cli;
mod grpcurl;
mod harness;
mod real_model;
