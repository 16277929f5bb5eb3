//! The README's snippets, as they are written there.

use std::process::Command;

use rewake_scripted_model::ScriptedModel;

use super::*;

const README: &str = include_str!("../../README.md");
const READY: &str = "Rewake is ready at ";

fn snippets(language: &str) -> impl Iterator<Item = &'static str> {
    README
        .split("```")
        .skip(1)
        .step_by(2)
        .filter_map(move |block| block.strip_prefix(language)?.strip_prefix('\n'))
}

/// A shell that finds the binary under test as `rewake`.
fn shell(line: &str, folder: &Path) -> Command {
    let mut command = Command::new("sh");
    command.args(["-c", &format!("exec \"$0\" {line}")]).arg(rewake().get_program());
    command.env_clear().env("PATH", std::env::var_os("PATH").unwrap()).current_dir(folder);
    command
}

#[tokio::test]
async fn the_commands_with_a_real_model_work() {
    let model = ScriptedModel::start(|_| Completion::say("Paris")).await.unwrap();
    let folder = tempfile::tempdir().unwrap();
    let mut lines = snippets("sh").flat_map(str::lines).filter_map(|line| line.strip_prefix("rewake "));
    let dev = lines.next().unwrap().replace("http://127.0.0.1:8080/v1", &model.base_url());
    let dev = Process::spawn("dev", &mut shell(&format!("{dev} --listen 127.0.0.1:0"), folder.path()));
    let url = dev.logged(READY).await.replace(READY, "");

    let mut ran = 0;
    for line in lines {
        let output = Process::spawn("cli", shell(line, folder.path()).env("REWAKE_URL", &url)).output().await;
        assert!(output.status.success() && output.stdout.contains("Paris"), "{line}: {output:?}");
        ran += 1;
    }
    assert_eq!(ran, 2);
    dev.signal(Signal::SIGINT);
    assert!(dev.exit().await.success());
}

#[test]
fn the_python_snippet_is_the_one_that_the_clients_tests_run() {
    let snippet = snippets("python").next().unwrap();
    assert!(include_str!("../../clients/python/README.md").contains(snippet));
}
