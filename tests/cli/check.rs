use rewake_scripted_model::{ScriptedModel, ToolServer};

use super::*;
use crate::tools::mock::Mock;

async fn check(config: &str, flags: &[&str]) -> Output {
    let folder = tempfile::tempdir().unwrap();
    run(&[&["check", "--config", &write(&folder, "rewake.toml", config)], flags].concat()).await
}

#[tokio::test]
async fn check_needs_no_database_and_names_the_line_of_a_mistake() {
    let output = check(ONE_AGENT, &[]).await;
    assert!(output.status.success(), "{}", output.stderr);
    assert_eq!(labels(&output.stdout), ["ok"]);

    assert_fails(&check(&format!("{ONE_AGENT}tools = ['absent']"), &[]).await, "rewake.toml:6: ");
}

#[tokio::test]
async fn a_configuration_with_no_agent_is_a_mistake() {
    let (folder, (_socket, address)) = (tempfile::tempdir().unwrap(), dead_address());
    let (config, database) = (write(&folder, "rewake.toml", ""), format!("postgres://me@{address}/db"));
    for command in ["check", "migrate", "admission", "runner", "recovery", "dev"] {
        let mut rewake = rewake();
        rewake.args([command, "--config", &config]).env("DATABASE_URL", &database);
        assert_fails(&Process::spawn("cli", &mut rewake).output().await, "expected at least one agent");
    }
}

#[tokio::test]
async fn check_tries_each_model_and_server_only_when_asked_and_runs_no_tool() {
    let model = ScriptedModel::start(|_| Completion::say("O").wait(&Gate::new())).await.unwrap();
    let (tools, mcp) = (ToolServer::start().await.unwrap(), Mock::start(&["a", "b"]).await);
    tools.serve("effect", |_| ToolResponse::ok("paid"));
    let config = format!(
        "providers.local = {{ api = 'openai-chat', base_url = '{0}' }}
         providers.spare = {{ api = 'openai-chat', base_url = '{0}' }}
         agents.other = {{ model = 'local/m', fallback_models = ['local/n'], tools = ['effect'] }}
         agents.default.model = 'local/m'
         tools.effect.url = '{1}'
         {2}",
        model.base_url(),
        tools.url("effect"),
        mcp.config(""),
    );
    assert!(check(&config, &[]).await.status.success());
    assert_eq!((model.requests().count(), mcp.received("tools/list").len()), (0, 0));

    let output = check(&config, &["--connect"]).await;

    assert!(output.status.success(), "{}", output.stdout);
    assert_eq!(labels(&output.stdout), ["ok", "ok", "ok", "skipped", "ok", "ok"]);
    assert!(output.stdout.contains("mcp m: tools listed: 2"));
    assert_eq!(model.requests().count(), 2);
    assert!(model.violations().is_empty());
    assert_eq!((tools.calls().count(), mcp.received("tools/call").len()), (0, 0));
}

#[tokio::test]
async fn check_reports_every_failure_and_no_secret() {
    let (_socket, address) = dead_address();
    let config = format!(
        "providers.down = {{ api = 'openai-chat', base_url = 'http://{address}/v1?key=made-up-secret' }}
         providers.keyless = {{ api = 'anthropic', base_url = 'http://{address}', api_key_env = 'REWAKE_UNSET' }}
         agents.default = {{ model = 'down/m', fallback_models = ['keyless/m'] }}
         tools.effect.url = 'http://{address}/?key=made-up-secret'
         mcp.remote.url = 'http://{address}/?key=made-up-secret'
         mcp.local.command = '/absent/program'
         webhooks.app = {{ url = 'http://{address}/', secret_env = 'REWAKE_NO_SECRET' }}
         tls = {{ cert_file = '/absent/cert.pem', key_file = '/absent/key.pem' }}"
    );

    let output = check(&config, &["--connect"]).await;

    assert_eq!(output.status.code(), Some(1));
    assert!(output.stderr.contains("7 of the checks failed"), "{}", output.stderr);
    for cause in [
        "tls.cert_file",
        "base_url",
        "REWAKE_UNSET",
        "tool effect: cannot connect",
        "mcp remote",
        "REWAKE_NO_SECRET",
    ] {
        assert!(output.stdout.contains(cause), "{cause}");
    }
    assert!(!output.stdout.contains("made-up-secret"));
}
