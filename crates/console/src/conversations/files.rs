//! Attachments: how a message shows them, and serving them so that they cannot run.

use axum::{
    body::Body,
    http::header,
    response::{IntoResponse, Response},
};
use futures::{StreamExt, stream};
use maud::{Markup, html};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use rewake_api::v1;
use tonic::Status;

use super::{below, excerpt, session_id};
use crate::frame::{Result, Visit, text};

const POLICY: &str = "sandbox; default-src 'none'; frame-ancestors 'none'";
const RASTER_TYPES: [&str; 4] = ["image/png", "image/jpeg", "image/gif", "image/webp"];
const NAME_BYTES: usize = 200;

pub fn list(visit: &Visit, files: &[v1::File]) -> Markup {
    html! { @if !files.is_empty() { ul.files { @for file in files { li { (entry(visit, file)) } } } } }
}

fn entry(visit: &Visit, file: &v1::File) -> Markup {
    let name = excerpt::start(&file.name, NAME_BYTES);
    if file.attachment_id.is_empty() {
        return html! { span.file { (text::exact(name)) " " span.muted { (text::exact(&excerpt::line(&file.uri))) } } };
    }
    let address = below(visit, &["files", &file.attachment_id], &[("name", name)]);
    let is_image = RASTER_TYPES.contains(&file.essence().as_str());
    html! {
        a.file href=(address) download[!is_image] {
            @if is_image { img src=(address) alt="" loading="lazy"; }
            span {
                (text::exact(if name.is_empty() { &file.mime_type } else { name })) " "
                span.muted { (excerpt::size(file.size_bytes.unsigned_abs())) }
            }
        }
    }
}

pub async fn download(visit: Visit) -> Result<Response> {
    let first = read(&visit, 0).await?;
    let (size, name) = (first.size_bytes, safe_name(visit.query("name")));
    let (kind, disposition) = match raster_type(&first.data) {
        Some(kind) => (kind, "inline"),
        None => ("application/octet-stream", "attachment"),
    };
    let name = utf8_percent_encode(&name, NON_ALPHANUMERIC);
    let headers = [
        (header::CONTENT_TYPE, kind.into()),
        (header::CONTENT_LENGTH, size.to_string()),
        (header::CONTENT_DISPOSITION, format!("{disposition}; filename*=UTF-8''{name}")),
        (header::CONTENT_SECURITY_POLICY, POLICY.into()),
    ];
    let rest = stream::try_unfold((visit, first.data.len() as i64), move |(visit, offset)| async move {
        let data = if offset < size { read(&visit, offset).await?.data } else { Vec::new() };
        let next = offset + data.len() as i64;
        Ok::<_, Status>((next > offset).then_some((data, (visit, next))))
    });
    Ok((headers, Body::from_stream(stream::iter([Ok(first.data)]).chain(rest))).into_response())
}

async fn read(visit: &Visit, offset: i64) -> Result<v1::ReadAttachmentResponse, Status> {
    let attachment_id = visit.parameter("file").into();
    let request = v1::ReadAttachmentRequest { session_id: session_id(visit), attachment_id, offset };
    Ok(visit.admission().read_attachment(request).await?.into_inner())
}

/// By the content, since whoever sent the file chose its name and its type.
fn raster_type(content: &[u8]) -> Option<&'static str> {
    match content {
        [0x89, b'P', b'N', b'G', b'\r', b'\n', 0x1a, b'\n', ..] => Some("image/png"),
        [0xff, 0xd8, 0xff, ..] => Some("image/jpeg"),
        [b'G', b'I', b'F', b'8', b'7' | b'9', b'a', ..] => Some("image/gif"),
        [b'R', b'I', b'F', b'F', _, _, _, _, b'W', b'E', b'B', b'P', ..] => Some("image/webp"),
        _ => None,
    }
}

/// With no folder, no leading dot, and nothing that could disguise its extension.
fn safe_name(name: &str) -> String {
    let last = excerpt::start(name.rsplit(['/', '\\']).next().unwrap_or_default(), NAME_BYTES);
    let name = last.replace(|character: char| !character.is_alphanumeric() && !".-".contains(character), "_");
    Some(name.trim_matches('.')).filter(|name| !name.is_empty()).unwrap_or("attachment").into()
}
