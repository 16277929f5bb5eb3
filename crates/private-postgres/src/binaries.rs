//! Finds installed Postgres programs, or downloads them.

use std::{
    cmp::Reverse,
    env, fs,
    path::{Path, PathBuf},
    process::Command,
};

use postgresql_embedded::{PostgreSQL, Settings, VersionReq};

use crate::{Error, folder::Account};

const OLDEST_MAJOR: u32 = 14;
const DOWNLOAD_MAJOR: u32 = 17;
/// Root's home is closed to the account that runs the server.
const ROOT_DOWNLOAD_DIR: &str = "/var/cache/rewake/postgresql";
/// Folders whose entries with the given prefix are installations, each with a `bin`.
const INSTALL_ROOTS: [(&str, &str); 8] = [
    ("/usr/lib/postgresql", ""),
    ("/usr", "pgsql"),
    ("/usr/lib", "postgresql"),
    ("/usr/lib64", "postgresql"),
    ("/usr/local", "pgsql"),
    ("/usr/local/opt", "postgresql"),
    ("/opt/homebrew/opt", "postgresql"),
    ("/Applications/Postgres.app/Contents/Versions", ""),
];

/// The folder with `postgres` and `initdb`: the first on PATH, else the newest that is installed.
/// Existing data needs the `major` version that wrote it.
pub async fn locate(major: Option<u32>, account: Account) -> Result<PathBuf, Error> {
    let usable = |dir: PathBuf| {
        let found = major_version(&dir, account)?;
        major.map_or(found >= OLDEST_MAJOR, |major| major == found).then_some((found, dir))
    };
    let installed = env::split_paths(&env::var_os("PATH").unwrap_or_default())
        .filter(|dir| dir.is_absolute())
        .find_map(usable)
        .or_else(|| usual_folders().filter_map(usable).min_by_key(|(found, _)| Reverse(*found)));
    if let Some((_, dir)) = installed {
        return Ok(dir);
    }
    download(major.unwrap_or(DOWNLOAD_MAJOR), account).await.map_err(|cause| Error::NoBinaries {
        wanted: match major {
            Some(major) => format!("Postgres {major}, which wrote this data folder,"),
            None => format!("Postgres {OLDEST_MAJOR} or newer"),
        },
        cause: cause.to_string(),
    })
}

fn usual_folders() -> impl Iterator<Item = PathBuf> {
    INSTALL_ROOTS.into_iter().flat_map(|(root, prefix)| {
        let entries = fs::read_dir(root).into_iter().flatten().flatten();
        entries
            .filter(move |entry| entry.file_name().to_string_lossy().starts_with(prefix))
            .map(|entry| entry.path().join("bin"))
    })
}

/// Asks as the server's account, which also rules out programs that it cannot reach.
fn major_version(dir: &Path, account: Account) -> Option<u32> {
    if !dir.join("initdb").is_file() {
        return None;
    }
    let mut command = Command::new(dir.join("postgres"));
    account.apply(&mut command);
    let output = String::from_utf8(command.arg("--version").current_dir("/").output().ok()?.stdout).ok()?;
    output.split(|c: char| !c.is_ascii_digit()).find(|digits| !digits.is_empty())?.parse().ok()
}

async fn download(major: u32, account: Account) -> Result<PathBuf, Box<dyn std::error::Error + Send + Sync>> {
    tracing::info!("no installed Postgres fits: using a download of Postgres {major}");
    // This fails only if a provider is installed already.
    #[expect(deprecated, reason = "ring lacks post-quantum key exchange, but builds with only a C compiler")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    let mut settings = Settings::new();
    settings.version = VersionReq::parse(&format!("={major}"))?;
    if account != Account::Caller {
        settings.installation_dir = ROOT_DOWNLOAD_DIR.into();
    }
    // Only the programs are wanted. The library's scratch folder is made to look initialised, so that it
    // runs no initdb, and it removes that folder on drop.
    fs::write(settings.data_dir.join("postgresql.conf"), "")?;
    if let Some(unused) = settings.password_file.parent() {
        let _ = fs::remove_dir(unused);
    }
    let mut installer = PostgreSQL::new(settings);
    installer.setup().await?;
    Ok(installer.settings().binary_dir())
}
