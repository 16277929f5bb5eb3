//! The agents that a run goes by. Decisions do no I/O, so these are looked up before each commit.

use rewake_api::v1::ErrorReason;
use rewake_common::Found;
use rewake_session::{State, TenantId};
use rewake_store::Result;
use rewake_tools::Subagent;

use crate::{Runner, outage::outlast};

pub struct Agents {
    /// The session's, which the next step will use.
    pub name: String,
    pub next: Found,
    /// The open step's, if that is another.
    earlier: Option<(String, Found)>,
}

impl Agents {
    pub fn get(&self, name: &str) -> Found {
        match &self.earlier {
            Some((earlier, found)) if earlier == name => found.clone(),
            _ if self.name == name => self.next.clone(),
            _ => Err(ErrorReason::Internal.because("The step's agent was not looked up")),
        }
    }
}

impl Runner {
    pub(crate) async fn agents(&self, tenant: &TenantId, state: &State) -> Result<Agents> {
        let mut earlier = None;
        if let Some(step) = state.step().filter(|step| step.agent != state.agent) {
            earlier = Some((step.agent.clone(), self.agent(tenant, &step.agent).await?));
        }
        Ok(Agents { next: self.agent(tenant, &state.agent).await?, name: state.agent.clone(), earlier })
    }

    /// Those of them that exist.
    pub(crate) async fn subagents(&self, tenant: &TenantId, names: &[String]) -> Result<Vec<Subagent>> {
        let mut subagents = Vec::new();
        for name in names {
            if let Ok(agent) = self.agent(tenant, name).await? {
                subagents.push(Subagent { name: name.clone(), description: agent.description.clone() });
            }
        }
        Ok(subagents)
    }

    async fn agent(&self, tenant: &TenantId, name: &str) -> Result<Found> {
        match self.config.agents.get(name) {
            Some(agent) => Ok(Ok(agent.clone())),
            // Boxed, or every session's task would have room for the reads.
            None => Box::pin(outlast(|| self.catalog.agent(tenant, name))).await,
        }
    }
}
