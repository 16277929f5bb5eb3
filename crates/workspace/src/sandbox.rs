//! What a command sees under bubblewrap: an empty system, to which only these things are added.

use std::{
    env,
    ffi::{OsStr, OsString},
    fs,
    path::{Path, PathBuf},
};

use nix::unistd::{AccessFlags, User, access, getuid};
use tokio::process::Command;

use crate::error::SetupError;

const SYSTEM: [&str; 7] = ["/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/libx32"];
/// What programs need of /etc. The rest of it may hold secrets.
const ETC: [&str; 24] = [
    "alternatives",
    "ca-certificates",
    "crypto-policies",
    "fonts",
    "group",
    "hosts",
    "ld.so.cache",
    "ld.so.conf",
    "ld.so.conf.d",
    "localtime",
    "mime.types",
    "nsswitch.conf",
    "os-release",
    "passwd",
    "pki/ca-trust",
    "pki/tls/cert.pem",
    "pki/tls/certs",
    "protocols",
    "resolv.conf",
    "services",
    "ssl/cert.pem",
    "ssl/certs",
    "ssl/openssl.cnf",
    "terminfo",
];
/// Each of the scratch folders, which are in memory.
const SCRATCH_BYTES: &str = "1073741824";

/// What commands get beyond the system's programs and the workspace.
#[derive(Clone, Debug, Default)]
pub struct Access {
    pub network: bool,
    /// Files and folders that they can read.
    pub readable: Vec<PathBuf>,
}

pub struct Sandbox {
    program: PathBuf,
    /// Those that do not depend on the session's folder.
    options: Vec<OsString>,
}

impl Sandbox {
    pub async fn prepare(root: &Path, access: &Access) -> Result<Self, SetupError> {
        let homes = homes();
        if homes.iter().any(|home| home.starts_with(root)) {
            return Err(SetupError::HoldsHome(root.into()));
        }
        let program = find_bubblewrap(root).ok_or(SetupError::NoBubblewrap)?;
        let help = Command::new(&program).arg("--help").env_clear().kill_on_drop(true).output().await;
        let help = help.map_err(|error| SetupError::BrokenBubblewrap(error.to_string()))?.stdout;
        let has = |option: &str| String::from_utf8_lossy(&help).contains(option);

        let mut sandbox = Self { program, options: Vec::new() };
        sandbox.add(["--unshare-all", "--unshare-user", "--cap-drop", "ALL"]);
        // In a session of its own, a command cannot type into the terminal.
        sandbox.add(["--die-with-parent", "--new-session"]);
        sandbox.add(access.network.then_some("--share-net"));
        sandbox.add(has("--disable-userns").then_some("--disable-userns"));
        sandbox.add_system();
        for scratch in ["/tmp", "/dev/shm"] {
            sandbox.add(has("--size").then_some(["--size", SCRATCH_BYTES]).into_iter().flatten());
            sandbox.add(["--tmpfs", scratch]);
        }
        let is_in_system = |path: &Path| SYSTEM.iter().any(|system| path.starts_with(system));
        for home in homes.iter().filter(|home| is_in_system(home)) {
            sandbox.add([Path::new("--tmpfs"), home]);
        }
        // Wherever the root would show, so would the folders of other sessions.
        let mut hidden: Vec<PathBuf> = is_in_system(root).then(|| root.into()).into_iter().collect();
        for path in &access.readable {
            let paths = path.canonicalize().and_then(|real| Ok((real, std::path::absolute(path)?)));
            let (real, path) = paths.map_err(|source| SetupError::Path { path: path.clone(), source })?;
            // Commands can turn such a path into a link to anything.
            let parent = path.parent().and_then(|parent| parent.canonicalize().ok());
            if real.starts_with(root) || (path.is_symlink() && parent.is_some_and(|it| it.starts_with(root)))
            {
                return Err(SetupError::ReadableInside(path));
            }
            sandbox.add([Path::new("--ro-bind"), &real, &path]);
            hidden.extend(root.strip_prefix(&real).map(|below| path.join(below)));
        }
        for path in &hidden {
            sandbox.add([Path::new("--tmpfs"), path]);
        }
        Ok(sandbox)
    }

    /// The caller adds the program and its arguments. Bubblewrap itself runs outside the sandbox, where a variable
    /// such as `LD_LIBRARY_PATH` could have it load what a command wrote. So it gets none.
    pub fn command(&self, folder: &Path, env: &[(&OsStr, &OsStr)]) -> Command {
        let mut command = Command::new(&self.program);
        command.env_clear().current_dir("/").args(&self.options);
        command.args(env.iter().flat_map(|(name, value)| ["--setenv".as_ref(), *name, *value]));
        command.arg("--bind").args([folder, folder]).arg("--chdir").arg(folder);
        command.args(["--remount-ro", "/dev", "--remount-ro", "/", "--"]);
        command
    }

    fn add_system(&mut self) {
        for path in SYSTEM.map(Path::new) {
            match path.read_link() {
                Ok(target) => self.add([Path::new("--symlink"), &target, path]),
                Err(_) => self.add([Path::new("--ro-bind-try"), path, path]),
            }
        }
        // Debian links each Java's own files there.
        let names = fs::read_dir("/etc").into_iter().flatten().flatten().map(|entry| entry.file_name());
        let javas = names.filter(|name| name.to_string_lossy().starts_with("java"));
        for path in javas.chain(ETC.map(OsString::from)).map(|name| Path::new("/etc").join(name)) {
            self.add([Path::new("--ro-bind-try"), &path, &path]);
        }
        // Root needs no capability to change the kernel's settings through /proc.
        self.add(["--proc", "/proc", "--remount-ro", "/proc", "--dev", "/dev"]);
    }

    fn add(&mut self, options: impl IntoIterator<Item = impl Into<OsString>>) {
        self.options.extend(options.into_iter().map(Into::into));
    }
}

fn homes() -> Vec<PathBuf> {
    let account = User::from_uid(getuid()).ok().flatten().map(|user| user.dir);
    env::home_dir().into_iter().chain(account).filter_map(|home| home.canonicalize().ok()).collect()
}

/// One in the workspace does not count, since commands can replace it.
fn find_bubblewrap(root: &Path) -> Option<PathBuf> {
    let folders: Vec<PathBuf> = env::split_paths(&env::var_os("PATH")?).collect();
    let folders = folders.iter().filter_map(|folder| folder.canonicalize().ok());
    let mut programs = folders.filter(|folder| !folder.starts_with(root)).map(|folder| folder.join("bwrap"));
    programs.find(|program| program.is_file() && access(program, AccessFlags::X_OK).is_ok())
}
