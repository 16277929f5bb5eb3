//! How a process is led to each crash point.

use std::{cell::OnceCell, fmt};

use tonic::{Code, Status};

use super::FAULTS;
use crate::harness::*;

/// What the victim is doing when it dies.
#[derive(Clone, Copy, Debug)]
pub enum Scene {
    Create,
    CreateAndPrompt,
    Prompt,
    ArmHeld,
    ResumeHeld,
    CancelDue,
    SwitchAgent,
    SwitchModel,
    SetInstructions,
    SetClientTools,
    SetTitle,
    /// The trial's prompt replaces one that has had its answer.
    Edit,
    Approve,
    Decline,
    ClaimCall,
    InterruptParked,
    /// The session waits for a child.
    InterruptTree,
    CompactLost,
    /// The trial's session is the fork.
    Fork,
    InterruptDue,
    InterruptLost,
    InterruptQuarantined,

    /// A reply with a call, the call, and an answer.
    Turn,
    RetriedTurn,
    /// The provider is down for longer than the quick retries last.
    PostponedTurn,
    InterruptedTurn,
    Renewal,
    /// Taking up a turn that another runner lost.
    ContinuedTurn,
    /// A first turn with a system prompt.
    InstructedTurn,
    /// Taking up a lost turn whose instructions have changed.
    ReinstructedTurn,
    /// Taking up a lost turn that owes a compaction.
    CompactedTurn,
    /// No answer matches the prompt's schema.
    RejectedTurn,
    /// A reply with a call that needs approval.
    AskingTurn,
    /// Taking up a parked turn after its approval.
    ApprovedTurn,
    /// Its request times out at once.
    TimedOutTurn,
    /// A reply with a task, until its child asks for approval.
    DelegatingTurn,
    /// Taking up that child after its approval.
    DelegatedTurn,

    PassOverLostWake,
    PassOverLostReply,
    PassOverLostCall,
    PassOverCancelled,
    PassOverLapsedCall,
    PassOverBrokenClaim,
    RetryQuarantined,
    DiscardQuarantined,
}

/// One death. The cluster's own Admission and Recovery stay healthy, and it has no runner between trials.
pub struct Trial<'a> {
    pub cluster: &'a Cluster,
    pub session: Session,
    pub rule: &'a str,
    /// With how many events of the point's kind the log had when it started.
    pub victim: OnceCell<(Victim, usize)>,
    scene: Scene,
}

pub type Victim = Box<dyn std::ops::Deref<Target = Process>>;

impl fmt::Display for Trial<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{:?} with {} in session {}", self.scene, self.rule, self.session.id)
    }
}

/// Calls the victim Admission with a request for the trial's session.
macro_rules! admission {
    ($trial:expr, $method:ident, $request:ident { $($field:ident: $value:expr),* }) => {{
        #[allow(clippy::needless_update)]
        let request =
            v1::$request { session_id: $trial.session.id.clone(), $($field: $value,)* ..Default::default() };
        $trial.unanswered($trial.serve("admission").await.admission_client().$method(request)).await
    }};
}

/// Calls the victim Recovery.
macro_rules! recovery {
    ($trial:expr, $method:ident, $request:expr) => {
        $trial.unanswered($trial.serve("recovery").await.recovery_client().$method($request)).await
    };
}

impl<'a> Trial<'a> {
    pub fn new(cluster: &'a Cluster, index: usize, scene: Scene, rule: &'a str) -> Self {
        let session = Session::at(&cluster.admission(0), &format!("s{index}"));
        Self { cluster, session, rule, victim: OnceCell::new(), scene }
    }

