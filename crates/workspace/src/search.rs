//! Lists files and finds lines in them.

use std::{fmt::Display, ops::ControlFlow, path::Path};

use ignore::overrides::OverrideBuilder;
use regex::bytes::Regex;

use crate::{
    FILE_BYTES, RESULT_BYTES,
    error::{FileProblem, ToolError},
    folder::Folder,
    walk::Walk,
};

const LINE_BYTES: usize = 300;

pub fn list(folder: &Folder, path: &str, glob: &str) -> Result<String, ToolError> {
    collect(folder, path, glob, |file, found| add(found, file.display()))
}

pub fn search(folder: &Folder, pattern: &str, path: &str, glob: &str) -> Result<String, ToolError> {
    let pattern = Regex::new(pattern).map_err(|error| ToolError::Arguments(error.to_string()))?;
    collect(folder, path, glob, |file, found| {
        let name = file.display();
        let content = match folder.read(file) {
            Ok(content) if !content.contains(&0) => content,
            Err(FileProblem::TooLarge) => {
                return add(found, format_args!("[{name} was not searched: it has over {FILE_BYTES} bytes]"));
            }
            _ => return ControlFlow::Continue(()),
        };
        let content = content.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&content);
        for (line, number) in content.split_inclusive(|byte| *byte == b'\n').zip(1..) {
            let line = line.strip_suffix(b"\r\n").or(line.strip_suffix(b"\n")).unwrap_or(line);
            if let Some(hit) = pattern.find(line) {
                add(found, format_args!("{name}:{number}:{}", excerpt(line, hit.start())))?;
            }
        }
        ControlFlow::Continue(())
    })
}

fn collect(
    folder: &Folder,
    path: &str,
    glob: &str,
    mut visit: impl FnMut(&Path, &mut String) -> ControlFlow<()>,
) -> Result<String, ToolError> {
    let wanted = OverrideBuilder::new(".").add(glob).and_then(|globs| globs.build());
    let wanted = wanted.map_err(|error| ToolError::Arguments(error.to_string()))?;
    let mut found = String::new();
    let end = Walk::run(folder, folder.relative(path), &mut |file| {
        if wanted.matched(file, false).is_ignore() {
            ControlFlow::Continue(())
        } else {
            visit(file, &mut found)
        }
    });
    Ok(match end.map_err(|problem| problem.at(path))? {
        ControlFlow::Break(()) => found + "[stopped before the end: narrow it down]",
        ControlFlow::Continue(()) if found.is_empty() => "[nothing was found]".into(),
        ControlFlow::Continue(()) => found,
    })
}

fn add(found: &mut String, line: impl Display) -> ControlFlow<()> {
    let line = format!("{line}\n");
    if found.len() + line.len() > RESULT_BYTES {
        return ControlFlow::Break(());
    }
    found.push_str(&line);
    ControlFlow::Continue(())
}

/// Of a long line, the part around the match.
fn excerpt(line: &[u8], hit: usize) -> String {
    let start = hit.saturating_sub(LINE_BYTES / 3).min(line.len().saturating_sub(LINE_BYTES));
    let end = line.len().min(start + LINE_BYTES);
    let dots = |is_cut: bool| if is_cut { "..." } else { "" };
    format!("{}{}{}", dots(start > 0), String::from_utf8_lossy(&line[start..end]), dots(end < line.len()))
}
