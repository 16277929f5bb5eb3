use std::time::Duration;

use rewake_api::v1::ErrorReason;
use rewake_config::{Api, Config, Provider};
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader},
    net::{TcpListener, TcpSocket, TcpStream},
};

use super::*;
use crate::{Failure, Providers, Request, Retry};

const KEY: &str = "sk-very-secret";
const PATIENT: Duration = Duration::from_secs(60);
const STREAM_HEAD: &str = "HTTP/1.1 200 OK\r\nx-request-id: req_1\r\ntransfer-encoding: chunked\r\n\r\n";

fn providers(base_url: &str, key: Option<&str>, idle_timeout: Duration) -> Providers {
    let provider = Provider {
        defaults: Default::default(),
        models: Default::default(),
        api: Api::OpenAiChat,
        base_url: base_url.parse().unwrap(),
        api_key_env: Some("LOCAL_KEY".into()),
        idle_timeout,
        retry: rewake_config::Retry {
            max_attempts: Some(1),
            first_delay: PATIENT,
            max_delay: PATIENT,
            patience: PATIENT,
        },
    };
    let config = Config { providers: [("local".into(), provider)].into(), ..Default::default() };
    Providers::with_keys(&config, |_| key.map(String::from)).unwrap()
}

async fn ask(providers: &Providers) -> Result<Completion, Failure> {
    let request = Request {
        model: &model(),
        system: "",
        messages: &[],
        tools: &[],
        tool_use: true,
        attachments: &Default::default(),
        max_output_tokens: None,
        output_schema: None,
        cache_key: "",
    };
    providers.completion(&request, &mut |_| {}).await
}

async fn listen() -> (TcpListener, String) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}/v1", listener.local_addr().unwrap());
    (listener, url)
}

fn chunked(text: &str) -> String {
    format!("{:x}\r\n{text}\r\n", text.len())
}

struct Connection(BufReader<TcpStream>);

impl Connection {
    async fn accept(listener: &TcpListener) -> Self {
        Self(BufReader::new(listener.accept().await.unwrap().0))
    }

    /// Reads a request, writes the response, and returns the request's head.
    async fn answer(&mut self, response: &str) -> String {
        let mut head = String::new();
        while !head.ends_with("\r\n\r\n") {
            assert_ne!(self.0.read_line(&mut head).await.unwrap(), 0, "the client closed the connection");
        }
        let length = head.lines().find_map(|line| line.strip_prefix("content-length: ")).unwrap();
        self.0.read_exact(&mut vec![0; length.parse().unwrap()]).await.unwrap();
        self.0.write_all(response.as_bytes()).await.unwrap();
        head
    }
}

/// Asks a server that writes this response and closes the connection.
async fn answered_with(response: &str) -> Result<Completion, Failure> {
    let (listener, url) = listen().await;
    let providers = providers(&url, Some(KEY), PATIENT);
    tokio::join!(ask(&providers), async { Connection::accept(&listener).await.answer(response).await }).0
}

#[tokio::test]
async fn requests_carry_the_key_and_share_a_connection() {
    for slash in ["", "/"] {
        let (listener, url) = listen().await;
        let providers = providers(&(url + slash), Some(KEY), PATIENT);
        let response = [STREAM_HEAD, &chunked(&say("a")), &chunked(DONE), &chunked("")].concat();
        let server = async {
            let mut connection = Connection::accept(&listener).await;
            connection.answer(&response).await;
            connection.answer(&response).await
        };
        let (completion, head) =
            tokio::join!(async { ask(&providers).await.and(ask(&providers).await) }, server);
        assert!(head.starts_with("POST /v1/chat/completions ") && head.contains(&format!("Bearer {KEY}")));
        let completion = completion.unwrap();
        assert_eq!((outline(&completion), completion.request_id), (vec!["a".into()], "req_1".into()));
    }
}

