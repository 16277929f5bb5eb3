//! Skills in the Agent Skills format. They are read once, with the configuration, so a revision names what the model
//! gets and no call can reach the disk.

mod folder;
mod manifest;
#[cfg(test)]
mod tests;
mod upload;

use std::{collections::BTreeMap, fmt::Write, path::Path, sync::Arc};

use rewake_api::{SKILL_TOOL, v1};
use sha2::{Digest, Sha256};

use self::manifest::Manifest;
pub use self::upload::keep_text;
use crate::mistake::{Mistake, Place, Read, ensure, list};

const MANIFEST: &str = "SKILL.md";
const MANIFEST_BYTES: usize = 256 * 1024;
const FILE_BYTES: usize = 1024 * 1024;
const MAX_ENTRIES: usize = 10_000;
/// What one agent's skills may take of each process's memory.
const MAX_BYTES: usize = 64 * 1024 * 1024;
/// The most files that are named along with a skill's instructions.
const LISTED_FILES: usize = 100;

#[derive(Debug)]
pub struct Skill {
    pub description: String,
    /// What follows the front matter.
    body: String,
    /// By their path from the skill's folder, with "/" between its parts.
    files: BTreeMap<String, SkillFile>,
}

#[derive(Debug, PartialEq, Eq)]
enum SkillFile {
    Text(String),
    Binary,
    TooLarge,
}

/// An agent's skills, by name.
#[derive(Clone, Debug, Default)]
pub struct Skills(BTreeMap<String, Arc<Skill>>);

impl Skills {
    /// Each of `folders` holds skills, or is one. They are relative to `base`.
    pub(crate) fn read(base: &Path, folders: &[String]) -> Read<Self> {
        let (mut skills, mut origins, mut room) = (BTreeMap::new(), BTreeMap::new(), MAX_BYTES);
        for (index, folder) in folders.iter().enumerate() {
            for manifest in folder::manifests(&base.join(folder)).map_err(Mistake::new).at_item(index)? {
                let (name, skill) =
                    folder::read(&manifest, &mut room).map_err(Mistake::new).at_item(index)?;
                let earlier = origins.insert(name.clone(), manifest.clone()).unwrap_or_default();
                let clash =
                    format!("{}: {} has the name {name:?} too", manifest.display(), earlier.display());
                ensure(skills.insert(name, Arc::new(skill)).is_none(), clash).at_item(index)?;
            }
        }
        Ok(Self(skills))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn listed(&self) -> impl Iterator<Item = v1::Skill> {
        self.0
            .iter()
            .map(|(name, skill)| v1::Skill { name: name.clone(), description: skill.description.clone() })
    }

    /// What the system prompt says of them.
    pub(crate) fn catalogue(&self) -> String {
        let mut text = format!(
            "You have these skills. When a task matches one, load it with the tool `{SKILL_TOOL}` first, and follow it.\n"
        );
        for (name, skill) in &self.0 {
            // Writing to a string cannot fail.
            let _ = write!(text, "\n- {name}: {}", skill.description);
        }
        text
    }

    /// Differs when anything that the model can read differs.
    pub(crate) fn digest(&self) -> String {
        let mut hash = Sha256::new();
        for (name, skill) in &self.0 {
            let files =
                skill.files.iter().flat_map(|(path, file)| [path.as_str(), file.text().unwrap_or_default()]);
            for text in [name.as_str()].into_iter().chain(files) {
                hash.update((text.len() as u64).to_be_bytes());
                hash.update(text);
            }
        }
        format!("{:x}", hash.finalize())
    }

    /// A skill's instructions, with the names of the files beside them. The error is for models and people alike.
    pub fn load(&self, name: &str) -> Result<v1::LoadedSkill, String> {
        let skill = self.find(name)?;
        let mut text = format!("<skill name={name:?}>\n{}\n</skill>", skill.body);
        if skill.files.len() > 1 {
            let files = skill.file_names();
            text += &format!("\nRead its files with the tool `{SKILL_TOOL}`, by giving a path too: {files}");
        }
        Ok(v1::LoadedSkill { name: name.into(), text })
    }

    pub fn file(&self, name: &str, path: &str) -> Result<&str, String> {
        let skill = self.find(name)?;
        let parts: Vec<_> = path.split(['/', '\\']).filter(|part| *part != ".").collect();
        match skill.files.get(&parts.join("/")) {
            Some(SkillFile::Text(text)) => Ok(text),
            Some(SkillFile::Binary) => Err(format!("{path:?} is not text in UTF-8 or UTF-16")),
            Some(SkillFile::TooLarge) => Err(format!("{path:?} is larger than {} bytes", FILE_BYTES)),
            None => {
                Err(format!("the skill {name:?} has no file {path:?}; its files are {}", skill.file_names()))
            }
        }
    }

    fn find(&self, name: &str) -> Result<&Skill, String> {
        let unknown =
            || format!("there is no skill {name:?}; the agent's skills are [{}]", list(self.0.keys()));
        self.0.get(name).map(Arc::as_ref).ok_or_else(unknown)
    }
}

impl Skill {
    fn file_names(&self) -> String {
        let names = list(self.files.keys().take(LISTED_FILES));
        match self.files.len().saturating_sub(LISTED_FILES) {
            0 => names,
            more => format!("{names} and {more} more"),
        }
    }
}

impl SkillFile {
    fn of(bytes: &[u8]) -> Self {
        let (text, _, is_malformed) = encoding_rs::UTF_8.decode(bytes);
        if bytes.len() > FILE_BYTES {
            Self::TooLarge
        } else if is_malformed || text.contains('\0') {
            Self::Binary
        } else {
            Self::Text(text.replace("\r\n", "\n").replace('\r', "\n"))
        }
    }

    fn as_manifest(&self) -> Result<Manifest, String> {
        match self {
            Self::Text(text) if text.len() <= MANIFEST_BYTES => Manifest::parse(text),
            Self::Binary => Err("expected text; save the file as UTF-8".into()),
            _ => Err(format!("expected at most {MANIFEST_BYTES} bytes; move the detail to files beside it")),
        }
    }

    fn text(&self) -> Option<&str> {
        if let Self::Text(text) = self { Some(text) } else { None }
    }
}
