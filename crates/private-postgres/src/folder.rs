//! The data folder: its layout, its lock and the account that owns it.
//!
//! ```text
//! postgres.log
//! postgres/           private to the server's account, and locked while in use
//!     password
//!     verifier        the password as initdb is given it
//!     cluster/
//! ```

use std::{
    fs::{self, DirBuilder, File, TryLockError},
    io::{self, ErrorKind, Read, Seek, SeekFrom, Write},
    os::unix::{
        fs::{DirBuilderExt, MetadataExt, OpenOptionsExt, fchown},
        process::CommandExt,
    },
    path::{Path, PathBuf},
    process::Command,
    time::{Duration, Instant},
};

use nix::unistd::{User, geteuid};

use crate::{Error, POLL_INTERVAL, scram};

pub const CLUSTER: &str = "cluster";
pub const DRAFT: &str = "cluster.new";
pub const VERIFIER: &str = "verifier";
const PASSWORD: &str = "password";
/// A server whose owner was just killed needs a moment to shut down.
const LOCK_TIMEOUT: Duration = Duration::from_secs(5);
const LOG_TAIL_BYTES: u64 = 1500;

/// Who runs the Postgres programs, which refuse to run as root.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Account {
    Caller,
    Unprivileged { uid: u32, gid: u32 },
}

impl Account {
    fn for_folder(folder: &fs::Metadata) -> Result<Self, Error> {
        if !geteuid().is_root() {
            return Ok(Self::Caller);
        }
        if folder.uid() != 0 {
            return Ok(Self::Unprivileged { uid: folder.uid(), gid: folder.gid() });
        }
        let user = ["postgres", "nobody"].iter().find_map(|name| User::from_name(name).ok().flatten());
        let user = user.ok_or(Error::NoAccount)?;
        Ok(Self::Unprivileged { uid: user.uid.as_raw(), gid: user.gid.as_raw() })
    }

    pub fn apply(self, command: &mut Command) {
        if let Self::Unprivileged { uid, gid } = self {
            command.uid(uid).gid(gid);
        }
    }

    fn give(self, file: &File) -> io::Result<()> {
        match self {
            Self::Caller => Ok(()),
            Self::Unprivileged { uid, gid } => fchown(file, Some(uid), Some(gid)),
        }
    }
}

pub struct Folder {
    data_dir: PathBuf,
    private: PathBuf,
    /// The private folder. The server inherits it, so the lock lasts until its last process has exited.
    handle: File,
    account: Account,
}

fn at(path: &Path) -> impl Fn(io::Error) -> Error {
    move |cause| Error::File { path: path.into(), cause }
}

fn unless_missing<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        other => other.map(Some),
    }
}

impl Folder {
    pub async fn open(data_dir: &Path) -> Result<Self, Error> {
        let data_dir = std::path::absolute(data_dir).map_err(at(data_dir))?;
        if !data_dir.exists() {
            fs::create_dir_all(&data_dir).map_err(at(&data_dir))?;
            fs::write(data_dir.join(".gitignore"), "*\n").map_err(at(&data_dir))?;
        }
        let private = data_dir.join("postgres");
        DirBuilder::new().recursive(true).mode(0o700).create(&private).map_err(at(&private))?;
        let handle = File::open(&private).map_err(at(&private))?;
        let account = Account::for_folder(&handle.metadata().map_err(at(&private))?)?;
        let folder = Self { data_dir, private, handle, account };
        folder.lock().await?;
        account.give(&folder.handle).map_err(at(&folder.private))?;
        // Each run starts a new log, so that it does not grow for ever.
        unless_missing(fs::remove_file(folder.log_path())).map_err(at(&folder.log_path()))?;
        Ok(folder)
    }

    pub async fn lock(&self) -> Result<(), Error> {
        let deadline = Instant::now() + LOCK_TIMEOUT;
        loop {
            match self.handle.try_lock() {
                Ok(()) => return Ok(()),
                Err(TryLockError::Error(cause)) => return Err(at(&self.private)(cause)),
                Err(TryLockError::WouldBlock) if Instant::now() > deadline => {
                    return Err(Error::InUse(self.data_dir.clone()));
                }
                Err(TryLockError::WouldBlock) => tokio::time::sleep(POLL_INTERVAL).await,
            }
        }
    }

