//! What a summary must not cost: the user's current request, or history for half a summary.

use super::*;

const TASK: &str = "Read all the pages, skip account 4417, and give the total in francs.";
const PAGES: usize = 8;

fn reading_pages(gate: Gate) -> Builder {
    let read = std::sync::atomic::AtomicUsize::new(0);
    let script = move |request: &ModelRequest| match () {
        () if !fits(request) => Completion::error(400, TOO_LONG),
        () if is_summary(request) => Completion::say("Some pages were read."),
        () if read.fetch_add(1, std::sync::atomic::Ordering::SeqCst) < PAGES => {
            Completion::new().call("page", "{}")
        }
        () => Completion::new().wait(&gate).text("done"),
    };
    Cluster::with_model(script).fixed_tool("page", ToolResponse::ok("row ".repeat(700)))
}

fn steps_have_the_task(cluster: &Cluster) -> bool {
    let requests = cluster.model.requests().all();
    let mut steps = requests.iter().filter(|request| !is_summary(request));
    steps.all(|request| request.user_texts().concat().matches(TASK).count() == 1)
}

#[tokio::test]
async fn the_current_request_stays_word_for_word_through_every_summary_of_its_turn() {
    for config in [WINDOW, ""] {
        let gate = Gate::new();
        let cluster = reading_pages(gate.clone()).config(config).start().await;
        let session = cluster.session("s").await;
        let input = session.prompt(TASK).await;
        gate.reached().soon().await;

        assert!(causes(&session).await.len() >= 2 && steps_have_the_task(&cluster));
        // Admission and a fork fold the context from the log's end, as a cold runner does.
        for reader in [session.clone(), fork(&session, "", "fork").await] {
            let seen = outline(&context(&reader).await.messages);
            assert_eq!(seen[..2], ["summary: Some pages were read.".into(), format!("user: {TASK}")]);
        }
        gate.open();
        assert_eq!(session.answer(&input).await, "done");
        assert_eq!(session.texts().await.iter().filter(|text| *text == TASK).count(), 1);

        compact(&session).await;
        assert_eq!(outline(&context(&session).await.messages), ["summary: Some pages were read."]);
    }
}

#[tokio::test]
async fn a_summary_that_is_cut_is_asked_for_shorter_and_never_replaces_history() {
    let script = |request: &ModelRequest| match is_summary(request) {
        true => Completion::say("The user first").finish(Finish::Length),
        false => Completion::say("ok"),
    };
    let cluster = Cluster::with_model(script).start().await;
    let session = cluster.session("s").await;
    session.ask("one").await;

    compact(&session).await;

    assert_eq!(context(&session).await.messages, session.messages().await);
    let asks_for_less = |request: &std::sync::Arc<ModelRequest>| request.last_user_text().contains("at most");
    assert_eq!(summary_requests(&cluster).iter().map(asks_for_less).collect::<Vec<_>>(), [false, true, true]);
    let ended = events_of!(session.events().await, CompactionEnded).pop().unwrap();
    assert_eq!(ended.error.unwrap().reason(), ErrorReason::ModelReplyCut);
}
