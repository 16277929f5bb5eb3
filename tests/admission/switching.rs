//! Choosing the agent and the model.

use tonic::{Code, Response, Status};

use super::support::*;
use crate::harness::*;

const CHOICES: &str = r#"
    providers.spare = { api = "openai-chat", base_url = "$MODEL_URL" }
    providers.local.models.large.variants.thorough.reasoning_effort = "high"
    agents.reviewer = { model = "spare/careful", system = "You review.", description = "Reviews." }
"#;

fn model(provider: &str, model: &str, variant: &str) -> Option<v1::ModelRef> {
    Some(v1::ModelRef { provider: provider.into(), model: model.into(), variant: variant.into() })
}

async fn switch_agent(session: &Session, agent: &str) -> Result<v1::Session, Status> {
    let request = v1::SwitchAgentRequest { session_id: session.id.clone(), agent: agent.into() };
    session.client().switch_agent(request).soon().await.map(Response::into_inner)
}

async fn switch_model(session: &Session, model: Option<v1::ModelRef>) -> Result<v1::Session, Status> {
    let request = v1::SwitchModelRequest { session_id: session.id.clone(), model };
    session.client().switch_model(request).soon().await.map(Response::into_inner)
}

#[tokio::test]
async fn switching_the_agent_always_records_an_event_and_starts_nothing() {
    let cluster = admission_only().config(CHOICES).start().await;
    let session = cluster.session("s").await;
    let agents = ["default", "reviewer", "reviewer"];

    for agent in agents {
        let switched = switch_agent(&session, agent).await.unwrap();
        assert_eq!((&*switched.agent, switched.status()), (agent, SessionStatus::Idle));
    }

    let switches = events_of!(session.events().await, AgentSwitched);
    assert_eq!(switches.iter().map(|switch| &*switch.agent).collect::<Vec<_>>(), agents);
}

#[tokio::test]
async fn switching_the_model_records_an_event_only_for_a_change() {
    let cluster = admission_only().config(CHOICES).start().await;
    let session = cluster.session("s").await;

    for (choice, is_change) in [
        (None, false),
        (model("local", "scripted", ""), false),
        (model("local", "large", ""), true),
        (model("local", "large", ""), false),
        (model("local", "large", "default"), false),
        (model("local", "large", "thorough"), true),
        (model("local", "large", ""), true),
        (model("spare", "large", ""), true),
        (None, true),
    ] {
        let before = session.get().await;
        let after = switch_model(&session, choice.clone()).await.unwrap();

        assert_eq!(after.last_seq - before.last_seq, i64::from(is_change), "{choice:?}");
        if is_change {
            assert_eq!(events_of!(session.events().await, ModelSwitched).pop().unwrap().model, choice);
            assert_eq!(after.model, choice);
        }
    }
}

#[tokio::test]
async fn a_switch_in_a_tool_loop_takes_effect_at_the_next_step() {
    let gates = [Gate::new(), Gate::new()];
    let tool_gates = gates.clone();
    let call = Completion::new().call("work", "{}");
    let cluster = Cluster::with_completions([call.clone(), call, Completion::say("done")])
        .tool("work", move |call| ToolResponse::ok("ok").wait(&tool_gates[call.index]))
        .config(CHOICES)
        .config("agents.reviewer.tools = ['work']")
        .start()
        .await;
    let session = cluster.session("s").await;
    let id = session.prompt("go").await;

    gates[0].reached().await;
    switch_agent(&session, "reviewer").await.unwrap();
    gates[0].open();
    gates[1].reached().await;
    switch_model(&session, model("local", "large", "")).await.unwrap();
    gates[1].open();

    assert_eq!(session.answer(&id).await, "done");
    let requests = cluster.model.requests().all();
    let asked: Vec<_> = requests.iter().map(|request| (&*request.model, &*request.system)).collect();
    assert_eq!(asked, [("scripted", ""), ("careful", "You review."), ("large", "You review.")]);
    let mut messages = session.messages().await;
    let system = v1::SystemMessage { text: "You review.".into() };
    assert_eq!(messages.remove(2).kind, Some(v1::message::Kind::System(system)));
    let steps =
        messages[1..].iter().map(MessageExt::assistant).map(|step| (&*step.agent, step.model.clone()));
    assert_eq!(
        steps.collect::<Vec<_>>(),
        [
            ("default", model("local", "scripted", "")),
            ("reviewer", model("spare", "careful", "")),
            ("reviewer", model("local", "large", "")),
        ]
    );
}

#[tokio::test]
async fn an_unknown_agent_provider_or_variant_is_refused_naming_the_known_ones() {
    let cluster = admission_only().config(CHOICES).start().await;
    let session = cluster.session("s").await;
    let create = async |agent: &str, model| {
        let request = v1::CreateSessionRequest { agent: agent.into(), model, ..Default::default() };
        session.client().create_session(request).await.map(Response::into_inner)
    };

    for result in [switch_agent(&session, "nobody").await, create("nobody", None).await] {
        let message = refused(result, Code::InvalidArgument, ErrorReason::UnknownAgent);
        assert!(["nobody", "default", "reviewer"].iter().all(|name| message.contains(name)), "{message}");
    }
    let unknown = model("nowhere", "large", "");
    for result in [switch_model(&session, unknown.clone()).await, create("", unknown).await] {
        let message = refused(result, Code::InvalidArgument, ErrorReason::UnknownModel);
        assert!(["nowhere", "local", "spare"].iter().all(|name| message.contains(name)), "{message}");
    }
    let unknown = model("local", "large", "hasty");
    for result in [switch_model(&session, unknown.clone()).await, create("", unknown).await] {
        let message = refused(result, Code::InvalidArgument, ErrorReason::UnknownModel);
        assert!(["hasty", "thorough"].iter().all(|name| message.contains(name)), "{message}");
    }

    assert_eq!(session.get().await.last_seq, 1);
    assert_eq!(cluster.db.count("sessions").await, 1);
}

#[tokio::test]
async fn the_configured_agents_are_listed_by_name() {
    let cluster = admission_only().fixed_tool("work", ToolResponse::ok("ok")).config(CHOICES).start().await;

    let listed =
        cluster.admission(0).admission_client().list_agents(v1::ListAgentsRequest::default()).await.unwrap();

    let agent = |name: &str, description: &str, model, tools| v1::Agent {
        name: name.into(),
        description: description.into(),
        model,
        tools,
        revision: listed.get_ref().agents.iter().find(|agent| agent.name == name).unwrap().revision.clone(),
        ..Default::default()
    };
    assert_eq!(
        listed.get_ref().agents,
        [
            agent("default", "", model("local", "scripted", ""), vec!["work".into()]),
            agent("reviewer", "Reviews.", model("spare", "careful", ""), vec![]),
        ]
    );
}
