//! `rewake webhooks`, and what `status` says of unattended work.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering::SeqCst},
};

use axum::{Router, http::StatusCode, routing::post};
use tokio::net::TcpListener;

use super::*;

const SECRET: &str = "whsec_MDEyMzQ1Njc4OWFiY2RlZjAxMjM0NTY3ODlhYmNkZWY=";

/// The URL of an endpoint that fails until it is mended.
async fn endpoint() -> (String, Arc<AtomicBool>) {
    let is_mended = Arc::new(AtomicBool::new(false));
    let is_up = is_mended.clone();
    let answer = move || {
        std::future::ready(if is_up.load(SeqCst) { StatusCode::OK } else { StatusCode::SERVICE_UNAVAILABLE })
    };
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}/", listener.local_addr().unwrap());
    tokio::spawn(async { axum::serve(listener, Router::new().route("/", post(answer))).await });
    (url, is_mended)
}

#[tokio::test]
async fn waiting_and_failed_deliveries_are_counted_listed_and_sent_again() {
    let (url, is_mended) = endpoint().await;
    let webhooks = format!(
        "webhooks.patient = {{ url = '{url}', secret_env = 'HOOK', first_delay = '1h' }}
         webhooks.hasty = {{ url = '{url}', secret_env = 'HOOK', first_delay = '100ms', give_up_after = '1s' }}"
    );
    let cluster = Cluster::builder().config(&webhooks).env("HOOK", SECRET).start().await;
    let recovery = cluster.recovery(0).url();
    let operate = async |line: &str| cli(&cluster, &format!("{line} --recovery-url {recovery}")).await;
    let status_has =
        async |text: &str| lines(&operate("status").await).iter().any(|line| line.contains(text));
    eventually("the webhooks", async || status_has("webhook patient: waiting 0, failed 0").await).await;
    for id in ["a", "b"] {
        cluster.session(id).await.ask("hi").await;
    }
    eventually("giving up", async || status_has("webhook hasty: waiting 0, failed 2: ").await).await;
    // Each webhook has a task of its own, and a try that is settled late would undo the retry below.
    eventually("the first tries", async || {
        let waiting = json_lines(&operate("webhooks deliveries patient --json").await.stdout);
        waiting.iter().filter(|it| it["error"].as_str().is_some_and(|error| !error.is_empty())).count() == 2
    })
    .await;
    for text in ["webhook patient: waiting 2 since 20", "due schedules 0", "schedules since -", "erasures 0"]
    {
        assert!(status_has(text).await, "{text}");
    }

    let table = lines(&operate("webhooks deliveries patient").await);
    assert_eq!(table[0], "ID KIND TRIES NEXT-TRY TENANT SESSION ERROR");
    assert!(table[1].contains(" input.ended 1 20") && table[1].contains("Z default a "), "{table:?}");
    assert!(table[1].contains("503"), "{table:?}");
    assert!(operate("webhooks deliveries hasty").await.stderr.contains("--failed"));
    let failed = json_lines(&operate("webhooks deliveries hasty --failed --json").await.stdout);
    let retry_one = format!("webhooks retry hasty --id {}", failed[0]["notice"]["cursor"].as_str().unwrap());

    is_mended.store(true, SeqCst);
    assert_prints(&operate(&retry_one).await, "1\n");
    assert_eq!(
        json_lines(&operate("webhooks retry patient --json").await.stdout),
        [json!({ "retried": "2" })]
    );
    for text in ["hasty: waiting 0, failed 1", "patient: waiting 0, failed 0"] {
        eventually("the deliveries", async || status_has(text).await).await;
    }
    assert_fails(&operate(&retry_one).await, "no delivery with that id");
    assert_fails(&operate("webhooks retry other").await, "webhook");
}
