//! Text and files that the user names, read within their limits.

use std::{
    fs,
    io::{self, Read},
    path::Path,
};

use anyhow::{Context, Result, ensure};
use rewake_api::{
    limits::{ATTACHMENT_BYTES, SCHEMA_BYTES},
    v1::File,
};
use url::Url;

use crate::exit::Exit;

/// The argument, or stdin if it is `-`.
pub fn text(argument: String, what: &str, limit_bytes: usize) -> Result<String> {
    let (text, is_malformed) = match argument.as_str() {
        "-" => read_text(io::stdin(), limit_bytes).context("cannot read stdin")?,
        _ => (argument, false),
    };
    let too_large = format!("{what} is larger than the limit of {limit_bytes} bytes");
    Exit::Usage.unless(text.len() <= limit_bytes, too_large)?;
    Exit::Usage.unless(!is_malformed, format!("{what} is not UTF-8"))?;
    Ok(text)
}

/// A label, or an entry of a session's context.
pub fn pair(text: &str) -> Result<(String, String)> {
    let (key, value) = text.split_once('=').context("expected KEY=VALUE")?;
    Ok((key.into(), value.into()))
}

pub fn schema(path: &Path) -> Result<String> {
    let (text, is_malformed) = read_file(path, |file| read_text(file, SCHEMA_BYTES))?;
    ensure!(text.len() <= SCHEMA_BYTES, "the schema is larger than the limit of {SCHEMA_BYTES} bytes");
    ensure!(!is_malformed, "{} is not UTF-8", path.display());
    let parsed = serde_json::from_str::<serde_json::Value>(&text);
    parsed.with_context(|| format!("{} is not JSON", path.display()))?;
    Ok(text)
}

pub fn pem(flag: &str, path: &Path) -> Result<Vec<u8>> {
    const LIMIT_BYTES: usize = 4 << 20;
    let text = read_file(path, |file| read_text(file, LIMIT_BYTES));
    let (text, _) = text.with_context(|| format!("cannot use {flag}"))?;
    let is_pem = text.len() <= LIMIT_BYTES && text.contains("-----BEGIN");
    ensure!(is_pem, "cannot use {flag}: {} is not PEM", path.display());
    Ok(text.into())
}

/// Adds a local file's content to a prompt's files, or a URL as it is.
pub fn attach(files: &mut Vec<File>, path: &Path) -> Result<()> {
    if let Some(uri) = path.to_str().filter(|text| is_url(text)) {
        files.push(File { uri: uri.into(), ..Default::default() });
        return Ok(());
    }
    let room = ATTACHMENT_BYTES.saturating_sub(files.iter().map(|file| file.data.len()).sum());
    let data = read_file(path, |file| read_bounded(file, room))?;
    ensure!(!data.is_empty(), "{} is empty", path.display());
    ensure!(
        data.len() <= room,
        "{} takes the prompt's files past the limit of {ATTACHMENT_BYTES} bytes",
        path.display()
    );
    // The folder stays out: it is of no use to the model, and may be private.
    let name = path.file_name().unwrap_or_default().to_string_lossy().into_owned();
    files.push(File { name, data: data.into(), ..Default::default() });
    Ok(())
}

/// A colon alone is not enough, since file names have them.
fn is_url(text: &str) -> bool {
    Url::parse(text).is_ok_and(|url| url.has_authority() || url.scheme() == "data")
}

fn read_file<T>(path: &Path, read: impl FnOnce(fs::File) -> io::Result<T>) -> Result<T> {
    fs::File::open(path).and_then(read).with_context(|| format!("cannot read {}", path.display()))
}

/// The text, which is longer than the limit if it was cut, and whether any of it was not UTF-8.
fn read_text(reader: impl Read, limit_bytes: usize) -> io::Result<(String, bool)> {
    // Decoding may drop one character, a byte order mark.
    let bytes = read_bounded(reader, limit_bytes + char::MAX.len_utf8())?;
    let (text, is_malformed) = encoding_rs::UTF_8.decode_with_bom_removal(&bytes);
    Ok((text.into(), is_malformed))
}

/// What an editor saved as UTF-8, or as UTF-16 with a byte order mark, with each line end as `\n`.
pub fn edited_text(bytes: &[u8]) -> Option<String> {
    let (text, _, is_malformed) = encoding_rs::UTF_8.decode(bytes);
    (!is_malformed && !text.contains('\0')).then(|| text.replace("\r\n", "\n").replace('\r', "\n"))
}

/// Reads one byte more than the limit, so that the caller can tell that there is more.
pub fn read_bounded(reader: impl Read, limit_bytes: usize) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    reader.take(limit_bytes as u64 + 1).read_to_end(&mut bytes)?;
    Ok(bytes)
}
