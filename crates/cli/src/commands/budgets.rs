//! `rewake budgets`.

use anyhow::Result;
use clap::{ArgGroup, builder::NonEmptyStringValueParser};
use rewake_api::{
    to_json,
    v1::{Budget, BudgetPeriod, BudgetScope, DeleteBudgetRequest, ListBudgetsRequest, SetBudgetRequest},
};

use crate::{
    client::{Target, by_plain_name, plain_name, plain_time},
    output::{note, print_line},
    visible::shell_word,
};

const HEADING: [&str; 8] =
    ["SCOPE", "PERIOD", "TOKENS", "SPENT-TOKENS", "COST", "SPENT-COST", "RESETS", "ID"];
/// The holders within a tenant.
const PARTS: [&str; 3] = ["subject", "session", "each_subject"];
const WHOLE_TENANT: &str = "With --tenant and no other holder, the budget is for all of that tenant. \
                            That takes a key with the scope operator.";

#[derive(clap::Subcommand)]
pub enum Command {
    /// Set a budget in place of the one for the same holder and period, and print it
    #[command(after_help = WHOLE_TENANT)]
    Set(Set),
    /// List budgets, with what has been spent
    List(List),
    /// Remove a budget, if there is one
    #[command(after_help = WHOLE_TENANT)]
    Delete(Delete),
}

/// Which budget. With only the target's `--tenant`, it is that whole tenant's.
#[derive(clap::Args)]
#[command(group(ArgGroup::new("part").args(PARTS)))]
#[command(group(ArgGroup::new("holder").required(true).multiple(true).args(PARTS).arg("tenant")))]
struct Key {
    /// For this end user
    #[arg(long, value_name = "ID", value_parser = NonEmptyStringValueParser::new())]
    subject: Option<String>,
    /// For this session with all its subagents. It need not exist yet
    #[arg(long, value_name = "ID", value_parser = NonEmptyStringValueParser::new())]
    session: Option<String>,
    /// For each end user who has no budget of their own
    #[arg(long)]
    each_subject: bool,
    /// When the count starts again, in UTC [default: never]
    #[arg(long, value_parser = by_plain_name::<BudgetPeriod>())]
    period: Option<BudgetPeriod>,
}

#[derive(clap::Args)]
#[command(group(ArgGroup::new("limit").required(true).multiple(true).args(["tokens", "cost"])))]
pub struct Set {
    #[command(flatten)]
    key: Key,
    /// The most input and output tokens
    #[arg(long, value_name = "N", allow_negative_numbers = true)]
    #[arg(value_parser = clap::value_parser!(i64).range(0..))]
    tokens: Option<i64>,
    /// The most money, such as 12.50, in the currency of the models' prices
    #[arg(long, value_name = "AMOUNT", allow_negative_numbers = true, value_parser = amount)]
    cost: Option<String>,
    /// Print it in protobuf's JSON form
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    target: Target,
}

#[derive(clap::Args)]
pub struct List {
    /// Only those that bind this session
    #[arg(long, value_name = "ID", value_parser = NonEmptyStringValueParser::new())]
    session: Option<String>,
    /// Only those that bind a new session of this end user
    #[arg(long, value_name = "ID", conflicts_with = "session", value_parser = NonEmptyStringValueParser::new())]
    subject: Option<String>,
    /// One budget a line, in protobuf's JSON form
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    target: Target,
}

#[derive(clap::Args)]
pub struct Delete {
    #[command(flatten)]
    key: Key,
    #[command(flatten)]
    target: Target,
}

pub async fn run(command: Command) -> Result<()> {
    match command {
        Command::Set(args) => set(args).await,
        Command::List(args) => list(args).await,
        Command::Delete(args) => delete(args).await,
    }
}

impl Key {
    /// With no limit yet.
    fn budget(&self) -> Budget {
        let (scope, id) = match (&self.subject, &self.session) {
            (Some(subject), _) => (BudgetScope::Subject, subject.as_str()),
            (_, Some(session)) => (BudgetScope::Session, session.as_str()),
            _ if self.each_subject => (BudgetScope::EachSubject, ""),
            _ => (BudgetScope::Tenant, ""),
        };
        let period = self.period.unwrap_or_default().into();
        Budget { scope: scope.into(), id: id.into(), period, ..Default::default() }
    }

    /// An operator names a whole tenant in the request, and need not be able to act in it.
    fn take_whole_tenant(&self, target: &mut Target) -> String {
        target.tenant.take_if(|_| self.budget().scope() == BudgetScope::Tenant).unwrap_or_default()
    }
}

async fn set(mut args: Set) -> Result<()> {
    let tenant = args.key.take_whole_tenant(&mut args.target);
    let connection = args.target.connection()?;
    let budget = Budget { tokens: args.tokens, cost: args.cost.unwrap_or_default(), ..args.key.budget() };
    let request = SetBudgetRequest { budget: Some(budget), tenant, only_if_new: false };
    let budget = connection.call(async || connection.admission().set_budget(request.clone()).await).await?;
    print_line(if args.json { to_json(&budget)? } else { format!("{}\n{}", row(HEADING), describe(&budget)) })
}

async fn delete(mut args: Delete) -> Result<()> {
    let tenant = args.key.take_whole_tenant(&mut args.target);
    let connection = args.target.connection()?;
    let request = DeleteBudgetRequest { budget: Some(args.key.budget()), tenant };
    connection.call(async || connection.admission().delete_budget(request.clone()).await).await.map(drop)
}

async fn list(args: List) -> Result<()> {
    let connection = args.target.connection()?;
    let request = ListBudgetsRequest {
        session_id: args.session.unwrap_or_default(),
        subject: args.subject.unwrap_or_default(),
        ..Default::default()
    };
    let mut heading = (!args.json).then(|| row(HEADING));
    let print = |budget| {
        heading.take().map(print_line).transpose()?;
        print_line(if args.json { to_json(&budget)? } else { describe(&budget) })
    };
    connection.for_each(request, print).await?;
    if heading.is_some() {
        note("no budget matches");
    }
    Ok(())
}

fn describe(budget: &Budget) -> String {
    let period = match budget.period() {
        BudgetPeriod::Unspecified => "in-all".into(),
        period => plain_name(period),
    };
    // Each subject has a count of its own.
    let is_counted = budget.scope() != BudgetScope::EachSubject;
    let cells = [
        Some(plain_name(budget.scope())),
        Some(period),
        budget.tokens.map(|tokens| tokens.to_string()),
        is_counted.then(|| budget.spent_tokens.to_string()),
        Some(budget.cost.clone()),
        is_counted.then(|| budget.spent_cost.clone()),
        Some(plain_time(budget.reset_time)),
        (!budget.id.is_empty()).then(|| shell_word(&budget.id)),
    ];
    row(cells.each_ref().map(|cell| cell.as_deref().filter(|text| !text.is_empty()).unwrap_or("-")))
}

fn row([scope, period, tokens, spent_tokens, cost, spent_cost, resets, id]: [&str; 8]) -> String {
    let amounts = [tokens, spent_tokens, cost, spent_cost].map(|amount| format!("{amount:>12}")).join("  ");
    format!("{scope:<12}  {period:<6}  {amounts}  {resets:<20}  {id}")
}

/// It stays text, so that no digit is lost.
fn amount(text: &str) -> Result<String, &'static str> {
    let is_digits = |part: &str| !part.is_empty() && part.bytes().all(|byte| byte.is_ascii_digit());
    let is_decimal = text.splitn(2, '.').all(is_digits);
    is_decimal.then(|| text.into()).ok_or("expected a number such as 5 or 0.25, with no sign or currency")
}
