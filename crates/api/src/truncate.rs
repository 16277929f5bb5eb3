//! Keeps text within a limit, and says so where it was cut.

/// The text if it fits, else its start, a marker and its end, in at most `limit` bytes.
///
/// The end gets as much room as the start, since that is where a log or a trace has its error.
pub fn fit(text: String, limit: usize) -> String {
    let total_bytes = text.len() as u64;
    fit_ends(text, limit, total_bytes)
}

/// As [`fit`], for text of `total_bytes` that may lack its middle already, though not its first or last `limit` bytes.
pub fn fit_ends(text: String, limit: usize, total_bytes: u64) -> String {
    if text.len() <= limit {
        return text;
    }
    let mut marker = format!("\n[truncated from {total_bytes} bytes]\n");
    marker.truncate(limit);
    let room = limit - marker.len();
    let start = &text[..text.floor_char_boundary(room / 2)];
    let end = &text[text.ceil_char_boundary(text.len() - (room - start.len()))..];
    [start, &marker, end].concat()
}

#[cfg(test)]
mod tests {
    use super::fit;

    #[test]
    fn both_ends_are_kept_within_any_limit() {
        let text = format!("start{}end", "aé😀".repeat(20));
        for limit in 0..text.len() {
            let cut = fit(text.clone(), limit);
            assert!(cut.len() <= limit && cut.len() + 3 >= limit, "{limit}: {cut}");
            if limit >= 40 {
                let (start, end) = cut.split_once("\n[truncated from 148 bytes]\n").unwrap();
                assert!(text.starts_with(start) && text.ends_with(end), "{cut}");
                assert!(start.starts_with("start") && end.ends_with("end"), "{cut}");
            }
        }
        assert_eq!(fit(text.clone(), text.len()), text);
    }
}