    pub async fn play(&self) {
        self.prepare().await;
        let session = Some(self.session.reference());
        match self.scene {
            Scene::Create => admission!(self, create_session, CreateSessionRequest {}),
            Scene::CreateAndPrompt => {
                let (prompt, create) = (Some(self.request()), Some(Default::default()));
                let call = v1::PromptAndSubscribeRequest { prompt, create, ..Default::default() };
                self.unanswered(self.serve("admission").await.admission_client().prompt_and_subscribe(call))
                    .await
            }
            Scene::Prompt | Scene::ArmHeld => {
                admission!(
                    self,
                    prompt,
                    PromptRequest { input_id: self.input_id(), prompt: self.request().prompt }
                )
            }
            Scene::ResumeHeld => admission!(self, resume, ResumeRequest {}),
            Scene::CancelDue => {
                admission!(self, cancel_input, CancelInputRequest { input_id: self.input_id() })
            }
            Scene::SwitchAgent => {
                admission!(self, switch_agent, SwitchAgentRequest { agent: "default".into() })
            }
            Scene::SwitchModel => {
                admission!(self, switch_model, SwitchModelRequest { model: "local/other".parse().ok() })
            }
            Scene::SetInstructions => {
                admission!(
                    self,
                    set_instructions,
                    SetInstructionsRequest { instructions: "Be brief.".into() }
                )
            }
            Scene::SetTitle => {
                admission!(self, update_session, UpdateSessionRequest { title: Some("A title".into()) })
            }
            Scene::Edit => {
                let (prompt, replaces) = (self.request().prompt, self.answer_another_prompt().await);
                admission!(
                    self,
                    prompt,
                    PromptRequest {
                        input_id: self.input_id(),
                        prompt: prompt,
                        replaces_message_id: replaces
                    }
                )
            }
            Scene::SetClientTools => {
                let tool = v1::ClientTool { name: "screen".into(), ..Default::default() };
                admission!(self, set_client_tools, SetClientToolsRequest { client_tools: vec![tool] })
            }
            Scene::Approve => self.reply(replies::approve()).await,
            Scene::Decline => self.reply(replies::decline("")).await,
            Scene::ClaimCall => {
                let request_id = self.session.parked().await.remove(0).id;
                admission!(
                    self,
                    claim_call,
                    ClaimCallRequest { request_id: request_id, claim_id: "claim".into() }
                )
            }
            Scene::CompactLost => admission!(self, compact, CompactRequest {}),
            Scene::Fork => self.fork().await,
            Scene::InterruptDue
            | Scene::InterruptLost
            | Scene::InterruptParked
            | Scene::InterruptTree
            | Scene::InterruptQuarantined => {
                admission!(self, interrupt, InterruptRequest {})
            }

            Scene::Turn | Scene::RetriedTurn | Scene::ContinuedTurn => _ = self.run().await,
            Scene::InstructedTurn | Scene::ReinstructedTurn => _ = self.run().await,
            Scene::CompactedTurn | Scene::RejectedTurn | Scene::PostponedTurn => _ = self.run().await,
            Scene::AskingTurn | Scene::ApprovedTurn | Scene::TimedOutTurn => _ = self.run().await,
            Scene::DelegatingTurn => _ = self.run().await,
            Scene::DelegatedTurn => {
                // The victim could pull the caller between the commit that makes it due and its own death.
                let caller = format!("OLD.session_id = '{}' AND OLD.falls_due_at <= now()", self.session.id);
                let pulls = self.cluster.db.barrier("UPDATE ON wakes", &caller).await;
                self.run().await.exit().await;
                pulls.release().await;
            }
            Scene::InterruptedTurn | Scene::Renewal => {
                let runner = self.run().await;
                self.hanging().await;
                if let Scene::InterruptedTurn = self.scene {
                    self.session.interrupt().await;
                }
                // A runner that begins to drain renews at once, which these leases would put off for minutes.
                runner.signal(Signal::SIGTERM);
            }

            Scene::PassOverLostWake
            | Scene::PassOverLostReply
            | Scene::PassOverLostCall
            | Scene::PassOverCancelled
            | Scene::PassOverLapsedCall
            | Scene::PassOverBrokenClaim => recovery!(self, recover, v1::RecoverRequest {}),
            Scene::RetryQuarantined => {
                recovery!(self, retry_quarantined, v1::RetryQuarantinedRequest { session })
            }
            Scene::DiscardQuarantined => {
                recovery!(self, discard_quarantined, v1::DiscardQuarantinedRequest { session })
            }
        }
    }

    async fn answer_another_prompt(&self) -> String {
        let runner = self.cluster.add("runner").await;
        let id = self.session.prompt("plain for s0").await;
        self.session.answer(&id).await;
        runner.signal(Signal::SIGTERM);
        runner.exit().await;
        id
    }

