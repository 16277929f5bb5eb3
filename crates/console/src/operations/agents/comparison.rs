//! What differs between two revisions of an agent.

use std::time::Duration;

use maud::{Markup, html};
use rewake_api::v1::AgentRevision;
use similar::{ChangeTag, TextDiff};

use super::{link, revisions};
use crate::{
    frame::{Page, Result, Section, Visit, text, widgets},
    operations::pieces::{self, heading, way_back},
};

const CONTEXT_LINES: usize = 4;
/// After this long, the comparison is still right, and no longer the shortest.
const PATIENCE: Duration = Duration::from_millis(200);

/// `to` is the newest unless it is given, and `from` the one before `to`.
pub async fn show(visit: Visit) -> Result<Page> {
    let (name, newest) = (visit.parameter("name"), revisions::newest(&visit).await?);
    let most = newest.number;
    let to = revisions::named(&visit, "to").await?.unwrap_or(newest);
    let from = match revisions::named(&visit, "from").await? {
        Some(from) => from,
        None => revisions::get(&visit, (to.number - 1).max(1)).await?,
    };
    let choice = html! {
        form.row.comparing {
            (widgets::keep_tenant(&visit))
            label.check { "From" input type="number" name="from" min="1" max=(most) required value=(from.number); }
            label.check { "To" input type="number" name="to" min="1" max=(most) required value=(to.number); }
            button { "Compare" }
        }
    };
    let title = format!("Revisions {} and {} of {name}", from.number, to.number);
    let body = html! {
        (way_back(name, &link(&visit, name, "", &[])))
        (heading(&title, choice))
        dl.facts {
            @for revision in [&from, &to] {
                dt {
                    a href=(link(&visit, name, "", &[("revision", &revision.number.to_string())])) {
                        "Revision " (revision.number)
                    }
                }
                dd {
                    (text::time(revision.create_time)) " · " (pieces::author(revision.author.as_ref()))
                    @if revision.deleted { " · deleted the agent" }
                }
            }
        }
        (differences(&from, &to))
    };
    Ok(Page::new(Section::Agents, title, body))
}

pub fn differences(from: &AgentRevision, to: &AgentRevision) -> Markup {
    let paths = |revision: &AgentRevision| {
        revision.skill_paths.iter().flat_map(|path| [path.as_str(), "\n"]).collect::<String>()
    };
    html! {
        @if from.definition == to.definition { p.alert { "The two definitions are the same." } }
        @else { (lines("Definition", &from.definition, &to.definition)) }
        @if from.skill_paths != to.skill_paths { (lines("Files of skills", &paths(from), &paths(to))) }
        @if !from.skill_paths.is_empty() && !to.skill_paths.is_empty() {
            p.muted { "The files of skills are compared by their paths, and not by their content." }
        }
    }
}

fn lines(caption: &str, old: &str, new: &str) -> Markup {
    let diff = TextDiff::configure().timeout(PATIENCE).diff_lines(old, new);
    let number =
        |index: Option<usize>| html! { td.line-number { @if let Some(index) = index { (index + 1) } } };
    html! {
        div.card.flush {
            table.diff {
                caption { (caption) }
                thead.spoken { tr { th { "Old line" } th { "New line" } th { "Change" } th { "Text" } } }
                @for group in diff.grouped_ops(CONTEXT_LINES) {
                    tbody {
                        @for change in group.iter().flat_map(|operation| diff.iter_changes(operation)) {
                            @let (class, sign) = marks(change.tag());
                            tr class=(class) {
                                (number(change.old_index())) (number(change.new_index()))
                                td.sign { (sign) }
                                td { (text::exact(change.value().trim_end_matches('\n'))) }
                            }
                        }
                    }
                }
            }
        }
    }
}

fn marks(tag: ChangeTag) -> (&'static str, &'static str) {
    match tag {
        ChangeTag::Equal => ("kept", ""),
        ChangeTag::Delete => ("removed", "−"),
        ChangeTag::Insert => ("added", "+"),
    }
}
