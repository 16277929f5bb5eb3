//! The workspace's file tools, and what the tests of workspaces share.

use std::{
    os::unix::fs::{PermissionsExt, symlink},
    path::PathBuf,
    process::Command,
};

use nix::{sys::stat::Mode, unistd::mkfifo};
use serde_json::Value;

use super::*;

pub const POOL: &str = "agents.default.pools = ['box']\nagents.default.permissions = { '*' = 'allow' }";

/// A model that makes the calls that the prompt lists as `[[TOOL, ARGUMENTS], ...]`, and then says "done".
pub fn obedient() -> Builder {
    Cluster::with_model(|request| {
        let calls = serde_json::from_str::<Vec<(String, Value)>>(request.last_user_text());
        match calls.ok().filter(|_| !request.follows_tool()) {
            Some(calls) => calls.into_iter().fold(Completion::new(), |all, (tool, it)| all.call(tool, it)),
            None => Completion::say("done"),
        }
    })
}

pub fn shell(command: &str) -> String {
    json!([["shell", { "command": command }]]).to_string()
}

/// A scratch folder with the workspace `work`, and beside it the file `secret`.
pub struct Site {
    pub cluster: Cluster,
    scratch: tempfile::TempDir,
}

impl Site {
    pub async fn new(cluster: Builder) -> Self {
        let site = Self { cluster: cluster.start().await, scratch: tempfile::tempdir().unwrap() };
        site.put("../secret", "hush");
        site
    }

    /// Relative to the workspace.
    pub fn path(&self, path: &str) -> PathBuf {
        let scratch = self.scratch.path().canonicalize().unwrap();
        fs::create_dir_all(scratch.join("work")).unwrap();
        path.strip_prefix("../").map_or(scratch.join("work").join(path), |beside| scratch.join(beside))
    }

    pub fn put(&self, path: &str, content: impl AsRef<[u8]>) {
        fs::create_dir_all(self.path(path).parent().unwrap()).unwrap();
        fs::write(self.path(path), content).unwrap();
    }

    pub fn text(&self, path: &str) -> String {
        fs::read_to_string(self.path(path)).unwrap()
    }

    pub async fn until_made(&self, path: &str) {
        eventually(&format!("{path} to be made"), async || self.path(path).exists()).await;
    }

    /// Until no process in the workspace has this in its command line.
    pub async fn until_gone(&self, word: &str) {
        let is_gone = async || !processes_in(&self.path("")).iter().any(|command| command.contains(word));
        eventually(&format!("{word} to end"), is_gone).await;
    }

    pub fn command(&self, args: &[&str], flags: &[&str]) -> Command {
        let mut command = self.cluster.command(args);
        command.arg("--workspace").arg(self.path("")).args(flags);
        command
    }

    pub fn worker_command(&self, flags: &[&str]) -> Command {
        self.command(&["worker", "--pool", "box"], flags)
    }

    pub async fn worker(&self, flags: &[&str]) -> Process {
        serving(&mut self.worker_command(flags)).await
    }

    /// Makes the calls in one step. An error is its message after a "!".
    pub async fn calls_in(&self, session: &str, calls: &str) -> Vec<String> {
        let session = self.cluster.session(session).await;
        let before = session.calls().await.len();
        session.ask(calls).await;
        results(&session).await.split_off(before)
    }

    pub async fn call(&self, tool: &str, arguments: Value) -> String {
        self.calls_in("s", &json!([[tool, arguments]]).to_string()).await.remove(0)
    }

    pub async fn run(&self, command: &str) -> String {
        self.call("shell", json!({ "command": command })).await
    }
}

pub async fn serving(command: &mut Command) -> Process {
    let worker = Process::spawn("worker", command);
    worker.logged("serving pool").await;
    worker
}

pub async fn results(session: &Session) -> Vec<String> {
    let results = session.calls().await.into_iter().filter_map(|call| call.result);
    results.map(|result| result.error.map_or(result.output, |error| format!("!{}", error.message))).collect()
}

#[track_caller]
pub fn assert_has(text: &str, part: &str) {
    assert!(text.contains(part), "{part:?} is not in {text:.2000?}");
}

async fn with_worker() -> (Site, Process) {
    let site = Site::new(obedient().config(POOL)).await;
    let worker = site.worker(&["--no-sandbox"]).await;
    (site, worker)
}

fn edit(path: &str, old: &str, new: &str) -> Value {
    json!({ "path": path, "old_text": old, "new_text": new })
}

