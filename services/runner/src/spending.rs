//! The check of budgets that comes before every model request.

use rewake_api::v1::{ErrorReason, ModelRef};
use rewake_common::spent;
use rewake_session::{AttemptFailure, AttemptReport, SetbackKind};

use crate::{
    Runner,
    asking::{Asking, unreadable},
    outage::outlast,
};

impl Runner {
    /// `fallback` is the model that comes after `model`.
    pub(crate) async fn check_budgets(
        &self,
        asking: &Asking,
        model: &ModelRef,
        fallback: Option<&ModelRef>,
    ) -> Result<(), AttemptFailure> {
        let standings = outlast(|| self.catalog.standings(&asking.key.tenant, &asking.root, &asking.subject));
        let standings = Box::pin(standings).await.map_err(unreadable)?;
        let report = AttemptReport { skipped: true, ..Default::default() };
        if let Some((budget, error)) = spent(&standings) {
            let budget_reset = budget.reset_time.and_then(|time| time.try_into().ok());
            return Err(AttemptFailure { budget_reset, report, ..error.into() });
        }
        if standings.iter().any(|it| !it.budget.cost.is_empty()) && self.config.model(model)?.price.is_none()
        {
            let error = ErrorReason::ModelUnpriced
                .because(format!("A budget in money binds the session, and the model {model} has no price"));
            let setback = self.setback(SetbackKind::Denied, model, fallback, None);
            return Err(AttemptFailure { setback, report, ..error.into() });
        }
        Ok(())
    }
}
