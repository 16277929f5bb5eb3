//! Runs when `REWAKE_TEST_MODEL_URL` names an OpenAI-compatible server that needs no key.
//! `REWAKE_TEST_MODEL` names the model, for servers that have several.

use std::env;

use crate::harness::*;

#[tokio::test]
async fn a_real_model_answers_through_three_processes_and_sees_the_history() {
    let Ok(url) = env::var("REWAKE_TEST_MODEL_URL") else {
        return eprintln!("skipped: REWAKE_TEST_MODEL_URL is not set");
    };
    let model = env::var("REWAKE_TEST_MODEL").unwrap_or("default".into());
    // A model on the same machine takes every core, so the lease is the default one.
    let config = format!(
        "providers.local.base_url = {url:?}\nagents.default.model = \"local/{model}\"\nrecovery.lease = '10s'"
    );
    let cluster = Cluster::builder().config(&config).start().await;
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
