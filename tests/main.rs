//! Black-box tests over real processes and real Postgres.

mod admission;
mod chaos;
mod chats;
mod cli;
mod cluster;
mod context;
#[cfg(debug_assertions)]
mod crash_points;
mod database;
mod deploy;
mod execution;
mod grpcurl;
mod harness;
mod models;
mod people;
mod real_model;
mod recovery;
mod structure;
mod subscriptions;
mod telemetry;
mod tools;
mod trees;
mod unattended;
mod upgrades;
mod workers;
