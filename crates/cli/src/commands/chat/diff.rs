//! A change to a file, as a unified diff.

use std::time::Duration;

use similar::TextDiff;

/// After this, the diff is still right but may be longer than need be.
const EFFORT: Duration = Duration::from_secs(1);

/// Its hunks' lines, without their ends. They are not yet safe to show.
pub fn lines(before: &str, after: &str) -> Vec<String> {
    // A carriage return that every line has on both sides is no news.
    let is_crlf = |text: &str| text.matches("\r\n").count() == text.matches('\n').count();
    let line_end = if is_crlf(before) && is_crlf(after) { "\r\n" } else { "\n" };
    let [before, after] = [before, after].map(|text| text.split_inclusive('\n').collect::<Vec<_>>());
    let diff = TextDiff::configure().timeout(EFFORT).diff_slices(&before, &after);
    let mut lines = Vec::new();
    for hunk in diff.unified_diff().iter_hunks() {
        lines.push(hunk.header().to_string());
        for change in hunk.iter_changes() {
            let (sign, line) = (change.tag(), change.value());
            lines.push(format!("{sign}{}", line.strip_suffix(line_end).unwrap_or(line)));
            if !line.ends_with('\n') {
                lines.push("\\ No newline at end of file".into());
            }
        }
    }
    lines
}
