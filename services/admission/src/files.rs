//! Takes the content out of a prompt's files, so that it is stored once and the log stays small.

use base64::{
    Engine, alphabet,
    engine::{DecodePaddingMode, GeneralPurpose, GeneralPurposeConfig},
};
use prost::bytes::Bytes;
use rewake_api::{
    limits::ID_BYTES,
    v1::{Error, File},
};
use rewake_session::Attachment;

use crate::{
    mime,
    validate::{at_most, invalid, set_by},
};

const MAX_FILES: usize = 1000;
const BASE64: GeneralPurpose = GeneralPurpose::new(
    &alphabet::STANDARD,
    GeneralPurposeConfig::new().with_decode_padding_mode(DecodePaddingMode::Indifferent),
);

/// Leaves each file as it is stored: with a MIME type, and with an id in place of any content.
pub fn detach(files: &mut [File], max_bytes: usize) -> Result<Vec<Attachment>, Error> {
    at_most("prompt.files", files.len(), MAX_FILES, "entries")?;
    let (mut attachments, mut total_bytes) = (Vec::new(), 0);
    for (index, file) in files.iter_mut().enumerate() {
        let field = format!("prompt.files[{index}]");
        file.mime_type = mime::of(file);
        at_most(&format!("{field}.mime_type"), file.mime_type.len(), 2 * ID_BYTES, "bytes")?;
        let content = take_content(file).map_err(|problem| invalid(format!("{field}{problem}")))?;
        (file.attachment_id, file.size_bytes) = Default::default();
        if let Some(data) = content {
            total_bytes += data.len();
            at_most("the content of prompt.files", total_bytes, max_bytes, "bytes")
                .map_err(set_by("max_attachment_bytes"))?;
            attachments.push(Attachment::of(file, data));
        }
    }
    Ok(attachments)
}

/// `None` for a reference.
fn take_content(file: &mut File) -> Result<Option<Bytes>, &'static str> {
    match (file.uri.is_empty(), file.data.is_empty()) {
        (true, true) => Err(".uri or .data is required"),
        (false, false) => Err(" must not have both uri and data"),
        (true, false) => Ok(Some(std::mem::take(&mut file.data))),
        (false, true) => {
            let Some(rest) = mime::after_data_scheme(&file.uri) else { return Ok(None) };
            let content = decode(rest)?;
            file.uri = String::new();
            Ok(Some(content.into()))
        }
    }
}

/// Not the `data-url` crate, which reads as browsers do: it would silently drop tabs, line ends and all after a `#`.
fn decode(data_uri: &str) -> Result<Vec<u8>, &'static str> {
    let (header, payload) = data_uri.split_once(',').ok_or(".uri is a data: URI without a comma")?;
    let mut bytes: Vec<u8> = percent_encoding::percent_decode_str(payload).collect();
    if !header.rsplit_once(';').is_some_and(|(_, last)| last.trim().eq_ignore_ascii_case("base64")) {
        return Ok(bytes);
    }
    bytes.retain(|byte| !byte.is_ascii_whitespace());
    BASE64.decode(bytes).map_err(|_| ".uri is a data: URI whose base64 is not valid")
}
