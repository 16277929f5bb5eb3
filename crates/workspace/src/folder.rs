//! The files of one folder. Every path is resolved beneath its open handle, so no link leads out, whenever it is made.

use std::{
    io::{self, ErrorKind, Read, Write},
    os::unix::fs::fchown,
    path::{Path, PathBuf},
};

use cap_std::{
    ambient_authority,
    fs::{Dir, File, Metadata, MetadataExt, OpenOptions, OpenOptionsExt},
};
use nix::libc::{O_NOCTTY, O_NONBLOCK};
use sha2::{Digest, Sha256};

use crate::{FILE_BYTES, error::FileProblem};

pub struct Folder {
    /// Absolute, with no link in it.
    pub path: PathBuf,
    pub dir: Dir,
}

impl Folder {
    pub fn open(path: &Path) -> io::Result<Self> {
        let path = path.canonicalize()?;
        Ok(Self { dir: Dir::open_ambient_dir(&path, ambient_authority())?, path })
    }

    /// Creates it if need be.
    pub fn of_session(&self, session_id: &str) -> Result<Self, FileProblem> {
        let name = folder_name(session_id);
        match self.dir.create_dir(&name) {
            Err(error) if error.kind() != ErrorKind::AlreadyExists => return Err(error.into()),
            _ if !self.dir.symlink_metadata(&name)?.is_dir() => return Err(FileProblem::NotAFolder),
            _ => {}
        }
        Ok(Self { dir: self.dir.open_dir(&name)?, path: self.path.join(name) })
    }

    /// Commands print absolute paths, and models repeat them.
    pub fn relative<'a>(&self, path: &'a str) -> &'a Path {
        let path = Path::new(path).strip_prefix(&self.path).unwrap_or(Path::new(path));
        if path.as_os_str().is_empty() { Path::new(".") } else { path }
    }

    pub fn open_file(&self, path: &Path) -> Result<File, FileProblem> {
        // Opening a FIFO would otherwise wait for a writer.
        let file =
            self.dir.open_with(path, OpenOptions::new().read(true).custom_flags(O_NONBLOCK | O_NOCTTY))?;
        if file.metadata()?.is_file() { Ok(file) } else { Err(FileProblem::NotAFile) }
    }

    pub fn read(&self, path: &Path) -> Result<Vec<u8>, FileProblem> {
        let mut bytes = Vec::new();
        self.open_file(path)?.take(FILE_BYTES as u64 + 1).read_to_end(&mut bytes)?;
        if bytes.len() > FILE_BYTES { Err(FileProblem::TooLarge) } else { Ok(bytes) }
    }

    /// The file that a write to `path` changes, which differs if there is a link on the way.
    pub fn target(&self, path: &Path) -> Result<PathBuf, FileProblem> {
        match self.dir.canonicalize(path) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(path.into()),
            target => Ok(target?),
        }
    }

    /// Puts a whole new file in place, so a crash or a full disk leaves the old one.
    pub fn write(&self, path: &Path, content: &[u8]) -> Result<(), FileProblem> {
        let path = self.target(path)?;
        let (Some(parent), Some(name)) = (path.parent(), path.file_name()) else {
            return Err(FileProblem::NotAFile);
        };
        self.dir.create_dir_all(parent)?;
        let parent = self.dir.open_dir(Path::new(".").join(parent))?;
        let old = match parent.symlink_metadata(name) {
            Ok(old) if !old.is_file() => return Err(FileProblem::NotAFile),
            Ok(old) if old.permissions().readonly() => return Err(FileProblem::ReadOnly),
            old => old.ok(),
        };
        let draft = format!(".rewake-{:016x}", rand::random::<u64>());
        let file = parent.open_with(&draft, OpenOptions::new().write(true).create_new(true))?;
        let placed = fill(file, old, content).and_then(|()| parent.rename(&draft, &parent, name));
        Ok(placed.inspect_err(|_| drop(parent.remove_file(&draft)))?)
    }
}

fn fill(mut file: File, old: Option<Metadata>, content: &[u8]) -> io::Result<()> {
    if let Some(old) = old {
        // Only root can give a file away.
        let _ = fchown(&file, Some(old.uid()), Some(old.gid()));
        file.set_permissions(old.permissions())?;
    }
    file.write_all(content)?;
    file.sync_data()
}

/// No two ids have the same, even where the file system ignores case.
fn folder_name(session_id: &str) -> String {
    let is_plain = |character: char| matches!(character, 'a'..='z' | '0'..='9' | '_' | '-');
    if !session_id.is_empty() && session_id.chars().all(is_plain) {
        return session_id.into();
    }
    Sha256::digest(session_id).iter().fold("sha256.".into(), |name, byte| format!("{name}{byte:02x}"))
}

#[cfg(test)]
mod tests {
    use std::{
        fs,
        os::unix::fs::symlink,
        sync::atomic::{AtomicBool, Ordering},
        thread,
    };

    use super::*;

    #[test]
    fn a_link_that_is_swapped_in_meanwhile_leads_nowhere() {
        let scratch = tempfile::tempdir().unwrap();
        let at = |path: &str| scratch.path().join(path);
        fs::create_dir_all(at("inside/real")).unwrap();
        fs::create_dir(at("outside")).unwrap();
        fs::write(at("inside/real/file"), "inside").unwrap();
        fs::write(at("outside/file"), "outside").unwrap();
        let (folder, is_done) = (Folder::open(&at("inside")).unwrap(), AtomicBool::new(false));
        let swap = |target: &str| {
            symlink(target, at("inside/next")).unwrap();
            fs::rename(at("inside/next"), at("inside/door")).unwrap();
        };
        swap("real");
        let mut seen = Vec::new();
        thread::scope(|scope| {
            scope.spawn(|| {
                while !is_done.load(Ordering::Relaxed) {
                    ["../outside", "real"].into_iter().for_each(swap);
                }
            });
            for _ in 0..500 {
                seen.extend(folder.read(Path::new("door/file")));
                let _ = folder.write(Path::new("door/file"), b"inside");
            }
            is_done.store(true, Ordering::Relaxed);
        });
        assert!(seen.iter().all(|content| content == b"inside"));
        assert_eq!(fs::read_to_string(at("outside/file")).unwrap(), "outside");
        assert_eq!(fs::read_dir(at("outside")).unwrap().count(), 1);
    }
}
