//! The schedules' firings, as the logs and the feed show them.

use std::{
    collections::HashSet,
    time::{Duration, UNIX_EPOCH},
};

use rewake_api::v1::{Event, NoticeKind, event::Kind};

use super::{Evidence, Findings, Rule, kinds};
use crate::chaos::schedules::{INTO_NEW, NAMES, firing_of};

/// One firing makes up for those that downtime missed, and no fault keeps schedules from firing for this long.
const LONGEST_GAP_MS: u64 = 60_000;

/// The schedule and the instant of each firing that prompted this session.
pub(super) fn runs(log: &[Event]) -> impl Iterator<Item = (&str, u64)> {
    kinds(log).filter_map(
        |(_, kind)| if let Kind::InputAdmitted(it) = kind { firing_of(&it.input_id) } else { None },
    )
}

pub(super) fn check(evidence: &Evidence, findings: &mut Findings) {
    let started: Vec<_> = evidence.logs.values().flat_map(|log| runs(log)).collect();
    let mut fired = HashSet::new();
    for &(name, instant) in &started {
        if instant % 1000 != 0 {
            findings
                .object(Rule::InstantFiresOnce, format!("{name} fired for {instant}, not one of its times"));
        } else if !fired.insert((name, instant)) {
            findings.object(Rule::InstantFiresOnce, format!("{name} fired twice for {instant}"));
        }
    }
    for name in NAMES {
        let last = started.iter().filter(|run| run.0 == name).map(|run| run.1).max().unwrap_or_default();
        if UNIX_EPOCH + Duration::from_millis(last) <= evidence.mended {
            findings.object(Rule::SchedulesGoOn, format!("{name} started no run after the last fault"));
        }
    }
    let mut instants: Vec<_> = fired.iter().filter(|run| run.0 == INTO_NEW).map(|run| run.1).collect();
    instants.sort();
    for pair in instants.windows(2).filter(|pair| pair[1] - pair[0] > LONGEST_GAP_MS) {
        findings.object(Rule::SchedulesGoOn, format!("{INTO_NEW} missed every instant between {pair:?}"));
    }
    // A second firing that is stopped only by its input's id shows here.
    for notice in evidence.notices.iter().filter(|notice| notice.kind() == NoticeKind::ScheduleRefused) {
        findings.object(Rule::SchedulesGoOn, format!("a firing was refused: {notice:?}"));
    }
}
