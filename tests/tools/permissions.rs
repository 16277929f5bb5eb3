//! An agent's rules override its tools' own permissions.

use super::{mock::Mock, support::*};
use crate::harness::*;

const RULES: &str = "
    tools.order_find.permission = 'deny'
    [agents.default.permissions]
    '*' = 'deny'
    'order_*' = 'allow'
    'order_de*' = 'deny'
    'm__read*' = 'allow'
    'm__*_key' = 'deny'
    m__write = 'ask'
";

#[tokio::test]
async fn the_most_specific_rule_decides_and_denied_tools_are_neither_offered_nor_called() {
    let mock = Mock::start(&["read", "read_key", "write", "erase"]).await;
    let tools = ["order_find", "order_delete", "other"];
    let cluster =
        tools.into_iter().fold(obedient(), |cluster, name| cluster.fixed_tool(name, ToolResponse::ok("ok")));
    let cluster = cluster.config(&mock.config("")).config(RULES).start().await;
    let session = cluster.session("s").await;

    assert_eq!(offered(&cluster, &session).await, ["order_find", "m__read", "m__write"]);
    for name in ["order_delete", "other", "m__read_key", "m__erase"] {
        assert_eq!(failed(&call(&session, name, json!({})).await), (ErrorReason::ToolDenied, false));
    }
    assert_eq!(output(&session, "order_find", json!({})).await, "ok");
    assert_eq!(output(&session, "m__read", json!({})).await, "read");
    session.prompt("call m__write {}").await;
    eventually("an approval", async || events_of!(session.events().await, RequestOpened).len() == 1).await;

    assert_eq!((cluster.tools.calls().count(), mock.received("tools/call").len()), (1, 1));
}
