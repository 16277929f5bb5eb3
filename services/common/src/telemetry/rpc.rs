//! The span and the count of each gRPC call.

use std::{collections::HashSet, sync::LazyLock};

use opentelemetry::{
    KeyValue,
    trace::{SpanBuilder, SpanKind},
};
use prost::Message;
use prost_types::FileDescriptorSet;
use rewake_session::Origin;
use tonic::{Code, codegen::http::HeaderMap};

use super::{
    metrics::{METRICS, OTHER},
    span::Span,
};
use crate::caller::given_trace_parent;

/// Calls to runners are hints and streams that serve many sessions, so they belong to no trace.
const UNTRACED: &str = "rewake.v1.Runner/";
/// By number.
const CODES: [&str; 17] = [
    "OK",
    "CANCELLED",
    "UNKNOWN",
    "INVALID_ARGUMENT",
    "DEADLINE_EXCEEDED",
    "NOT_FOUND",
    "ALREADY_EXISTS",
    "PERMISSION_DENIED",
    "RESOURCE_EXHAUSTED",
    "FAILED_PRECONDITION",
    "ABORTED",
    "OUT_OF_RANGE",
    "UNIMPLEMENTED",
    "INTERNAL",
    "UNAVAILABLE",
    "DATA_LOSS",
    "UNAUTHENTICATED",
];

/// A caller may send any path, so only these become labels.
static METHODS: LazyLock<HashSet<String>> = LazyLock::new(|| {
    let mut methods = HashSet::new();
    for file in FileDescriptorSet::decode(rewake_api::DESCRIPTORS).unwrap_or_default().file {
        for service in &file.service {
            let prefix = format!("{}.{}", file.package(), service.name());
            methods.extend(service.method.iter().map(|method| format!("{prefix}/{}", method.name())));
        }
    }
    methods
});

/// One call, up to its response's headers. Dropped before that, it counts as cancelled.
pub(crate) struct Rpc {
    method: &'static str,
    span: Span,
    code: Code,
}

impl Rpc {
    pub fn new(path: &str) -> Self {
        let path = path.trim_start_matches('/');
        let route = || ["v1/ai-sdk", "v1/ag-ui"].into_iter().find(|protocol| path.starts_with(protocol));
        let method = METHODS.get(path).map(String::as_str).or_else(route).unwrap_or(OTHER);
        Self { method, span: Span::default(), code: Code::Cancelled }
    }

    /// Starts the span of a call that was let in, and makes it the parent of the work that the call causes.
    pub fn trace(&mut self, headers: &HeaderMap, origin: &mut Origin) {
        if self.method.starts_with(UNTRACED) {
            return;
        }
        self.span = Span::start(given_trace_parent(headers).unwrap_or_default(), || {
            let attributes =
                [KeyValue::new("rpc.system.name", "grpc"), KeyValue::new("rpc.method", self.method)];
            SpanBuilder::from_name(self.method).with_kind(SpanKind::Server).with_attributes(attributes)
        });
        if let Some(own) = self.span.trace_parent() {
            origin.trace_parent = own;
        }
    }

    /// A refusal has its status in the headers. Any other response has it in the trailers.
    pub fn answered(mut self, headers: &HeaderMap) {
        self.code = headers.get("grpc-status").map_or(Code::Ok, |code| Code::from_bytes(code.as_bytes()));
    }
}

impl Drop for Rpc {
    fn drop(&mut self) {
        use Code::{DataLoss, DeadlineExceeded, Internal, Unavailable, Unimplemented, Unknown};
        let code = CODES[self.code as usize];
        METRICS.rpcs.get_or_create(&[("method", self.method), ("code", code)]).inc();
        self.span.set("rpc.status_code", code);
        if matches!(self.code, Unknown | DeadlineExceeded | Unimplemented | Internal | Unavailable | DataLoss)
        {
            self.span.fail(code);
        }
    }
}
