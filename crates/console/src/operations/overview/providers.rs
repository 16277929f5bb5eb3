//! How the providers are doing, as far as the tenant's sessions have found out.

use maud::{Markup, html};
use rewake_api::v1::{self, WaitReason};

use crate::{
    frame::{
        Result, Visit, text,
        widgets::{self, Tone},
    },
    operations::pieces,
};

pub struct Provider {
    name: String,
    /// That of one of the newest sessions that wait for it.
    outage: Option<v1::Outage>,
}

pub async fn read(visit: &Visit, names: &[String], any_waits: bool) -> Result<Vec<Provider>> {
    let request = v1::ListSessionsRequest {
        waits_for: WaitReason::Provider.into(),
        include_children: true,
        ..Default::default()
    };
    let waiting = if any_waits {
        visit.admission().list_sessions(request).await?.into_inner().sessions
    } else {
        Vec::new()
    };
    let outages: Vec<_> = waiting.into_iter().filter_map(|session| session.outage).collect();
    let outage_of = |name: &String| {
        outages.iter().rfind(|outage| outage.model.as_ref().is_some_and(|model| model.provider == *name))
    };
    Ok(names.iter().map(|name| Provider { name: name.clone(), outage: outage_of(name).cloned() }).collect())
}

pub fn panel(providers: &[Provider]) -> Markup {
    let rows = html! {
        @for provider in providers {
            tr data-key=(provider.name) {
                td { (text::exact(&provider.name)) }
                td {
                    @if let Some(outage) = &provider.outage {
                        (widgets::badge(Tone::Bad, "Down"))
                        span.muted {
                            " since " (text::time(outage.start_time)) ", next try " (text::time(outage.retry_time))
                        }
                        @if let Some(error) = &outage.error { div.muted { (text::exact(&error.message)) } }
                    } @else {
                        (widgets::badge(Tone::Good, "No outage seen"))
                    }
                }
            }
        }
    };
    html! {
        section #providers {
            h2 { "Providers" }
            (pieces::table("Providers", html! { th { "Provider" } th { "State" } }, rows))
        }
    }
}
