//! How files reach a model, and what happens when it cannot take them.

use super::support::*;
use crate::{admission::support::MIB, harness::*};

/// The content of the newest request's images and documents.
fn sent(cluster: &Cluster) -> Vec<String> {
    last_request(cluster).files.iter().map(|file| String::from_utf8_lossy(&file.data).into()).collect()
}

fn user_text(cluster: &Cluster) -> String {
    last_request(cluster).user_texts().concat()
}

async fn show(session: &Session, files: impl Into<Vec<v1::File>>) -> v1::AssistantMessage {
    let end = run(session, with_files(session, files)).await;
    assert_eq!(end.outcome(), Outcome::Answered, "{}: {:?}", session.id, end.error);
    end.message.unwrap().assistant().clone()
}

#[tokio::test]
async fn images_documents_and_text_are_sent_in_each_providers_form() {
    let cluster = replying_in_each_format([Completion::say("seen")]).start().await;
    let shouted = v1::File { mime_type: "Image/JPEG; q=1".into(), ..file("", "jpeg") };
    let files = [
        file("a.png", "png"),
        at_uri("data:application/pdf;base64,cGRm"),
        file("c.txt", "Dear reader"),
        file("Makefile", "all: build"),
        shouted,
    ];
    for api in APIS {
        let session = session_on(&cluster, api).await;
        show(&session, files.clone()).await;
        session.ask("and now?").await;
        let types: Vec<_> = last_request(&cluster).files.iter().map(|it| it.mime_type.clone()).collect();
        assert_eq!(types, ["image/png", "application/pdf", "image/jpeg"], "{api}");
        assert_eq!(sent(&cluster), ["png", "pdf", "jpeg"]);
        assert!(["Dear reader", "all: build"].iter().all(|text| user_text(&cluster).contains(text)), "{api}");
    }
}

#[tokio::test]
async fn a_reference_is_named_and_never_fetched() {
    let cluster = replying_in_each_format([Completion::say("seen")]).start().await;
    let local = tempfile::NamedTempFile::with_suffix(".txt").unwrap();
    std::fs::write(&local, "on the disk").unwrap();
    // A fetch of this URL would show up as a connection that waits to be accepted.
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    listener.set_nonblocking(true).unwrap();
    let uris = [
        format!("http://{}/a.png", listener.local_addr().unwrap()),
        format!("file://{}", local.path().display()),
    ];
    for api in APIS {
        show(&session_on(&cluster, api).await, uris.each_ref().map(|uri| at_uri(uri))).await;
        let text = user_text(&cluster);
        assert!(uris.iter().all(|uri| text.contains(uri)) && !text.contains("on the disk"), "{text}");
        assert!(sent(&cluster).is_empty());
    }
    assert_eq!(listener.accept().unwrap_err().kind(), std::io::ErrorKind::WouldBlock);
    assert_eq!(cluster.db.count("attachments").await, 0);
}

#[tokio::test]
async fn a_file_that_the_model_cannot_take_is_only_named() {
    let config = for_each_provider("models.m.accepts = ['image']");
    let cluster = replying_in_each_format([Completion::say("seen")]).config(&config).start().await;
    let names = ["a.pdf", "b.zip", "c.tiff", "d.mp3"];
    let mut files = names.map(|name| file(name, [0xff, 0, 0xfe])).to_vec();
    files.extend([at_uri("data:image/png;base64,"), file("e.png", "png")]);
    for api in APIS {
        let session = session_on(&cluster, api).await;
        assert!(!show(&session, files.clone()).await.files_withheld);
        assert_eq!(sent(&cluster), ["png"], "{api}");
        assert!(names.iter().all(|name| user_text(&cluster).contains(name)), "{api}");
        switch(&session, api, "reads-documents").await;
        session.ask("and you?").await;
        assert_eq!(sent(&cluster).len(), 2, "{api}");
    }
}

