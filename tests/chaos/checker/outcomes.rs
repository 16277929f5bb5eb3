//! The clients' receipts against the log.

use std::collections::BTreeMap;

use rewake_api::v1::{Event, InputAdmitted, Outcome, Source, event::Kind};

use super::{Findings, Rule, kinds};
use crate::{
    chaos::{
        journal::{Account, SentPrompt},
        schedules::firing_of,
    },
    harness::replies,
};

/// What the log says of one input.
#[derive(Default)]
struct Life<'a> {
    admissions: Vec<(i64, &'a InputAdmitted)>,
    promotions: usize,
    ends: Vec<End<'a>>,
}

#[derive(Debug)]
struct End<'a> {
    seq: i64,
    outcome: Outcome,
    message: &'a str,
}

pub(super) fn check(account: &Account, log: &[Event], findings: &mut Findings) {
    let lives = lives(log);
    let declined = account.replies.iter().any(|sent| sent.accepted && sent.reply == replies::decline(""));
    let was_stopped = declined || !account.interrupts.is_empty();
    let is_stop = |event: &&Event| matches!(event.kind, Some(Kind::InterruptRequested(_)));
    let stopped_between =
        |from, to| log.iter().filter(is_stop).any(|event| from < event.seq && event.seq <= to);
    for (id, life) in &lives {
        let is_sent =
            firing_of(id).is_some() || account.prompts.iter().any(|prompt| prompt.request.input_id == *id);
        let problem = match (&life.admissions[..], &life.ends[..]) {
            ([(_, admitted)], _) if admitted.source() == Source::User && !is_sent => "was never sent".into(),
            // It outlasts an interrupt, and after one it waits for a further prompt.
            ([(_, admitted)], _)
                if admitted.source() == Source::Task && was_stopped && life.promotions <= 1 =>
            {
                continue;
            }
            ([(admitted, _)], [end]) => match end.outcome {
                _ if life.promotions > 1 => format!("was promoted {} times", life.promotions),
                Outcome::Answered if life.promotions == 1 => continue,
                Outcome::Interrupted if was_stopped && stopped_between(*admitted, end.seq) => continue,
                _ => format!("had no cause to end as {end:?}"),
            },
            ([_], ends) => format!("has {} outcomes: {ends:?}", ends.len()),
            (admissions, _) => format!("was admitted {} times", admissions.len()),
        };
        findings.object(Rule::OneOutcome, format!("{id} {problem}"));
    }
    for prompt in account.prompts.iter().filter(|prompt| !prompt.receipts.is_empty()) {
        let id = &prompt.request.input_id;
        if let Err(problem) = compare(prompt, lives.get(id.as_str()).unwrap_or(&Life::default())) {
            findings.object(Rule::OneOutcome, format!("{id} {problem}"));
        }
    }
    for interrupt in &account.interrupts {
        for id in account.prompts[..interrupt.after_prompts].iter().map(|prompt| &prompt.request.input_id) {
            let mut ends = lives.get(id.as_str()).into_iter().flat_map(|life| &life.ends);
            if let Some(end) =
                ends.find(|end| end.seq > interrupt.last_seq && end.outcome != Outcome::Interrupted)
            {
                let detail =
                    format!("{id} was interrupted by event {}, yet ended as {end:?}", interrupt.last_seq);
                findings.object(Rule::InterruptHolds, detail);
            }
        }
    }
}

fn compare(prompt: &SentPrompt, life: &Life) -> Result<(), String> {
    let (seq, admitted) = life.admissions.first().ok_or("was acknowledged, and is not in the log")?;
    if (&admitted.prompt, admitted.delivery) != (&prompt.request.prompt, prompt.request.delivery) {
        return Err(format!("was recorded as {admitted:?}"));
    }
    if prompt.receipts.iter().any(|it| (it.admitted_seq, &it.input_id) != (*seq, &admitted.input_id)) {
        return Err(format!("was admitted at {seq}, and has the receipts {:?}", prompt.receipts));
    }
    let Some(end) = life.ends.first() else { return Ok(()) };
    let told = prompt.end.as_ref().ok_or("ended, and its client never heard")?;
    let told = (told.outcome(), told.message.as_ref().map_or("", |message| message.id.as_str()));
    if told != (end.outcome, end.message) {
        return Err(format!("ended as {end:?}, and its client was told {told:?}"));
    }
    Ok(())
}

fn lives(log: &[Event]) -> BTreeMap<&str, Life<'_>> {
    let mut lives = BTreeMap::<&str, Life>::new();
    for (seq, kind) in kinds(log) {
        let (ids, outcome, message) = match kind {
            Kind::InputAdmitted(it) => {
                lives.entry(&it.input_id).or_default().admissions.push((seq, it));
                continue;
            }
            Kind::InputPromoted(it) => {
                lives.entry(&it.input_id).or_default().promotions += 1;
                continue;
            }
            Kind::TurnEnded(it) => (&it.input_ids[..], it.outcome(), it.message_id.as_str()),
            // The clients never resume, so an input that is disarmed stays so.
            Kind::InterruptRequested(it) => (&it.input_ids[..], Outcome::Interrupted, ""),
            Kind::InputCancelled(it) => (std::slice::from_ref(&it.input_id), Outcome::Cancelled, ""),
            _ => continue,
        };
        for id in ids {
            lives.entry(id).or_default().ends.push(End { seq, outcome, message });
        }
    }
    lives
}
