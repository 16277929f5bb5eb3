//! An endpoint that is sent the feed's notices.

use std::time::Duration;

use rewake_api::v1::NoticeKind;
use serde::{Deserialize, Deserializer};
use serde_json::Value;
use url::Url;

use crate::{
    mistake::{Place, Read, ensure, list},
    reader::read,
    values::{AnyPeriod, DAY_MS, Period, VariableName, check_name, http_url, parsed},
};

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Webhook {
    #[serde(deserialize_with = "http_url")]
    pub url: Url,
    #[serde(deserialize_with = "variable")]
    pub secret_env: String,
    /// During a rotation, deliveries are signed with this secret too.
    #[serde(default, deserialize_with = "variable")]
    pub old_secret_env: Option<String>,
    /// Unset for all, as `tenants` is.
    #[serde(default, deserialize_with = "kinds")]
    pub kinds: Option<Vec<NoticeKind>>,
    pub tenants: Option<Vec<String>>,
    #[serde(default = "seconds::<15>", with = "AnyPeriod")]
    pub timeout: Duration,
    /// The pause after a first failure. Each further one doubles it, up to `max_delay`.
    #[serde(default = "seconds::<1>", with = "AnyPeriod")]
    pub first_delay: Duration,
    #[serde(default = "seconds::<3600>", with = "AnyPeriod")]
    pub max_delay: Duration,
    #[serde(default = "seconds::<{ 3 * 24 * 3600 }>", with = "Period::<1, { 365 * DAY_MS }>")]
    pub give_up_after: Duration,
}

impl Webhook {
    pub(crate) fn read(name: &str, written: &Value) -> Read<Self> {
        check_name(name)?;
        let webhook: Self = read(written)?;
        for key in ["kinds", "tenants"] {
            let is_empty = written[key].as_array().is_some_and(Vec::is_empty);
            ensure(!is_empty, "expected at least one; leave the key out for all").at(key)?;
        }
        Ok(webhook)
    }
}

fn seconds<const SECONDS: u64>() -> Duration {
    Duration::from_secs(SECONDS)
}

fn variable<'a, D: Deserializer<'a>, T: From<String>>(from: D) -> Result<T, D::Error> {
    Ok(VariableName::deserialize(from)?.0.into())
}

struct Kind(NoticeKind);

impl<'a> Deserialize<'a> for Kind {
    fn deserialize<D: Deserializer<'a>>(from: D) -> Result<Self, D::Error> {
        let expected = format!("one of {}", list(NoticeKind::all().map(NoticeKind::name)));
        parsed(from, &expected, NoticeKind::named).map(Self)
    }
}

fn kinds<'a, D: Deserializer<'a>>(from: D) -> Result<Option<Vec<NoticeKind>>, D::Error> {
    Ok(Some(Vec::deserialize(from)?.into_iter().map(|Kind(kind)| kind).collect()))
}
