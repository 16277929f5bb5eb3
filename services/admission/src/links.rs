//! One Watch stream to each runner, which carries the news of every session that has readers here, and of calls
//! that wait for a worker.

use std::{collections::HashMap, future::ready, sync::Arc, time::Duration};

use futures::{StreamExt, stream};
use rewake_api::v1::WatchRequest;
use rewake_common::Peer;
use rewake_session::{Format, RunnerId, Seq};
use tokio_stream::wrappers::BroadcastStream;
use tokio_util::task::AbortOnDropHandle;
use tonic::Status;

use crate::Admission;

/// How often the register is read for runners that have come or gone.
const DISCOVERY_INTERVAL: Duration = Duration::from_millis(500);
const RECONNECT_PAUSE: Duration = Duration::from_millis(200);
const CHANGES_PER_REQUEST: usize = 1000;

impl Admission {
    pub async fn keep_links(self: Arc<Self>) {
        let mut links = HashMap::<RunnerId, AbortOnDropHandle<()>>::new();
        // A wake may find a new runner first, and its link should not wait for the timer then.
        let mut readings = self.runners.watch();
        loop {
            self.runners.list(DISCOVERY_INTERVAL).await;
            let peers = readings.borrow_and_update().clone();
            links.retain(|id, _| peers.iter().any(|peer| peer.registration.id == *id));
            for peer in peers.iter() {
                let start = || AbortOnDropHandle::new(tokio::spawn(keep_link(peer.clone(), self.clone())));
                links.entry(peer.registration.id.clone()).or_insert_with(start);
            }
            let _ = tokio::time::timeout(DISCOVERY_INTERVAL, readings.changed()).await;
        }
    }
}

async fn keep_link(mut peer: Peer, admission: Arc<Admission>) {
    loop {
        if let Err(status) = relay(&mut peer, &admission).await {
            tracing::debug!(runner = %peer.registration.id, error = status.message(), "a link broke");
        }
        tokio::time::sleep(RECONNECT_PAUSE).await;
    }
}

async fn relay(peer: &mut Peer, Admission { tails, seats, .. }: &Admission) -> Result<(), Status> {
    let (watched, changes) = tails.interest();
    // Having lagged, the stream ends, and so does the runner's answer.
    let changes = BroadcastStream::new(changes).scan((), |(), change| ready(change.ok()));
    let batches = stream::iter(watched).chain(changes).ready_chunks(CHANGES_PER_REQUEST);
    let mut responses =
        peer.client.watch(batches.map(|changes| WatchRequest { changes })).await?.into_inner();
    while let Some(response) = responses.message().await? {
        response.offers.into_iter().for_each(|hint| seats.ring(hint));
        for mut update in response.updates {
            // Decoding has emptied these. Readers will go to the log, and be sent to a newer pod there.
            update.events.retain(|event| Format::of(event).is_readable());
            if let Some(tail) = update.session.and_then(|session| tails.get(&(&session).into())) {
                tail.publish(Seq(update.seq), update.events, &update.deltas);
            }
        }
    }
    Ok(())
}