    /// Brings the session to where the scene begins, with healthy processes.
    async fn prepare(&self) {
        use Scene::*;
        if let Create | CreateAndPrompt | Fork = self.scene {
            return;
        }
        self.cluster.session(&self.session.id).await;
        let resume = Some(!matches!(self.scene, ArmHeld | ResumeHeld));
        if !matches!(self.scene, Prompt | Edit) {
            self.session.send(v1::PromptRequest { resume, ..self.request() }).await;
        }
        match self.scene {
            InterruptLost | CompactLost | PassOverLostReply | PassOverLostCall => self.lose_runner().await,
            Approve | Decline | InterruptParked | InterruptTree => _ = self.park().await,
            ClaimCall | PassOverLapsedCall => {
                let (session_id, tool) =
                    (self.session.id.clone(), v1::ClientTool { name: "screen".into(), ..Default::default() });
                let request = v1::SetClientToolsRequest { session_id, client_tools: vec![tool] };
                self.session.client().set_client_tools(request).soon().await.unwrap();
                let request = self.park().await;
                if let PassOverLapsedCall = self.scene {
                    self.session.claim(&request.id, "claim", false).await.unwrap();
                    self.cluster.db.expire_claims().await;
                }
            }
            ApprovedTurn | DelegatedTurn => {
                self.session.reply(&self.park().await, replies::approve()).await;
                self.deliver_signals().await;
            }
            TimedOutTurn => {
                let request =
                    v1::SwitchAgentRequest { session_id: self.session.id.clone(), agent: "hasty".into() };
                self.session.client().switch_agent(request).soon().await.unwrap();
            }
            InstructedTurn => self.instruct().await,
            ContinuedTurn | ReinstructedTurn | CompactedTurn => {
                self.lose_runner().await;
                match self.scene {
                    ReinstructedTurn => self.instruct().await,
                    CompactedTurn => self.compact().await,
                    _ => {}
                }
                assert_eq!(self.cluster.recover().await.continued, 1, "{self}");
            }
            PassOverCancelled => {
                self.lose_runner().await;
                self.session.interrupt().await;
            }
            PassOverBrokenClaim => self.break_claim().await,
            InterruptQuarantined | RetryQuarantined | DiscardQuarantined => {
                self.break_claim().await;
                assert_eq!(self.cluster.recover().await.quarantined, 1, "{self}");
            }
            _ => {}
        }
    }

    async fn park(&self) -> v1::Request {
        let runner = self.spawn("runner", "");
        let request = self.session.parked().await.remove(0);
        runner.kill().await;
        self.forget_runners().await;
        request
    }

    async fn reply(&self, reply: v1::Reply) {
        let request_id = self.session.parked().await.remove(0).id;
        admission!(self, reply, ReplyRequest { request_id: request_id, reply: Some(reply) })
    }

    async fn instruct(&self) {
        let (session_id, instructions) = (self.session.id.clone(), "Be brief.".into());
        let request = v1::SetInstructionsRequest { session_id, instructions };
        self.session.client().set_instructions(request).soon().await.unwrap();
    }

    async fn compact(&self) {
        let request = v1::CompactRequest { session_id: self.session.id.clone() };
        self.session.client().compact(request).soon().await.unwrap();
    }

    async fn fork(&self) {
        let session_id = self.cluster.session(&format!("parent-{}", self.session.id)).await.id;
        let request = v1::ForkSessionRequest {
            session_id,
            fork_session_id: self.session.id.clone(),
            ..Default::default()
        };
        self.unanswered(self.serve("admission").await.admission_client().fork_session(request)).await;
    }

    /// Its first word tells the model and the tool how to behave.
    pub fn prompt(&self) -> String {
        use Scene::*;
        let behaviour = match self.scene {
            RetriedTurn => "fail",
            PostponedTurn => "outage",
            PassOverLostCall => "stick",
            Approve | Decline | InterruptParked | AskingTurn | ApprovedTurn | TimedOutTurn => "ask",
            ClaimCall | PassOverLapsedCall => "show",
            InterruptTree | DelegatingTurn | DelegatedTurn => "delegate",
            RejectedTurn => "mismatch",
            CompactLost | ReinstructedTurn | CompactedTurn => "hang",
            InterruptLost | InterruptQuarantined | InterruptedTurn | Renewal | ContinuedTurn => "hang",
            PassOverLostReply | PassOverCancelled | PassOverBrokenClaim => "hang",
            RetryQuarantined | DiscardQuarantined => "hang",
            _ => "work",
        };
        format!("{behaviour} for {}", self.session.id)
    }

