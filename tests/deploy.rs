//! The configuration in `deploy/`. `deploy/check` checks the manifests themselves.

use crate::harness::*;

const CONFIG: &str = include_str!("../deploy/rewake.toml");

#[tokio::test]
async fn every_service_starts_with_the_deployed_configuration() {
    let db = Database::new().await;
    for role in ["admission", "runner", "recovery"] {
        let mut command = rewake();
        command.args([role, "--database-url", &db.url, "--listen", "127.0.0.1:0", "--config"]);
        command
            .arg(concat!(env!("CARGO_MANIFEST_DIR"), "/deploy/rewake.toml"))
            .env("MODEL_API_KEY", "unused");
        Process::spawn(role, &mut command).logged("listening on").await;
    }
}

#[tokio::test]
async fn the_console_starts_with_its_deployed_flags_and_nothing_else() {
    let (_, compose) = include_str!("../deploy/compose.yaml").split_once("- console\n").unwrap();
    for file in [include_str!("../deploy/kubernetes/console.yaml"), compose] {
        let flags = file.lines().filter_map(|line| line.trim().strip_prefix("- --"));
        let flags =
            Vec::from_iter(flags.map(|flag| format!("--{}", flag.replace("0.0.0.0:7403", "127.0.0.1:0"))));
        assert_eq!(flags.len(), 3, "{flags:?}");
        Process::spawn("console", rewake().arg("console").args(flags)).logged("listening on").await;
    }
}

#[test]
fn runners_are_given_longer_to_stop_than_their_steps_are_to_settle() {
    let seconds = |text: &str| text.trim().trim_end_matches('s').parse::<u64>().unwrap();
    let config: toml::Table = CONFIG.parse().unwrap();
    let shutdown_grace = seconds(config["runner"]["shutdown_grace"].as_str().unwrap());
    for (file, key) in [
        (include_str!("../deploy/kubernetes/runner.yaml"), "terminationGracePeriodSeconds:"),
        (include_str!("../deploy/compose.yaml"), "stop_grace_period:"),
    ] {
        let given = file.lines().find_map(|line| line.trim().strip_prefix(key)).unwrap();
        assert!(seconds(given) >= shutdown_grace + 30, "{key}{given}");
    }
}
