//! A `SKILL.md`: YAML between two lines of `---`, then the instructions.

use std::collections::BTreeMap;

use rewake_api::limits::NAME_BYTES;

/// The format allows 1,024 characters, and published skills have more.
const DESCRIPTION_BYTES: usize = 8192;
const FENCE: &str = "---";

pub struct Manifest {
    pub name: String,
    pub description: String,
    pub body: String,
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
        let [name, description] = ["name", "description"].map(|key| Entry::find(&lines[..end], key));
        let name = name.map(|entry| entry.as_yaml()).transpose()?;
        let description = description.map(|entry| entry.as_prose()).transpose()?;
        Ok(Self {
            name: one_line("name", name, NAME_BYTES)?,
            description: one_line("description", description, DESCRIPTION_BYTES)?,
            body: lines[end + 1..].join("\n").trim_matches('\n').into(),
        })
    }
}

/// One key of the front matter. Published skills are often not valid YAML as a whole, so each is read by itself.
struct Entry {
    key: &'static str,
    /// Counted from 0.
    line: usize,
    /// What follows the colon, with the indented lines after it.
    value: String,
}

impl Entry {
    fn find(lines: &[&str], key: &'static str) -> Option<Self> {
        let value_in = |line: &str| Some(line.strip_prefix(key)?.trim_start().strip_prefix(':')?.to_owned());
        let (line, first) =
            lines.iter().enumerate().find_map(|(index, line)| Some((index, value_in(line)?)))?;
        let rest =
            lines[line + 1..].iter().take_while(|line| line.is_empty() || line.starts_with([' ', '\t']));
        Some(Self { key, line, value: rest.fold(first, |value, line| value + "\n" + line) })
    }

    fn as_yaml(&self) -> Result<String, String> {
        // With the lines before it, an error has the file's own line number.
        let yaml = format!("{}{}: {}", "\n".repeat(self.line), self.key, self.value);
        let entry: BTreeMap<String, Option<String>> = serde_saphyr::from_str(&yaml).map_err(|error| {
            format!("the {} is not valid YAML text: {}", self.key, error.without_snippet())
        })?;
        Ok(entry.into_values().flatten().collect())
    }

    /// Text without quotes is taken as it stands. YAML would refuse a ": " in it, and end it at a " #".
    fn as_prose(&self) -> Result<String, String> {
        let is_marked_up = self.value.trim_start().starts_with(['"', '\'', '|', '>', '[', '{', '#']);
        if is_marked_up { self.as_yaml() } else { Ok(self.value.clone()) }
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
