//! `/readyz` and gRPC health follow the database and draining. `/healthz` follows neither.

use tonic_health::pb::{
    HealthCheckRequest, health_check_response::ServingStatus, health_client::HealthClient,
};

use super::*;

async fn until_ready_is(ready: bool, service: &Service) {
    let expected = if ready { (200, ServingStatus::Serving) } else { (503, ServingStatus::NotServing) };
    let mut client = HealthClient::new(service.channel());
    eventually(&format!("readiness to be {ready}"), async || {
        let health = client.check(HealthCheckRequest::default()).await.unwrap().get_ref().status();
        (get(service, "/readyz").await.0, health) == expected
    })
    .await;
    assert_eq!(get(service, "/healthz").await.0, 200);
}

#[tokio::test]
async fn readiness_follows_a_database_outage_and_the_services_reconnect() {
    let cluster = with_metrics(Cluster::builder()).private_postgres().start().await;
    let all_become = async |ready| {
        for service in [cluster.admission(0), cluster.runner(0), cluster.recovery(0)] {
            until_ready_is(ready, &service).await;
        }
    };
    let session = cluster.session("s").await;
    all_become(true).await;

    cluster.db.postgres().stop().await.unwrap();
    all_become(false).await;
    assert_eq!(metric(&cluster.recovery(0), "rewake_due_sessions").await, None);
    assert_eq!(metric(&cluster.recovery(0), "rewake_takeovers_total").await, Some(0.0));

    cluster.db.postgres().crash_and_restart().await.unwrap();
    all_become(true).await;
    assert_eq!(session.ask("back?").await, "re: back?");
    assert_eq!(metric(&cluster.recovery(0), "rewake_due_sessions").await, Some(0.0));
}

#[tokio::test]
async fn a_draining_runner_is_alive_but_not_ready() {
    let gate = Gate::new();
    let cluster = with_metrics(Cluster::with_completions([Completion::new().wait(&gate).text("done")]));
    let cluster = cluster.config("runner.shutdown_grace = '1h'").recoveries(0).start().await;
    let (runner, session) = (cluster.runner(0), cluster.session("s").await);
    let input = session.prompt("go").await;
    gate.reached().soon().await;
    until_ready_is(true, &runner).await;

    runner.signal(Signal::SIGTERM);
    until_ready_is(false, &runner).await;

    gate.open();
    assert_eq!(session.answer(&input).await, "done");
    assert!(runner.exit().await.success());
}
