//! `rewake erase`.

use super::*;

#[tokio::test]
async fn an_erasure_needs_a_yes_and_is_waited_for() {
    let cluster = Cluster::builder().start().await;
    for flags in ["a --subject u1", "b --subject u2"] {
        assert_prints(&cli(&cluster, &format!("prompt --session {flags} hi")).await, "re: hi");
    }
    assert_exits(&cli(&cluster, "erase --subject u1").await, USAGE, "add --yes");
    assert_exits(&cli(&cluster, "erase --subject= --yes").await, USAGE, "--subject");
    assert_exits(&cli(&cluster, "erase --subject u1 --yes --status").await, USAGE, "cannot be used with");
    assert_prints(&cli(&cluster, "erase --subject u1 --status").await, "not-ordered\n");

    assert_prints(&cli(&cluster, "erase --subject u1 --yes").await, "done\n");

    let left = json_lines(&cli(&cluster, "sessions --json").await.stdout);
    assert_eq!(left.iter().map(|session| &session["id"]).collect::<Vec<_>>(), ["b"]);
    let status = json_lines(&cli(&cluster, "erase --subject u1 --status --json").await.stdout);
    assert_eq!(status, [json!({ "state": "ERASURE_STATE_DONE" })]);
}

#[tokio::test]
async fn with_no_recovery_an_erasure_stays_under_way_and_the_wait_says_why() {
    let cluster = Cluster::builder().runners(0).recoveries(0).start().await;
    lines(&cli(&cluster, "prompt --session a --subject u1 --detach hi").await);
    assert_prints(&cli(&cluster, "erase --subject u1 --yes --no-wait").await, "under-way\n");
    assert_prints(&cli(&cluster, "erase --subject u1 --status").await, "under-way\n");
    let waiting = cluster.spawn_cli(&["erase", "--subject", "u1", "--yes"]);
    waiting.logged("It needs Recovery").await;

    cluster.add("recovery").await;

    assert_prints(&waiting.output().await, "done\n");
}
