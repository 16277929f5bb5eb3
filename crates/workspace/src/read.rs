//! A part of a text file, however large the file is.

use std::io::{BufRead, BufReader, Read};

use crate::{RESULT_BYTES, error::FileProblem};

/// How far into a file a line is looked for.
const SCAN_BYTES: u64 = 1 << 30;

/// Lines are counted from 1.
pub fn lines(file: impl Read, first: usize, limit: usize) -> Result<String, FileProblem> {
    let mut file = BufReader::new(file.take(SCAN_BYTES));
    for passed in 0..first - 1 {
        if file.skip_until(b'\n')? == 0 {
            return Err(if file.get_ref().limit() == 0 {
                FileProblem::TooLarge
            } else {
                FileProblem::TooShort(passed)
            });
        }
    }
    let mut bytes = Vec::new();
    file.take(RESULT_BYTES as u64 + 1).read_to_end(&mut bytes)?;
    if bytes.contains(&0) {
        return Err(FileProblem::Binary);
    }
    let (mut end, mut next) = (0, first);
    for line in bytes.split_inclusive(|byte| *byte == b'\n').take(limit) {
        if end + line.len() > RESULT_BYTES {
            break;
        }
        (end, next) = (end + line.len(), next + 1);
    }
    if end == 0 && !bytes.is_empty() {
        let start = String::from_utf8_lossy(&bytes[..RESULT_BYTES]);
        return Ok(format!("{start}\n[line {first} is cut here; the next has offset {}]", first + 1));
    }
    let part = bytes[..end].strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes[..end]);
    let mut text = String::from_utf8_lossy(part).into_owned();
    if text.as_bytes() != part {
        text += "\n[the file is not UTF-8: \u{fffd} stands for other bytes]\n";
    }
    if end < bytes.len() {
        text += &format!("[there is more: go on with offset {next}]");
    }
    Ok(text)
}
