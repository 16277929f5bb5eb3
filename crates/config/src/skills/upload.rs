//! Skills that a tenant has uploaded, as files with relative paths.

use std::{collections::BTreeMap, sync::Arc};

use rewake_api::v1;

use super::{MANIFEST, MAX_ENTRIES, Skill, SkillFile, Skills, manifest::Manifest};

const MAX_BYTES: usize = 4 * 1024 * 1024;
const PATH_BYTES: usize = 256;

/// Drops the content that no model could be given. The file is then known as one that is not text.
pub fn keep_text(files: &mut [v1::SkillFile]) {
    for file in files.iter_mut().filter(|file| SkillFile::of(&file.data).text().is_none()) {
        file.data = vec![0];
    }
}

impl Skills {
    pub(crate) fn uploaded(files: &[v1::SkillFile]) -> Result<Self, String> {
        if files.len() > MAX_ENTRIES || files.iter().map(|file| file.data.len()).sum::<usize>() > MAX_BYTES {
            return Err(format!(
                "expected at most {MAX_ENTRIES} files, with {MAX_BYTES} bytes of text in all"
            ));
        }
        let mut left = BTreeMap::new();
        for v1::SkillFile { path, data } in files {
            let is_plain = |part: &str| !matches!(part, "" | "." | "..") && !part.contains(char::is_control);
            if path.len() > PATH_BYTES
                || !path.split('/').all(is_plain)
                || left.insert(path.as_str(), data).is_some()
            {
                return Err(format!(
                    "{path:.300?}: expected each path once, relative and of at most {PATH_BYTES} bytes"
                ));
            }
        }
        let mut manifests: Vec<_> =
            left.keys().filter_map(|path| Some((folder_of_manifest(path)?, *path))).collect();
        // An outer skill takes the files of one inside it.
        manifests.sort_unstable();
        let mut skills = BTreeMap::new();
        for (folder, path) in manifests {
            let Some(manifest) = left.get(path) else { continue };
            let Manifest { name, description, body } =
                SkillFile::of(manifest).as_manifest().map_err(|why| format!("{path}: {why}"))?;
            let own: Vec<&str> =
                left.range(folder..).map(|(path, _)| *path).take_while(|it| it.starts_with(folder)).collect();
            let files = own
                .into_iter()
                .filter_map(|path| Some((path[folder.len()..].into(), SkillFile::of(left.remove(path)?))));
            if skills
                .insert(name.clone(), Arc::new(Skill { description, body, files: files.collect() }))
                .is_some()
            {
                return Err(format!("{path}: another skill has the name {name:?} too"));
            }
        }
        if skills.is_empty() && !files.is_empty() {
            return Err(format!("expected a skill, as NAME/{MANIFEST}"));
        }
        Ok(Self(skills))
    }
}

/// With its closing "/".
fn folder_of_manifest(path: &str) -> Option<&str> {
    let (folder, name) = path.split_at(path.rfind('/').map_or(0, |slash| slash + 1));
    name.eq_ignore_ascii_case(MANIFEST).then_some(folder)
}
