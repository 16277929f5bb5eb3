//! The `rewake` command, as a user runs it.

mod agents;
mod budgets;
mod chat;
mod chat_workspace;
mod check;
mod console;
mod credentials;
mod demo;
mod dev;
mod editing;
mod erase;
mod example;
mod failures;
mod feed;
mod files;
mod managing;
mod operating;
mod prompt;
mod reading;
mod readme;
mod requests;
mod sandbox;
mod schedules;
mod scripting;
mod services;
mod shell;
mod subagents;
mod tenants;
mod terminal;
mod tokens;
mod tutorial;
mod webhooks;
mod worker;
mod workspace;

use std::{fs, path::Path};

use crate::harness::*;

const USAGE: i32 = 2;
const NO_ANSWER: i32 = 3;
const NEEDS_REPLY: i32 = 4;
const UNREACHABLE: i32 = 5;
/// The least that a configuration file holds.
const ONE_AGENT: &str = "[providers.local]\napi = 'openai-chat'\nbase_url = 'http://127.0.0.1:1/v1'\n\
                         [agents.default]\nmodel = 'local/m'\n";

/// An address that refuses connections, and that nothing else can take while the socket lives.
fn dead_address() -> (tokio::net::TcpSocket, String) {
    let socket = tokio::net::TcpSocket::new_v4().unwrap();
    socket.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    let address = socket.local_addr().unwrap().to_string();
    (socket, address)
}

async fn run(args: &[&str]) -> Output {
    Process::spawn("cli", rewake().args(args)).output().await
}

/// Runs a command line whose words have no spaces.
async fn cli(cluster: &Cluster, line: &str) -> Output {
    cluster.cli(&line.split(' ').collect::<Vec<_>>()).await
}

/// The status and the body of a page.
async fn get(url: &str, headers: &[(&str, &str)]) -> (u16, String) {
    rewake_api::install_tls_provider();
    let client = reqwest::Client::builder().no_proxy().tls_certs_only([]).build().unwrap();
    let request =
        headers.iter().fold(client.get(url), |request, (name, value)| request.header(*name, *value));
    let response = request.send().soon().await.unwrap();
    (response.status().as_u16(), response.text().await.unwrap())
}

/// Each line of stdout, with single spaces.
#[track_caller]
fn lines(output: &Output) -> Vec<String> {
    assert!(output.status.success(), "{}", output.stderr);
    output.stdout.lines().map(|line| line.split_whitespace().collect::<Vec<_>>().join(" ")).collect()
}

/// Makes a file and returns its path.
fn write(folder: &tempfile::TempDir, name: &str, content: impl AsRef<[u8]>) -> String {
    let path = folder.path().join(name);
    fs::write(&path, content).unwrap();
    path.to_str().unwrap().into()
}

fn json_lines(stdout: &str) -> Vec<serde_json::Value> {
    stdout.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

/// The first word of each line that is not indented.
fn labels(stdout: &str) -> Vec<&str> {
    stdout.lines().filter_map(|line| line.split(' ').next()).filter(|label| !label.is_empty()).collect()
}

#[track_caller]
fn assert_prints(output: &Output, stdout: &str) {
    assert!(output.status.success(), "{}", output.stderr);
    assert!(output.stdout == stdout, "stdout is {:.300?}", output.stdout);
}

#[track_caller]
fn assert_fails(output: &Output, explanation: &str) {
    assert_exits(output, 1, explanation);
}

#[track_caller]
fn assert_exits(output: &Output, code: i32, explanation: &str) {
    assert_eq!(output.status.code(), Some(code), "{}", output.stderr);
    assert!(output.stderr.contains(explanation), "{}", output.stderr);
}

/// The live processes whose command line or working folder is under `folder`. Postgres works in its data.
fn processes_in(folder: &Path) -> Vec<String> {
    let mentions_folder = |process: &Path| {
        let command = String::from_utf8_lossy(&fs::read(process.join("cmdline")).ok()?).into_owned();
        let works_there = fs::read_link(process.join("cwd")).is_ok_and(|cwd| cwd.starts_with(folder));
        (works_there || command.contains(folder.to_str()?)).then_some(command)
    };
    fs::read_dir("/proc")
        .into_iter()
        .flatten()
        .flatten()
        .filter_map(|entry| mentions_folder(&entry.path()))
        .collect()
}
