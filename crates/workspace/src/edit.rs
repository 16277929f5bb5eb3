//! Replaces text, and leaves every other byte of the file as it is.

use crate::{FILE_BYTES, error::FileProblem};

/// Models write "\n" whatever the file has, so the line endings of both texts follow the file's.
pub fn replace(content: &[u8], old: &str, new: &str, all: bool) -> Result<String, FileProblem> {
    let text = str::from_utf8(content).map_err(|_| FileProblem::NotUtf8)?;
    let with_crlf = |text: &str| text.replace("\r\n", "\n").replace('\n', "\r\n");
    let mut spellings = [(old.to_owned(), new.to_owned()), (with_crlf(old), with_crlf(new))];
    if 2 * text.matches("\r\n").count() > text.matches('\n').count() {
        spellings.reverse();
    }
    let found = spellings.into_iter().find(|(old, _)| !old.is_empty() && text.contains(old));
    let (old, new) = found.ok_or(FileProblem::NoMatch)?;
    if !all && text.find(&old) != text.rfind(&old) {
        return Err(FileProblem::ManyMatches);
    }
    let count = text.matches(&old).count();
    if text.len() - count * old.len() + count.saturating_mul(new.len()) > FILE_BYTES {
        return Err(FileProblem::TooLarge);
    }
    Ok(text.replace(&old, &new))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn line_endings_and_a_byte_order_mark_stay() {
        let edited = |text: &str, old, new| replace(text.as_bytes(), old, new, false).unwrap();
        assert_eq!(edited("\u{feff}a\r\nb\r\nc", "a\nb", "x\ny"), "\u{feff}x\r\ny\r\nc");
        assert_eq!(edited("a\r\nb\r\n", "b", "x\ny"), "a\r\nx\r\ny\r\n");
        assert_eq!(edited("a\r\nb\r\n", "a\r\n", ""), "b\r\n");
        assert_eq!(edited("a\nb\nc\r\nd\n", "c\nd", "x\ny"), "a\nb\nx\r\ny\n");
    }

    #[test]
    fn an_edit_that_is_unclear_or_too_large_is_refused() {
        assert!(matches!(replace(b"aaa", "aa", "b", false), Err(FileProblem::ManyMatches)));
        assert!(matches!(replace(b"a", "", "b", true), Err(FileProblem::NoMatch)));
        assert!(matches!(replace(&[b'a'; 9000], "a", &"b".repeat(1000), true), Err(FileProblem::TooLarge)));
        assert_eq!(replace(b"a a", "a", "b", true).unwrap(), "b b");
    }
}
