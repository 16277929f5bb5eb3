//! Who is calling, as the call's metadata tells.

use percent_encoding::percent_decode;
use rewake_access::{Caller, Credential, Operation, Visitor};
use rewake_api::{
    check_id,
    v1::{self, ErrorReason},
};
use rewake_session::TenantId;
use tonic::{Request, codegen::http::HeaderMap};

/// Unpacks a call that the gate let in, if its caller may make it.
pub fn authorize<R: Operation>(mut request: Request<R>) -> Result<(Caller, R), v1::Error> {
    let ungated = || ErrorReason::Unauthenticated.because("the call did not pass the gate");
    let visitor = request.extensions_mut().remove::<Visitor>().ok_or_else(ungated)?;
    Ok((visitor.authorize(request.get_mut())?, request.into_inner()))
}

pub(crate) fn visitor(headers: &HeaderMap, credential: Option<Credential>) -> Result<Visitor, v1::Error> {
    let trace_parent = given_trace_parent(headers).map_or_else(new_trace, String::from);
    let visitor = Visitor::new(credential, named(headers, "rewake-actor")?.unwrap_or_default(), trace_parent);
    match named(headers, "rewake-tenant")? {
        Some(tenant) => visitor.in_tenant(TenantId::new(tenant)),
        None => Ok(visitor),
    }
}

fn named(headers: &HeaderMap, name: &str) -> Result<Option<String>, v1::Error> {
    let Some(value) = headers.get(name).filter(|value| !value.is_empty()) else { return Ok(None) };
    let invalid = |_| ErrorReason::InvalidArgument.because(format!("{name} must be percent-encoded UTF-8"));
    Ok(Some(check_id(name, &percent_decode(value.as_bytes()).decode_utf8().map_err(invalid)?)?.into()))
}

pub(crate) fn given_trace_parent(headers: &HeaderMap) -> Option<&str> {
    headers.get("traceparent").and_then(|value| value.to_str().ok()).filter(|it| is_trace_parent(it))
}

fn is_trace_parent(text: &str) -> bool {
    let is_hex = |field: &str| field.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'));
    let is_id = |field: &str| field.bytes().any(|byte| byte != b'0');
    let fields = || text.split('-');
    fields().map(str::len).eq([2, 32, 16, 2]) && fields().all(is_hex) && fields().skip(1).take(2).all(is_id)
}

pub(crate) fn new_trace() -> String {
    format!("00-{:032x}-{:016x}-00", rand::random::<u128>(), rand::random::<u64>())
}
