//! gRPC-Web, as a browser speaks it.

use prost::Message;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
};

use super::*;

const PAGE: &str = "https://app.example.com";
const CREATE: &str = "Admission/CreateSession";

/// The whole response, in lower case.
async fn send(service: &Service, method: &str, rpc: &str, origin: &str) -> String {
    let message = v1::CreateSessionRequest { session_id: "from-a-page".into(), ..Default::default() };
    let (headers, body) = match method {
        "POST" => (
            "content-type: application/grpc-web+proto",
            [&[0, 0, 0, 0, message.encoded_len() as u8], &message.encode_to_vec()[..]].concat(),
        ),
        _ => ("access-control-request-method: POST\r\naccess-control-request-headers: authorization", vec![]),
    };
    let head = format!(
        "{method} /rewake.v1.{rpc} HTTP/1.1\r\nhost: {}\r\norigin: {origin}\r\n{headers}\r\n\
         content-length: {}\r\nconnection: close\r\n\r\n",
        service.address,
        body.len()
    );
    let mut socket = TcpStream::connect(&service.address).await.unwrap();
    socket.write_all(&[head.as_bytes(), &body].concat()).await.unwrap();
    let mut response = Vec::new();
    socket.read_to_end(&mut response).soon().await.unwrap();
    String::from_utf8_lossy(&response).to_lowercase()
}

async fn assert_shut_out(service: &Service, rpc: &str, origin: &str) {
    let (preflight, call) =
        (send(service, "OPTIONS", rpc, origin).await, send(service, "POST", rpc, origin).await);
    assert!(call.contains("grpc-status: 7"), "{call}");
    assert!(!(preflight + &call).contains("access-control-allow-origin"), "{origin}");
}

#[tokio::test]
async fn only_a_page_from_an_allowed_origin_can_call_and_only_admission() {
    let cluster = Cluster::builder().config(&format!("admission.allowed_origins = ['{PAGE}']")).start().await;
    let admission = cluster.admission(0);

    for origin in
        ["https://other.example.com", "http://app.example.com", "https://app.example.com.test", "null"]
    {
        assert_shut_out(&admission, CREATE, origin).await;
    }
    assert_shut_out(&cluster.runner(0), "Runner/ListActive", PAGE).await;
    assert_shut_out(&cluster.recovery(0), "Recovery/GetStatus", PAGE).await;
    assert_eq!(cluster.db.count("sessions").await, 0);

    let allowed = format!("access-control-allow-origin: {PAGE}");
    let preflight = send(&admission, "OPTIONS", CREATE, PAGE).await;
    assert!(
        preflight.contains(&allowed) && preflight.contains("allow-headers: authorization"),
        "{preflight}"
    );
    let call = send(&admission, "POST", CREATE, PAGE).await;
    assert!([&allowed, "from-a-page", "grpc-status:0"].iter().all(|part| call.contains(part)), "{call}");
    assert_eq!(cluster.db.count("sessions").await, 1);
}

#[tokio::test]
async fn with_no_origin_configured_no_page_can_call() {
    let cluster = Cluster::builder().runners(0).recoveries(0).start().await;

    for origin in [PAGE, &cluster.admission(0).url()] {
        assert_shut_out(&cluster.admission(0), CREATE, origin).await;
    }

    assert_eq!(cluster.db.count("sessions").await, 0);
}
