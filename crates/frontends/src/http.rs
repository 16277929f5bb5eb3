//! Reads the path, the query and the JSON body of a request.

use std::{fmt, marker::PhantomData};

use axum::{
    body::Body,
    extract::{FromRequestParts, Path, Request},
    http::{header::CONTENT_TYPE, request::Parts},
};
use futures::StreamExt;
use rewake_api::v1::ErrorReason;
use serde::{
    Deserialize, Deserializer,
    de::{self, DeserializeOwned, SeqAccess, Visitor},
};
use serde_json::value::RawValue;
use tonic::Status;

/// Room for a prompt's files in base64.
const BODY_BYTES: usize = 48 * 1024 * 1024;
const LIST_ENTRIES: usize = 20_000;
const DEFAULT_LIMIT: u16 = 100;
const MAX_LIMIT: u16 = 1000;

pub fn invalid(message: impl Into<String>) -> Status {
    ErrorReason::InvalidArgument.because(message).into()
}

pub struct Incoming {
    head: Parts,
    /// Taken when it is read.
    body: Body,
}

impl Incoming {
    pub fn new(request: Request) -> Self {
        let (head, body) = request.into_parts();
        Self { head, body }
    }

    /// The route's one parameter.
    pub async fn parameter(&mut self) -> Result<String, Status> {
        let path = Path::<String>::from_request_parts(&mut self.head, &()).await;
        path.map(|Path(value)| value).map_err(|_| invalid("the path must be percent-encoded UTF-8"))
    }

    pub fn query(&self, name: &str) -> Option<String> {
        let mut pairs = url::form_urlencoded::parse(self.head.uri.query()?.as_bytes());
        pairs.find(|(key, value)| key == name && !value.is_empty()).map(|(_, value)| value.into_owned())
    }

    pub fn limit(&self) -> Result<u16, Status> {
        let Some(text) = self.query("limit") else { return Ok(DEFAULT_LIMIT) };
        let limit = text.parse().ok().filter(|limit| (1..=MAX_LIMIT).contains(limit));
        limit.ok_or_else(|| invalid(format!("limit must be a number from 1 to {MAX_LIMIT}")))
    }

    pub async fn json<T: DeserializeOwned>(&mut self) -> Result<T, Status> {
        // A page of any origin can post the other types without asking first.
        let media_type = self.head.headers.get(CONTENT_TYPE).and_then(|value| value.to_str().ok());
        let essence = media_type.and_then(|text| text.split(';').next()).unwrap_or_default();
        if !essence.trim().eq_ignore_ascii_case("application/json") {
            return Err(invalid("the content type must be application/json"));
        }
        let (mut chunks, mut bytes) = (std::mem::take(&mut self.body).into_data_stream(), Vec::new());
        while let Some(chunk) = chunks.next().await {
            let chunk = chunk.map_err(|error| {
                Status::try_from_error(Box::new(error)).unwrap_or_else(|_| invalid("the body broke off"))
            })?;
            if bytes.len() + chunk.len() > BODY_BYTES {
                let message = format!("the body is larger than the limit of {BODY_BYTES} bytes");
                return Err(ErrorReason::TooLarge.because(message).into());
            }
            bytes.extend_from_slice(&chunk);
        }
        serde_json::from_slice(&bytes).map_err(|error| invalid(format!("the body is not valid: {error}")))
    }
}

/// A JSON array of bounded length, since an entry takes more memory than its text.
pub struct List<T>(pub Vec<T>);

impl<T> Default for List<T> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl List<Box<RawValue>> {
    /// Reads the last `count` messages. The log is the truth about the others.
    pub fn last_messages<T: DeserializeOwned>(self, count: usize) -> Result<Vec<T>, Status> {
        let skipped = self.0.len().saturating_sub(count);
        let read = |(index, raw): (usize, Box<RawValue>)| {
            serde_json::from_str(raw.get())
                .map_err(|error| invalid(format!("messages[{index}] is not valid: {error}")))
        };
        self.0.into_iter().enumerate().skip(skipped).map(read).collect()
    }
}

impl<'de, T: Deserialize<'de>> Deserialize<'de> for List<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_seq(Entries(PhantomData))
    }
}

struct Entries<T>(PhantomData<T>);

impl<'de, T: Deserialize<'de>> Visitor<'de> for Entries<T> {
    type Value = List<T>;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("an array")
    }

    fn visit_seq<S: SeqAccess<'de>>(self, mut sequence: S) -> Result<List<T>, S::Error> {
        let mut entries = Vec::new();
        while let Some(entry) = sequence.next_element()? {
            if entries.len() == LIST_ENTRIES {
                return Err(de::Error::custom(format!("an array has more than {LIST_ENTRIES} entries")));
            }
            entries.push(entry);
        }
        Ok(List(entries))
    }
}

/// A string as it is, and any other value as JSON.
pub fn text_of(value: &RawValue) -> String {
    serde_json::from_str(value.get()).unwrap_or_else(|_| value.get().into())
}