#[tokio::test]
async fn a_file_that_the_provider_refuses_is_withheld_from_that_model_from_then_on() {
    let script = |request: &ModelRequest| match request.files.iter().any(|file| file.data == b"corrupt") {
        true if request.model == "m" => Completion::error(400, "Could not process image"),
        _ => Completion::say("seen"),
    };
    let cluster = with_formats(Cluster::with_model(script)).start().await;
    for api in APIS {
        let session = session_on(&cluster, api).await;
        assert!(show(&session, [file("a.png", "corrupt")]).await.files_withheld);
        assert!(sent(&cluster).is_empty() && user_text(&cluster).contains("a.png"));
        assert!(!show(&session, [file("b.png", "sound")]).await.files_withheld);
        assert_eq!(sent(&cluster), ["sound"]);
        switch(&session, api, "lenient").await;
        session.ask("and you?").await;
        assert_eq!(sent(&cluster), ["corrupt", "sound"]);
    }
    assert_eq!(cluster.model.requests().count(), 4 * APIS.len());
}

#[tokio::test]
async fn a_server_that_refuses_images_with_a_500_does_not_wedge_the_session() {
    let script = |request: &ModelRequest| match request.files.len() {
        0 => Completion::say("blind"),
        _ => {
            Completion::error(500, "image input is not supported - hint: you may need to provide the mmproj")
        }
    };
    let cluster = Cluster::with_model(script).start().await;
    let session = cluster.session("s").await;
    let shouted = v1::File { mime_type: "IMAGE/PNG".into(), ..file("", "png") };
    assert!(show(&session, [shouted]).await.files_withheld);
    assert_eq!(session.ask("again").await, "blind");
}

#[tokio::test]
async fn a_refusal_with_another_cause_does_not_cost_the_files() {
    let refusal = Completion::error(400, "Unknown parameter");
    let cluster =
        Cluster::with_completions([refusal.clone(), refusal, Completion::say("seen")]).start().await;
    let session = cluster.session("s").await;
    let end = run(&session, with_files(&session, [file("a.png", "png")])).await;
    assert_eq!(end.error.unwrap().reason(), ErrorReason::ModelRejected);
    assert_eq!(session.ask("again").await, "seen");
    assert_eq!(sent(&cluster), ["png"]);
}

#[tokio::test]
async fn a_file_that_overflows_the_window_does_not_wedge_the_session() {
    let script = |request: &ModelRequest| match request.user_texts().concat().len() {
        ..50_000 if request.files.is_empty() => Completion::say("fits"),
        _ => Completion::error(413, "request_too_large"),
    };
    let cluster = Cluster::with_model(script).start().await;
    for name in ["book.txt", "photo.png", "scan.pdf"] {
        let session = cluster.session(name).await;
        session.ask("hello").await;
        run(&session, with_files(&session, [file(name, "word ".repeat(20_000))])).await;
        assert_eq!(session.ask("never mind").await, "fits", "{name}");
    }
}

#[tokio::test]
async fn a_request_carries_a_bounded_amount_of_content_even_if_it_repeats() {
    let cluster = Cluster::with_completions([Completion::say("seen")]).manual_recovery().start().await;
    let session = cluster.session("s").await;
    for _ in 0..2 {
        show(&session, [file("scan.pdf", vec![1; 17 * MIB])]).await;
    }
    assert_eq!(last_request(&cluster).files.len(), 1);
}

#[tokio::test]
async fn an_interrupt_during_the_try_without_files_does_not_cost_the_files() {
    let gate = Gate::new();
    let replies =
        [Completion::error(400, "Unknown parameter"), Completion::new().wait(&gate), Completion::say("seen")];
    let cluster = Cluster::with_completions(replies).start().await;
    let session = cluster.session("s").await;
    session.send(with_files(&session, [file("a.png", "png")])).await;
    gate.reached().soon().await;
    session.interrupt().await;
    session.wait().await;

    assert_eq!(session.ask("again").await, "seen");
    assert_eq!(sent(&cluster), ["png"]);
}
