//! Callers' logs against their children's.

use rewake_api::v1::{Event, Outcome, Task, event::Kind, part};

use super::{Evidence, Findings, Rule, kinds, tools};
use crate::harness::events_of;

fn tasks(log: &[Event]) -> Vec<&Task> {
    kinds(log)
        .filter_map(|(_, kind)| if let Kind::TaskStarted(it) = kind { it.task.as_ref() } else { None })
        .collect()
}

/// The log, and then those of all below it.
pub(super) fn whole_tree(evidence: &Evidence, log: &[Event]) -> Vec<Event> {
    let children = tasks(log).into_iter().filter_map(|task| evidence.logs.get(&task.child_session_id));
    log.iter().cloned().chain(children.flat_map(|child| whole_tree(evidence, child))).collect()
}

pub(super) fn check(evidence: &Evidence, session: &str, log: &[Event], findings: &mut Findings) {
    for caller in events_of!(log, SessionCreated).iter().filter_map(|created| created.caller.as_ref()) {
        let of_caller = evidence.logs.get(&caller.session_id).map(|log| tasks(log)).unwrap_or_default();
        let own: Vec<_> = of_caller.iter().filter(|task| task.call_id == caller.call_id).collect();
        if !matches!(own[..], [task] if task.child_session_id == session) {
            findings.object(Rule::OneChildOneResult, format!("its call has the tasks {own:?}"));
        }
    }
    for task in tasks(log) {
        if let Err(problem) =
            compare(task, log, evidence.logs.get(&task.child_session_id).map_or(&[], Vec::as_slice))
        {
            findings.object(Rule::OneChildOneResult, format!("{task:?} {problem}"));
        }
    }
}

fn compare(task: &Task, log: &[Event], child: &[Event]) -> Result<(), String> {
    let ends = events_of!(log, TaskEnded);
    let outcomes: Vec<_> =
        ends.iter().filter(|end| end.task.as_ref() == Some(task)).map(|end| end.outcome()).collect();
    let [outcome] = outcomes[..] else { return Err(format!("ended as {outcomes:?}")) };
    let is_own = |id: &String| id.ends_with(&task.call_id);
    let prompts = events_of!(child, InputAdmitted).iter().filter(|input| is_own(&input.input_id)).count();
    if outcome == Outcome::Cancelled && prompts <= 1 {
        return Ok(());
    }
    let turns = events_of!(child, TurnEnded);
    let turn = turns.iter().find(|turn| turn.input_ids.iter().any(is_own));
    let Some(turn) = turn.filter(|turn| prompts == 1 && turn.outcome() == outcome) else {
        return Err(format!("ended as {outcome:?}, and its child has {prompts} prompts and {turn:?}"));
    };
    let parts = events_of!(child, PartFinished);
    let of_answer = parts
        .iter()
        .filter(|it| it.message_id == turn.message_id)
        .filter_map(|it| it.part.as_ref()?.kind.as_ref());
    let answer: String = of_answer
        .filter_map(|it| if let part::Kind::Text(text) = it { Some(&**text) } else { None })
        .collect();
    let results: Vec<String> = if task.background {
        let inputs = events_of!(log, InputAdmitted);
        inputs
            .iter()
            .filter(|it| is_own(&it.input_id))
            .flat_map(|it| &it.prompt)
            .map(|it| it.text.clone())
            .collect()
    } else {
        let calls = tools::calls(log).into_iter().filter(|it| it.call.id == task.call_id);
        calls.flat_map(|it| it.results).map(|it| it.output.clone()).collect()
    };
    match &results[..] {
        [result] if outcome != Outcome::Answered || result.contains(&answer) => Ok(()),
        _ => Err(format!("has the results {results:?} for the answer {answer:?}")),
    }
}
