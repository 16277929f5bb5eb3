//! An MCP server's tools, calls and results.

use super::{mock::*, support::*};
use crate::{
    harness::*,
    models::support::{APIS, session_on, with_formats},
};

const PNG: &[u8] = b"\x89PNG\r\n\x1a\n";
const PNG_BASE64: &str = "iVBORw0KGgo=";

#[tokio::test]
async fn every_page_is_offered_under_safe_and_unique_names() {
    let (long, longer) = ("x".repeat(100), "x".repeat(101));
    let mut names = ["a_b", "a.b", "a/b", "größe", &long, &longer];
    let mock = Mock::start(&names).await;
    let bad_schema = json!({ "name": "bad", "inputSchema": { "type": "object", "required": 1 } });
    mock.set().tools.extend([tool("a_b"), bad_schema]);
    let cluster = obedient().config(&mock.config("")).start().await;
    let session = cluster.session("s").await;

    let mut called = Vec::new();
    for name in offered(&cluster, &session).await {
        assert!(name.starts_with("m__") && rewake_api::is_portable_name(&name), "{name}");
        called.push(output(&session, &name, json!({})).await);
    }

    called.sort();
    names.sort_unstable();
    assert_eq!(called, names);
}

#[tokio::test]
async fn a_server_is_told_who_calls_and_the_model_is_not() {
    let mock = Mock::start(&["t"]).await;
    let cluster = obedient().config(&mock.config("")).start().await;

    let id = call(&session_with_context(&cluster).await, "m__t", json!({ "n": 1 })).await.id;

    let params = &mock.nth("tools/call", 0).await["params"];
    let meta = ["tenant", "session-id", "call-id", "subject", "context"]
        .map(|key| &params["_meta"][format!("rewake/{key}")]);
    assert_eq!(json!(meta), json!(["default", "s", id, SUBJECT, context()]));
    assert!(params["_meta"]["traceparent"].as_str().unwrap().contains(TRACE_ID));
    assert_eq!(params["arguments"], json!({ "n": 1 }));
    assert!(!sent_to_model(&cluster).contains("gold") && !sent_to_model(&cluster).contains(SUBJECT));
}

#[tokio::test]
async fn structured_large_and_failed_results_are_recorded() {
    let mock = Mock::start(&["return", "large", "refuse"]).await;
    let cluster = obedient().config(&mock.config("max_output_bytes = 1000")).start().await;
    let session = cluster.session("s").await;

    let structured = json!({ "content": [], "structuredContent": { "n": 1 } });
    assert_eq!(output(&session, "m__return", structured).await, r#"{"n":1}"#);
    let large = output(&session, "m__large", json!({})).await;
    assert!(large.len() == 1000 && large.contains("x\n[truncated from 5000000 bytes]\nx"), "{large}");
    let error = json!({ "isError": true, "content": [{ "type": "text", "text": "no such order" }] });
    for (name, arguments) in [("m__return", error), ("m__refuse", json!({}))] {
        let call = call(&session, name, arguments).await;
        assert_eq!(failed(&call), (ErrorReason::ToolFailed, false));
        assert!(call.error().message.ends_with("no such order"), "{call:?}");
    }
    let malformed = call(&session, "m__return", json!({ "content": 1 })).await;
    assert_eq!(failed(&malformed), (ErrorReason::ToolFailed, true));

    let image = |data| json!({ "type": "image", "mimeType": "image/png", "data": data });
    let images = [vec![image("?")], vec![image(PNG_BASE64); 17]].concat();
    let call = call(&session, "m__return", json!({ "content": images })).await;
    assert_eq!((call.outcome().files.len(), call.outcome().output.matches("left out").count()), (16, 2));
}

#[tokio::test]
async fn a_returned_image_is_stored_and_shown_to_the_model_in_each_format() {
    let mock = Mock::start(&["return"]).await;
    let cluster = with_formats(obedient()).config(&mock.config("")).start().await;
    let content = json!([{ "type": "text", "text": "A chart." }, { "type": "image", "mimeType": "image/png", "data": PNG_BASE64 }]);
    for api in APIS {
        let session = session_on(&cluster, api).await;

        let file =
            call(&session, "m__return", json!({ "content": content })).await.outcome().files[0].clone();

        let request = last_request(&cluster);
        assert_eq!(request.tool_results(), ["A chart.\n[File: image/png, attached]"], "{api}");
        let shown: Vec<_> = request.files.iter().map(|file| (&*file.mime_type, &*file.data)).collect();
        assert_eq!(shown, [("image/png", PNG)], "{api}");
        let read = v1::ReadAttachmentRequest {
            session_id: api.into(),
            attachment_id: file.attachment_id,
            offset: 0,
        };
        assert_eq!(session.client().read_attachment(read).soon().await.unwrap().get_ref().data, PNG);
    }
}

#[tokio::test]
async fn a_secret_that_the_server_echoes_is_hidden() {
    let mock = Mock::start(&["headers"]).await;
    let cluster =
        obedient().config(&mock.config("headers.authorization = { env = 'KEY', prefix = 'Bearer ' }"));
    let cluster = cluster.env("KEY", SECRET).env("REWAKE_LOG", VERBOSE_LOG).start().await;
    let session = cluster.session("s").await;

    assert!(output(&session, "m__headers", json!({})).await.contains("Bearer ****"));
    mock.set().health = Health::Down;
    call(&session, "m__headers", json!({})).await.error();

    assert!(cluster.runner(0).logged("cannot connect to an MCP server").await.contains("Bearer ****"));
    assert_secret_kept(&cluster, &session).await;
}
