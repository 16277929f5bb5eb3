//! Black-box tests over real processes and real Postgres.

mod harness;
