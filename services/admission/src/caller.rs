//! Who is calling, as the call's metadata tells.

use rewake_api::{check_id, v1};
use rewake_session::{Origin, SessionKey, TenantId};
use tonic::metadata::MetadataMap;

pub struct Caller {
    pub tenant: TenantId,
    pub origin: Origin,
}

impl Caller {
    pub fn of(metadata: &MetadataMap) -> Self {
        let given = metadata
            .get("traceparent")
            .and_then(|value| value.to_str().ok())
            .filter(|it| is_trace_parent(it));
        Self {
            tenant: TenantId::default(),
            origin: Origin { trace_parent: given.map_or_else(new_trace, String::from) },
        }
    }

    /// Names one of the caller's own sessions.
    pub fn session(&self, id: &str) -> Result<SessionKey, v1::Error> {
        Ok(SessionKey::new(self.tenant.as_str(), check_id("session_id", id)?))
    }
}

fn is_trace_parent(text: &str) -> bool {
    let is_hex = |field: &str| field.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'));
    let is_id = |field: &str| field.bytes().any(|byte| byte != b'0');
    let fields = || text.split('-');
    fields().map(str::len).eq([2, 32, 16, 2]) && fields().all(is_hex) && fields().skip(1).take(2).all(is_id)
}

fn new_trace() -> String {
    format!("00-{:032x}-{:016x}-00", rand::random::<u128>(), rand::random::<u64>())
}
