//! Many pods and many tenants: keys, TLS, limits, deletion, fairness and restarts.

mod access;
pub mod client;
mod deletion;
mod fairness;
mod keys;
mod limits;
mod restarts;
mod streams;
mod tls;
mod web;

use client::{Client, Key, REQUIRE_KEYS, assert_refused, tables_containing};
use rewake_api::Scope;
use serde_json::Value;
use tonic::Code;

use crate::harness::*;
