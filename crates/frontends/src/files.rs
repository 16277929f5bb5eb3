//! Files' content, which front ends want inline.

use base64::{Engine, prelude::BASE64_STANDARD};
use rewake_api::v1::{self, File, admission_server::Admission};
use sha2::{Digest, Sha256};
use tonic::Status;

use crate::api::Api;

const MAX_FILES: usize = 32;

/// How much content one response may still carry.
pub struct Allowance {
    bytes: i64,
    files: usize,
}

impl Allowance {
    pub fn of_mebibytes(mebibytes: i64) -> Self {
        Self { bytes: mebibytes << 20, files: MAX_FILES }
    }

    /// Fills in the file's `data`, if there is room.
    pub async fn load<A: Admission>(
        &mut self,
        api: &Api<A>,
        session: &str,
        file: &mut File,
    ) -> Result<(), Status> {
        if file.attachment_id.is_empty() || file.size_bytes > self.bytes || self.files == 0 {
            return Ok(());
        }
        (self.bytes, self.files) = (self.bytes - file.size_bytes, self.files - 1);
        let mut data = Vec::new();
        while (data.len() as i64) < file.size_bytes {
            let request = v1::ReadAttachmentRequest {
                session_id: session.into(),
                attachment_id: file.attachment_id.clone(),
                offset: data.len() as i64,
            };
            let piece = api.read_attachment(request).await?.data;
            if piece.is_empty() {
                break;
            }
            data.extend(piece);
        }
        file.data = data.into();
        Ok(())
    }
}

/// Where a page finds a file.
pub enum Content<'a> {
    Base64(String),
    Link(&'a str),
    /// It was beyond the allowance, or is a reference that a page must not follow.
    LeftOut,
}

pub fn content(file: &File) -> Content<'_> {
    if !file.data.is_empty() {
        Content::Base64(BASE64_STANDARD.encode(&file.data))
    } else if file.uri.starts_with("https://") || file.uri.starts_with("http://") {
        Content::Link(&file.uri)
    } else {
        Content::LeftOut
    }
}

/// Whether a file that a page posts is the stored one.
pub fn is_same(posted: &File, stored: &File) -> bool {
    if stored.attachment_id.is_empty() {
        return posted.uri == stored.uri;
    }
    let data = posted.uri.split_once(";base64,").and_then(|(_, text)| BASE64_STANDARD.decode(text).ok());
    data.is_some_and(|data| format!("{:x}", Sha256::digest(data)) == stored.attachment_id)
}
