//! Gathers the files of skills for an upload. Nothing outside a skill's own folder leaves the machine.

use std::{
    collections::HashSet,
    fs::File,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, bail, ensure};
use rewake_api::v1::SkillFile;
use walkdir::{DirEntry, WalkDir};

use crate::{
    input::{edited_text, read_bounded},
    output::note,
    visible::shell_word,
};

const MANIFEST: &str = "SKILL.md";
const FILE_BYTES: usize = 1 << 20;
const TEXT_BYTES: usize = 4 << 20;
const MAX_FILES: usize = 10_000;
/// Collections sort their skills into folders by topic.
const MAX_DEPTH: usize = 3;
/// What package managers and archivers leave behind.
const LITTER: [&str; 3] = ["node_modules", "__pycache__", "__MACOSX"];
/// Stands for the content of a file of which the service keeps only the path.
const NOT_TEXT: &str = "\0";

/// Each of `folders` holds skills, or is one.
pub fn read(folders: impl Iterator<Item = PathBuf>) -> Result<Vec<SkillFile>> {
    let mut upload = Upload::default();
    for folder in folders {
        let is_folder = folder.metadata().with_context(|| folder.display().to_string())?.is_dir();
        ensure!(is_folder, "{}: expected a folder", folder.display());
        let skills = search(&folder, MAX_DEPTH)?;
        ensure!(!skills.is_empty(), "{}: expected a skill, as NAME/{MANIFEST}", folder.display());
        skills.iter().try_for_each(|skill| upload.add(skill))?;
    }
    Ok(upload.files)
}

/// The folders that have a `SKILL.md`.
fn search(folder: &Path, depth: usize) -> Result<Vec<PathBuf>> {
    let entries = entries(folder, 1)?;
    let named = |name: &str| entries.iter().find(|entry| entry.file_name().eq_ignore_ascii_case(name));
    if let Some(manifest) = named(MANIFEST) {
        let is_own = target_within(&folder.canonicalize()?, manifest).is_some();
        ensure!(
            is_own,
            "{}: expected a file, or a link to one in the skill's folder",
            manifest.path().display()
        );
        return Ok(vec![folder.into()]);
    }
    // Editors add an extension without showing it.
    if let Some(misnamed) = named("SKILL.md.txt").or(named("SKILL.md.md")) {
        bail!("{}: expected the name {MANIFEST}", misnamed.path().display());
    }
    let mut found = Vec::new();
    for entry in entries.iter().filter(|entry| depth > 0 && entry.path().is_dir()) {
        if entry.path_is_symlink() {
            leave_out(entry, "name a linked folder in `skills` to upload it");
        } else {
            found.extend(search(entry.path(), depth - 1)?);
        }
    }
    Ok(found)
}

#[derive(Default)]
struct Upload {
    files: Vec<SkillFile>,
    /// The first part of each skill's paths.
    prefixes: HashSet<String>,
    text_bytes: usize,
}

impl Upload {
    fn add(&mut self, skill: &Path) -> Result<()> {
        let inside = skill.canonicalize()?;
        let prefix = self.new_prefix(&inside);
        for entry in entries(skill, usize::MAX)?.iter().filter(|entry| !entry.file_type().is_dir()) {
            let Some(target) = target_within(&inside, entry) else {
                leave_out(entry, "it is no file in the skill's folder");
                continue;
            };
            let shown = entry.path().display();
            let bytes = File::open(target).and_then(|file| read_bounded(file, FILE_BYTES));
            let bytes = bytes.with_context(|| format!("cannot read {shown}"))?;
            let text = if bytes.len() > FILE_BYTES {
                note(format_args!("[the model cannot read {shown}: it is larger than {FILE_BYTES} bytes]"));
                None
            } else {
                edited_text(&bytes)
            };
            self.text_bytes += text.as_ref().map_or(0, String::len);
            ensure!(
                self.text_bytes <= TEXT_BYTES,
                "{shown}: expected at most {TEXT_BYTES} bytes of text in all"
            );
            ensure!(self.files.len() < MAX_FILES, "{shown}: expected at most {MAX_FILES} files in all");
            let parts = entry.path().strip_prefix(skill)?.iter().map(|part| part.to_string_lossy());
            let path = parts.fold(prefix.clone(), |path, part| format!("{path}/{part}"));
            self.files.push(SkillFile { path, data: text.unwrap_or_else(|| NOT_TEXT.into()).into() });
        }
        Ok(())
    }

    /// The folder's name, so that the service's messages lead to it. Two skills' folders may have the same.
    fn new_prefix(&mut self, folder: &Path) -> String {
        let name = folder.file_name().unwrap_or_default().to_string_lossy();
        let name = if name.is_empty() || is_unwanted(&name) { "skill" } else { &name };
        let (mut prefix, mut count) = (name.to_owned(), 1);
        while !self.prefixes.insert(prefix.clone()) {
            count += 1;
            prefix = format!("{name}-{count}");
        }
        prefix
    }
}

fn entries(folder: &Path, depth: usize) -> Result<Vec<DirEntry>> {
    let walk = WalkDir::new(folder).min_depth(1).max_depth(depth).sort_by_file_name().into_iter();
    let wanted = walk.filter_entry(|entry| !is_unwanted(&entry.file_name().to_string_lossy()));
    let found: Vec<DirEntry> = wanted.take(MAX_FILES + 1).collect::<Result<_, _>>()?;
    ensure!(found.len() <= MAX_FILES, "{}: expected at most {MAX_FILES} files and folders", folder.display());
    Ok(found)
}

/// A hidden file, such as `.env`, is not meant for the model.
fn is_unwanted(name: &str) -> bool {
    name.starts_with('.') || LITTER.contains(&name)
}

/// The plain file that the entry is or links to, if that is in the folder.
fn target_within(folder: &Path, entry: &DirEntry) -> Option<PathBuf> {
    entry.path().canonicalize().ok().filter(|target| target.starts_with(folder) && target.is_file())
}

fn leave_out(entry: &DirEntry, why: &str) {
    note(format_args!("[left out {}: {why}]", shell_word(&entry.path().to_string_lossy())));
}
