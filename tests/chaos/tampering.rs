//! Shows that the checker can fail, by falsifying the evidence of a run that passed.

use std::time::Duration;

use rewake_api::v1::{Event, Notice, NoticeKind, Outcome, Task, event::Kind, part};

use super::{
    checker::{self, Charge, Evidence, Rule, Violation},
    journal::Post,
    schedules::{GIVEN_SESSION, INTO_NEW, firing_of},
    script,
};
use crate::harness::events_of;

/// The rule that it breaks, words of the objection, and the change.
type Tampering = (Rule, &'static str, fn(&mut Evidence));

const OF_SESSIONS: &[Tampering] = &[
    (Rule::CallSentOnce, "started 1 and sent 2 times", |it| {
        let call = worker_call(it);
        it.runs.get_mut(&call).unwrap().push(usize::MAX);
    }),
    (Rule::CallSentOnce, "started 2 and sent 1 times", |it| {
        let call = worker_call(it);
        let request = pick(it, |kind| match kind {
            Kind::RequestOpened(opened) if opened.call_id == call => Some(opened.request_id.clone()),
            _ => None,
        });
        repeat(it, |kind| matches!(kind, Kind::CallClaimed(claimed) if claimed.request_id == request));
    }),
    (Rule::CallSentOnce, "a worker ran another", |it| _ = it.runs.insert("another".into(), vec![0])),
    (Rule::TrueCallResult, "was sent 0 times", |it| {
        let call = worker_call(it);
        it.runs.remove(&call);
    }),
    (Rule::OneChildOneResult, "its call has the tasks", |it| {
        let again = it.logs[&answered_task(it).child_session_id].clone();
        it.logs.insert("another".into(), again);
    }),
    (Rule::OneChildOneResult, "its child has 2 prompts", |it| {
        let call = answered_task(it).call_id;
        repeat(it, |kind| matches!(kind, Kind::InputAdmitted(input) if input.input_id.ends_with(&call)));
    }),
    (Rule::OneChildOneResult, "ended as [Answered, Answered]", |it| {
        let task = Some(answered_task(it));
        repeat(it, |kind| matches!(kind, Kind::TaskEnded(ended) if ended.task == task));
    }),
    (Rule::OneChildOneResult, "has the results", |it| {
        let call = answered_task(it).call_id;
        repeat(it, |kind| matches!(kind, Kind::ToolCallFinished(finished) if finished.call_id == call));
    }),
    (Rule::CountedOnce, "has no request of its own", |it| {
        let charges = charges(it);
        charges.push(charges[0].clone());
    }),
    (Rule::CountedOnce, "was not counted", |it| _ = charges(it).pop()),
    (Rule::CountedOnce, "is not what its request used", |it| {
        charges(it).iter_mut().for_each(|charge| charge.tokens += 1);
    }),
    (Rule::CountedOnce, "is not what its request used", |it| charges(it)[0].subject = "another".into()),
    (Rule::CountedOnce, "has records of", |it| it.budgets[0].spent_tokens += 1),
    (Rule::CountedOnce, "the model got", |it| {
        let requests = it.requests.get_mut(GIVEN_SESSION).unwrap();
        requests.extend(vec![requests[0].clone(); it.charges[GIVEN_SESSION].len()]);
    }),
    // As if each subject's first request had spent its budget for good.
    (Rule::BudgetBinds, "made a request after", |it| {
        for limits in it.limits.values_mut() {
            limits.truncate(1);
            limits[0].tokens = Some(1);
        }
    }),
    (Rule::RaisedBudgetWakes, "has been parked", |it| {
        let (log, place) = find(it, checker::is_park);
        log.truncate(place + 1);
    }),
];

const OF_UNATTENDED: &[Tampering] = &[
    (Rule::OneNotice, "with 0 notices", |it| lose(it, NoticeKind::InputEnded)),
    (Rule::OneNotice, "with 0 notices", |it| lose(it, NoticeKind::RequestOpened)),
    (Rule::OneNotice, "with 0 notices", |it| lose(it, NoticeKind::RequestClosed)),
    (Rule::OneNotice, "with 2 notices", |it| {
        let place = first(it, NoticeKind::InputEnded);
        it.notices.insert(place, Notice { cursor: "another".into(), ..it.notices[place].clone() });
    }),
    (Rule::NoticesInOrder, "came after", |it| {
        let opened = it.notices.remove(first(it, NoticeKind::RequestOpened));
        it.notices.push(opened);
    }),
    (Rule::NoticeDelivered, "never accepted", |it| posts(it).retain(|post| !post.is_accepted)),
    (Rule::NoticeDelivered, "different bodies", |it| {
        posts(it).push(Post { body: "{}".into(), is_signed: true, is_accepted: false });
    }),
    (Rule::NoticeDelivered, "wrong signature", |it| posts(it)[0].is_signed = false),
    (Rule::NoticeDelivered, "was sent as", |it| it.notices[0].subject = "another".into()),
    (Rule::NoticeDelivered, "the id of no notice", |it| {
        let again = posts(it).clone();
        it.posts.insert("another".into(), again);
    }),
    (Rule::InstantFiresOnce, "fired twice", |it| {
        let again = it.logs[GIVEN_SESSION].clone();
        it.logs.insert("another".into(), again);
    }),
    (Rule::SchedulesGoOn, "missed every instant", |it| {
        let is_new = |id: &str| firing_of(id).is_some_and(|(name, _)| name == INTO_NEW);
        let (log, place) = find(it, |kind| matches!(kind, Kind::InputAdmitted(it) if is_new(&it.input_id)));
        let Some(Kind::InputAdmitted(admitted)) = &mut log[place].kind else { unreachable!() };
        admitted.input_id = format!("msg_schedule_{INTO_NEW}_1000");
    }),
    (Rule::SchedulesGoOn, "started no run", |it| it.mended += Duration::from_secs(3600)),
];

pub fn assert_each_is_found(evidence: &Evidence) {
    assert_found(evidence, OF_SESSIONS, checker::check_sessions);
    assert_found(&excerpt(evidence), OF_UNATTENDED, checker::check_unattended);
}

fn assert_found(evidence: &Evidence, tamperings: &[Tampering], check: fn(&Evidence) -> Vec<Violation>) {
    assert!(check(evidence).is_empty(), "the evidence is not sound");
    for (number, (rule, words, tamper)) in tamperings.iter().enumerate() {
        let mut falsified = evidence.clone();
        tamper(&mut falsified);
        let violations = check(&falsified);
        let is_found = violations.iter().any(|it| it.rule == *rule && it.detail.contains(words));
        assert!(is_found, "tampering {number} did not break {rule:?} with {words:?}: {violations:?}");
    }
}

/// The scheduled sessions and one with a request. Checking all of the run each time would take seconds.
fn excerpt(whole: &Evidence) -> Evidence {
    let (mut part, asker) =
        (whole.clone(), &whole.notices[first(whole, NoticeKind::RequestClosed)].session_id);
    part.logs.retain(|session, log| {
        session == asker || events_of!(log, InputAdmitted).iter().any(|it| firing_of(&it.input_id).is_some())
    });
    part.notices.retain(|notice| part.logs.contains_key(&notice.session_id));
    part.posts.retain(|id, _| part.notices.iter().any(|notice| notice.cursor == *id));
    part
}

fn pick<T>(evidence: &Evidence, choose: impl Fn(&Kind) -> Option<T>) -> T {
    evidence.logs.values().flatten().flat_map(|event| &event.kind).find_map(choose).unwrap()
}

/// A log with such an event, and the event's place.
fn find(evidence: &mut Evidence, is_wanted: impl Fn(&Kind) -> bool) -> (&mut Vec<Event>, usize) {
    let place_in = |log: &[Event]| log.iter().position(|event| event.kind.as_ref().is_some_and(&is_wanted));
    evidence.logs.values_mut().find_map(|log| place_in(log).map(|place| (log, place))).unwrap()
}

fn repeat(evidence: &mut Evidence, is_wanted: impl Fn(&Kind) -> bool) {
    let (log, place) = find(evidence, is_wanted);
    log.insert(place, log[place].clone());
}

/// One that is not idempotent, and that a worker ran to its end.
fn worker_call(evidence: &Evidence) -> String {
    let succeeded = |id: &str, log: &[Event]| {
        events_of!(log, ToolCallFinished)
            .iter()
            .any(|it| it.call_id == id && it.result.iter().any(|it| it.error.is_none()))
    };
    let in_log = |log: &Vec<Event>| {
        events_of!(log, PartFinished).into_iter().find_map(|it| match it.part?.kind? {
            part::Kind::ToolCall(call) if call.name == script::POOL_TOOLS[0] && succeeded(&call.id, log) => {
                Some(call.id)
            }
            _ => None,
        })
    };
    evidence.logs.values().find_map(in_log).unwrap()
}

/// One whose answer is its call's result.
fn answered_task(evidence: &Evidence) -> Task {
    pick(evidence, |kind| match kind {
        Kind::TaskEnded(it) if it.outcome() == Outcome::Answered => {
            it.task.clone().filter(|task| !task.background)
        }
        _ => None,
    })
}

fn charges(evidence: &mut Evidence) -> &mut Vec<Charge> {
    evidence.charges.get_mut(GIVEN_SESSION).unwrap()
}

fn first(evidence: &Evidence, kind: NoticeKind) -> usize {
    evidence.notices.iter().position(|notice| notice.kind() == kind).unwrap()
}

fn lose(evidence: &mut Evidence, kind: NoticeKind) {
    evidence.notices.remove(first(evidence, kind));
}

/// Those of the first notice.
fn posts(evidence: &mut Evidence) -> &mut Vec<Post> {
    evidence.posts.get_mut(&evidence.notices[0].cursor).unwrap()
}
