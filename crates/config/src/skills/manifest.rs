//! A `SKILL.md`: YAML between two lines of `---`, then the instructions.

use rewake_api::limits::NAME_BYTES;
use serde::Deserialize;

/// The format allows 1,024 characters, and published skills have more.
const DESCRIPTION_BYTES: usize = 8192;
const FENCE: &str = "---";

pub struct Manifest {
    pub name: String,
    pub description: String,
    pub body: String,
}

/// Other keys are for other programs.
#[derive(Default, Deserialize)]
struct FrontMatter {
    name: Option<String>,
    description: Option<String>,
}

impl Manifest {
    pub fn parse(text: &str) -> Result<Self, String> {
        let lines: Vec<&str> = text.lines().collect();
        let is_fence = |index: &usize| lines[*index].trim_end() == FENCE;
        let start = lines.iter().position(|line| !line.trim().is_empty()).filter(is_fence);
        let start = start
            .ok_or("expected front matter first: a line of ---, a name, a description, and --- again")?;
        let end =
            (start + 1..lines.len()).find(is_fence).ok_or("expected a line of --- after the front matter")?;
        // With the lines before it, an error has the file's own line number.
        let yaml = "\n".repeat(start + 1) + &lines[start + 1..end].join("\n");
        let front: Option<FrontMatter> = serde_saphyr::from_str(&yaml).map_err(|error| {
            format!("invalid YAML (a value with \": \" in it needs quotes): {}", error.without_snippet())
        })?;
        let FrontMatter { name, description } = front.unwrap_or_default();
        Ok(Self {
            name: one_line("name", name, NAME_BYTES)?,
            description: one_line("description", description, DESCRIPTION_BYTES)?,
            body: lines[end + 1..].join("\n").trim_matches('\n').into(),
        })
    }
}

fn one_line(key: &str, value: Option<String>, max_bytes: usize) -> Result<String, String> {
    let line = value.unwrap_or_default().split_whitespace().collect::<Vec<_>>().join(" ");
    match line.len() {
        0 => Err(format!("expected a {key} in the front matter")),
        bytes if bytes > max_bytes => {
            Err(format!("expected a {key} of at most {max_bytes} bytes, found {bytes}"))
        }
        _ => Ok(line),
    }
}
