//! Listing, setting and removing budgets.

use maud::{Markup, html};
use rewake_api::{
    Scope,
    v1::{self, BudgetPeriod, BudgetScope},
};

use crate::{
    frame::{
        Done, Form, Page, Problem, Result, Section, Visit, text,
        widgets::{self, Tone},
    },
    operations::pieces::{self, heading},
};

const HOLDERS: [(BudgetScope, &str); 4] = [
    (BudgetScope::Subject, "One subject"),
    (BudgetScope::EachSubject, "Each subject"),
    (BudgetScope::Session, "One session"),
    (BudgetScope::Tenant, "The whole tenant"),
];
const PERIODS: [(BudgetPeriod, &str); 3] = [
    (BudgetPeriod::Month, "Each month"),
    (BudgetPeriod::Day, "Each day"),
    (BudgetPeriod::Unspecified, "For all time"),
];

fn label<T: PartialEq>(labels: &[(T, &'static str)], of: T) -> &'static str {
    labels.iter().find(|(value, _)| *value == of).map_or("", |(_, label)| label)
}

fn may_change(visit: &Visit, scope: BudgetScope) -> bool {
    scope != BudgetScope::Tenant || visit.may(Scope::Operator)
}

/// Tells a budget from the others, in the address of the page that changes it.
fn key_of(budget: &v1::Budget) -> String {
    format!("{}.{}.{}", budget.scope, budget.period, budget.id)
}

pub async fn list(visit: Visit) -> Result<Page> {
    let request = v1::ListBudgetsRequest { page_token: visit.query("page").into(), ..Default::default() };
    let page = visit.admission().list_budgets(request).await?.into_inner();
    let head =
        html! { th { "For" } th.wide-only { "Period" } th { "Spent" } th { span.spoken { "Actions" } } };
    let next = html! {
        "Nothing bounds what this tenant's sessions spend. "
        "Set a budget above: a turn that reaches it waits, and goes on once it is raised."
    };
    let body = html! {
        (heading("Spending", html! {}))
        (super::tabs(&visit, None))
        (form(&visit, page.budgets.iter().find(|budget| key_of(budget) == visit.query("change"))))
        @if page.budgets.is_empty() { div.card { (widgets::empty("No budgets", next)) } }
        @else { (pieces::table("Budgets", head, html! { @for budget in &page.budgets { (row(&visit, budget)) } })) }
        (widgets::pager(&visit, &page.next_page_token))
    };
    Ok(Page::new(Section::Spending, "Budgets", body))
}

fn row(visit: &Visit, budget: &v1::Budget) -> Markup {
    let (holder, period) = (label(&HOLDERS, budget.scope()), label(&PERIODS, budget.period()));
    let whose = if budget.id.is_empty() { holder.to_lowercase() } else { budget.id.clone() };
    let question = format!("Remove the budget for {whose}? Sessions that it has stopped go on at once.");
    let decimal = |text: &str| text.parse::<f64>().unwrap_or_default();
    // Each subject spends by itself, so their default has no sum.
    let limit = |spent: (f64, String), most: (f64, String)| match budget.scope() {
        BudgetScope::EachSubject => html! { div { "Up to " (most.1) " each" } },
        _ => html! {
            div.share {
                progress.spent-up[spent.0 >= most.0] value=(spent.0) max=(most.0) aria-hidden="true" {}
                span { (spent.1) " of " (most.1) }
                @if spent.0 >= most.0 { " " (widgets::badge(Tone::Bad, "Spent")) }
            }
        },
    };
    html! {
        tr {
            td {
                @if budget.id.is_empty() { (holder) } @else { (text::exact(&budget.id)) div.muted { (holder) } }
                div.muted.narrow-only { (period) }
            }
            td.wide-only {
                (period)
                @if budget.reset_time.is_some() { div.muted { "Starts again " (text::time(budget.reset_time)) } }
            }
            td {
                @if !budget.cost.is_empty() {
                    @let spent = (decimal(&budget.spent_cost), text::cost(&budget.spent_cost));
                    (limit(spent, (decimal(&budget.cost), budget.cost.clone())))
                }
                @if let Some(tokens) = budget.tokens {
                    @let spent = (budget.spent_tokens as f64, text::count(budget.spent_tokens));
                    (limit(spent, (tokens as f64, format!("{} tokens", text::count(tokens)))))
                }
            }
            td.controls {
                @if may_change(visit, budget.scope()) {
                    form.row.end method="post" action=(visit.link("/spending/budgets/remove", &[]))
                        data-confirm=(question)
                    {
                        (hidden_key(budget))
                        a.button href=(visit.here(&[("change", &key_of(budget))])) { "Change" }
                        button.danger { "Remove" }
                    }
                }
            }
        }
    }
}

fn hidden_key(budget: &v1::Budget) -> Markup {
    html! {
        input type="hidden" name="scope" value=(budget.scope().as_str_name());
        input type="hidden" name="id" value=(budget.id);
        input type="hidden" name="period" value=(budget.period().as_str_name());
    }
}

fn form(visit: &Visit, changed: Option<&v1::Budget>) -> Markup {
    html! {
        form.card.stack.budgeting method="post" action=(visit.link("/spending/budgets", &[])) {
            @if let Some(budget) = changed {
                h2 {
                    "Change the budget: " (label(&HOLDERS, budget.scope()).to_lowercase()) " "
                    (text::exact(&budget.id)) ", " (label(&PERIODS, budget.period()).to_lowercase())
                }
                (hidden_key(budget))
                input type="hidden" name="change" value="1";
            } @else {
                h2 { "Set a budget" }
            }
            div.fields {
                @if changed.is_none() {
                    label { "For" select name="scope" {
                        @for (scope, name) in HOLDERS.into_iter().filter(|(scope, _)| may_change(visit, *scope)) {
                            option value=(scope.as_str_name()) { (name) }
                        }
                    } }
                    label.holder { "Subject or session id" input name="id" autocomplete="off"; }
                    label {
                        "Period, in UTC"
                        select name="period" {
                            @for (period, name) in PERIODS { option value=(period.as_str_name()) { (name) } }
                        }
                    }
                }
                label {
                    "Cost"
                    input name="cost" inputmode="decimal" placeholder="No limit" autofocus[changed.is_some()]
                        value=[changed.map(|budget| &budget.cost)];
                }
                label {
                    "Tokens"
                    input name="tokens" inputmode="numeric" placeholder="No limit"
                        value=[changed.and_then(|budget| budget.tokens)];
                }
            }
            div.row {
                button.primary { "Set the budget" }
                @if changed.is_some() { a.button.quiet href=(visit.here(&[("change", "")])) { "Cancel" } }
                span.muted { "Give a cost, tokens or both. What was already used in the period counts." }
            }
        }
    }
}

fn read_key(form: &Form, id: &str) -> Result<v1::Budget> {
    let named =
        BudgetScope::from_str_name(form.text("scope")).zip(BudgetPeriod::from_str_name(form.text("period")));
    let (scope, period) =
        named.ok_or_else(|| Problem::invalid("Choose whom the budget is for, and its period."))?;
    let id = match (scope, id) {
        (BudgetScope::Subject | BudgetScope::Session, "") => {
            return Err(Problem::invalid("Name the subject or the session that the budget is for."));
        }
        (BudgetScope::Subject | BudgetScope::Session, id) => id,
        _ => "",
    };
    Ok(v1::Budget { scope: scope.into(), id: id.into(), period: period.into(), ..Default::default() })
}

pub async fn set(visit: Visit, form: Form) -> Result<Done> {
    let only_if_new = !form.is_set("change");
    // One that was set through the API may have spaces around its id.
    let id = if only_if_new { form.text("id").trim() } else { form.text("id") };
    let budget = v1::Budget {
        tokens: form.number("tokens")?,
        cost: form.text("cost").trim().into(),
        ..read_key(&form, id)?
    };
    let request = v1::SetBudgetRequest { budget: Some(budget), only_if_new, ..Default::default() };
    let taken = "There is already such a budget for this period. Use “Change” beside it, in the list below.";
    visit.admission().set_budget(request).await.map_err(pieces::on_conflict(taken))?;
    Ok(Done::at(visit.link("/spending/budgets", &[]), "The budget is set."))
}

pub async fn remove(visit: Visit, form: Form) -> Result<Done> {
    visit
        .admission()
        .delete_budget(v1::DeleteBudgetRequest {
            budget: Some(read_key(&form, form.text("id"))?),
            ..Default::default()
        })
        .await?;
    Ok(Done::here("The budget was removed."))
}
