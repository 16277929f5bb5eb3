//! Keeps text within a limit, and says so where it was cut.

/// The text if it fits, else its start and a marker, in at most `limit` bytes.
pub fn fit(text: String, limit: usize) -> String {
    let total_bytes = text.len() as u64;
    fit_start(text, limit, Some(total_bytes))
}

/// As [`fit`], for the start of something whose whole size may not be known.
pub fn fit_start(mut text: String, limit: usize, total_bytes: Option<u64>) -> String {
    if text.len() <= limit {
        return text;
    }
    let marker = match total_bytes {
        Some(total) => format!("\n[truncated from {total} bytes]"),
        None => format!("\n[truncated to {limit} bytes]"),
    };
    text.truncate(text.floor_char_boundary(limit.saturating_sub(marker.len())));
    text.push_str(&marker[..marker.len().min(limit)]);
    text
}
