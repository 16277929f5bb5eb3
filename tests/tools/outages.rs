//! An MCP server's trouble is its own calls' alone, and no call is sent twice for it.

use super::{mock::*, support::*};
use crate::harness::*;

#[tokio::test]
async fn a_server_that_is_down_keeps_its_tools_and_is_used_again_when_it_returns() {
    let mock = Mock::start(&["t"]).await;
    let cluster =
        obedient().fixed_tool("other", ToolResponse::ok("ok")).config(&mock.config("")).start().await;
    let session = cluster.session("s").await;
    assert_eq!(output(&session, "m__t", json!({})).await, "t");

    mock.set().health = Health::Down;
    assert_eq!(failed(&call(&session, "m__t", json!({})).await), (ErrorReason::ToolFailed, false));
    assert_eq!(output(&session, "other", json!({})).await, "ok");
    assert_eq!(offered(&cluster, &session).await, ["other", "m__t"]);

    mock.set().health = Health::Up;
    assert_eq!(output(&session, "m__t", json!({})).await, "t");
    mock.set().generation += 1;
    mock.set().tools.push(tool("u"));
    assert_eq!(output(&session, "m__t", json!({})).await, "t");
    assert_eq!(offered(&cluster, &session).await, ["other", "m__t", "m__u"]);
    assert_eq!(mock.received("tools/call").len(), 3);
}

#[tokio::test]
async fn the_first_step_waits_for_a_server_that_starts_later_than_the_runner() {
    let mock = Mock::start(&["t"]).await;
    mock.set().health = Health::Down;
    let cluster = obedient().config(&mock.config("startup_wait = '1h'")).start().await;
    cluster.runner(0).logged("cannot connect to an MCP server").await;
    let session = cluster.session("s").await;
    session.prompt("call m__t {}").await;
    let attempts = mock.received("initialize").len();
    mock.nth("initialize", attempts + 2).await;

    mock.set().health = Health::Up;

    assert_eq!(session.wait().await.outcome(), Outcome::Answered);
    assert_eq!(mock.received("tools/call").len(), 1);
}

#[tokio::test]
async fn servers_that_hang_list_without_end_or_cannot_start_stall_no_step() {
    let (hung, endless) = (Mock::start(&["t"]).await, Mock::start(&["t"]).await);
    (hung.set().health, endless.set().health) = (Health::Hung, Health::EndlessList);
    let cluster = obedient()
        .fixed_tool("other", ToolResponse::ok("ok"))
        .config(&hung.config("timeout = '1h'\nstartup_wait = '100ms'"))
        .config(&endless.config("startup_wait = '100ms'").replace("mcp.m", "mcp.endless"))
        .config("mcp.absent = { command = './no-such-program', startup_wait = '100ms' }")
        .config("agents.default.mcp = ['m', 'endless', 'absent']")
        .start()
        .await;

    assert_eq!(output(&cluster.session("s").await, "other", json!({})).await, "ok");

    assert_eq!(last_request(&cluster).tool_names(), ["other"]);
    cluster.runner(0).logged("exceeds 100 pages").await;
    cluster.runner(0).logged("cannot start ./no-such-program").await;
}

#[tokio::test]
async fn a_call_that_may_have_arrived_is_not_sent_again() {
    let mock = Mock::start(&["vanish", "break", "cut", "t"]).await;
    let cluster = obedient().config(&mock.config("")).start().await;
    let session = cluster.session("s").await;

    for name in ["m__vanish", "m__break", "m__cut"] {
        assert_eq!(failed(&call(&session, name, json!({})).await), (ErrorReason::ToolFailed, true));
    }

    assert_eq!(output(&session, "m__t", json!({})).await, "t");
    assert_eq!(mock.received("tools/call").len(), 4);
}

