//! Calls that run outside the runners: claims on them, and pools of workers. These tests speak the protocol themselves.

mod claims;
mod pools;

use futures::channel::mpsc;
use tonic::{Status, Streaming};
use v1::{RequestKind, RequestState, work_response};

use crate::harness::{replies::*, *};

/// The model calls each tool that a prompt names after "use", and then says what they returned. Of the pool `box`,
/// `gated` asks and `banned` is denied. No claim lapses by itself.
fn builder() -> Builder {
    let model = Cluster::with_model(|request| match request.last_user_text().strip_prefix("use ") {
        _ if request.follows_tool() => Completion::say(request.tool_results().join(", ")),
        Some(tools) => tools
            .split(' ')
            .zip(0..)
            .fold(Completion::new(), |it, (tool, n)| it.call(tool, json!({ "n": n }))),
        None => Completion::say(request.tool_names().join(" ")),
    });
    model.fixed_tool("http", ToolResponse::ok("sent")).config(
        r#"
        agents.default.pools = ["box", "crate"]
        agents.default.permissions = { "run*" = "allow", "banned" = "deny" }
        recovery.claim_lease = "1h"
        "#,
    )
}

fn tools(names: &[&str]) -> Vec<v1::ClientTool> {
    names.iter().map(|name| v1::ClientTool { name: name.to_string(), ..Default::default() }).collect()
}

/// One Work stream.
struct Worker {
    requests: mpsc::UnboundedSender<v1::WorkRequest>,
    responses: Streaming<v1::WorkResponse>,
    agents: Vec<String>,
    claimed: Vec<String>,
}

impl Worker {
    async fn join(admission: &Service, names: &[&str], credit: i32) -> Self {
        Self::try_join(admission, "box", tools(names), credit).await.unwrap()
    }

    async fn try_join(
        admission: &Service,
        pool: &str,
        tools: Vec<v1::ClientTool>,
        credit: i32,
    ) -> Result<Self, Status> {
        let (requests, sent) = mpsc::unbounded();
        requests
            .unbounded_send(v1::WorkRequest { worker: Some(v1::Worker { pool: pool.into(), tools }), credit })
            .unwrap();
        let mut responses = admission.admission_client().work(sent).soon().await?.into_inner();
        let Some(work_response::Kind::Registered(registered)) =
            responses.message().soon().await?.unwrap().kind
        else {
            panic!("the first message is not the registration");
        };
        Ok(Self { requests, responses, agents: registered.agents, claimed: Vec::new() })
    }

    fn credit(&self, credit: i32) {
        self.requests.unbounded_send(v1::WorkRequest { worker: None, credit }).unwrap();
    }

    async fn offer(&mut self) -> v1::Offer {
        let next = async {
            loop {
                if let Some(work_response::Kind::Offer(offer)) =
                    self.responses.message().await.unwrap().unwrap().kind
                {
                    return offer;
                }
            }
        };
        next.soon().await
    }

    /// Claims the next call of `session` that it is offered, under the request's own id. Returns that id.
    async fn claim(&mut self, session: &Session, idempotent: bool) -> String {
        let mut id = self.offer().await.request_id;
        // A call is offered again if its claim takes more than two seconds.
        while self.claimed.contains(&id) {
            id = self.offer().await.request_id;
        }
        session.claim(&id, &id, idempotent).await.unwrap();
        self.claimed.push(id.clone());
        id
    }

    async fn run(&mut self, session: &Session, result: &str) {
        let id = self.claim(session, false).await;
        session.finish(&id, &id, output(result)).await.unwrap();
    }
}

#[track_caller]
fn assert_reason<T>(result: Result<T, Status>, reason: ErrorReason) -> String {
    let Err(status) = result else { panic!("expected {reason:?}") };
    assert_eq!(reason_of(&status), Some(reason), "{status}");
    status.message().into()
}

/// Returns the ids of the requests whose claims have ended.
async fn renew(session: &Session, claims: &[(&str, &str)]) -> Vec<String> {
    let claims = claims.iter().map(|(request, claim)| v1::ClaimRef {
        request_id: request.to_string(),
        claim_id: claim.to_string(),
    });
    let renewed =
        session.client().renew_claims(v1::RenewClaimsRequest { claims: claims.collect() }).soon().await;
    renewed.unwrap().into_inner().ended.into_iter().map(|claim| claim.request_id).collect()
}

async fn lapse(cluster: &Cluster) {
    cluster.db.expire_claims().await;
    cluster.recover().await;
    eventually("the claims to lapse", async || {
        cluster.db.count("open_calls WHERE claim_id IS NOT NULL").await == 0
    })
    .await;
}
