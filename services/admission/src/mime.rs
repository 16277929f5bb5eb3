//! Works out a file's MIME type from what the prompt says about it. Nothing is opened or fetched.

use rewake_api::v1::File;
use url::Url;

const DIRECTORY: &str = "application/x-directory";
const UNKNOWN: &str = "application/octet-stream";
/// What RFC 2397 gives a `data:` URI that names no type.
const DATA_DEFAULT: &str = "text/plain";

pub fn of(file: &File) -> String {
    if !file.mime_type.is_empty() {
        return file.mime_type.clone();
    }
    if let Some(rest) = after_data_scheme(&file.uri) {
        let named = rest.split([';', ',']).next().filter(|named| named.contains('/'));
        return named
            .or_else(|| by_extension(&file.name))
            .unwrap_or(DATA_DEFAULT)
            .trim()
            .to_ascii_lowercase();
    }
    let url = Url::parse(&file.uri).ok();
    let path = url.as_ref().map_or(file.uri.as_str(), Url::path);
    if path.ends_with('/') {
        return DIRECTORY.into();
    }
    let names = [url.as_ref().map(Url::path), Some(&file.name), url.is_none().then_some(&file.uri)];
    names.into_iter().flatten().find_map(by_extension).unwrap_or(UNKNOWN).into()
}

/// The rest of a `data:` URI.
pub fn after_data_scheme(uri: &str) -> Option<&str> {
    let (scheme, rest) = uri.split_at_checked("data:".len())?;
    scheme.eq_ignore_ascii_case("data:").then_some(rest)
}

fn by_extension(name: &str) -> Option<&'static str> {
    mime_guess::from_path(name).first_raw()
}