    pub fn unlock(&self) -> Result<(), Error> {
        self.handle.unlock().map_err(at(&self.private))
    }

    pub fn account(&self) -> Account {
        self.account
    }

    /// The locked folder, for a Postgres program to inherit.
    pub fn share(&self) -> Result<File, Error> {
        self.handle.try_clone().map_err(at(&self.private))
    }

    /// An unprivileged server may be unable to pass a parent such as /root, so on Linux it goes through the
    /// descriptor that it inherits, and no permission has to change.
    pub fn path_for_server(&self, name: &str) -> PathBuf {
        if self.account != Account::Caller && cfg!(target_os = "linux") {
            Path::new("/proc/self/fd/9").join(name)
        } else {
            self.private.join(name)
        }
    }

    /// The major version that wrote the data, if there is any yet.
    pub fn major_version(&self) -> Result<Option<u32>, Error> {
        let path = self.private.join(CLUSTER).join("PG_VERSION");
        let text = unless_missing(fs::read_to_string(&path)).map_err(at(&path))?;
        text.map(|text| text.trim().parse().map_err(io::Error::other)).transpose().map_err(at(&path))
    }

    pub fn password(&self) -> Result<String, Error> {
        let path = self.private.join(PASSWORD);
        Ok(fs::read_to_string(&path).map_err(at(&path))?.trim().into())
    }

    /// Clears what an interrupted first start left, and writes a new password.
    pub fn prepare_draft(&self) -> Result<(), Error> {
        let draft = self.private.join(DRAFT);
        unless_missing(fs::remove_dir_all(&draft)).map_err(at(&draft))?;
        let password = format!("{:032x}", rand::random::<u128>());
        self.write_secret(PASSWORD, &password)?;
        self.write_secret(VERIFIER, &scram::verifier(&password))
    }

    fn write_secret(&self, name: &str, secret: &str) -> Result<(), Error> {
        let path = self.private.join(name);
        let write = || {
            unless_missing(fs::remove_file(&path))?;
            let mut file = File::options().write(true).create_new(true).mode(0o600).open(&path)?;
            writeln!(file, "{secret}")?;
            self.account.give(&file)?;
            file.sync_all()
        };
        write().map_err(at(&path))
    }

    pub fn adopt_draft(&self) -> Result<(), Error> {
        let cluster = self.private.join(CLUSTER);
        fs::rename(self.private.join(DRAFT), &cluster)
            .and_then(|()| self.handle.sync_all())
            .map_err(at(&cluster))
    }

    /// Reads the server's own report, as `pg_ctl` does: its process id comes first and its status eighth.
    pub fn is_served_by(&self, pid: u32) -> bool {
        let report =
            fs::read_to_string(self.private.join(CLUSTER).join("postmaster.pid")).unwrap_or_default();
        let line = |index| report.lines().nth(index).map(str::trim);
        line(0) == Some(&pid.to_string()) && line(7) == Some("ready")
    }

    fn log_path(&self) -> PathBuf {
        self.data_dir.join("postgres.log")
    }

    pub fn log(&self) -> Result<File, Error> {
        let path = self.log_path();
        File::options().append(true).create(true).mode(0o600).open(&path).map_err(at(&path))
    }

    /// An error that quotes the end of the log.
    pub fn failure(&self, what: &'static str) -> Error {
        let log = self.log_path();
        let tail = read_tail(&log).unwrap_or_else(|error| format!("(unreadable: {error})"));
        Error::Failed { what, log, tail }
    }
}

fn read_tail(path: &Path) -> io::Result<String> {
    let mut file = File::open(path)?;
    file.seek(SeekFrom::Start(file.metadata()?.len().saturating_sub(LOG_TAIL_BYTES)))?;
    let mut bytes = Vec::new();
    file.take(LOG_TAIL_BYTES).read_to_end(&mut bytes)?;
    Ok(String::from_utf8_lossy(&bytes).trim_end().into())
}
