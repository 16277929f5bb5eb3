//! When a runner is called, as seen by a runner that only takes notes.

use std::sync::{Arc, Mutex};

use rewake_api::v1::runner_server::{Runner, RunnerServer};
use tokio::net::TcpListener;
use tonic::{
    Code, Request, Response, Status, Streaming,
    transport::{Server, server::TcpIncoming},
};

use super::support::*;
use crate::harness::*;

/// Prompted after the call under test: once its wake is here, an earlier one would be too.
const MARKER: &str = "marker";

#[derive(Clone, Default)]
struct NotingRunner {
    woken: Arc<Mutex<Vec<String>>>,
    /// A test holds this to keep wakes from being noted and answered.
    pause: Arc<tokio::sync::Mutex<()>>,
}

#[tonic::async_trait]
impl Runner for NotingRunner {
    type WatchStream = futures::stream::Pending<Result<v1::WatchResponse, Status>>;

    async fn wake(&self, request: Request<v1::WakeRequest>) -> Result<Response<v1::WakeResponse>, Status> {
        let (sessions, _unpaused) = (request.into_inner().sessions, self.pause.lock().await);
        self.woken.lock().unwrap().extend(sessions.into_iter().map(|session| session.session_id));
        Ok(Response::new(Default::default()))
    }

    async fn interrupt(
        &self,
        _: Request<v1::InterruptRunRequest>,
    ) -> Result<Response<v1::InterruptRunResponse>, Status> {
        Ok(Response::new(Default::default()))
    }

    async fn watch(
        &self,
        _: Request<Streaming<v1::WatchRequest>>,
    ) -> Result<Response<Self::WatchStream>, Status> {
        Ok(Response::new(futures::stream::pending()))
    }

    async fn list_active(
        &self,
        _: Request<v1::ListActiveRequest>,
    ) -> Result<Response<v1::ListActiveResponse>, Status> {
        Ok(Response::new(Default::default()))
    }
}

impl NotingRunner {
    /// A cluster with one Admission and this as its only runner.
    async fn start() -> (Cluster, Self) {
        let cluster = admission_only().admissions(0).start().await;
        let migration =
            Process::spawn("migrate", rewake().args(["migrate", "--database-url", &cluster.db.url]));
        assert!(migration.exit().await.success());

        let runner = Self::default();
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap();
        let service = RunnerServer::new(runner.clone());
        tokio::spawn(Server::builder().serve_with_incoming(service, TcpIncoming::from(listener)));
        let register = format!(
            "INSERT INTO runners (id, url, draining, token, config_digest, config_generation, expires_at, format)
             VALUES ('noting', 'http://{address}', false, '', '', 0, now() + interval '1 hour', 2)"
        );
        cluster.db.execute(&register).await;
        cluster.add("admission").await;
        (cluster, runner)
    }

    fn woken(&self) -> Vec<String> {
        self.woken.lock().unwrap().clone()
    }

    /// Waits for a wake of this session, and forgets it.
    async fn take_wake(&self, session_id: &str) {
        eventually("a wake", async || !self.woken().is_empty()).await;
        assert_eq!(std::mem::take(&mut *self.woken.lock().unwrap()), [session_id]);
    }

    async fn assert_admission_sent_no_wake(&self, cluster: &Cluster) {
        let marker = cluster.session(MARKER).await;
        marker.prompt("wake up").await;
        self.take_wake(MARKER).await;
        marker.interrupt().await;
    }

    async fn assert_nobody_sends_a_wake(&self, cluster: &Cluster) {
        self.assert_admission_sent_no_wake(cluster).await;
        assert_eq!(cluster.db.count("wakes").await, 0);
        assert_eq!(cluster.db.count("inputs WHERE wake_pending").await, 0);
        let mut recovery = cluster.add("recovery").await.recovery_client();
        let pass = recovery.recover(v1::RecoverRequest {}).soon().await.unwrap().into_inner();
        assert_eq!(pass, v1::RecoverResponse::default());
        assert_eq!(self.woken(), [""; 0]);
    }
}

#[tokio::test]
async fn a_runner_is_woken_only_once_the_input_is_stored() {
    let (cluster, runner) = NotingRunner::start().await;
    let session = cluster.session("s").await;
    let lock = Lock::table(&cluster.db, "inputs").await;
    let while_unstored = async {
        lock.until_it_stops(1).await;
        assert_eq!(session.status().await, SessionStatus::Idle);
        assert_eq!(runner.woken(), [""; 0]);
        lock.release().await;
    };

    tokio::join!(session.prompt("hello"), while_unstored);

    runner.take_wake("s").await;
    assert_eq!(cluster.db.count("inputs WHERE wake_pending AND promoted_seq IS NULL").await, 1);
}

