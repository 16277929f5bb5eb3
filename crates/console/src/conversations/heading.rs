//! What all pages of one conversation begin with.

use maud::{Markup, html};
use rewake_api::v1;

use super::{below, session_id};
use crate::frame::{Live, Result, Visit, widgets};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Tab {
    Messages,
    Timeline,
    Details,
}

/// Read it before all else, so that [`live`] misses no change to the rest.
pub async fn session(visit: &Visit) -> Result<v1::Session> {
    Ok(visit
        .admission()
        .get_session(v1::GetSessionRequest { session_id: session_id(visit) })
        .await?
        .into_inner())
}

pub fn live(session: &v1::Session) -> Live {
    Live::Session { id: session.id.clone(), seq: session.last_seq }
}

pub fn title(session: &v1::Session) -> &str {
    if session.title.trim().is_empty() { "Untitled" } else { &session.title }
}

pub fn render(visit: &Visit, session: &v1::Session, current: Option<Tab>) -> Markup {
    let tabs = [
        (Tab::Messages, "Messages", visit.session_link(&session.id)),
        (Tab::Timeline, "Timeline", below(visit, &["timeline"], &[])),
        (Tab::Details, "Details", below(visit, &["details"], &[])),
    ];
    html! {
        header.session-heading {
            div { h1 { bdi { (title(session)) } } (widgets::session_badge(session)) }
            nav.tabs aria-label="This conversation" {
                @for (tab, name, address) in tabs {
                    a href=(address) aria-current=[(current == Some(tab)).then_some("page")] { (name) }
                }
            }
        }
    }
}
