//! Readiness: a service takes calls while its database answers and it is not shutting down.
//!
//! The health service reports that under the service's own name and under the empty name, and so
//! does `/readyz`.

use std::time::Duration;

use rewake_store::Probe;
use tokio_util::sync::CancellationToken;
use tonic_health::{ServingStatus, server::HealthReporter};

const CHECK_INTERVAL: Duration = Duration::from_secs(1);

pub(crate) struct Readiness {
    pub reporter: HealthReporter,
    pub service: &'static str,
}

impl Readiness {
    /// Follows the database until `draining`, and then reports not ready for good.
    pub async fn follow(&self, probe: Probe, draining: &CancellationToken) {
        let following = async {
            let mut was_ready = true;
            loop {
                tokio::time::sleep(CHECK_INTERVAL).await;
                let checked = probe.check().await;
                match &checked {
                    Err(error) if was_ready => tracing::warn!(%error, "not ready"),
                    Ok(()) if !was_ready => tracing::info!("ready again"),
                    _ => continue,
                }
                was_ready = checked.is_ok();
                self.report(was_ready).await;
            }
        };
        draining.run_until_cancelled(following).await;
        self.report(false).await;
    }

    pub async fn report(&self, ready: bool) {
        crate::telemetry::set_ready(ready);
        let status = if ready { ServingStatus::Serving } else { ServingStatus::NotServing };
        for name in ["", self.service] {
            self.reporter.set_service_status(name, status).await;
        }
    }
}
