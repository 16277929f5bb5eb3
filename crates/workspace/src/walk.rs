//! Visits the files under a path in the order of their names. It follows no link, and skips what Git ignores.

use std::{
    ffi::OsString,
    ops::ControlFlow,
    path::{Path, PathBuf},
    time::{Duration, Instant},
};

use cap_std::fs::FileType;
use ignore::gitignore::{Gitignore, GitignoreBuilder};

use crate::{error::FileProblem, folder::Folder};

const ENTRIES: usize = 200_000;
const DEPTH: usize = 64;
const TIME: Duration = Duration::from_secs(20);
const RULES_PER_FILE: usize = 2000;

pub struct Walk<'a> {
    folder: &'a Folder,
    /// Those of the folders on the way to the present one, outermost first.
    rules: Vec<Gitignore>,
    entries_left: usize,
    deadline: Instant,
}

impl<'a> Walk<'a> {
    /// Breaks if `visit` did, or if a bound was reached.
    pub fn run(
        folder: &'a Folder,
        start: &Path,
        visit: &mut dyn FnMut(&Path) -> ControlFlow<()>,
    ) -> Result<ControlFlow<()>, FileProblem> {
        let start: PathBuf = folder.dir.canonicalize(start)?.iter().filter(|name| *name != ".").collect();
        if !folder.dir.metadata(Path::new(".").join(&start))?.is_dir() {
            return Ok(visit(&start));
        }
        let mut rules: Vec<_> = start.ancestors().skip(1).map(|above| rules_of(folder, above)).collect();
        rules.reverse();
        let mut walk = Self { folder, rules, entries_left: ENTRIES, deadline: Instant::now() + TIME };
        Ok(walk.descend(&start, visit))
    }

    fn descend(&mut self, path: &Path, visit: &mut dyn FnMut(&Path) -> ControlFlow<()>) -> ControlFlow<()> {
        self.rules.push(rules_of(self.folder, path));
        for (name, kind) in self.entries(path) {
            let path = path.join(&name);
            if Instant::now() > self.deadline {
                return ControlFlow::Break(());
            } else if name == ".git" || self.ignores(&path, kind) {
                continue;
            } else if !kind.is_dir() {
                visit(&path)?;
            } else if self.rules.len() < DEPTH {
                self.descend(&path, visit)?;
            }
        }
        self.rules.pop();
        if self.entries_left == 0 { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
    }

    /// A folder that cannot be read has none.
    fn entries(&mut self, path: &Path) -> Vec<(OsString, FileType)> {
        let listed = self.folder.dir.read_dir(Path::new(".").join(path)).into_iter().flatten();
        let named = listed.take(self.entries_left).flatten();
        let mut entries: Vec<_> =
            named.filter_map(|it| Some((it.file_name(), it.file_type().ok()?))).collect();
        self.entries_left -= entries.len();
        entries.sort_by(|one, other| one.0.cmp(&other.0));
        entries
    }

    fn ignores(&self, path: &Path, kind: FileType) -> bool {
        let path = Path::new("/").join(path);
        let mut verdicts = self.rules.iter().rev().map(|rules| rules.matched(&path, kind.is_dir()));
        verdicts.find(|verdict| !verdict.is_none()).is_some_and(|verdict| verdict.is_ignore())
    }
}

/// The library would read the file by its path, and follow a link out of the folder.
fn rules_of(folder: &Folder, path: &Path) -> Gitignore {
    let bytes = folder.read(&path.join(".gitignore")).unwrap_or_default();
    let mut rules = GitignoreBuilder::new(Path::new("/").join(path));
    for line in String::from_utf8_lossy(&bytes).trim_start_matches('\u{feff}').lines().take(RULES_PER_FILE) {
        // Git skips a malformed rule too.
        let _ = rules.add_line(None, line);
    }
    rules.build().unwrap_or_else(|_| Gitignore::empty())
}
