//! `REWAKE_TEST_MODEL_URL` must name a server that needs no key and speaks all three formats, such as
//! llama.cpp with a window of 2,048 tokens. `REWAKE_TEST_MODEL` names the model, for servers that have several.

use std::env;

use tokio::sync::{Mutex, MutexGuard};
use v1::CompactionCause;

use crate::{harness::*, models::support::*};

const WINDOW: i64 = 2048;
const TURNS: usize = 40;

/// The server may have one slot, and a request that waits for it makes no progress.
static SERVER: Mutex<()> = Mutex::const_new(());

fn model() -> String {
    env::var("REWAKE_TEST_MODEL").unwrap_or("default".into())
}

/// A cluster with a provider for each format, each with these further keys.
async fn start(keys: &str) -> (Cluster, MutexGuard<'static, ()>) {
    let url = needed("REWAKE_TEST_MODEL_URL");
    let turn = SERVER.lock().await;
    // One sentence is enough, and unlike a cap this ends the model's text well.
    let one_sentence = "body = { stop = ['.', '!', ':'], stop_sequences = ['.', '!', ':'] }";
    let providers =
        for_each_provider(&format!("base_url = {url:?}\ntemperature = 0.0\n{one_sentence}\n{keys}"));
    // A model on the same machine takes every core, so leases do not run out.
    let builder = Cluster::builder().manual_recovery().config(&providers);
    (builder.config(&format!("agents.default.model = 'openai-chat/{}'", model())).start().await, turn)
}

#[tokio::test]
#[ignore = "needs a model at REWAKE_TEST_MODEL_URL"]
async fn a_real_model_answers_through_three_processes_and_sees_the_history() {
    let (cluster, _turn) = start("").await;
    let session = cluster.session("s").await;
    let mut subscription = session.subscribe().await;
    let ask = async |text| {
        let output = cluster.cli(&["prompt", "--session", "s", text]).await;
        assert!(output.status.success(), "{}", output.stderr);
        output.stdout
    };

    let first = ask("What is the capital of France?").await;
    assert!(first.contains("Paris"), "{first}");
    subscription.until_turn_ends().await;
    assert!(subscription.deltas.len() > 1, "the answer did not stream");

    let question = "Which city did you name?";
    let second = ask(question).await;
    let messages = session.messages().await;
    assert_eq!(session.texts().await, ["What is the capital of France?", &first, question, &second]);
    // A small model's words prove little, but the server's own count shows that it was sent the history.
    let [earlier, later] = [1, 3].map(|index| messages[index].assistant().usage.expect("usage is reported"));
    assert!(later.input_tokens() > earlier.input_tokens() + earlier.output_tokens(), "{earlier:?} {later:?}");
}

#[tokio::test]
#[ignore = "needs a model at REWAKE_TEST_MODEL_URL"]
async fn one_session_switches_between_all_three_formats() {
    let (cluster, _turn) = start("").await;
    let session = cluster.session("s").await;
    let mut sent = 0;
    let capitals = [("France", "Paris"), ("Italy", "Rome"), ("Japan", "Tokyo"), ("Germany", "Berlin")];
    for (api, (country, capital)) in APIS.into_iter().cycle().zip(capitals) {
        switch(&session, api, &model()).await;
        let answer = session.ask(&format!("What is the capital of {country}?")).await;
        assert!(answer.contains(capital), "{api}: {answer}");
        let usage = session.wait().await.message.unwrap().assistant().usage.expect("usage is reported");
        assert!(usage.input_tokens() > sent, "{api} was not sent the history: {usage:?}");
        sent = usage.input_tokens() + usage.output_tokens();
    }
}

#[tokio::test]
#[ignore = "needs a model at REWAKE_TEST_MODEL_URL"]
async fn an_image_does_not_wedge_a_model_without_eyes() {
    let (cluster, _turn) = start("").await;
    for api in APIS {
        let session = cluster.session(api).await;
        switch(&session, api, &model()).await;
        let end = run(&session, with_files(&session, [file("a.png", "png"), file("b.pdf", "pdf")])).await;
        assert_eq!(end.outcome(), Outcome::Answered, "{api}: {:?}", end.error);
        assert!(end.message.unwrap().assistant().files_withheld, "{api}");
    }
}

#[tokio::test]
#[ignore = "needs a model at REWAKE_TEST_MODEL_URL"]
async fn a_long_conversation_stays_within_a_configured_window() {
    let (cluster, _turn) = start(&format!("context_window = {WINDOW}")).await;
    converse(&cluster, CompactionCause::Window).await;
}

#[tokio::test]
#[ignore = "needs a model at REWAKE_TEST_MODEL_URL"]
async fn a_long_conversation_goes_on_by_the_servers_overflow_errors_alone() {
    let (cluster, _turn) = start("").await;
    converse(&cluster, CompactionCause::Overflow).await;
}

/// Says about twice as much as the window holds, changing the format with each turn.
async fn converse(cluster: &Cluster, cause: CompactionCause) {
    let session = cluster.session("s").await;
    for (day, api) in (1..=TURNS).zip(APIS.into_iter().cycle()) {
        switch(&session, api, &model()).await;
        let text = format!(
            "On day {day} of our walk we left the village early, followed the river past {} farms, and ate bread \
             and cheese under an old oak. In the afternoon it rained, so we waited in a barn and mended our boots. \
             By evening we had covered {} miles and found a small inn. What should we pack for tomorrow?",
            day + 2,
            day + 9,
        );
        // A summary on a busy CPU outlasts the harness's patience. The provider's idle timeout bounds this wait.
        let request = v1::WaitRequest {
            session_id: session.id.clone(),
            input_id: session.prompt(&text).await,
            through_outages: true,
        };
        let end = session.client().wait(request).await.unwrap().into_inner();
        assert_eq!(end.outcome(), Outcome::Answered, "turn {day}: {:?}", end.error);
    }
    let events = session.events().await;
    let (started, ended) = (events_of!(events, CompactionStarted), events_of!(events, CompactionEnded));
    let largest = cluster.db.column::<i64>("SELECT max(input_tokens) FROM usage").await[0];
    eprintln!("{} compactions for {cause:?}; the largest request had {largest} tokens", ended.len());
    assert!(started.len() >= 2 && started.iter().all(|it| it.cause() == cause), "{started:?}");
    assert!(ended.iter().all(|it| it.summary.is_some()), "{ended:?}");
    assert_eq!(session.messages().await.len(), 2 * TURNS + ended.len());
}