#[tokio::test]
async fn a_held_input_and_its_retry_wake_nobody() {
    let (cluster, runner) = NotingRunner::start().await;
    let session = cluster.session("s").await;
    let request = held(&named(&session, "in", "later"));

    let receipt = session.send(request.clone()).await;
    assert_eq!(session.send(request).await, receipt);

    runner.assert_nobody_sends_a_wake(&cluster).await;
    assert_eq!(session.input("in").await.state(), InputState::Held);
    assert_eq!(session.status().await, SessionStatus::Idle);
    assert_eq!(session.get().await.last_seq, receipt.admitted_seq);
}

#[tokio::test]
async fn a_held_input_sends_no_wake_for_a_session_that_is_due_anyway() {
    let (cluster, runner) = NotingRunner::start().await;
    let session = cluster.session("s").await;
    session.prompt("now").await;
    runner.take_wake("s").await;

    session.hold("later").await;

    runner.assert_admission_sent_no_wake(&cluster).await;
}

#[tokio::test]
async fn a_retry_with_resume_arms_a_held_input_once_and_wakes() {
    let (cluster, runner) = NotingRunner::start().await;
    let session = cluster.session("s").await;
    let request = named(&session, "in", "later");
    let receipt = session.send(held(&request)).await;

    assert_eq!(session.send(request.clone()).await, receipt);

    runner.take_wake("s").await;
    assert_eq!(session.send(request.clone()).await, receipt);
    assert_eq!(session.send(held(&request)).await, receipt);
    let events: Vec<_> = session.events().await.iter().map(EventExt::name).collect();
    assert_eq!(events, ["SessionCreated", "InputAdmitted", "InputArmed"]);
    assert_eq!(session.input("in").await.state(), InputState::Armed);
    assert_eq!(cluster.db.count("inputs WHERE wake_pending").await, 1);
}

#[tokio::test]
async fn a_retry_does_not_arm_an_input_that_was_disarmed_or_cancelled() {
    let (cluster, runner) = NotingRunner::start().await;
    let session = cluster.session("s").await;
    let requests = ["disarmed", "cancelled"].map(|id| named(&session, id, "stop this"));
    let receipts = [session.send(requests[0].clone()).await, session.send(held(&requests[1])).await];
    runner.take_wake("s").await;
    session.interrupt().await;
    cancel(&session, "cancelled").await.unwrap();
    let before = session.events().await;

    for (request, receipt) in requests.into_iter().zip(receipts) {
        assert_eq!(session.send(request).await, receipt);
    }

    runner.assert_nobody_sends_a_wake(&cluster).await;
    assert_eq!(session.events().await, before);
    assert_eq!(session.input("disarmed").await.state(), InputState::Disarmed);
    assert_eq!(session.input("cancelled").await.state(), InputState::Cancelled);
}

#[tokio::test]
async fn a_conflict_leaves_the_input_untouched_and_wakes_nobody() {
    let (cluster, runner) = NotingRunner::start().await;
    let (session, other) = (cluster.session("s").await, cluster.session("other").await);
    let request = named(&session, "in", "original");
    session.send(held(&request)).await;
    let (input, events) = (session.input("in").await, session.events().await);
    let changed = |change: fn(&mut v1::Prompt)| {
        let mut request = request.clone();
        change(request.prompt.as_mut().unwrap());
        request
    };

    for conflicting in [
        changed(|prompt| prompt.text.push(' ')),
        changed(|prompt| prompt.agent_mentions.push("default".into())),
        changed(|prompt| prompt.files.push(v1::File { uri: "notes.txt".into(), ..Default::default() })),
        v1::PromptRequest { delivery: v1::Delivery::Queue.into(), ..request.clone() },
        named(&other, "in", "original"),
    ] {
        let result = session.client().prompt(conflicting).soon().await;
        refused(result, Code::AlreadyExists, ErrorReason::PromptConflict);
    }

    runner.assert_nobody_sends_a_wake(&cluster).await;
    assert_eq!(session.input("in").await, input);
    assert_eq!(session.events().await, events);
    assert_eq!(other.get().await.last_seq, 1);
}

#[tokio::test]
async fn a_conflict_with_an_armed_input_calls_no_runner() {
    let (cluster, runner) = NotingRunner::start().await;
    let session = cluster.session("s").await;
    session.send(named(&session, "in", "original")).await;
    runner.take_wake("s").await;

    let result = session.client().prompt(named(&session, "in", "another")).soon().await;

    refused(result, Code::AlreadyExists, ErrorReason::PromptConflict);
    runner.assert_admission_sent_no_wake(&cluster).await;
}

#[tokio::test]
async fn a_wake_that_is_slow_to_arrive_is_not_withdrawn() {
    let (cluster, runner) = NotingRunner::start().await;
    let pause = runner.pause.lock().await;
    cluster.session("s").await.prompt("hello").await;

    cluster.admission(0).logged("no answer in").await;
    drop(pause);

    runner.take_wake("s").await;
}
