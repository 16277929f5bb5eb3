//! Reading an agent's revisions, and adding one. Each change names the revision that its maker saw.

use rewake_api::v1;

use super::link;
use crate::{
    frame::{Done, Form, Problem, Result, Visit},
    operations::pieces::on_conflict,
};

/// With its definition. 0 is the newest.
pub async fn get(visit: &Visit, revision: i64) -> Result<v1::AgentRevision> {
    let request = v1::GetAgentRequest { name: visit.parameter("name").into(), revision };
    Ok(visit.admission().get_agent(request).await?.into_inner())
}

pub async fn page(visit: &Visit, page_token: &str, page_size: i32) -> Result<v1::ListAgentRevisionsResponse> {
    let request = v1::ListAgentRevisionsRequest {
        name: visit.parameter("name").into(),
        page_size,
        page_token: page_token.into(),
    };
    Ok(visit.admission().list_agent_revisions(request).await?.into_inner())
}

/// Also if it is a deletion.
pub async fn newest(visit: &Visit) -> Result<v1::AgentRevision> {
    get(visit, page(visit, "", 1).await?.revisions.first().map_or(0, |newest| newest.number)).await
}

/// The revision that this part of the query names, if it is there.
pub async fn named(visit: &Visit, name: &str) -> Result<Option<v1::AgentRevision>> {
    match (visit.query(name), visit.query(name).parse()) {
        ("", _) => Ok(None),
        (_, Ok(number @ 1..)) => Ok(Some(get(visit, number).await?)),
        _ => Err(Problem::invalid(format!("In the address, {name} must be a revision's number."))),
    }
}

const CHANGED: &str = "Someone else has changed this agent since you opened the page, so nothing was done. \
                           Reload to see their revision.";

pub async fn restore(visit: Visit, form: Form) -> Result<Done> {
    let name = visit.parameter("name");
    let restore_revision =
        form.number("revision")?.ok_or_else(|| Problem::invalid("Name the revision to go back to."))?;
    let request = v1::PutAgentRequest {
        name: name.into(),
        restore_revision,
        expected_revision: form.number("newest")?,
        ..Default::default()
    };
    let number =
        visit.admission().put_agent(request).await.map_err(on_conflict(CHANGED))?.into_inner().number;
    Ok(Done::at(
        link(&visit, name, "", &[]),
        format!("Revision {number} has what revision {restore_revision} had."),
    ))
}

pub async fn delete(visit: Visit, form: Form) -> Result<Done> {
    let name = visit.parameter("name");
    let request = v1::DeleteAgentRequest { name: name.into(), expected_revision: form.number("newest")? };
    visit.admission().delete_agent(request).await.map_err(on_conflict(CHANGED))?;
    Ok(Done::at(link(&visit, name, "", &[]), format!("{name} was deleted.")))
}