#[tokio::test]
async fn a_finished_completion_does_not_wait_for_a_body_that_stays_open() {
    let (listener, url) = listen().await;
    let providers = providers(&url, Some(KEY), Duration::MAX);
    let server = async {
        let mut connection = Connection::accept(&listener).await;
        connection.answer(&[STREAM_HEAD, &chunked(&say("a")), &chunked(DONE)].concat()).await;
        connection
    };
    assert_eq!(outline(&tokio::join!(ask(&providers), server).0.unwrap()), ["a"]);
}

#[tokio::test]
async fn keep_alives_do_not_hold_off_the_idle_timeout() {
    let (listener, url) = listen().await;
    let providers = providers(&url, Some(KEY), Duration::from_millis(200));
    let server = async {
        let mut connection = Connection::accept(&listener).await;
        connection.answer(STREAM_HEAD).await;
        let keep_alive = chunked(&format!(": alive\n\n{}", say("")));
        while connection.0.write_all(keep_alive.as_bytes()).await.is_ok() {}
        std::future::pending().await
    };
    let failure =
        tokio::select! { outcome = ask(&providers) => outcome, never = server => never }.unwrap_err();
    assert_eq!((failure.error.reason(), failure.retry), (ErrorReason::ModelTimeout, Retry::Backoff));
}

#[tokio::test]
async fn a_broken_connection_keeps_the_usage_and_request_id() {
    let usage = frame(json!({"usage": {"prompt_tokens": 3}}));
    let failure = answered_with(&[STREAM_HEAD, &chunked(&usage)].concat()).await.unwrap_err();
    assert_eq!((failure.error.reason(), failure.retry), (ErrorReason::ModelStreamBroken, Retry::Backoff));
    assert_eq!((failure.usage.unwrap().input_tokens, &*failure.request_id), (Some(3), "req_1"));
}

#[tokio::test]
async fn an_echoed_key_is_scrubbed() {
    let error = answered_with(&format!("HTTP/1.1 401 No\r\n\r\n{KEY} is wrong")).await.unwrap_err().error;
    assert_eq!(error.reason(), ErrorReason::ModelUnauthorized);
    assert!(error.message.contains("*** is wrong") && !error.message.contains(KEY), "{error}");
}

