use std::sync::LazyLock;

use rewake_api::v1::{ErrorReason, RequestKind, SessionCreated, ToolResult};
use rewake_config::Config;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpListener, TcpSocket, TcpStream},
};

use crate::{Call, Checked, Tools};

static SESSION: LazyLock<SessionCreated> = LazyLock::new(SessionCreated::default);
static CONFIG: LazyLock<Config> = LazyLock::new(|| configured("http://127.0.0.1/", "").1);
static CALL: LazyLock<Call> = LazyLock::new(|| Call {
    id: "call_1",
    name: "effect",
    arguments: "{}",
    max_output_bytes: 1000,
    maybe_sent: false,
    agent: CONFIG.agents.get("default").map(|agent| &**agent),
    tenant: "default",
    session_id: "s",
    session: &SESSION,
    trace_parent: "",
});

fn configured(url: &str, keys: &str) -> (Tools, Config) {
    let text = format!(
        "providers.p = {{ api = 'openai-chat', base_url = '{url}' }}
        agents.default = {{ model = 'p/m', tools = ['effect', 'asks', 'denied'] }}
        tools.asks = {{ url = '{url}' }}
        tools.denied = {{ url = '{url}', permission = 'deny' }}
        tools.foreign = {{ url = '{url}', permission = 'allow' }}
        [tools.effect]
        url = '{url}'
        permission = 'allow'
        {keys}"
    );
    let config = Config::parse(&text, "test").unwrap();
    (Tools::new(&config).unwrap(), config)
}

async fn served(keys: &str) -> (Tools, TcpListener) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    (configured(&format!("http://{}/effect", listener.local_addr().unwrap()), keys).0, listener)
}

/// Reads a request whose body ends with its only closing brace.
async fn accept(listener: &TcpListener) -> (TcpStream, String) {
    let (mut stream, _) = listener.accept().await.unwrap();
    let mut request = Vec::new();
    while !request.ends_with(b"}") {
        assert_ne!(stream.read_buf(&mut request).await.unwrap(), 0);
    }
    (stream, String::from_utf8(request).unwrap())
}

fn response(head: &str, body: &[u8]) -> Vec<u8> {
    [format!("HTTP/1.1 {head}\r\ncontent-length: {}\r\n\r\n", body.len()).as_bytes(), body].concat()
}

/// Answers one request and stops listening, so that a second request would change the result.
async fn exchange(keys: &str, call: Call<'_>, response: &[u8]) -> (ToolResult, String) {
    let (tools, listener) = served(keys).await;
    let server = async move {
        let (mut stream, request) = accept(&listener).await;
        drop(listener);
        stream.write_all(response).await.unwrap();
        request
    };
    tokio::join!(tools.call(call), server)
}

#[track_caller]
fn assert_failed(result: &ToolResult, reason: ErrorReason, outcome_unknown: bool) -> &str {
    let error = result.error.as_ref().unwrap();
    assert_eq!((error.reason(), result.outcome_unknown), (reason, outcome_unknown), "{error}");
    assert!(!error.message.contains("127.0.0.1"), "{error}");
    &error.message
}

#[tokio::test]
async fn only_the_agents_allowed_tools_pass() {
    let (tools, config) = configured("http://127.0.0.1/", "idempotent = true");
    let kit = tools.kit(&config.agents["default"], &[], &[], &[]).await.unwrap();
    assert_eq!(kit.offered().map(|tool| &tool.name).collect::<Vec<_>>(), ["effect", "asks"]);
    assert_eq!(kit.check("effect", ""), Ok(Checked { idempotent: true, ..Checked::default() }));
    assert_eq!(kit.check("asks", "{}").unwrap().asks, Some(RequestKind::Approval));
    assert_eq!(kit.check("denied", "{}").unwrap_err().reason(), ErrorReason::ToolDenied);
    for name in ["foreign", "", &"long".repeat(10_000)] {
        let error = kit.check(name, "{}").unwrap_err();
        assert_eq!(error.reason(), ErrorReason::ToolUnknown);
        assert!(error.message.ends_with("effect, asks."), "{error}");
    }
}

