//! Budgets that are spent, and then raised or removed. The tenant's is never reached, and counts every request.

use std::{sync::Arc, time::Duration};

use rand::{RngExt, rngs::StdRng};
use rewake_api::v1::{self, BudgetScope};
use tokio::time::sleep;

use super::{
    client::{Client, RETRY_PAUSE, call},
    fleet::Address,
    journal::Journal,
};

const POLL_INTERVAL: Duration = Duration::from_millis(250);

/// What becomes of a budget that is spent for the second time, or later.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Relief {
    Raise,
    Remove,
}

/// Looks after one subject's budget.
pub struct Keeper {
    client: Client,
    journal: Arc<Journal>,
    subject: String,
    dice: StdRng,
    /// `None` once it is removed.
    tokens: Option<i64>,
}

impl Keeper {
    /// Returns once the first limit binds.
    pub async fn start(subject: &str, dice: StdRng, admissions: Vec<Address>, journal: Arc<Journal>) -> Self {
        let client = Client::named(subject, admissions, journal.clone());
        let mut keeper = Self { client, journal, subject: subject.into(), dice, tokens: None };
        let tokens = keeper.allowance();
        keeper.change(Some(tokens)).await;
        keeper
    }

    /// It sends nothing while the budget has room, so a session that a change fails to wake stays parked.
    pub async fn keep(mut self, relief: Relief) {
        let mut next = Relief::Raise;
        loop {
            sleep(POLL_INTERVAL).await;
            let Some(budget) = self.read().await else { continue };
            if budget.tokens != self.tokens {
                // An Admission that thawed has gone on with an earlier call.
                self.send().await;
            } else if budget.spent_tokens >= budget.tokens() {
                // Time for sessions to park, or to pass the limit if nothing stopped them.
                sleep(Duration::from_millis(self.dice.random_range(0..1500))).await;
                let raised = budget.spent_tokens + self.allowance();
                self.change((next == Relief::Raise).then_some(raised)).await;
                next = relief;
            }
        }
    }

    /// Enough for a few requests.
    fn allowance(&mut self) -> i64 {
        self.dice.random_range(1000..6000)
    }

    async fn change(&mut self, tokens: Option<i64>) {
        self.tokens = tokens;
        self.journal.note_limit(&self.subject, tokens);
        self.send().await;
    }

    async fn send(&self) {
        let (scope, id) = (BudgetScope::Subject.into(), self.subject.clone());
        let budget = v1::Budget { scope, id, tokens: self.tokens, ..Default::default() };
        if self.tokens.is_some() {
            return set(&self.client, budget).await;
        }
        let request = v1::DeleteBudgetRequest { budget: Some(budget), ..Default::default() };
        call!(self.client, delete_budget, request.clone());
    }

    async fn read(&self) -> Option<v1::Budget> {
        let request = v1::ListBudgetsRequest { subject: self.subject.clone(), ..Default::default() };
        let budgets = call!(self.client, list_budgets, request.clone()).budgets;
        budgets.into_iter().find(|budget| budget.scope() == BudgetScope::Subject)
    }
}

/// Only a holder with many requests has its count kept as a subtotal.
pub async fn set_for_tenant(client: &Client) {
    let scope = BudgetScope::Tenant.into();
    set(client, v1::Budget { scope, tokens: Some(1_000_000_000_000), ..Default::default() }).await;
}

/// Every budget, with what Rewake says has been spent.
pub async fn list(client: &Client) -> Vec<v1::Budget> {
    let (mut budgets, mut request) =
        (Vec::new(), v1::ListBudgetsRequest { page_size: 200, ..Default::default() });
    loop {
        let page = call!(client, list_budgets, request.clone());
        budgets.extend(page.budgets);
        if page.next_page_token.is_empty() {
            return budgets;
        }
        request.page_token = page.next_page_token;
    }
}

async fn set(client: &Client, budget: v1::Budget) {
    let request = v1::SetBudgetRequest { budget: Some(budget), ..Default::default() };
    call!(client, set_budget, request.clone());
}
