//! How the content of files is stored and read back.

use tonic::{Code, Status};

use super::support::*;
use crate::{
    admission::support::{MIB, admission_only, refused},
    harness::*,
};

const HELLO_SHA256: &str = "2cf24dba5fb0a30e26e83b2ac5b9e29e1b161e5c1fa7425e73043362938b9824";

async fn read(session: &Session, id: &str, offset: i64) -> Result<v1::ReadAttachmentResponse, Status> {
    let request =
        v1::ReadAttachmentRequest { session_id: session.id.clone(), attachment_id: id.into(), offset };
    Ok(session.client().read_attachment(request).soon().await?.into_inner())
}

async fn stored(session: &Session, files: impl Into<Vec<v1::File>>) -> Vec<v1::File> {
    let id = session.send(with_files(session, files)).await.input_id;
    session.input(&id).await.prompt.unwrap().files
}

#[tokio::test]
async fn a_data_uri_loses_nothing_that_was_left_unescaped() {
    let cluster = admission_only().start().await;
    let session = cluster.session("s").await;
    let files = stored(&session, [at_uri("data:,# a\tb\n")]).await;
    assert_eq!(read(&session, &files[0].attachment_id, 0).await.unwrap().data, b"# a\tb\n");
}

#[tokio::test]
async fn the_same_content_is_stored_once_however_it_is_given() {
    let cluster = admission_only().start().await;
    let session = cluster.session("s").await;
    let forms =
        [file("a.txt", "hello"), at_uri("data:text/plain;base64,aGVs%0AbG8"), at_uri("DATA:,he%6Clo")];
    for _ in 0..2 {
        for file in stored(&session, forms.clone()).await {
            assert_eq!(
                (&*file.attachment_id, file.size_bytes, &*file.mime_type),
                (HELLO_SHA256, 5, "text/plain")
            );
            assert!(file.data.is_empty() && file.uri.is_empty());
        }
    }
    assert_eq!(cluster.db.count("attachments").await, 1);
    assert_eq!(read(&session, HELLO_SHA256, 0).await.unwrap().data, b"hello");
}

#[tokio::test]
async fn a_20_mib_file_reaches_the_model_and_a_default_client_reads_it_back_in_pages() {
    let cluster = Cluster::with_completions([Completion::say("big")]).manual_recovery().start().await;
    let session = cluster.session("s").await;
    let mut subscription = session.subscribe().await;
    let content = Vec::from_iter(0..251).repeat(20 * MIB / 250)[..20 * MIB].to_vec();
    let id = stored(&session, [file("scan.pdf", content.clone())]).await.remove(0).attachment_id;
    assert_eq!(subscription.until_turn_ends().await.outcome(), Outcome::Answered);
    assert!(last_request(&cluster).files[0].data == content);
    assert_eq!(session.messages().await[0].files().next().unwrap().size_bytes, content.len() as i64);
    assert!(session.events().await.iter().map(prost::Message::encoded_len).sum::<usize>() < 4096);

    for (index, expected) in content.chunks(MIB).enumerate() {
        let page = read(&session, &id, (index * MIB) as i64).await.unwrap();
        assert!(page.data == expected && page.size_bytes == content.len() as i64, "page {index}");
    }
}

#[tokio::test]
async fn a_read_outside_the_content_or_the_session_is_refused() {
    let cluster = admission_only().start().await;
    let (session, other) = (cluster.session("s").await, cluster.session("other").await);
    stored(&session, [file("a.txt", "hello")]).await;
    assert_eq!(read(&session, HELLO_SHA256, 3).await.unwrap().data, b"lo");
    assert_eq!(read(&session, HELLO_SHA256, 5).await.unwrap().data, b"");
    for offset in [6, i64::MAX] {
        refused(read(&session, HELLO_SHA256, offset).await, Code::OutOfRange, ErrorReason::CursorOutOfRange);
    }
    refused(read(&session, HELLO_SHA256, -1).await, Code::InvalidArgument, ErrorReason::InvalidArgument);

    let claimed = v1::File { attachment_id: HELLO_SHA256.into(), size_bytes: 5, ..at_uri("a.txt") };
    assert_eq!(stored(&other, [claimed]).await[0].attachment_id, "");
    refused(read(&other, HELLO_SHA256, 0).await, Code::NotFound, ErrorReason::AttachmentNotFound);
}

#[tokio::test]
async fn malformed_and_oversized_files_are_refused_and_nothing_is_stored() {
    use ErrorReason::{InvalidArgument, TooLarge};
    let cluster = admission_only().start().await;
    let session = cluster.session("s").await;
    let cases = [
        (vec![file("empty", "")], InvalidArgument, "files[1].uri or .data"),
        (vec![v1::File { uri: "a.txt".into(), ..file("a", "a") }], InvalidArgument, "both"),
        (vec![at_uri("data:text/plain")], InvalidArgument, "comma"),
        (vec![at_uri("data:image/png;base64,@@")], InvalidArgument, "base64"),
        (vec![file("a", "a"); 1000], TooLarge, "1000"),
        (vec![file("a", vec![0; 20 * MIB])], TooLarge, "20971520"),
    ];
    for (files, reason, words) in cases {
        let request = with_files(&session, [vec![file("good", "g")], files].concat());
        let message = refused(session.client().prompt(request).soon().await, Code::InvalidArgument, reason);
        assert!(message.contains(words), "{message}");
    }
    assert_eq!((cluster.db.count("attachments").await, session.inputs().await), (0, vec![]));
}

#[tokio::test]
async fn a_retry_must_have_the_same_content() {
    let cluster = admission_only().start().await;
    let (session, other) = (cluster.session("s").await, cluster.session("other").await);
    let request = |session, data| v1::PromptRequest {
        input_id: "in".into(),
        ..with_files(session, [file("a.txt", data)])
    };
    let receipt = session.send(request(&session, "hello")).await;
    assert_eq!(session.send(request(&session, "hello")).await, receipt);
    for conflict in [request(&session, "jello"), request(&other, "hello")] {
        refused(
            session.client().prompt(conflict).soon().await,
            Code::AlreadyExists,
            ErrorReason::PromptConflict,
        );
    }
    assert_eq!(session.get().await.last_seq, receipt.admitted_seq);
    assert_eq!(cluster.db.count("attachments").await, 1);
}

#[tokio::test]
async fn a_fork_has_the_files_of_its_history() {
    let cluster = Cluster::builder().start().await;
    let session = cluster.session("s").await;
    run(&session, with_files(&session, [file("a.png", "hello")])).await;
    let fork = fork(&session).await;
    assert_eq!(read(&fork, HELLO_SHA256, 0).await.unwrap().data, b"hello");
    fork.ask("again").await;
    assert_eq!(last_request(&cluster).files[0].data, b"hello");
}