#[tokio::test]
async fn a_call_to_a_withdrawn_tool_has_an_unknown_outcome_only_if_it_may_have_been_sent() {
    let (tools, _) = configured("http://127.0.0.1/", "");
    for name in ["denied", "foreign", "gone__tool"] {
        for maybe_sent in [false, true] {
            assert_failed(
                &tools.call(Call { name, maybe_sent, ..*CALL }).await,
                ErrorReason::ToolUnknown,
                maybe_sent,
            );
        }
    }
}

#[tokio::test]
async fn bad_arguments_are_refused_saying_where() {
    let schema = "input_schema = { required = ['n'], properties.n = { type = 'integer', maximum = 9 } }";
    let (tools, config) = configured("http://127.0.0.1/", schema);
    let kit = tools.kit(&config.agents["default"], &[], &[], &[]).await.unwrap();
    let check = |arguments| kit.check("effect", arguments);
    check(r#"{"n": 9, "rest": [null, true, -1, 0.5, "\u0000"]}"#).unwrap();
    let deep = "[".repeat(100_000);
    for (arguments, expected) in [
        (r#"{"n": "#, "line 1 column 6"),
        (r#"{"n": 1} {}"#, "trailing characters"),
        (r#"{"n": 10}"#, "at /n: "),
        ("", r#""n" is a required property"#),
        ("[]", "at the top level: "),
        (r#"{"n": 10, "\u006e": 1}"#, r#"the key "n" appears twice"#),
        (r#"{"n": 1, "a": [{"b": 1, "b": 2}]}"#, r#"the key "b" appears twice"#),
        (&deep, "recursion limit"),
    ] {
        let error = check(arguments).unwrap_err();
        assert_eq!(error.reason(), ErrorReason::ToolInvalidArguments);
        assert!(error.message.contains(expected), "{error}");
    }
}

#[tokio::test]
async fn a_call_posts_its_arguments_unchanged_with_its_id() {
    let long_number = r#"{"n": 123456789012345678901234567890}"#;
    for (arguments, body) in [(long_number, long_number), (" ", "{}")] {
        let (result, request) =
            exchange("", Call { arguments, ..*CALL }, &response("201 Created", b"a\0\xffb")).await;
        assert_eq!(result, ToolResult { output: "a\0\u{fffd}b".into(), ..ToolResult::default() });
        assert!(request.starts_with("POST /effect ") && request.ends_with(&format!("\r\n\r\n{body}")));
        assert!(request.contains("idempotency-key: call_1\r\n") && request.contains("application/json"));
    }
}

#[tokio::test]
async fn any_other_status_is_an_error_with_the_body() {
    for (head, outcome_unknown) in [
        ("500 Internal Server Error", false),
        ("307 Temporary Redirect\r\nlocation: /elsewhere", false),
        ("504 Gateway Timeout", true),
    ] {
        let (result, _) = exchange("", *CALL, &response(head, b"no stock")).await;
        let message = assert_failed(&result, ErrorReason::ToolFailed, outcome_unknown);
        assert!(message.contains(&head[..3]) && message.ends_with("no stock"), "{message}");
    }
}

#[tokio::test]
async fn a_missing_or_partial_answer_leaves_the_outcome_unknown() {
    for answer in ["", "HTTP/1.1 200 OK\r\ncontent-length: 9\r\n\r\nhalf"] {
        assert_failed(&exchange("", *CALL, answer.as_bytes()).await.0, ErrorReason::ToolFailed, true);
    }
    let (tools, _silent) = served("timeout = '20ms'").await;
    assert_failed(&tools.call(*CALL).await, ErrorReason::ToolTimeout, true);
}

#[tokio::test]
async fn a_refused_connection_is_known_to_have_had_no_effect_on_a_first_sending() {
    let not_listening = TcpSocket::new_v4().unwrap();
    not_listening.bind(([127, 0, 0, 1], 0).into()).unwrap();
    let (tools, _) = configured(&format!("http://{}/", not_listening.local_addr().unwrap()), "");
    for maybe_sent in [false, true] {
        let result = tools.call(Call { maybe_sent, ..*CALL }).await;
        let message = assert_failed(&result, ErrorReason::ToolFailed, maybe_sent);
        assert_eq!(message.contains("not sent"), !maybe_sent, "{message}");
    }
}

#[tokio::test]
async fn only_success_settles_a_call_that_may_have_been_sent_before() {
    let again = Call { maybe_sent: true, ..*CALL };
    for head in ["503 Service Unavailable", "409 Conflict"] {
        assert_failed(&exchange("", again, &response(head, b"")).await.0, ErrorReason::ToolFailed, true);
    }
    assert_eq!(exchange("", again, &response("200 OK", b"")).await.0, ToolResult::default());
}

#[tokio::test]
async fn long_output_and_long_errors_keep_both_ends() {
    let body = format!("first{}last", "x".repeat(3_000_000));
    let call = Call { max_output_bytes: 10_000, ..*CALL };
    let (success, _) = exchange("", call, format!("HTTP/1.1 200 OK\r\n\r\n{body}").as_bytes()).await;
    let (failure, _) = exchange("", call, &response("400 Bad Request", body.as_bytes())).await;
    for text in [&success.output, assert_failed(&failure, ErrorReason::ToolFailed, false)] {
        let (start, end) = text.split_once("\n[truncated from 3000009 bytes]\n").unwrap();
        assert!(start.contains("firstx") && end.ends_with("xlast"), "{text}");
    }
}

#[tokio::test]
async fn output_is_cut_to_the_smaller_limit_marker_included() {
    let body = "😀".repeat(250);
    assert_eq!(exchange("", *CALL, &response("200 OK", body.as_bytes())).await.0.output, body);
    for (keys, share) in [("max_output_bytes = 99", 1000), ("", 99)] {
        let call = Call { max_output_bytes: share, ..*CALL };
        let (success, _) = exchange(keys, call, &response("200 OK", body.as_bytes())).await;
        let (failure, _) = exchange(keys, call, &response("400 Bad Request", body.as_bytes())).await;
        for text in [&success.output, assert_failed(&failure, ErrorReason::ToolFailed, false)] {
            assert!(text.len() <= 99 && text.contains("😀\n[truncated from 1000 bytes]\n😀"), "{text}");
        }
    }
    let (widened, _) = exchange("", *CALL, &response("200 OK", &[0xff; 1000])).await;
    assert!(widened.output.len() <= 1000 && widened.output.contains("[truncated"));
}

#[tokio::test]
async fn reading_an_endless_body_stops_at_the_timeout() {
    let (tools, listener) = served("timeout = '1s'").await;
    let endless = async {
        let (mut stream, _) = accept(&listener).await;
        stream.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await.unwrap();
        while stream.write_all(&[b'x'; 512]).await.is_ok() {}
    };
    let (result, ()) = tokio::join!(tools.call(*CALL), endless);
    assert!(
        result.output.len() == 1000 && result.output.ends_with("x\n[still unfinished after 1s]"),
        "{result:?}"
    );
}

#[tokio::test]
async fn dropping_a_call_closes_its_connection() {
    let (tools, listener) = served("").await;
    let (mut stream, _) = tokio::select! {
        result = tools.call(*CALL) => panic!("nothing answered, yet: {result:?}"),
        accepted = accept(&listener) => accepted,
    };
    assert_eq!(stream.read(&mut [0]).await.unwrap(), 0);
}

#[test]
fn a_number_that_would_be_rounded_is_found() {
    let check = crate::arguments::check_numbers_are_exact;
    check(r#"{"a": [18446744073709551615, -0.10, 1E3, 0], "b\\": "\" 123456789012345678901"}"#).unwrap();
    for rounded in [r#"{"a":123456789012345678901}"#, r#"{"a\\":[1.000000000000000001]}"#] {
        assert_eq!(check(rounded).unwrap_err().reason(), ErrorReason::ToolInvalidArguments);
    }
}
