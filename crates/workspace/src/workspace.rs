//! Runs calls in a folder.

use std::{
    io::ErrorKind,
    num::NonZeroUsize,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use parking_lot::Mutex;
use tokio::task::spawn_blocking;

use crate::{
    call::Call,
    edit,
    error::{FileProblem, SetupError, ToolError},
    folder::Folder,
    read,
    sandbox::{Access, Sandbox},
    search,
    shell::Shell,
};

const TRIAL_TIME: Duration = Duration::from_secs(30);

pub struct Settings {
    pub folder: PathBuf,
    /// With none, commands can do all that this process can.
    pub sandbox: Option<Access>,
    /// Variables for commands, which get none of this process's.
    pub env: Vec<(String, String)>,
    pub command_timeout: Duration,
}

#[derive(Clone)]
pub struct Workspace {
    folder: Arc<Folder>,
    shell: Arc<Shell>,
    /// A step's calls run at once, and two edits of one file must both last.
    writing: Arc<Mutex<()>>,
}

/// What a call would do to a file.
pub struct Change {
    /// Relative to the workspace, with links resolved.
    pub path: String,
    /// `None` for a new file.
    pub before: Option<String>,
    pub after: String,
}

impl Workspace {
    /// Fails unless a trial command runs in the sandbox.
    pub async fn open(settings: Settings) -> Result<Self, SetupError> {
        let Settings { folder: path, sandbox, env, command_timeout: timeout } = settings;
        let folder = Folder::open(&path).map_err(|source| SetupError::Path { path, source })?;
        let sandbox = match sandbox {
            Some(access) => Some(Sandbox::prepare(&folder.path, &access).await?),
            None => None,
        };
        // Files that this process was started with would otherwise stay open in commands.
        close_fds::set_fds_cloexec_threadsafe(3, &[]);
        let shell = Shell { sandbox, env, timeout };
        if shell.sandbox.is_some() {
            match shell.run_within(TRIAL_TIME, &folder.path, "echo ready").await {
                Ok((status, output)) if status.success() && output.ends_with("ready\n") => {}
                Ok((_, output)) => return Err(SetupError::BrokenBubblewrap(output.trim().into())),
                Err(error) => return Err(SetupError::BrokenBubblewrap(error.to_string())),
            }
        }
        // Other processes of this user could otherwise read the environment and the memory through /proc.
        #[cfg(target_os = "linux")]
        nix::sys::prctl::set_dumpable(false).map_err(|error| SetupError::Exposed(error.into()))?;
        Ok(Self { folder: folder.into(), shell: shell.into(), writing: Arc::default() })
    }

    /// A workspace in a folder of this one, which only that session has.
    pub fn of_session(&self, session_id: &str) -> Result<Self, ToolError> {
        let folder = self.folder.of_session(session_id).map_err(|problem| problem.at("."))?;
        Ok(Self { folder: folder.into(), ..self.clone() })
    }

    /// Dropping the future ends a command. A file tool that has begun runs to its end.
    pub async fn run(&self, call: Call) -> Result<String, ToolError> {
        match call {
            Call::Shell { command } => self.shell.run(&self.folder.path, &command).await,
            Call::ReadFile { path, offset, limit } => {
                let first = offset.map_or(1, NonZeroUsize::get);
                let limit = limit.map_or(usize::MAX, NonZeroUsize::get);
                self.with_file(path, move |folder, path| read::lines(folder.open_file(path)?, first, limit))
                    .await
            }
            Call::WriteFile { path, content } => {
                let writing = self.writing.clone();
                self.with_file(path, move |folder, path| {
                    let _alone = writing.lock();
                    folder.write(path, content.as_bytes())?;
                    Ok(format!("Wrote {} bytes to {}.", content.len(), path.display()))
                })
                .await
            }
            Call::EditFile { path, old_text, new_text, replace_all } => {
                let (writing, all) = (self.writing.clone(), replace_all.unwrap_or_default());
                self.with_file(path, move |folder, path| {
                    let _alone = writing.lock();
                    folder.write(
                        path,
                        edit::replace(&folder.read(path)?, &old_text, &new_text, all)?.as_bytes(),
                    )?;
                    Ok(format!("Edited {}.", path.display()))
                })
                .await
            }
            Call::ListFiles { path, glob } => {
                let (path, glob) = (path.unwrap_or_default(), glob.unwrap_or_default());
                self.with_folder(move |folder| search::list(folder, &path, &glob)).await
            }
            Call::SearchFiles { pattern, path, glob } => {
                let (path, glob) = (path.unwrap_or_default(), glob.unwrap_or_default());
                self.with_folder(move |folder| search::search(folder, &pattern, &path, &glob)).await
            }
        }
    }

    /// `None` if the call writes no file, or if the file as it is now cannot be compared.
    pub fn preview(&self, call: &Call) -> Option<Change> {
        let (Call::WriteFile { path, .. } | Call::EditFile { path, .. }) = call else { return None };
        let path = self.folder.target(self.folder.relative(path)).ok()?;
        let before = match self.folder.read(&path) {
            Err(FileProblem::Io(error)) if error.kind() == ErrorKind::NotFound => None,
            before => Some(String::from_utf8(before.ok()?).ok()?),
        };
        let after = match call {
            Call::EditFile { old_text, new_text, replace_all, .. } => {
                let all = replace_all.unwrap_or_default();
                edit::replace(before.as_ref()?.as_bytes(), old_text, new_text, all).ok()?
            }
            Call::WriteFile { content, .. } => content.clone(),
            _ => return None,
        };
        Some(Change { path: path.to_string_lossy().into(), before, after })
    }

    async fn with_file(
        &self,
        path: String,
        work: impl FnOnce(&Folder, &Path) -> Result<String, FileProblem> + Send + 'static,
    ) -> Result<String, ToolError> {
        self.with_folder(move |folder| work(folder, folder.relative(&path)).map_err(|it| it.at(&path))).await
    }

    async fn with_folder(
        &self,
        work: impl FnOnce(&Folder) -> Result<String, ToolError> + Send + 'static,
    ) -> Result<String, ToolError> {
        let folder = self.folder.clone();
        spawn_blocking(move || work(&folder)).await.unwrap_or(Err(ToolError::Panicked))
    }
}
