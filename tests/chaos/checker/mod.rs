//! Compares the clients' receipts, the streams, the feed and the model's, tools' and webhook's ledgers with the log.
//!
//! It shares only the protocol's types with the product, and skips kinds of events that it does not know.

mod budgets;
mod evidence;
mod feed;
mod model;
mod outcomes;
mod requests;
mod schedules;
mod streams;
mod tools;
mod trees;
mod webhook;

pub use budgets::is_park;
pub use evidence::{Charge, Evidence, Figures};
use rewake_api::v1::{Event, event::Kind};

use super::{journal::Account, schedules::INTO_NEW};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Rule {
    /// The log has no gap, and its executions and steps do not overlap.
    OrderlyLog,
    /// An acknowledged prompt is in the log once, and has one outcome, which is the one its client was told.
    OneOutcome,
    /// What an acknowledged interrupt covered is not answered afterwards.
    InterruptHolds,
    /// A call is recorded before it is sent, and sent again only if its tool is idempotent.
    CallSentOnce,
    /// A call has one result, which agrees with the tool's ledger.
    TrueCallResult,
    /// A call to a gated tool starts only after an approval that its client sent.
    ApprovedFirst,
    /// A request ends once, and as its client was told.
    RequestEndsOnce,
    /// The model gets only histories that are well-formed and that the log bears out.
    ValidHistory,
    /// A recorded reply was asked for with the history of its own step. A former owner's reply was not.
    ReplyBelongsToItsStep,
    /// A task has one child and one result, which is that child's answer. No child lacks a task.
    OneChildOneResult,
    StreamEqualsLog,
    /// Each input that ends and each request that opens or closes has one notice, and no such notice lacks its event.
    OneNotice,
    /// A session's notices come in the order of its log.
    NoticesInOrder,
    /// The webhook accepts each notice at least once. Every try is signed, and has the same id and body.
    NoticeDelivered,
    /// A schedule fires only for its own instants, and for none of them twice.
    InstantFiresOnce,
    /// No firing is refused, and each schedule starts a run after the last fault.
    SchedulesGoOn,
    /// A model request has one usage record, with its tokens and its tree's subject. A budget has spent their sum.
    CountedOnce,
    /// A budget is passed by no more than one request of each session.
    BudgetBinds,
    /// No session stays parked on a budget, since each that is spent is raised or removed.
    RaisedBudgetWakes,
    /// No claim, wake or owed work remains.
    NothingLeft,
    /// No process panics or ends by itself, and no call is refused.
    NoSurprise,
}

#[derive(Debug)]
pub struct Violation {
    pub rule: Rule,
    pub detail: String,
}

/// The violations found so far, and what is being looked at.
struct Findings {
    subject: String,
    violations: Vec<Violation>,
}

impl Findings {
    fn object(&mut self, rule: Rule, detail: impl AsRef<str>) {
        self.violations.push(Violation { rule, detail: format!("{}: {}", self.subject, detail.as_ref()) });
    }
}

/// Returns the violations, sorted by rule.
pub fn check(evidence: &Evidence) -> Vec<Violation> {
    let mut violations = check_unattended(evidence);
    violations.extend(check_sessions(evidence));
    violations.sort_by_key(|violation| violation.rule);
    violations
}

/// All rules but those of `check_unattended`.
pub fn check_sessions(evidence: &Evidence) -> Vec<Violation> {
    let mut findings = Findings { subject: "the run".into(), violations: Vec::new() };
    evidence.leftovers.iter().for_each(|row| findings.object(Rule::NothingLeft, row));
    evidence.surprises.iter().for_each(|what| findings.object(Rule::NoSurprise, what));
    evidence.refused_requests.iter().for_each(|why| findings.object(Rule::ValidHistory, why));
    tools::check_for_strays(evidence, &mut findings);
    model::check_for_strays(evidence, &mut findings);
    budgets::check(evidence, &mut findings);
    for account in &evidence.accounts {
        findings.subject.clone_from(&account.session);
        let log = evidence.logs.get(&account.session).map_or(&[][..], Vec::as_slice);
        outcomes::check(account, log, &mut findings);
        // The root's client replies for all of them.
        requests::check(account, &trees::whole_tree(evidence, log), &mut findings);
        streams::check(account, log, &mut findings);
    }
    for (session, log) in &evidence.logs {
        findings.subject.clone_from(session);
        check_order(log, &mut findings);
        tools::check(evidence, log, &mut findings);
        let schedule = schedules::runs(log).next().map(|(name, _)| name);
        if schedule.is_some() {
            outcomes::check(&Account::default(), log, &mut findings);
        }
        if schedule != Some(INTO_NEW) {
            model::check(evidence, log, &mut findings);
        }
        trees::check(evidence, session, log, &mut findings);
        budgets::check_session(evidence, session, log, &mut findings);
    }
    findings.violations
}

/// The rules of the feed, the webhook and the schedules alone.
pub fn check_unattended(evidence: &Evidence) -> Vec<Violation> {
    let mut findings = Findings { subject: "the run".into(), violations: Vec::new() };
    feed::check(evidence, &mut findings);
    webhook::check(evidence, &mut findings);
    schedules::check(evidence, &mut findings);
    findings.violations
}

fn kinds(log: &[Event]) -> impl Iterator<Item = (i64, &Kind)> {
    log.iter().filter_map(|event| Some((event.seq, event.kind.as_ref()?)))
}

fn check_order(log: &[Event], findings: &mut Findings) {
    if let Some((event, due)) = log.iter().zip(1..).find(|(event, due)| event.seq != *due) {
        findings.object(Rule::OrderlyLog, format!("event {} stands where {due} should", event.seq));
    }
    let (mut execution, mut step) = (None, None);
    for (seq, kind) in kinds(log) {
        let in_order = match kind {
            Kind::ExecutionStarted(it) => execution.replace(&it.execution_id).is_none(),
            Kind::ExecutionEnded(it) => execution.take() == Some(&it.execution_id),
            Kind::StepStarted(it) => step.replace(&it.message_id).is_none() && execution.is_some(),
            Kind::PartFinished(it) => step == Some(&it.message_id),
            Kind::ToolCallStarted(it) => step == Some(&it.message_id) && execution.is_some(),
            Kind::ToolCallFinished(it) => step == Some(&it.message_id),
            Kind::StepEnded(it) => step.take() == Some(&it.message_id),
            Kind::TurnEnded(_) => step.is_none(),
            _ => true,
        };
        if !in_order {
            findings.object(Rule::OrderlyLog, format!("event {seq} is out of place: {kind:?}"));
        }
    }
    if let Some(open) = execution.or(step) {
        findings.object(Rule::NothingLeft, format!("{open} never ended"));
    }
}
