//! Sends spans over OTLP, as the standard `OTEL_*` variables say.

use std::{
    env,
    sync::{
        OnceLock,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use opentelemetry::{Key, KeyValue, trace::TracerProvider};
use opentelemetry_otlp::{SpanExporter as Otlp, WithTonicConfig};
use opentelemetry_sdk::{
    Resource,
    error::OTelSdkResult,
    trace::{SdkTracer, SdkTracerProvider, SpanData, SpanExporter},
};
use tonic::transport::ClientTlsConfig;

use super::span::Ids;
use crate::ServeError;

/// A collector that does not answer must not hold up a shutdown.
const FLUSH_TIME: Duration = Duration::from_secs(3);

/// Unset while traces are off.
pub(super) static TRACER: OnceLock<SdkTracer> = OnceLock::new();

/// Exports spans while `work` runs, if an endpoint is set, and then flushes them.
pub async fn with_traces<T>(service: &str, work: impl Future<Output = T>) -> Result<T, ServeError> {
    let Some(endpoint) = otlp_setting("ENDPOINT").filter(|_| !is_switched_off()) else {
        return Ok(work.await);
    };
    let provider = SdkTracerProvider::builder()
        .with_batch_exporter(Reporting { exporter: exporter(&endpoint)?, failing: AtomicBool::new(false) })
        .with_id_generator(Ids::default())
        .with_resource(resource(service))
        .build();
    TRACER.get_or_init(|| provider.tracer("rewake"));
    let output = work.await;
    let flushed = tokio::task::spawn_blocking(move || provider.shutdown_with_timeout(FLUSH_TIME)).await;
    if let Ok(Err(error)) = flushed {
        tracing::warn!(%error, "the last spans were not exported");
    }
    Ok(output)
}

fn variable(name: &str) -> Option<String> {
    env::var(name).ok().filter(|value| !value.is_empty())
}

fn otlp_setting(name: &str) -> Option<String> {
    variable(&format!("OTEL_EXPORTER_OTLP_TRACES_{name}"))
        .or_else(|| variable(&format!("OTEL_EXPORTER_OTLP_{name}")))
}

fn is_switched_off() -> bool {
    let is = |name, value: &str| variable(name).is_some_and(|it| it.eq_ignore_ascii_case(value));
    is("OTEL_SDK_DISABLED", "true") || is("OTEL_TRACES_EXPORTER", "none")
}

fn exporter(endpoint: &str) -> Result<Otlp, ServeError> {
    rewake_api::install_tls_provider();
    let built = match otlp_setting("PROTOCOL").map(|it| it.to_ascii_lowercase()).as_deref() {
        None | Some("http/protobuf") => Otlp::builder().with_http().build(),
        Some("grpc") if endpoint.starts_with("http://") => Otlp::builder().with_tonic().build(),
        // Left to itself, the exporter trusts no certificate.
        Some("grpc") => {
            Otlp::builder().with_tonic().with_tls_config(ClientTlsConfig::new().with_native_roots()).build()
        }
        Some(other) => {
            return Err(ServeError::Setup(format!(
                "OTEL_EXPORTER_OTLP_PROTOCOL must be grpc or http/protobuf, found {other:?}"
            )));
        }
    };
    built.map_err(|error| ServeError::Setup(format!("cannot use the OTEL_EXPORTER_OTLP_* settings: {error}")))
}

fn resource(service: &str) -> Resource {
    let name = Key::from_static_str("service.name");
    let given = Resource::builder().build().get(&name);
    let given = given.filter(|name| !name.as_str().starts_with("unknown_service"));
    Resource::builder()
        .with_attribute(KeyValue::new(name, given.unwrap_or_else(|| service.to_owned().into())))
        .build()
}

/// Logs when exports begin to fail and when they work again. The SDK says nothing of either.
#[derive(Debug)]
struct Reporting {
    exporter: Otlp,
    failing: AtomicBool,
}

impl SpanExporter for Reporting {
    async fn export(&self, batch: Vec<SpanData>) -> OTelSdkResult {
        let exported = self.exporter.export(batch).await;
        match (&exported, self.failing.swap(exported.is_err(), Ordering::Relaxed)) {
            (Err(error), false) => tracing::warn!(%error, "cannot export spans; they are dropped meanwhile"),
            (Ok(()), true) => tracing::info!("spans are exported again"),
            _ => {}
        }
        exported
    }

    fn set_resource(&mut self, resource: &Resource) {
        self.exporter.set_resource(resource);
    }
}
