//! What a prompt keeps, and when the model sees it.

use super::support::*;
use crate::harness::*;

#[tokio::test]
async fn a_prompt_is_an_armed_steer_outside_the_history_until_it_is_promoted() {
    let gate = Gate::new();
    let cluster = Cluster::with_completions([Completion::say("hi").wait(&gate)]).runners(0).start().await;
    let session = cluster.session("s").await;

    let id = session.prompt("hello").await;

    let input = session.input(&id).await;
    assert_eq!((input.delivery(), input.source()), (v1::Delivery::Steer, v1::Source::User));
    assert_eq!((input.state(), input.admitted_seq, input.promoted_seq), (InputState::Armed, 2, 0));
    assert_eq!(cluster.db.count("inputs WHERE wake_pending AND promoted_seq IS NULL").await, 1);
    assert_eq!(session.status().await, SessionStatus::Due);
    assert_eq!(session.messages().await, []);

    cluster.add("runner").await;
    gate.reached().await;

    let input = session.input(&id).await;
    assert_eq!(input.state(), InputState::Promoted);
    assert_eq!(session.events().await[input.promoted_seq as usize - 1].name(), "InputPromoted");
    let cleared_by_the_commit_that_promoted_it = "inputs JOIN log ON log.xmin = inputs.xmin
         WHERE NOT wake_pending AND last_seq = (SELECT min(last_seq) FROM log WHERE last_seq >= promoted_seq)";
    assert_eq!(cluster.db.count(cleared_by_the_commit_that_promoted_it).await, 1);
    assert_eq!(session.messages().await[0].id, id);
}

#[tokio::test]
async fn the_model_does_not_see_an_input_that_is_still_pending() {
    let cluster = Cluster::builder().start().await;
    let session = cluster.session("s").await;
    let queued = v1::PromptRequest { delivery: v1::Delivery::Queue.into(), ..session.request("not yet") };
    let pending = session.send(held(&queued)).await.input_id;

    session.ask("now").await;
    session.wait().await;

    assert_eq!(cluster.model.requests().nth(0).await.user_texts(), ["now"]);
    assert_eq!(session.texts().await, ["now", "re: now"]);
    assert_eq!(session.input(&pending).await.state(), InputState::Held);
}

#[tokio::test]
async fn a_held_steer_causes_no_step_and_joins_the_next_one_that_runs() {
    let gate = Gate::new();
    let cluster = Cluster::with_completions([Completion::say("ok").wait(&gate)]).start().await;
    let session = cluster.session("s").await;
    session.prompt("first").await;
    gate.reached().await;
    let aside = session.hold("aside").await;
    gate.open();
    session.wait().await;
    assert_eq!(cluster.model.requests().count(), 1);
    assert_eq!(session.input(&aside).await.state(), InputState::Held);

    session.ask("second").await;

    assert_eq!(cluster.model.requests().nth(1).await.user_texts(), ["first", "aside", "second"]);
    assert_eq!(session.input(&aside).await.state(), InputState::Answered);
}

#[tokio::test]
async fn a_held_input_is_answered_once_a_retry_arms_it() {
    let cluster = Cluster::builder().start().await;
    let session = cluster.session("s").await;
    let request = named(&session, "in", "later");
    session.send(held(&request)).await;

    session.send(request).await;

    assert_eq!(session.answer("in").await, "re: later");
}

#[tokio::test]
async fn a_disarmed_input_waits_for_resume_while_later_prompts_run() {
    let cluster = Cluster::builder().runners(0).start().await;
    let session = cluster.session("s").await;
    let disarmed = session.prompt("stopped").await;
    session.interrupt().await;
    cluster.add("runner").await;

    session.ask("later").await;
    session.wait().await;
    assert_eq!(session.texts().await, ["later", "re: later"]);
    session.resume().await;

    assert_eq!(session.answer(&disarmed).await, "re: stopped");
}

fn file(uri: &str, name: &str, mime_type: &str) -> v1::File {
    v1::File { uri: uri.into(), name: name.into(), mime_type: mime_type.into(), ..Default::default() }
}

#[tokio::test]
async fn a_prompt_keeps_its_text_mentions_and_files() {
    let cluster = Cluster::builder().start().await;
    let session = cluster.session("s").await;
    let prompt = v1::Prompt {
        text: " @helper\0 'look' at\r\nthis 🙂 ".into(),
        agent_mentions: vec!["helper".into(), "default".into()],
        files: vec![file("file:///hi.txt", "hi.txt", "text/plain"), file("src/", "", "x/y")],
        ..Default::default()
    };

    let id = session
        .send(v1::PromptRequest { prompt: Some(prompt.clone()), ..session.request("") })
        .await
        .input_id;
    session.answer(&id).await;

    let expected = Some(prompt);
    assert_eq!(session.input(&id).await.prompt, expected);
    assert_eq!(session.messages().await[0].user().prompt, expected);
    assert_eq!(events_of!(session.events().await, InputAdmitted)[0].prompt, expected);
    assert_eq!(session.get().await.agent, "default");
}

#[tokio::test]
async fn a_file_gets_the_first_mime_type_that_can_be_told() {
    /// How each `data:` URI ends, and the attachment that it becomes.
    const CONTENTS: [(&str, &[u8]); 3] =
        [(",AAAA", &[0, 0, 0]), (",AAA/", &[0, 0, 63]), (",a.png", b"a.png")];
    let cluster = admission_only().start().await;
    let session = cluster.session("s").await;
    for (uri, name, given, expected) in [
        ("data:image/png;base64,AAAA", "a.pdf", "text/x-given", "text/x-given"),
        ("file:///project/src/", "", "text/x-given", "text/x-given"),
        ("data:image/png;base64,AAA/", "a.pdf", "", "image/png"),
        ("data:text/csv,a.png", "", "", "text/csv"),
        ("file:///project/shots.png/", "a.pdf", "", "application/x-directory"),
        ("file:///project/src/?open=a.png", "", "", "application/x-directory"),
        ("src/", "", "", "application/x-directory"),
        ("file:///project/a.png?from=b.txt#c.html", "d.pdf", "", "image/png"),
        ("file:///project/a.PNG?next=/", "", "", "image/png"),
        ("file:///project/download?from=b.txt", "report.pdf", "", "application/pdf"),
        ("notes.txt", "", "", "text/plain"),
    ] {
        let prompt = Some(v1::Prompt { files: vec![file(uri, name, given)], ..Default::default() });
        let id = session.send(v1::PromptRequest { prompt, ..session.request("") }).await.input_id;

        let files = session.input(&id).await.prompt.unwrap().files;
        let mut wanted = file(uri, name, expected);
        if let Some((_, content)) = CONTENTS.iter().find(|(end, _)| uri.ends_with(end)) {
            let attachment_id = files[0].attachment_id.clone();
            wanted = v1::File { attachment_id, size_bytes: content.len() as i64, ..file("", name, expected) };
            let (session_id, attachment_id) = (session.id.clone(), wanted.attachment_id.clone());
            let read = v1::ReadAttachmentRequest { session_id, attachment_id, offset: 0 };
            assert_eq!(session.client().read_attachment(read).await.unwrap().get_ref().data, *content);
        }
        assert_eq!(files, [wanted]);
    }
}
