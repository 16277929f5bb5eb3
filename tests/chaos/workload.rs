//! What the clients do: short conversations, each with a subscriber.

use std::{iter, sync::Arc, time::Duration};

use futures::future::join_all;
use rand::{
    RngExt,
    rngs::StdRng,
    seq::{IndexedRandom, SliceRandom},
};
use rewake_api::v1::{self, Delivery, RequestKind};
use tokio::{sync::watch, time::sleep};

use super::{
    budgets::{Keeper, Relief},
    client::Client,
    fleet::Address,
    journal::Journal,
    script,
};
use crate::harness::replies;

/// What a client may do while its prompt is being answered.
#[derive(Clone, Copy)]
enum Move {
    Steer,
    Queue,
    /// Send the newest prompt again, as if its receipt had been lost.
    Repeat,
    Interrupt,
    /// Reply to what is open, though other calls may still run.
    Reply,
}

const MOVES: [(Move, u32); 5] =
    [(Move::Steer, 3), (Move::Queue, 4), (Move::Repeat, 2), (Move::Interrupt, 1), (Move::Reply, 3)];

/// One session in this many is the first of a subject with a budget.
const BUDGET_SPACING: u64 = 10;
const SESSIONS_OF_A_SUBJECT: usize = 3;

/// Holds one conversation after another until the run winds down, and now and then several that share a budget.
pub async fn work(seed: u64, pace: Duration, admissions: Vec<Address>, journal: Arc<Journal>) {
    let hold = |(number, account)| {
        converse(Client::new(account, admissions.clone(), journal.clone()), seed, number, pace)
    };
    while let Some(first) = journal.open_account() {
        let number = first.0;
        if !number.is_multiple_of(BUDGET_SPACING) {
            hold(first).await;
            continue;
        }
        let subject = format!("u{number}");
        let others = iter::from_fn(|| journal.open_account());
        let accounts: Vec<_> = iter::once(first).chain(others).take(SESSIONS_OF_A_SUBJECT).collect();
        for (_, account) in &accounts {
            account.lock().unwrap().subject.clone_from(&subject);
        }
        let keeper =
            Keeper::start(&subject, script::dice(!seed, number), admissions.clone(), journal.clone()).await;
        let relief = if number.is_multiple_of(2 * BUDGET_SPACING) { Relief::Remove } else { Relief::Raise };
        let conversations = join_all(accounts.into_iter().map(hold));
        tokio::select! {
            _ = conversations => {}
            () = keeper.keep(relief) => {}
        }
    }
}

async fn converse(client: Client, seed: u64, number: u64, pace: Duration) {
    let mut dice = script::dice(seed, number);
    client.create().await;
    let (last_seq, known_last_seq) = watch::channel(i64::MAX);
    let follow = client.follow(known_last_seq, script::dice(seed, dice.random()));
    let talk = async {
        for _ in 0..dice.random_range(2..=5) {
            exchange(&client, &mut dice, pace).await;
        }
        loop {
            match client.last_seq_when_idle().await {
                Ok(seq) => break last_seq.send_replace(seq),
                Err(requests) => reply_to(requests, &client, &mut dice).await,
            }
        }
    };
    tokio::join!(follow, talk);
}

async fn exchange(client: &Client, dice: &mut StdRng, pace: Duration) {
    let first = client.prompt(Delivery::Steer, dice.random_range(0..=2)).await;
    let mut newest = first;
    for _ in 0..dice.random_range(0..=2) {
        sleep(pace.mul_f64(dice.random())).await;
        match MOVES.choose_weighted(dice, |(_, weight)| *weight).unwrap().0 {
            Move::Steer => newest = client.prompt(Delivery::Steer, dice.random_range(0..=1)).await,
            Move::Queue => newest = client.prompt(Delivery::Queue, dice.random_range(0..=1)).await,
            Move::Repeat => client.send(newest).await,
            Move::Interrupt => client.interrupt().await,
            Move::Reply => reply_to(client.open_requests().await, client, dice).await,
        }
    }
    for prompt in first..=newest {
        while let Some(requests) = client.wait_for(prompt).await {
            reply_to(requests, client, dice).await;
        }
    }
}

async fn reply_to(mut requests: Vec<v1::Request>, client: &Client, dice: &mut StdRng) {
    requests.shuffle(dice);
    for request in requests {
        let reply = match dice.random_range(0..10) {
            0 => replies::decline(""),
            1 => replies::decline("Not like this."),
            _ if request.kind() == RequestKind::Approval => replies::approve(),
            _ => replies::output(&script::client_output(&request.call_id)),
        };
        client.reply(&request.id, reply).await;
    }
}
