//! The usage records against the logs, and the budgets against both.

use std::collections::{BTreeMap, HashMap};

use rewake_api::v1::{BudgetScope, ErrorReason, Event, Traffic, Usage, event::Kind};

use super::{Evidence, Findings, Rule, evidence::Charge, kinds};

/// What the log says of a model request that was not skipped.
pub(super) struct Ended {
    usage: Option<Usage>,
    traffic: Option<Traffic>,
}

pub(super) fn requests(log: &[Event]) -> impl Iterator<Item = (i64, Ended)> {
    kinds(log).filter_map(|(seq, kind)| match kind {
        Kind::AttemptEnded(it) if !it.skipped => Some((seq, Ended { usage: it.usage, traffic: it.traffic })),
        Kind::CompactionEnded(it) if !it.skipped => {
            Some((seq, Ended { usage: it.usage, traffic: it.traffic }))
        }
        _ => None,
    })
}

pub fn is_park(kind: &Kind) -> bool {
    let Kind::StepPostponed(it) = kind else { return false };
    it.outage.iter().flat_map(|outage| &outage.error).any(|error| error.reason() == ErrorReason::BudgetSpent)
}

pub(super) fn check(evidence: &Evidence, findings: &mut Findings) {
    let mut by_subject = HashMap::<&str, Vec<&[Charge]>>::new();
    for (session, charges) in &evidence.charges {
        if !evidence.logs.contains_key(session) {
            findings.object(Rule::CountedOnce, format!("{session} has usage, and no log"));
        }
        by_subject.entry(subject_of(evidence, session)).or_default().push(charges);
    }
    let sessions_of = |subject: &str| by_subject.get(subject).map_or(&[][..], Vec::as_slice);
    for budget in &evidence.budgets {
        let used: i64 = match budget.scope() {
            BudgetScope::Tenant => evidence.charges.values().map(|charges| total(charges)).sum(),
            _ => sessions_of(&budget.id).iter().map(|charges| total(charges)).sum(),
        };
        if budget.spent_tokens != used {
            findings.object(Rule::CountedOnce, format!("{budget:?} has records of {used} tokens"));
        }
    }
    for (subject, limits) in &evidence.limits {
        for (place, limit) in limits.iter().enumerate() {
            let Some(tokens) = limit.tokens else { continue };
            let lifted = limits.get(place + 1).map(|next| next.sent);
            // A session's last request may have been in flight. The latest of those was checked against all the rest.
            let before_last = |charges: &&[Charge]| {
                let is_bound = |it: &Charge| it.is_reported && lifted.is_none_or(|lifted| it.time < lifted);
                charges.iter().rposition(is_bound).map_or(0, |last| total(&charges[..last]))
            };
            let seen: i64 = sessions_of(subject).iter().map(before_last).sum();
            if seen >= tokens {
                let detail = format!("{subject} made a request after {seen} of {tokens} tokens");
                findings.object(Rule::BudgetBinds, detail);
            }
        }
    }
}

pub(super) fn check_session(evidence: &Evidence, session: &str, log: &[Event], findings: &mut Findings) {
    let mut unmatched: BTreeMap<_, _> = requests(log).collect();
    let subject = subject_of(evidence, session);
    for charge in evidence.charges.get(session).into_iter().flatten() {
        match unmatched.remove(&charge.seq) {
            None => findings.object(Rule::CountedOnce, format!("{charge:?} has no request of its own")),
            Some(request) if !request.bears_out(charge) || charge.subject != subject => {
                findings.object(Rule::CountedOnce, format!("{charge:?} is not what its request used"));
            }
            Some(_) => {}
        }
    }
    for seq in unmatched.keys() {
        findings.object(Rule::CountedOnce, format!("the request that event {seq} ends was not counted"));
    }
    let mut parked = None;
    for (seq, kind) in kinds(log) {
        match kind {
            Kind::StepRetried(_) | Kind::StepEnded(_) => parked = None,
            _ if is_park(kind) => parked = Some(seq),
            _ => {}
        }
    }
    if let Some(seq) = parked {
        findings.object(Rule::RaisedBudgetWakes, format!("has been parked on a budget since event {seq}"));
    }
}

impl Ended {
    fn bears_out(&self, charge: &Charge) -> bool {
        match self.usage {
            Some(Usage { input_tokens: Some(input), output_tokens: Some(output), .. }) => {
                charge.tokens == input + output
            }
            _ if self.traffic.is_some_and(|traffic| traffic.turned_away) => charge.tokens == 0,
            _ => charge.tokens > 0,
        }
    }
}

fn total(charges: &[Charge]) -> i64 {
    charges.iter().map(|charge| charge.tokens).sum()
}

/// That of the top of its tree.
fn subject_of<'a>(evidence: &'a Evidence, session: &str) -> &'a str {
    let first = evidence.logs.get(session).and_then(|log| log.first()?.kind.as_ref());
    let Some(Kind::SessionCreated(created)) = first else { return "" };
    created.caller.as_ref().map_or(&created.subject, |caller| subject_of(evidence, &caller.session_id))
}
