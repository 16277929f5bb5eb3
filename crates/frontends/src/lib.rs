//! The protocols that chat front ends speak, as translations to Admission's API.

use std::sync::Arc;

use axum::Router;
use rewake_api::v1::admission_server::Admission;

/// Each route's method and path.
pub const ROUTES: &[(&str, &str)] = &[];

pub fn routes<A: Admission>(_admission: Arc<A>) -> Router {
    Router::new()
}
