//! A private Postgres server for development, the demo and the tests.
