//! Setting and reading budgets.

use rewake_access::{Caller, validate};
use rewake_api::v1::{self, BudgetScope, ErrorReason};
use rewake_common::paging::List;

use crate::Admission;

const BUDGETS: List = List("budgets");

impl Admission {
    pub async fn set_budget(
        &self,
        caller: &Caller,
        request: v1::SetBudgetRequest,
    ) -> Result<v1::Budget, v1::Error> {
        let budget = validate::budget_key(request.budget)?;
        let tenant = caller.tenant_of_budget(&budget, &request.tenant)?;
        validate::budget_limits(&budget)?;
        if budget.scope() == BudgetScope::Session {
            self.refuse_child(caller, "budget.id", &budget.id).await?;
        }
        self.store.set_budget(&tenant, &budget, request.only_if_new).await?;
        self.catalog.await_all_pods(&tenant).await?;
        Ok(self.store.standing(&tenant, budget).await?.budget)
    }

    pub async fn delete_budget(
        &self,
        caller: &Caller,
        request: v1::DeleteBudgetRequest,
    ) -> Result<v1::DeleteBudgetResponse, v1::Error> {
        let budget = validate::budget_key(request.budget)?;
        self.store.delete_budget(&caller.tenant_of_budget(&budget, &request.tenant)?, &budget).await?;
        Ok(v1::DeleteBudgetResponse {})
    }

    pub async fn list_budgets(
        &self,
        caller: &Caller,
        request: v1::ListBudgetsRequest,
    ) -> Result<v1::ListBudgetsResponse, v1::Error> {
        validate::optional_id("subject", &request.subject)?;
        let standings = match (request.session_id.as_str(), request.subject.as_str()) {
            ("", "") => {
                let page = BUDGETS.request(request.page_size, &request.page_token)?;
                let page = self.store.list_budgets(&caller.tenant, &page).await?;
                return Ok(v1::ListBudgetsResponse {
                    budgets: page.items,
                    next_page_token: BUDGETS.token(page.next),
                });
            }
            ("", subject) => self.store.standings(&caller.tenant, "", subject).await?,
            (id, "") => {
                let session = self.store.load(&caller.session(id)?).await?;
                self.store
                    .standings(&caller.tenant, session.state.root(&session.key.id), &session.state.subject)
                    .await?
            }
            _ => return Err(validate::invalid("give session_id or subject, and not both")),
        };
        let budgets = standings.into_iter().map(|standing| standing.budget).collect();
        Ok(v1::ListBudgetsResponse { budgets, next_page_token: String::new() })
    }

    /// Usage is recorded under the top of its tree, so only that has a total with all below it.
    pub async fn refuse_child(&self, caller: &Caller, field: &str, id: &str) -> Result<(), v1::Error> {
        match self.store.load(&caller.session(id)?).await.map(|session| session.state.caller) {
            Ok(Some(link)) => Err(validate::invalid(format!(
                "{field} is a child's; name the top of its tree, {:?}",
                link.root_session_id
            ))),
            Err(error) if error.reason() != ErrorReason::SessionNotFound => Err(error.into()),
            Ok(None) | Err(_) => Ok(()),
        }
    }
}
