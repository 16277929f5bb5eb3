//! All of Rewake's SQL and migrations.
