//! Traces, metrics, probes and logs, as their consumers see them.

mod alerts;
mod collector;
mod logs;
mod metrics;
mod probes;
mod traces;

use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
};

use crate::harness::*;

pub fn with_metrics(builder: Builder) -> Builder {
    builder.env("REWAKE_METRICS_LISTEN", "127.0.0.1:0")
}

/// The status and the body, from the service's metrics port.
pub async fn get(service: &Service, path: &str) -> (u16, String) {
    let line = service.logged("metrics are at").await;
    let address = line.split_once("http://").unwrap().1.split_once('/').unwrap().0;
    let mut stream = TcpStream::connect(address).await.unwrap();
    stream.write_all(format!("GET {path} HTTP/1.0\r\n\r\n").as_bytes()).await.unwrap();
    let mut response = String::new();
    stream.read_to_string(&mut response).soon().await.unwrap();
    let (head, body) = response.split_once("\r\n\r\n").unwrap();
    (head.split(' ').nth(1).unwrap().parse().unwrap(), body.into())
}

/// The value of one series, written as in the scrape.
pub async fn metric(service: &Service, series: &str) -> Option<f64> {
    let (status, text) = get(service, "/metrics").await;
    assert_eq!(status, 200);
    text.lines().find_map(|line| line.strip_prefix(series)?.strip_prefix(' ')?.parse().ok())
}
