//! An OTLP receiver that keeps what it is sent.

use std::sync::{Arc, Mutex};

use axum::{Router, body::Bytes, routing::post};
use opentelemetry_proto::tonic::{
    collector::trace::v1::{
        ExportTraceServiceRequest as Export, ExportTraceServiceResponse,
        trace_service_server::{TraceService, TraceServiceServer},
    },
    common::v1::{KeyValue, any_value::Value},
    trace::v1,
};
use prost::Message;
use tokio::net::TcpListener;
use tonic::{
    Request, Response, Status,
    transport::{Server, server::TcpIncoming},
};

use super::*;

#[derive(Clone)]
pub struct Collector {
    exports: Arc<Mutex<Vec<Export>>>,
    url: String,
    protocol: &'static str,
}

#[derive(Clone, Debug)]
pub struct Span {
    pub service: String,
    pub trace: String,
    pub id: String,
    pub parent: String,
    pub links: Vec<String>,
    pub raw: v1::Span,
}

impl Span {
    /// Empty if it is missing.
    pub fn get(&self, key: &str) -> String {
        attribute(&self.raw.attributes, key)
    }
}

fn attribute(attributes: &[KeyValue], key: &str) -> String {
    match attributes.iter().find(|it| it.key == key).and_then(|it| it.value.clone()?.value) {
        Some(Value::StringValue(text)) => text,
        Some(Value::IntValue(number)) => number.to_string(),
        other => other.map(|value| format!("{value:?}")).unwrap_or_default(),
    }
}

fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

#[tonic::async_trait]
impl TraceService for Collector {
    async fn export(&self, request: Request<Export>) -> Result<Response<ExportTraceServiceResponse>, Status> {
        self.exports.lock().unwrap().push(request.into_inner());
        Ok(Response::new(ExportTraceServiceResponse::default()))
    }
}

impl Collector {
    /// Serves "grpc" or "http/protobuf" until the test ends.
    pub async fn start(protocol: &'static str) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let collector = Self { exports: Arc::default(), url, protocol };
        if protocol == "grpc" {
            let server = Server::builder().add_service(TraceServiceServer::new(collector.clone()));
            tokio::spawn(server.serve_with_incoming(TcpIncoming::from(listener)));
        } else {
            let exports = collector.exports.clone();
            let keep = async move |body: Bytes| exports.lock().unwrap().push(Export::decode(body).unwrap());
            tokio::spawn(axum::serve(listener, Router::new().route("/v1/traces", post(keep))).into_future());
        }
        collector
    }

    /// Spans leave the services only as they shut down, unless the test sets a shorter delay.
    pub fn watch(&self, builder: Builder) -> Builder {
        builder
            .env("OTEL_EXPORTER_OTLP_ENDPOINT", &self.url)
            .env("OTEL_EXPORTER_OTLP_PROTOCOL", self.protocol)
            .env("OTEL_BSP_SCHEDULE_DELAY", "3600000")
    }

    pub fn was_sent(&self, text: &str) -> bool {
        format!("{:?}", self.exports.lock().unwrap()).contains(text)
    }

    /// In the order of their start.
    pub fn spans(&self) -> Vec<Span> {
        let mut spans = Vec::new();
        for batch in self.exports.lock().unwrap().iter().flat_map(|export| &export.resource_spans) {
            let service = attribute(&batch.resource.as_ref().unwrap().attributes, "service.name");
            spans.extend(batch.scope_spans.iter().flat_map(|scope| &scope.spans).map(|raw| Span {
                service: service.clone(),
                trace: hex(&raw.trace_id),
                id: hex(&raw.span_id),
                parent: hex(&raw.parent_span_id),
                links: raw.links.iter().map(|link| hex(&link.span_id)).collect(),
                raw: raw.clone(),
            }));
        }
        spans.sort_by_key(|span| span.raw.start_time_unix_nano);
        spans
    }

    pub fn trace(&self, id: &str) -> Vec<Span> {
        self.spans().into_iter().filter(|span| span.trace == id).collect()
    }
}
