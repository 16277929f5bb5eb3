//! What a form has sent, and where its browser goes afterwards.

use std::{str::FromStr, time::Duration};

use axum::{
    body::{Bytes, to_bytes},
    extract::Request,
    http::{StatusCode, header::CONTENT_TYPE},
};
use rewake_api::v1;
use tokio::time::timeout;

use super::{Problem, Result};

/// As long as the script waits. An upload that has stalled must give up its room.
const PATIENCE: Duration = Duration::from_secs(300);
const MAX_FIELDS: usize = 2000;

#[derive(Default)]
pub struct Form {
    fields: Vec<(String, String)>,
    pub files: Vec<v1::File>,
}

/// An action that was taken.
pub struct Done {
    /// `None` to stay, where a live page shows the change by itself.
    pub to: Option<String>,
    /// What happened, in a few words. It may be empty.
    pub notice: String,
}

impl Done {
    pub fn here(notice: impl Into<String>) -> Self {
        Self { to: None, notice: notice.into() }
    }

    pub fn at(address: String, notice: impl Into<String>) -> Self {
        Self { to: Some(address), notice: notice.into() }
    }
}

impl Form {
    pub(super) async fn read(request: Request, most_bytes: usize) -> Result<Self> {
        let kind = request.headers().get(CONTENT_TYPE).and_then(|kind| kind.to_str().ok());
        let boundary = kind.and_then(|kind| multer::parse_boundary(kind).ok());
        let Ok(Ok(body)) = timeout(PATIENCE, to_bytes(request.into_body(), most_bytes)).await else {
            let why = match boundary {
                Some(_) => "The upload broke off, or its files are larger than max_attachment_bytes.".into(),
                None => format!("The form is cut short, or has more than {} KiB.", most_bytes / 1024),
            };
            return Err(Problem::new(StatusCode::PAYLOAD_TOO_LARGE, why));
        };
        let mut form = match boundary {
            Some(boundary) => Self::of_parts(body, boundary)
                .await
                .map_err(|error| Problem::invalid(format!("The form cannot be read: {error}.")))?,
            None => Self {
                fields: url::form_urlencoded::parse(&body).into_owned().take(MAX_FIELDS + 1).collect(),
                files: Vec::new(),
            },
        };
        if form.fields.len() + form.files.len() > MAX_FIELDS {
            return Err(Problem::invalid(format!("The form has more than {MAX_FIELDS} fields and files.")));
        }
        // Browsers send each line end so, whatever was typed.
        form.fields.iter_mut().for_each(|(_, value)| *value = value.replace("\r\n", "\n"));
        Ok(form)
    }

    async fn of_parts(body: Bytes, boundary: String) -> multer::Result<Self> {
        let mut parts =
            multer::Multipart::new(futures::stream::iter([Ok::<_, multer::Error>(body)]), boundary);
        let mut form = Self::default();
        while form.fields.len() + form.files.len() <= MAX_FIELDS
            && let Some(part) = parts.next_field().await?
        {
            match part.file_name().map(String::from) {
                // A file input with nothing chosen.
                Some(name) if name.is_empty() => {}
                Some(name) => {
                    form.files.push(v1::File { name, data: part.bytes().await?, ..Default::default() })
                }
                None => form.fields.push((part.name().unwrap_or_default().into(), part.text().await?)),
            }
        }
        Ok(form)
    }

    /// Empty if the form has no such field.
    pub fn text(&self, name: &str) -> &str {
        self.fields.iter().find(|(key, _)| key == name).map_or("", |(_, value)| value)
    }

    pub fn is_set(&self, name: &str) -> bool {
        !self.text(name).is_empty()
    }

    /// `None` if it is blank.
    pub fn number<T: FromStr>(&self, name: &str) -> Result<Option<T>> {
        let text = self.text(name).trim();
        let wrong = |_| Problem::invalid(format!("Give {name} as a whole number, with no separators."));
        (!text.is_empty()).then(|| text.parse().map_err(wrong)).transpose()
    }

    /// The same for each try at one submission, so that sending it again does nothing twice.
    pub fn idempotency_key(&self) -> String {
        if self.is_set("once") {
            self.text("once").into()
        } else {
            format!("{:032x}", rand::random::<u128>())
        }
    }
}
