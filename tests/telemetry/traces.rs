//! One trace, from the client's call to the model and the tools.

use rewake_scripted_model::Usage;

use super::{
    collector::{Collector, Span},
    *,
};

const TRACE: &str = "4bf92f3577b34da6a3ce929d0e0e4736";
const CLIENT_SPAN: &str = "00f067aa0ba902b7";
/// In the prompt, the replies, the arguments, the results and the errors.
const PRIVATE: &str = "swordfish";
const PROMPT: &str = "rewake.v1.Admission/Prompt";

fn calling(tool: ToolResponse) -> Builder {
    let usage = Usage { input: 11, output: 7, cached: 3, reasoning: 0 };
    let call = Completion::new().call("effect", json!({ "word": PRIVATE })).usage(usage);
    Cluster::with_completions([call, Completion::say(PRIVATE)]).fixed_tool("effect", tool)
}

async fn prompt(session: &Session, flags: &str) -> String {
    let mut request = tonic::Request::new(session.request(PRIVATE));
    request
        .metadata_mut()
        .insert("traceparent", format!("00-{TRACE}-{CLIENT_SPAN}-{flags}").parse().unwrap());
    session.client().prompt(request).soon().await.unwrap().into_inner().input_id
}

async fn shut_down(services: &[Service]) {
    for service in services {
        service.signal(Signal::SIGTERM);
        assert!(service.exit().await.success());
    }
}

/// Each span under `parent` as "service: name error", indented by its depth.
fn tree(spans: &[Span], parent: &str) -> Vec<String> {
    let mut lines = Vec::new();
    for span in spans.iter().filter(|span| span.parent == parent) {
        lines.push(format!("{}: {} {}", span.service, span.raw.name, span.get("error.type")).trim().into());
        lines.extend(tree(spans, &span.id).iter().map(|line| format!("  {line}")));
    }
    lines
}

async fn a_turn_is_one_trace(protocol: &'static str) {
    let collector = Collector::start(protocol).await;
    let cluster = collector.watch(calling(ToolResponse::status(500, PRIVATE))).recoveries(0).start().await;
    let session = cluster.session("s").await;
    session.answer(&prompt(&session, "01").await).await;
    let call = session.calls().await.remove(0);
    shut_down(&[cluster.runner(0), cluster.admission(0)]).await;

    let spans = collector.trace(TRACE);
    let expected = [
        "rewake-admission: rewake.v1.Admission/Prompt",
        "  rewake-runner: invoke_agent default",
        "    rewake-runner: chat scripted",
        "    rewake-runner: execute_tool effect TOOL_FAILED",
        "    rewake-runner: chat scripted",
    ];
    assert_eq!(tree(&spans, CLIENT_SPAN), expected);
    let [rpc, agent, chat, tool, _] = &spans[..] else { panic!("{spans:?}") };
    assert_eq!(rpc.get("rpc.status_code"), "OK");
    for (span, key, value) in [
        (agent, "operation.name", "invoke_agent"),
        (agent, "conversation.id", "s"),
        (chat, "operation.name", "chat"),
        (chat, "provider.name", "openai"),
        (chat, "request.model", "scripted"),
        (chat, "usage.input_tokens", "11"),
        (chat, "usage.output_tokens", "7"),
        (chat, "usage.cache_read.input_tokens", "3"),
        (tool, "operation.name", "execute_tool"),
        (tool, "tool.call.id", &call.id),
    ] {
        assert_eq!(span.get(&format!("gen_ai.{key}")), value, "{key}");
    }
    let told = format!("00-{TRACE}-{}-01", tool.id);
    assert_eq!(cluster.tools.calls().all()[0].header("traceparent"), Some(&*told));
    assert!(!collector.was_sent(PRIVATE));
}

#[tokio::test]
async fn a_turn_is_one_trace_over_grpc_flushed_at_shutdown_with_no_content() {
    a_turn_is_one_trace("grpc").await;
}

#[tokio::test]
async fn a_turn_is_one_trace_over_http_flushed_at_shutdown_with_no_content() {
    a_turn_is_one_trace("http/protobuf").await;
}

#[tokio::test]
async fn a_trace_stays_whole_when_its_runner_is_killed() {
    let (collector, gate) = (Collector::start("grpc").await, Gate::new());
    let cluster = collector.watch(with_metrics(calling(ToolResponse::ok(PRIVATE).wait(&gate))));
    let cluster = cluster.env("OTEL_BSP_SCHEDULE_DELAY", "20").manual_recovery().start().await;
    let session = cluster.session("s").await;
    let input = prompt(&session, "01").await;
    gate.reached().soon().await;
    eventually("the first model request's span", async || collector.was_sent("chat scripted")).await;
    assert_eq!(metric(&cluster.recovery(0), "rewake_takeovers_total").await, Some(0.0));

    cluster.runner(0).kill().await;
    let successor = cluster.add("runner").await;
    cluster.db.expire_leases().await;
    cluster.recover().await;
    session.answer(&input).await;
    assert_eq!(metric(&cluster.recovery(0), "rewake_takeovers_total").await, Some(1.0));
    shut_down(&[successor, cluster.recovery(0), cluster.admission(0)]).await;

    let spans = collector.trace(TRACE);
    let expected = [
        "rewake-admission: rewake.v1.Admission/Prompt",
        "  rewake-recovery: invoke_agent default RUNNER_LOST",
        "    rewake-runner: chat scripted",
        "  rewake-runner: invoke_agent default",
        "    rewake-runner: chat scripted",
    ];
    assert_eq!(tree(&spans, CLIENT_SPAN), expected);
    assert_eq!(spans.len(), expected.len());
    let agents: Vec<_> = spans.iter().filter(|span| span.raw.name == "invoke_agent default").collect();
    assert_eq!(agents[1].links, [agents[0].id.clone()]);
    assert!(!collector.was_sent(PRIVATE));
}

#[tokio::test]
async fn an_unsampled_call_exports_nothing_and_a_call_with_no_parent_begins_a_trace() {
    let collector = Collector::start("grpc").await;
    let cluster = collector.watch(Cluster::builder()).env("OTEL_SERVICE_NAME", "mine").recoveries(0);
    let cluster = cluster.start().await;
    let session = cluster.session("s").await;
    session.answer(&prompt(&session, "00").await).await;
    session.ask("again").await;
    shut_down(&[cluster.runner(0), cluster.admission(0)]).await;

    assert_eq!(collector.trace(TRACE).len(), 0);
    let root = collector.spans().into_iter().find(|span| span.raw.name == PROMPT).unwrap();
    let expected = [&format!("mine: {PROMPT}"), "  mine: invoke_agent default", "    mine: chat scripted"];
    assert_eq!(tree(&collector.trace(&root.trace), ""), expected);
    assert_eq!(
        cluster.db.column::<String>("SELECT trace_id FROM usage ORDER BY ordinal").await,
        [TRACE, &root.trace]
    );
}

#[tokio::test]
async fn a_collector_that_refuses_spans_is_reported_and_fails_no_turn() {
    let collector = Collector::start("http/protobuf").await;
    let cluster = collector.watch(Cluster::builder()).env("OTEL_EXPORTER_OTLP_PROTOCOL", "grpc");
    let cluster = cluster.env("OTEL_BSP_SCHEDULE_DELAY", "20").recoveries(0).start().await;
    let session = cluster.session("s").await;
    cluster.admission(0).logged("cannot export spans").await;
    assert_eq!(session.ask("hello").await, "re: hello");
    shut_down(&[cluster.runner(0), cluster.admission(0)]).await;
}