    pub fn input_id(&self) -> String {
        format!("input-{}", self.session.id)
    }

    fn request(&self) -> v1::PromptRequest {
        let mut request =
            v1::PromptRequest { input_id: self.input_id(), ..self.session.request(&self.prompt()) };
        if let Scene::RejectedTurn = self.scene {
            request.prompt.as_mut().unwrap().output_schema = json!({ "type": "number" }).to_string();
        }
        request
    }

    /// Waits until the model or the tool has the request that it never answers.
    async fn hanging(&self) {
        let prompt = self.prompt();
        if let Scene::PassOverLostCall = self.scene {
            self.cluster.tools.calls().find(|call| call.arguments()["for"] == prompt).soon().await;
        } else {
            self.cluster.model.requests().find(|request| request.last_user_text() == prompt).soon().await;
        }
    }

    async fn lose_runner(&self) {
        let runner = self.spawn("runner", "");
        self.hanging().await;
        runner.kill().await;
        self.forget_runners().await;
        self.cluster.db.expire_leases().await;
    }

    async fn break_claim(&self) {
        self.lose_runner().await;
        assert_eq!(self.cluster.db.execute("UPDATE executions SET phase = 'bogus'").await, 1, "{self}");
    }

    /// Has Recovery deliver those that a dead process left, and all that follow from them.
    pub async fn deliver_signals(&self) {
        eventually("the signals to be delivered", async || {
            let is_done = self.cluster.db.count("signals").await == 0;
            if !is_done {
                self.cluster.recover().await;
            }
            is_done
        })
        .await;
    }

    /// Keeps wakes from going to a dead runner's port, which may be another test's by now.
    pub async fn forget_runners(&self) {
        self.cluster.db.execute("DELETE FROM runners").await;
    }

    /// Does not wait for it to listen: a runner may find the work, and die, before that.
    pub fn spawn(&self, role: &str, faults: &str) -> Process {
        let mut command = rewake();
        command.args([role, "--database-url", &self.cluster.db.url, "--listen", "127.0.0.1:0"]);
        command.arg("--config").arg(self.cluster.config_path()).env(FAULTS, faults);
        Process::spawn(&format!("{role} for {}", self.session.id), &mut command)
    }

    /// Starts the victim as a runner.
    async fn run(&self) -> &Process {
        let earlier = self.events_of_point().await;
        &self.victim.get_or_init(|| (Box::new(Box::new(self.spawn("runner", self.rule))), earlier)).0
    }

    /// Starts the victim as a service that waits for a call.
    async fn serve(&self, role: &'static str) -> Service {
        let earlier = self.events_of_point().await;
        let service = self.cluster.add_with_env(role, &[(FAULTS, self.rule)]).await;
        self.victim.get_or_init(|| (Box::new(service.clone()), earlier));
        service
    }

    async fn unanswered<T: fmt::Debug>(&self, call: impl Future<Output = Result<T, Status>>) {
        let answer = call.soon().await;
        let was_cut =
            |status: &Status| matches!(status.code(), Code::Unknown | Code::Unavailable | Code::Cancelled);
        assert!(answer.as_ref().is_err_and(was_cut), "{self}: the victim answered {answer:?}");
    }

    /// The rule's name, and the occurrence at which it fires.
    pub fn point(&self) -> (&str, usize) {
        let point = self.rule.split([':', '=']).nth(1).unwrap();
        point.split_once('@').map_or((point, 1), |(name, nth)| (name, nth.parse().unwrap()))
    }

    /// In the session and its children.
    pub async fn events_of_point(&self) -> usize {
        let tree = format!("SELECT id FROM sessions WHERE '{}' IN (id, caller_id)", self.session.id);
        let mut count = 0;
        for id in self.cluster.db.column::<String>(&tree).await {
            let events = Session::at(&self.cluster.admission(0), &id).events().await;
            count += events.iter().filter(|event| event.name() == self.point().0).count();
        }
        count
    }
}