#[tokio::test]
async fn files_are_written_read_and_edited() {
    let (site, _worker) = with_worker().await;
    assert_has(
        &site.call("write_file", json!({ "path": "a/b.txt", "content": "1\n2\n3\n" })).await,
        "6 bytes",
    );
    let part = site.call("read_file", json!({ "path": site.path("a/b.txt"), "offset": 2, "limit": 1 })).await;
    assert_eq!(part, "2\n[there is more: go on with offset 3]");
    let edits = ["1", "2", "3"].map(|digit| json!(["edit_file", edit("a/b.txt", digit, "x")]));
    site.calls_in("s", &json!(edits).to_string()).await;
    assert_eq!(site.text("a/b.txt"), "x\nx\nx\n");
    assert_has(&site.call("edit_file", edit("a/b.txt", "x", "y")).await, "more than once");
    assert_has(&site.call("edit_file", edit("a/b.txt", "z", "y")).await, "does not contain");
    assert_has(&site.call("read_file", json!({ "path": "none" })).await, "No such file");
    assert_has(&site.call("read_file", json!({ "file": "a" })).await, "file");
    assert_eq!(fs::read_dir(site.path("a")).unwrap().count(), 1);
}

#[tokio::test]
async fn an_edit_keeps_the_rest_of_a_file_as_it_is() {
    let (site, _worker) = with_worker().await;
    site.put("run.cmd", "\u{feff}one\r\ntwo\r\nthree");
    fs::set_permissions(site.path("run.cmd"), fs::Permissions::from_mode(0o750)).unwrap();
    symlink("run.cmd", site.path("link")).unwrap();
    assert_has(&site.call("edit_file", edit("link", "one\ntwo", "1\n2")).await, "Edited");
    assert_eq!(site.text("run.cmd"), "\u{feff}1\r\n2\r\nthree");
    assert_eq!(fs::metadata(site.path("run.cmd")).unwrap().permissions().mode() & 0o777, 0o750);
    assert!(site.path("link").is_symlink());

    site.put("latin", b"caf\xe9 noir");
    assert_has(&site.call("edit_file", edit("latin", "noir", "blanc")).await, "not UTF-8");
    assert_has(
        &site.call("read_file", json!({ "path": "latin" })).await,
        "caf\u{fffd} noir\n[the file is not UTF-8",
    );
    assert_eq!(fs::read(site.path("latin")).unwrap(), b"caf\xe9 noir");
}

#[tokio::test]
async fn file_tools_stay_in_the_folder_and_do_not_hang() {
    let (site, _worker) = with_worker().await;
    let secret = site.path("../secret");
    for (target, link) in [(&*secret, "absolute"), ("../secret".as_ref(), "relative"), ("..".as_ref(), "up")]
    {
        symlink::<&Path, _>(target, site.path(link)).unwrap();
    }
    symlink("../new", site.path("dangling")).unwrap();
    mkfifo(&site.path("fifo"), Mode::S_IRWXU).unwrap();
    let outside =
        ["../secret", secret.to_str().unwrap(), "absolute", "relative", "up/secret", "up/x/y", "dangling"];
    for path in outside.into_iter().chain(["fifo"]) {
        let calls = json!([
            ["read_file", { "path": path }],
            ["write_file", { "path": path, "content": "x" }],
            ["edit_file", edit(path, "hush", "x")],
        ]);
        for result in site.calls_in("s", &calls.to_string()).await {
            assert_has(&result, if path == "fifo" { "not a regular file" } else { "outside the workspace" });
        }
    }
    assert_has(&site.call("list_files", json!({ "path": "up" })).await, "outside the workspace");
    assert_eq!(site.call("search_files", json!({ "pattern": "hush" })).await, "[nothing was found]");
    assert_eq!(site.text("../secret"), "hush");
    assert_eq!(fs::read_dir(secret.parent().unwrap()).unwrap().count(), 2);
}

#[tokio::test]
async fn searches_skip_what_git_ignores_and_results_are_bounded() {
    let (site, _worker) = with_worker().await;
    for path in ["b.rs", "src/a.rs", "src/a.log", "src/notes.md", "target/c.rs", ".git/config"] {
        site.put(path, "hay\r\nneedle\r\n");
    }
    site.put(".gitignore", "/target\n*.log\n");
    site.put("image", "needle\0");
    let found = site.call("search_files", json!({ "pattern": "^ne+dle$" })).await;
    assert_eq!(found, "b.rs:2:needle\nsrc/a.rs:2:needle\nsrc/notes.md:2:needle\n");
    assert_eq!(site.call("list_files", json!({ "glob": "*.rs" })).await, "b.rs\nsrc/a.rs\n");
    assert_eq!(site.call("list_files", json!({ "path": "./src/" })).await, "src/a.rs\nsrc/notes.md\n");
    assert_has(&site.call("search_files", json!({ "pattern": "(" })).await, "unclosed group");
    assert_has(&site.call("read_file", json!({ "path": "image" })).await, "not text");

    site.put("many", "many lines\n".repeat(100_000));
    site.put("wide", "w".repeat(9 << 20));
    for (tool, arguments, end) in [
        ("search_files", json!({ "pattern": "many" }), "narrow it down]"),
        ("search_files", json!({ "pattern": "w", "path": "wide" }), "was not searched"),
        ("read_file", json!({ "path": "many" }), "go on with offset 2979]"),
        ("read_file", json!({ "path": "wide" }), "line 1 is cut here"),
    ] {
        let result = site.call(tool, arguments).await;
        assert!(
            result.len() < 33_000 && result.lines().last().unwrap().contains(end),
            "{tool}: {result:.200}"
        );
    }
}
