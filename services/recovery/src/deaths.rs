//! Ends the leases of a runner that is known to be dead.
//!
//! That takes two witnesses: Postgres has lost the runner's connection, and the runner has left its address. A live
//! runner may lose either link, and one that is frozen or cut off is only silent. If both witnesses are wrong, the
//! fence still shuts the runner out.

use std::{collections::HashSet, pin::pin, time::Duration};

use futures::{
    StreamExt,
    stream::{self, FuturesUnordered},
};
use rewake_common::telemetry;
use rewake_session::RunnerId;
use rewake_store::{Disconnected, Error};
use tokio::time::sleep;

use crate::Recovery;

impl Recovery {
    /// While all is well, this costs one small query for each interval.
    pub(crate) async fn watch_for_deaths(&self) {
        // Each address is asked apart, so that a silent one delays no other.
        let (mut inquiries, mut asked) = (FuturesUnordered::new(), HashSet::<RunnerId>::new());
        let mut looks = pin!(stream::repeat(()).then(|()| async {
            sleep(self.settings.interval).await;
            self.store.disconnected_runners().await.inspect_err(report).unwrap_or_default()
        }));
        loop {
            tokio::select! {
                Some(id) = inquiries.next() => {
                    asked.remove(&id);
                }
                Some(found) = looks.next() => {
                    let new = found.into_iter().filter(|runner| asked.insert(runner.id.clone()));
                    inquiries.extend(new.map(|runner| self.inquire(runner)));
                }
            }
        }
    }

    async fn inquire(&self, runner: Disconnected) -> RunnerId {
        if let Some(absence) = self.runners.absence_of(&runner).await
            && self.store.declare_dead(&runner).await.inspect_err(report).unwrap_or_default()
        {
            tracing::warn!(
                runner = %runner.id,
                url = runner.url,
                "a runner is dead: its database connection is gone and {absence}; its leases end now"
            );
            telemetry::found_dead_runner();
            // So that none of its sessions is offered to it.
            self.runners.list(Duration::ZERO).await;
            self.death.notify_one();
        }
        runner.id
    }
}

fn report(error: &Error) {
    // An outage is reported once, by the probe.
    if !matches!(error, Error::Unavailable(_)) {
        tracing::error!(%error, "cannot look for dead runners; their leases will run out");
    }
}
