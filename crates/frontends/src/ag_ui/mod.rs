//! The route for AG-UI's clients.

mod events;
mod input;
mod messages;

use axum::response::Response;
use futures::{StreamExt, stream};
use rewake_api::v1::admission_server::Admission;
use tonic::Status;

use self::{
    events::Events,
    input::{Input, Run},
};
use crate::{
    answer::{Answer, Known, Start, failure},
    api::Api,
    files::Allowance,
    history::History,
    http::Incoming,
    post::Taken,
    reading::{Ending, Update},
    sse,
};

/// The client takes no event over 10 MiB, and a snapshot is one.
const FILE_MEBIBYTES: i64 = 3;
const SNAPSHOT_EXCHANGES: usize = 500;

pub async fn run<A: Admission>(api: Api<A>, mut incoming: Incoming) -> Result<Response, Status> {
    let agent = incoming.parameter().await?;
    let Run { id, chat, post, mut responses, last_reasoning } =
        incoming.json::<Input>().await?.read(agent)?;
    let mut events = Events::new(chat.id.clone(), id, last_reasoning);
    let taken = match post {
        Some(post) => Some(chat.take(&api, post, &mut responses).await?),
        None if responses.is_empty() && api.find_session(&chat.id).await?.is_none() => {
            events.snapshot(&History::default());
            events.write(Update::End(Ending::Answered));
            return Ok(sse::response(stream::iter([events.take()])));
        }
        None => None,
    };
    let start = match taken {
        Some(Taken::New(start)) => start,
        Some(Taken::Repeat(_)) | None => {
            // Before the replies, so that all that they cause comes as events.
            let start = snapshot(&api, &chat.id, &mut events).await?;
            chat.respond(&api, responses).await?;
            start
        }
    };
    let answer = Answer::open(api, chat.id, start, Known::default(), allowance()).await?;
    Ok(respond(answer, events))
}

/// Returns where to go on from.
async fn snapshot<A: Admission>(api: &Api<A>, session: &str, events: &mut Events) -> Result<Start, Status> {
    let mut history = History::read(api, session, None, SNAPSHOT_EXCHANGES).await?;
    history.load_files(api, session, allowance()).await?;
    events.snapshot(&history);
    Ok(Start::after(&history))
}

fn allowance() -> Allowance {
    Allowance::of_mebibytes(FILE_MEBIBYTES)
}

fn respond<A: Admission>(answer: Answer<A>, mut events: Events) -> Response {
    let first = events.take();
    let rest = stream::unfold(Some((answer, events)), |state| async move {
        let (mut answer, mut events) = state?;
        let mut update = answer.next().await;
        // Only a snapshot takes text off the screen.
        if matches!(update, Update::Withdrawn) {
            match snapshot(&answer.api, &answer.session, &mut events).await {
                Ok(start) => answer.go_to(start),
                Err(status) => update = failure(&status),
            }
        }
        let goes_on = !matches!(update, Update::End(_));
        events.write(update);
        Some((events.take(), goes_on.then_some((answer, events))))
    });
    sse::response(stream::iter([first]).chain(rest))
}
