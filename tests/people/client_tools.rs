//! Tools that a session's clients declare and run.

use rewake_api::limits::{CLIENT_RESULT_BYTES, ERROR_MESSAGE_BYTES};

use super::*;

#[tokio::test]
async fn a_tool_declared_with_the_session_is_offered_and_its_outcomes_reach_the_model() {
    let cluster = builder(&Gate::new()).start().await;
    let schema = json!({ "type": "object", "properties": { "n": { "maximum": 1 } } });
    let client_tools = vec![client_tool("screen", &schema.to_string())];
    let session = Session::at(&cluster.admission(0), "s");
    let create = v1::CreateSessionRequest { session_id: "s".into(), client_tools, ..Default::default() };
    session.client().create_session(create).soon().await.unwrap();

    let (input, [first, second]) = park(&session, "use screen screen screen").await;
    assert_eq!((first.kind(), &*second.arguments), (RequestKind::ClientTool, r#"{"n":1}"#));
    session.reply(&second, failure("no display")).await;
    session.reply(&first, output("shown")).await;

    assert!(session.answer(&input).await.starts_with("shown, no display"));
    let calls = session.calls().await;
    assert_eq!(calls[1].error().reason(), ErrorReason::ToolFailed);
    assert_eq!(calls[2].error().reason(), ErrorReason::ToolInvalidArguments);
    let asked = cluster.model.requests().nth(0).await;
    let offered = asked.tools.last().unwrap();
    assert_eq!((&*offered.description, &offered.input_schema), ("Runs on the client.", &schema));
    assert_eq!(cluster.tools.calls().count(), 0);
}

#[tokio::test]
async fn new_tools_replace_the_old_from_the_next_step_and_the_same_tools_change_nothing() {
    let (cluster, session) = start().await;
    let (input, [request]) = park(&session, "use screen").await;
    for _ in 0..2 {
        declare(&session, vec![client_tool("camera", "")]).await.unwrap();
    }
    assert_eq!(events_of!(session.events().await, ClientToolsSet).len(), 2);
    let read = v1::GetContextRequest { session_id: session.id.clone(), ..Default::default() };
    let declared = session.client().get_context(read).await.unwrap().into_inner().client_tools;
    assert_eq!(declared.iter().map(|tool| &*tool.name).collect::<Vec<_>>(), ["camera"]);

    session.reply(&request, output("shown")).await;
    assert_eq!(session.answer(&input).await, "shown");
    assert_eq!(cluster.model.requests().nth(1).await.tool_names()[4..], ["question", "camera"]);

    declare(&session, Vec::new()).await.unwrap();
    session.ask("use camera").await;
    assert_eq!(session.calls().await[1].error().reason(), ErrorReason::ToolUnknown);
}

#[tokio::test]
async fn bad_declarations_are_refused_naming_the_field() {
    let (_cluster, session) = start().await;
    let events = session.events().await;
    for (tools, field) in [
        (vec![client_tool("", "")], "client_tools[0].name"),
        (vec![client_tool("two words", "")], "client_tools[0].name"),
        (vec![client_tool("refund", "")], "client_tools[0].name"),
        (vec![client_tool("question", "")], "client_tools[0].name"),
        (vec![client_tool("twin", ""); 2], "client_tools[1].name"),
        (vec![client_tool("a", "{")], "client_tools[0].input_schema"),
        (vec![client_tool("a", r#"{"type":"string"}"#)], "client_tools[0].input_schema"),
        (vec![client_tool("a", r#"{"type":"object","required":1}"#)], "client_tools[0].input_schema"),
        ((0..129).map(|index| client_tool(&format!("t{index}"), "")).collect(), "client_tools"),
    ] {
        let status = declare(&session, tools).await.unwrap_err();
        assert!(status.code() == Code::InvalidArgument && status.message().contains(field), "{status}");
    }
    assert_eq!(session.events().await, events);
}

#[tokio::test]
async fn oversized_replies_are_cut_with_a_marker() {
    let (_cluster, session) = start().await;
    let (_, [first, second, third, _]) = park(&session, "use screen screen screen screen").await;
    let long = "é".repeat(CLIENT_RESULT_BYTES);

    for (request, reply) in [(first, output(&long)), (second, failure(&long)), (third, decline(&long))] {
        session.reply(&request, reply).await;
    }

    let calls = session.calls().await;
    let output = &calls[0].outcome().output;
    assert!(
        (CLIENT_RESULT_BYTES - 4..=CLIENT_RESULT_BYTES).contains(&output.len())
            && output.contains("[truncated")
            && output.ends_with('é')
    );
    for error in [calls[1].error(), calls[2].error()] {
        assert!(error.message.len() <= ERROR_MESSAGE_BYTES && error.message.ends_with('é'));
        assert!(error.message.contains(&format!("é\n[truncated from {} bytes]\né", long.len())));
    }
}
