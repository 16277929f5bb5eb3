//! The subagents below a conversation.

use std::collections::HashMap;

use futures::future::try_join_all;
use maud::{Markup, html};
use rewake_api::v1;

use super::heading;
use crate::frame::{Result, Visit, text, widgets};

const CHILDREN_SHOWN: i32 = 20;
/// It takes a call to learn of each session's children.
const MAX_CALLS: usize = 32;

/// By the id of their caller.
type Families = HashMap<String, v1::ListSessionsResponse>;

/// `None` if it has none.
pub async fn render(visit: &Visit, top: &v1::Session) -> Result<Option<Markup>> {
    let (mut families, mut level) = (Families::new(), vec![top.id.clone()]);
    while !level.is_empty() {
        let found = try_join_all(level.iter().map(|id| children(visit, id))).await?;
        let callers =
            found.iter().flat_map(|family| &family.sessions).filter(|child| may_have_children(child));
        let next =
            callers.map(|child| child.id.clone()).take(MAX_CALLS - families.len() - level.len()).collect();
        families.extend(level.into_iter().zip(found));
        level = next;
    }
    Ok(families.values().any(|family| !family.sessions.is_empty()).then(|| branch(visit, &families, top)))
}

async fn children(visit: &Visit, id: &str) -> Result<v1::ListSessionsResponse> {
    let request = v1::ListSessionsRequest {
        caller_session_id: id.into(),
        page_size: CHILDREN_SHOWN,
        ..Default::default()
    };
    Ok(visit.admission().list_sessions(request).await?.into_inner())
}

fn may_have_children(session: &v1::Session) -> bool {
    session.caller.as_ref().is_none_or(|caller| caller.levels_left > 0)
}

fn branch(visit: &Visit, families: &Families, caller: &v1::Session) -> Markup {
    let family = families.get(&caller.id);
    let is_partial = family.map_or(may_have_children(caller), |family| !family.next_page_token.is_empty());
    let children = family.map_or(&[][..], |family| &family.sessions);
    html! {
        @if is_partial || !children.is_empty() {
            ul.tree {
                @for child in children.iter().rev() {
                    li data-key=(child.id) {
                        div {
                            a href=(visit.session_link(&child.id)) {
                                strong { (text::exact(&child.agent)) } " " bdi { (heading::title(child)) }
                            }
                            (widgets::session_badge(child))
                        }
                        (branch(visit, families, child))
                    }
                }
                @if is_partial {
                    li { a href=(visit.link("/sessions", &[("caller", &caller.id)])) { "List all its subagents" } }
                }
            }
        }
    }
}
