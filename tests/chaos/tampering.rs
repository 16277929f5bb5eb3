//! Shows that the checker can fail, by falsifying the evidence of a run that passed.

use std::time::Duration;

use rewake_api::v1::{Notice, NoticeKind};

use super::{
    checker::{self, Evidence, Rule},
    journal::Post,
    schedules::{GIVEN_SESSION, firing_of},
};
use crate::harness::events_of;

type Tampering = fn(&mut Evidence);

/// Each with the rule that it breaks, and words of the objection.
const TAMPERINGS: &[(Rule, &str, Tampering)] = &[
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
    (Rule::SchedulesGoOn, "started no run", |it| it.mended += Duration::from_secs(3600)),
];

pub fn assert_each_is_found(evidence: &Evidence) {
    let evidence = excerpt(evidence);
    assert!(checker::check_unattended(&evidence).is_empty(), "the excerpt is not sound");
    for (number, (rule, words, tamper)) in TAMPERINGS.iter().enumerate() {
        let mut falsified = evidence.clone();
        tamper(&mut falsified);
        let violations = checker::check_unattended(&falsified);
        let is_found = violations.iter().any(|it| it.rule == *rule && it.detail.contains(words));
        assert!(is_found, "tampering {number} did not break {rule:?} with {words:?}");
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
