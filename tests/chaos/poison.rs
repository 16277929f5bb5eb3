//! A session that kills every runner that takes it, beside all the others.

use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

use futures::future::join_all;
use rewake_api::v1::{Delivery, Outcome};
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use super::{
    client::Client,
    fleet::{Fleet, Role, Victim},
    journal::{Account, Journal},
    script,
    trial::POLL_INTERVAL,
};

/// Five crashes to set it apart, and the default `max_crashes`.
const MOST_CRASHES: usize = 10;

/// Replaces the runners that die until the session is quarantined, and then discards its turn. Returns whether any died.
pub async fn strike(fleet: &Fleet<'_>, journal: &Arc<Journal>) -> bool {
    // No other fault may take a runner's death for its own doing.
    let mut runners = Vec::new();
    for pod in fleet.pods(Role::Runner) {
        runners.push(Victim::among(&[pod]).await);
    }
    // The checker does not get this account, since it allows no quarantine.
    let account = Arc::new(Mutex::new(Account { session: script::POISON.into(), ..Account::default() }));
    let client = Client::new(account.clone(), fleet.admissions(), journal.clone());
    let over = CancellationToken::new();
    let prompting = async {
        client.create().await;
        client.wait_for(client.prompt(Delivery::Steer, 0).await).await;
        client.interrupt().await;
        over.cancel();
    };
    let supervising = runners.iter_mut().map(async |runner| {
        let mut deaths = 0;
        while !over.is_cancelled() && deaths <= MOST_CRASHES || !runner.process().is_running() {
            if !runner.process().is_running() {
                deaths += 1;
                runner.replace(Duration::ZERO).await;
            }
            sleep(POLL_INTERVAL).await;
        }
        over.cancel();
        deaths
    });
    let (_, deaths) = tokio::join!(over.run_until_cancelled(prompting), join_all(supervising));
    let deaths: usize = deaths.iter().sum();
    let outcome =
        account.lock().unwrap().prompts.last().and_then(|prompt| Some(prompt.end.as_ref()?.outcome()));
    if outcome != Some(Outcome::Quarantined) || deaths > MOST_CRASHES {
        journal.note_surprise(format!("the poison session killed {deaths} runners and ended as {outcome:?}"));
    }
    deaths > 0
}