#[tokio::test]
async fn a_call_that_times_out_is_cancelled() {
    let mock = Mock::start(&["hang"]).await;
    let cluster = obedient().config(&mock.config("timeout = '8s'")).start().await;
    let session = cluster.session("s").await;

    assert_eq!(failed(&call(&session, "m__hang", json!({})).await), (ErrorReason::ToolTimeout, true));
    assert_eq!(mock.cancelled_call().await, mock.nth("tools/call", 0).await["id"]);

    mock.set().health = Health::Hung;
    assert_eq!(failed(&call(&session, "m__hang", json!({})).await), (ErrorReason::ToolTimeout, false));
    assert_eq!(mock.received("tools/call").len(), 1);
}

#[tokio::test]
async fn an_interrupt_cancels_the_call() {
    let mock = Mock::start(&["hang", "t"]).await;
    let cluster = obedient().config(&mock.config("timeout = '1h'")).start().await;
    let session = cluster.session("s").await;
    session.prompt("call m__hang {}").await;
    let sent = mock.nth("tools/call", 0).await;
    assert_eq!(output(&cluster.session("beside").await, "m__t", json!({})).await, "t");

    session.interrupt().await;

    assert_eq!(mock.cancelled_call().await, sent["id"]);
}

#[tokio::test]
async fn only_a_tool_that_the_operator_calls_idempotent_is_sent_again_after_a_crash() {
    let mock = Mock::start(&["hang", "t"]).await;
    let cluster = obedient().config(&mock.config("idempotent = ['hang']")).manual_recovery().start().await;
    let session = cluster.session("s").await;
    assert!(!call(&session, "m__t", json!({})).await.idempotent);
    session.prompt("call m__hang {}").await;
    let first = mock.nth("tools/call", 1).await;

    cluster.restart(&cluster.runner(0)).await;
    cluster.db.expire_leases().await;
    cluster.recover().await;

    let id = json!(session.calls().await[1].id);
    for sent in [first, mock.nth("tools/call", 2).await] {
        assert_eq!(sent["params"]["_meta"]["rewake/call-id"], id);
    }
}

#[tokio::test]
async fn a_call_that_cannot_be_sent_again_after_a_crash_has_an_unknown_outcome() {
    let mock = Mock::start(&["hang"]).await;
    let cluster = obedient().config(&mock.config("idempotent = ['hang']")).manual_recovery().start().await;
    let session = cluster.session("s").await;
    session.prompt("call m__hang {}").await;
    mock.nth("tools/call", 0).await;

    cluster.restart(&cluster.runner(0)).await;
    assert_eq!(offered(&cluster, &cluster.session("beside").await).await, ["m__hang"]);
    mock.set().health = Health::Down;
    cluster.db.expire_leases().await;
    cluster.recover().await;

    eventually("the call to end", async || session.calls().await[0].result.is_some()).await;
    let again = session.calls().await.remove(0);
    assert_eq!(failed(&again), (ErrorReason::ToolFailed, true));
    assert!(!again.error().message.contains("not sent"), "{again:?}");
    let first = call(&cluster.session("other").await, "m__hang", json!({})).await;
    assert_eq!(failed(&first), (ErrorReason::ToolFailed, false));
    assert!(first.idempotent && first.error().message.ends_with("The call was not sent."), "{first:?}");
}

#[tokio::test]
async fn a_program_that_ignores_its_input_and_sigterm_still_dies_with_the_runner() {
    let script = "trap '' TERM; sleep 100 & echo child=$!. >&2; wait";
    let server =
        format!("mcp.m = {{ command = 'sh', args = ['-c', {script:?}] }}\nagents.default.mcp = ['m']");
    let cluster = obedient().config(&server).start().await;
    let line = cluster.runner(0).logged("child=").await;
    let child = line.split_once("child=").unwrap().1.split_once('.').unwrap().0;
    assert!(is_alive(child).await);

    cluster.runner(0).kill().await;

    eventually("the server's child to end", async || !is_alive(child).await).await;
}

async fn is_alive(pid: &str) -> bool {
    let state =
        tokio::process::Command::new("ps").args(["-o", "stat=", "-p", pid]).output().await.unwrap().stdout;
    state.trim_ascii().first().is_some_and(|state| *state != b'Z')
}
