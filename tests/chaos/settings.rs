//! The settings that are not their defaults, apart from the model, tools and agents of `script`.

use std::fs;

use toml::Table;

use super::{fleet::LEASE, webhook};
use crate::harness::Cluster;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Waits {
    Default,
    /// Spares a short run the 25 s until a dead worker's claim lapses, and the 15 s for a silent webhook.
    Short,
}

/// Takes out what the harness sets to make other tests quick, and puts in the lease.
pub fn write(cluster: &Cluster, waits: Waits) {
    let mut config: Table = fs::read_to_string(cluster.config_path()).unwrap().parse().unwrap();
    config.retain(|section, _| ["providers", "agents", "tools", "webhooks"].contains(&section));
    config["providers"]["local"].as_table_mut().unwrap().remove("retry");
    let mut recovery: Table = format!("lease = '{}ms'", LEASE.as_millis()).parse().unwrap();
    if waits == Waits::Short {
        recovery.insert("claim_lease".into(), recovery["lease"].clone());
        config["webhooks"][webhook::NAME].as_table_mut().unwrap().insert("timeout".into(), "1s".into());
    }
    config.insert("recovery".into(), recovery.into());
    fs::write(cluster.config_path(), config.to_string()).unwrap();
}
