//! PgBouncer in transaction mode, in front of one database.

use std::{ffi::OsStr, io::Write, net::TcpListener, process::Command};

use nix::unistd::Uid;
use tempfile::{NamedTempFile, TempDir};

use super::{Process, cleanup::scratch_dir};

const PORT_ATTEMPTS: usize = 10;

pub struct Pooler {
    pub url: String,
    _process: Process,
    _files: [NamedTempFile; 2],
    _folder: TempDir,
}

impl Pooler {
    /// The variable that names PgBouncer 1.21 or later.
    pub const PROGRAM: &str = "REWAKE_TEST_PGBOUNCER";
    /// The settings that the operations page asks for.
    pub const SUPPORTED: &str = "max_prepared_statements = 200\nserver_login_retry = 1";

    pub async fn start(program: &OsStr, direct_url: &str, settings: &str) -> Self {
        let (credentials, place) = direct_url.strip_prefix("postgres://").unwrap().split_once('@').unwrap();
        let (user, password) = credentials.split_once(':').unwrap();
        let (server_port, name) = place.strip_prefix("127.0.0.1:").unwrap().split_once('/').unwrap();
        let folder = scratch_dir();
        let private_file = |text: String| {
            let mut file = NamedTempFile::new_in(&folder).unwrap();
            file.write_all(text.as_bytes()).unwrap();
            file
        };
        let users = private_file(format!("\"{user}\" \"{password}\"\n"));
        // Another process may take the port first.
        for _ in 0..PORT_ATTEMPTS {
            let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
            let config = private_file(format!(
                "[databases]\n{name} = host=127.0.0.1 port={server_port}\n\
                 [pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\n\
                 auth_type = plain\nauth_file = {}\npool_mode = transaction\ndefault_pool_size = 30\n\
                 max_client_conn = 500\nlog_connections = 0\nlog_disconnections = 0\n{settings}\n",
                users.path().display()
            ));
            let mut command = Command::new(program);
            if Uid::effective().is_root() {
                command.args(["-u", "nobody"]);
            }
            let process = Process::spawn("pgbouncer", command.arg(config.path()));
            if process.try_logged("process up").await.is_some() {
                let url = format!("postgres://{credentials}@127.0.0.1:{port}/{name}");
                return Self { url, _process: process, _files: [users, config], _folder: folder };
            }
        }
        panic!("PgBouncer did not start")
    }
}
