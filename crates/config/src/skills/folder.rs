//! Finds skills on disk, and reads the files of one.

use std::{
    collections::BTreeMap,
    fmt::Display,
    fs::{self, File},
    io::Read,
    path::{Path, PathBuf},
};

use walkdir::{DirEntry, WalkDir};

use super::{FILE_BYTES, MANIFEST, MAX_BYTES, MAX_ENTRIES, Skill, SkillFile, manifest::Manifest};

/// Collections sort their skills into folders by topic.
const MAX_DEPTH: usize = 3;
/// What package managers and archivers leave behind.
const LITTER: [&str; 3] = ["node_modules", "__pycache__", "__MACOSX"];

fn about<E: Display>(path: &Path) -> impl Fn(E) -> String {
    move |problem| format!("{}: {problem}", path.display())
}

/// A hidden file, such as `.env`, is not meant for the model.
fn is_wanted(entry: &DirEntry) -> bool {
    let name = entry.file_name().to_string_lossy();
    entry.depth() == 0 || !(name.starts_with('.') || LITTER.contains(&&*name))
}

fn entries(folder: &Path, depth: usize) -> Result<Vec<DirEntry>, String> {
    let walk = WalkDir::new(folder).max_depth(depth).sort_by_file_name().into_iter().filter_entry(is_wanted);
    let found: Vec<_> =
        walk.skip(1).take(MAX_ENTRIES + 1).collect::<Result<_, _>>().map_err(about(folder))?;
    if found.len() > MAX_ENTRIES {
        return Err(about(folder)(format!("expected at most {MAX_ENTRIES} files and folders")));
    }
    Ok(found)
}

/// The `SKILL.md` of each skill in `folder`, which may be one itself.
pub fn manifests(folder: &Path) -> Result<Vec<PathBuf>, String> {
    if !fs::metadata(folder).map_err(about(folder))?.is_dir() {
        return Err(about(folder)("expected a folder"));
    }
    let found = search(folder, MAX_DEPTH)?;
    if found.is_empty() {
        return Err(about(folder)(format!("expected a skill, as NAME/{MANIFEST}")));
    }
    Ok(found)
}

fn search(folder: &Path, depth: usize) -> Result<Vec<PathBuf>, String> {
    let mut found = Vec::from_iter(manifest_in(folder)?);
    if found.is_empty() && depth > 0 {
        for entry in entries(folder, 1)?.iter().filter(|entry| entry.path().is_dir()) {
            found.extend(search(entry.path(), depth - 1)?);
        }
    }
    Ok(found)
}

fn manifest_in(folder: &Path) -> Result<Option<PathBuf>, String> {
    let entries = entries(folder, 1)?;
    let named = |name: &str| entries.iter().find(|entry| entry.file_name().eq_ignore_ascii_case(name));
    // Editors add an extension without showing it.
    match (named(MANIFEST), named("SKILL.md.txt").or(named("SKILL.md.md"))) {
        (None, Some(misnamed)) => Err(about(misnamed.path())(format!("expected the name {MANIFEST}"))),
        (found, _) => Ok(found.map(|entry| entry.path().into())),
    }
}

/// Returns the skill with its name. Its text is taken from `room`.
pub fn read(manifest: &Path, room: &mut usize) -> Result<(String, Skill), String> {
    let folder = manifest.parent().unwrap_or(manifest);
    let inside = folder.canonicalize().map_err(about(folder))?;
    let mut files = BTreeMap::new();
    let mut found = Err("expected a file, or a link to one in the skill's folder".into());
    for entry in entries(folder, usize::MAX)? {
        let path = entry.path();
        let Some(target) = path.canonicalize().ok().filter(|it| it.starts_with(&inside) && it.is_file())
        else {
            continue;
        };
        let file = read_file(&target).map_err(about(path))?;
        let full = || about(path)(format!("an agent's skills may have {MAX_BYTES} bytes of text in all"));
        *room = room.checked_sub(file.text().map_or(0, str::len)).ok_or_else(full)?;
        if path == manifest {
            found = file.as_manifest();
        }
        let parts: Vec<_> =
            path.strip_prefix(folder).unwrap_or(path).iter().map(|it| it.to_string_lossy()).collect();
        files.insert(parts.join("/"), file);
    }
    let Manifest { name, description, body } = found.map_err(about(manifest))?;
    Ok((name, Skill { description, body, files }))
}

fn read_file(path: &Path) -> std::io::Result<SkillFile> {
    let mut bytes = Vec::new();
    File::open(path)?.take(FILE_BYTES as u64 + 1).read_to_end(&mut bytes)?;
    Ok(SkillFile::of(&bytes))
}