#[tokio::test]
async fn a_key_that_is_echoed_inside_json_is_scrubbed() {
    let (listener, url) = listen().await;
    let providers = providers(&url, Some(r#"odd"key"#), PATIENT);
    let response = format!("HTTP/1.1 401 No\r\n\r\n{}", r#"{"sent": "odd\"key"}"#);
    let server = async { Connection::accept(&listener).await.answer(&response).await };
    let error = tokio::join!(ask(&providers), server).0.unwrap_err().error;
    assert!(error.message.contains(r#""********""#) && !error.message.contains("odd"), "{error}");
}

#[tokio::test]
async fn redirects_are_not_followed() {
    let error = answered_with("HTTP/1.1 307 Moved\r\nlocation: /v2\r\n\r\n").await.unwrap_err().error;
    assert!(error.reason() == ErrorReason::ModelRejected && error.message.contains("HTTP 307"), "{error}");
}

#[tokio::test]
async fn an_unreachable_model_is_named_without_credentials() {
    // Bound but not listening: the port is ours, and refuses connections.
    let socket = TcpSocket::new_v4().unwrap();
    socket.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    let address = socket.local_addr().unwrap();
    let providers = providers(&format!("http://me:hidden@{address}/v1?key=hidden"), Some(KEY), PATIENT);
    let error = ask(&providers).await.unwrap_err().error;
    let start = format!("provider \"local\": cannot reach http://{address}/v1/chat/completions: ");
    assert_eq!(error.reason(), ErrorReason::ModelUnavailable);
    assert!(error.message.starts_with(&start) && error.message.contains("check"), "{error}");
}

#[tokio::test]
async fn a_missing_key_or_provider_fails_at_once() {
    let (_listener, url) = listen().await;
    for key in [None, Some(" "), Some("two\nlines")] {
        let failure = ask(&providers(&url, key, PATIENT)).await.unwrap_err();
        assert_eq!((failure.error.reason(), failure.retry), (ErrorReason::ModelUnauthorized, Retry::Never));
        assert!(failure.error.message.contains("LOCAL_KEY"));
    }
    let none = Providers::new(&Config::default()).unwrap();
    let spawned = tokio::spawn(async move { ask(&none).await });
    assert_eq!(spawned.await.unwrap().unwrap_err().error.reason(), ErrorReason::UnknownModel);
}

fn configured(api: &str, url: &str, more: &str) -> Providers {
    let text = format!("[providers.local]\napi = '{api}'\nbase_url = '{url}'\napi_key_env = 'KEY'\n{more}");
    let value_of = |variable: &str| match variable {
        "KEY" => Some(KEY.into()),
        "GATE" => Some(format!("{KEY}-gate")),
        _ => None,
    };
    Providers::with_keys(&Config::parse(&text, "test").unwrap(), value_of).unwrap()
}

#[tokio::test]
async fn each_format_has_its_path_and_headers() {
    let (listener, url) = listen().await;
    let bare = url.strip_suffix("/v1").unwrap();
    let anthropic = ["POST /v1/messages ", "x-api-key: sk-very", "anthropic-version: 2023-06-01"];
    let responses = ["POST /v1/responses ", "authorization: Bearer sk-very", "accept: text/event-stream"];
    for (api, url, body, expected) in [
        ("anthropic", bare, anthropic::sample(), anthropic),
        ("anthropic", &url, anthropic::sample(), anthropic),
        ("openai-responses", &url, responses::sample(), responses),
    ] {
        for slash in ["", "/"] {
            let providers = configured(api, &format!("{url}{slash}"), "");
            let response = [STREAM_HEAD, &chunked(&body), &chunked("")].concat();
            let server = async { Connection::accept(&listener).await.answer(&response).await };
            let (completion, head) = tokio::join!(ask(&providers), server);
            assert!(expected.iter().all(|line| head.contains(line)), "{head}");
            assert_eq!(outline(&completion.unwrap()).last().unwrap(), "f {\"a\":1}");
        }
    }
}

#[tokio::test]
async fn configured_headers_are_sent_and_their_secrets_scrubbed() {
    let (listener, url) = listen().await;
    let headers = "models.small.headers = { X-Team = 'a', X-Gate = { env = 'GATE', prefix = 'Token ' } }";
    let providers = configured("anthropic", &url, headers);
    let response = format!("HTTP/1.1 401 No\r\nrequest-id: {KEY}\r\n\r\n{KEY}-gate is wrong");
    let server = async { Connection::accept(&listener).await.answer(&response).await };
    let (outcome, head) = tokio::join!(ask(&providers), server);
    assert!(head.contains("x-team: a") && head.contains(&format!("x-gate: Token {KEY}-gate")), "{head}");
    let failure = format!("{:?}", outcome.unwrap_err());
    assert!(failure.contains("*** is wrong") && !failure.contains(KEY), "{failure}");

    let error = ask(&configured("anthropic", &url, "headers.x.env = 'UNSET'")).await.unwrap_err().error;
    assert!(error.reason() == ErrorReason::ModelUnauthorized && error.message.contains("UNSET"), "{error}");
}

/// The environment belongs to the process, so another test is run in a process of its own.
#[tokio::test]
async fn proxies_do_not_apply_to_loopback() {
    let (proxy, url) = listen().await;
    let mut test = tokio::process::Command::new(std::env::current_exe().unwrap());
    test.arg("each_format_has_its_path_and_headers").kill_on_drop(true);
    test.env("HTTP_PROXY", url).env_remove("NO_PROXY").env_remove("no_proxy");
    tokio::select! {
        output = test.output() => assert!(String::from_utf8_lossy(&output.unwrap().stdout).contains("ok. 1 passed")),
        _ = proxy.accept() => panic!("the request went to the proxy"),
    }
}
