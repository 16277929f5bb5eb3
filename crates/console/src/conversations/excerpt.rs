//! The start of a long text.

/// At most `bytes` of it.
pub fn start(text: &str, bytes: usize) -> &str {
    &text[..text.floor_char_boundary(bytes)]
}

/// Enough to know it by, on one line. Most errors fit whole.
pub fn line(text: &str) -> String {
    let shown = start(text, 320);
    let ellipsis = if shown.len() < text.len() { "…" } else { "" };
    shown.split_whitespace().collect::<Vec<_>>().join(" ") + ellipsis
}

pub fn size(bytes: u64) -> String {
    match bytes {
        0..1000 => format!("{bytes} B"),
        1000..1_000_000 => format!("{:.1} kB", bytes as f64 / 1e3),
        _ => format!("{:.1} MB", bytes as f64 / 1e6),
    }
}
