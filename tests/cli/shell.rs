use std::process::Command;

use super::*;

#[tokio::test]
async fn the_version_is_the_packages() {
    assert_prints(&run(&["--version"]).await, concat!("rewake ", env!("CARGO_PKG_VERSION"), "\n"));
}

#[tokio::test]
async fn completions_complete_a_command_in_bash_and_exist_for_other_shells() {
    let script = r#"eval "$("$0" completions bash)"
        COMP_WORDS=(rewake appr) COMP_CWORD=1; _rewake rewake appr rewake; echo "${COMPREPLY[@]}""#;
    let mut bash = Command::new("bash");
    bash.args(["-c", script]).arg(rewake().get_program());
    assert_prints(&Process::spawn("bash", &mut bash).output().await, "approve\n");
    for shell in ["zsh", "fish", "elvish", "powershell"] {
        assert!(run(&["completions", shell]).await.stdout.contains("feedback"), "{shell}");
    }
    assert_eq!(run(&["completions", "other"]).await.status.code(), Some(2));
}

#[tokio::test]
async fn completions_offer_the_values_of_a_status_state_and_kind() {
    let script = r#"eval "$("$0" completions bash)"
        COMP_WORDS=(rewake "$1" "$2" "") COMP_CWORD=3; _rewake rewake "" "$2"; echo "${COMPREPLY[@]}""#;
    for (command, flag, values) in [
        ("sessions", "--status", "idle due running quarantined parked unreadable\n"),
        ("requests", "--state", "open approved declined answered timed-out cancelled lapsed\n"),
        ("requests", "--kind", "approval question client-tool pool-tool\n"),
    ] {
        let mut bash = Command::new("bash");
        bash.args(["-c", script]).arg(rewake().get_program()).args([command, flag]);
        assert_prints(&Process::spawn("bash", &mut bash).output().await, values);
    }
}
