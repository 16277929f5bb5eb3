//! Reads an agent's file. The service checks its keys, all but `skills`, whose folders are on this machine.

use std::{fs::File, io, path::Path};

use anyhow::{Context, Result, anyhow, ensure};
use rewake_api::v1::SkillFile;
use toml::{Table, Value};

use super::skills;
use crate::input::{edited_text, read_bounded};

const TEXT_BYTES: usize = 512 * 1024;
/// UTF-16 and CRLF may each double the text.
const FILE_BYTES: usize = 4 * TEXT_BYTES;

pub struct Definition {
    pub text: String,
    pub skill_files: Vec<SkillFile>,
}

impl Definition {
    /// The path `-` is stdin, whose skills are relative to the working folder.
    pub fn read(path: &Path) -> Result<Self> {
        let (origin, bytes) = if path == Path::new("-") {
            ("stdin".into(), read_bounded(io::stdin(), FILE_BYTES))
        } else {
            (path.display().to_string(), File::open(path).and_then(|file| read_bounded(file, FILE_BYTES)))
        };
        let bytes = bytes.with_context(|| format!("cannot read {origin}"))?;
        let too_large = format!("{origin} is larger than the limit of {TEXT_BYTES} bytes");
        ensure!(bytes.len() <= FILE_BYTES, too_large);
        let text = edited_text(&bytes).with_context(|| format!("{origin} is not text: save it as UTF-8"))?;
        ensure!(text.len() <= TEXT_BYTES, too_large);

        let mut table: Table = text.parse().map_err(|error: toml::de::Error| {
            let offset = error.span().map_or(0, |span| span.start);
            let line = 1 + text.bytes().take(offset).filter(|byte| *byte == b'\n').count();
            anyhow!("{origin}:{line}: invalid TOML: {}", error.message())
        })?;
        ensure!(
            !table.contains_key("agents"),
            "{origin}: expected one agent's keys, such as model, with no [agents.NAME] above them"
        );
        let folders: Option<Vec<String>> = (table.remove("skills").map(Value::try_into).transpose())
            .map_err(|_| anyhow!("{origin}: skills: expected a list of folders, such as [\"skills\"]"))?;
        let base = path.parent().unwrap_or(Path::new(""));
        let skill_files = skills::read(folders.iter().flatten().map(|folder| base.join(folder)))
            .with_context(|| format!("{origin}: skills"))?;
        Ok(Self { text, skill_files })
    }
}
