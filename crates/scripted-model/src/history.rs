//! The rules that real providers hold a history to.

use std::collections::{HashSet, VecDeque};

use serde_json::Value;

use crate::{Call, Turn};

const MAX_CALL_ID_BYTES: usize = 40;
const MAX_TOOL_NAME_BYTES: usize = 64;
/// What Rewake puts between messages that may not be neighbours.
const NO_COMPLETION: &str = "(No reply yet.)";

/// Says what is wrong with a history, if the strictest provider would refuse it.
pub(crate) fn check(turns: &[Turn]) -> Result<(), String> {
    let mut seen = HashSet::new();
    let mut open = VecDeque::<&str>::new();
    for turn in turns {
        match (turn, open.pop_front()) {
            (Turn::Tool(outcome), Some(id)) if outcome.call_id == id => {}
            (Turn::Tool(outcome), _) => {
                return Err(format!(
                    "the result for {:?} does not answer the next open call",
                    outcome.call_id
                ));
            }
            (_, Some(id)) => return Err(format!("the call {id:?} has no result")),
            (Turn::User(text), None) if text.is_empty() => return Err("a user message is empty".into()),
            (Turn::User(_), None) => {}
            (Turn::Assistant(completion), None) => {
                if completion.text.trim().is_empty() && completion.calls.is_empty() {
                    return Err("an assistant message has neither text nor calls".into());
                }
                for call in &completion.calls {
                    check_call(call)?;
                    if !seen.insert(&call.id) {
                        return Err(format!("the call id {:?} is used twice", call.id));
                    }
                    open.push_back(&call.id);
                }
            }
        }
    }
    match open.front() {
        Some(id) => Err(format!("the call {id:?} has no result")),
        None if turns.is_empty() => Err("there is no message".into()),
        None => Ok(()),
    }
}

/// Holds a history to the order of roles that chat templates demand, and takes out what only stands for a completion.
pub(crate) fn alternating(mut turns: Vec<Turn>) -> Result<Vec<Turn>, String> {
    let mut users_turn = true;
    for turn in &turns {
        users_turn = match (turn, users_turn) {
            (Turn::User(_), false) => return Err("a user message follows another, or a result".into()),
            (Turn::Assistant(_), true) => return Err("an assistant message answers nothing".into()),
            (Turn::Assistant(completion), false) => completion.calls.is_empty(),
            (Turn::User(_) | Turn::Tool(_), _) => false,
        };
    }
    if users_turn {
        return Err("the history ends with the assistant".into());
    }
    turns.retain(|turn| !matches!(turn, Turn::Assistant(completion) if completion.text == NO_COMPLETION));
    Ok(turns)
}

fn check_call(Call { id, name, arguments }: &Call) -> Result<(), String> {
    if !is_identifier(id, MAX_CALL_ID_BYTES) {
        Err(format!("the call id {id:?} is malformed"))
    } else if !is_identifier(name, MAX_TOOL_NAME_BYTES) {
        Err(format!("the tool name {name:?} is malformed"))
    } else if !serde_json::from_str::<Value>(arguments).is_ok_and(|value| value.is_object()) {
        Err(format!("the arguments of the call {id:?} are not a JSON object"))
    } else {
        Ok(())
    }
}

fn is_identifier(text: &str, max_bytes: usize) -> bool {
    (1..=max_bytes).contains(&text.len())
        && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'-'))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{AssistantTurn, ToolOutcome};

    fn user() -> Turn {
        Turn::User("hello".into())
    }

    fn calls(ids: &[&str], name: &str, arguments: &str) -> Turn {
        let call = |id: &&str| Call { id: (*id).into(), name: name.into(), arguments: arguments.into() };
        let calls = ids.iter().map(call).collect();
        Turn::Assistant(AssistantTurn { text: String::new(), reasoning: String::new(), calls })
    }

    fn result(id: &str) -> Turn {
        Turn::Tool(ToolOutcome { call_id: id.into(), text: "done".into() })
    }

    #[test]
    fn calls_answered_in_order_are_accepted() {
        assert_eq!(check(&[user(), calls(&["a", "b"], "t", "{}"), result("a"), result("b"), user()]), Ok(()));
    }

    #[test]
    fn roles_must_alternate() {
        let say = |text: &str| Turn::Assistant(AssistantTurn { text: text.into(), ..Default::default() });
        assert_eq!(alternating(vec![user(), say(NO_COMPLETION), user()]), Ok(vec![user(), user()]));
        for (turns, fault) in [
            (vec![user(), user()], "follows another"),
            (vec![user(), calls(&["a"], "t", "{}"), result("a"), user()], "or a result"),
            (vec![say("a"), user()], "answers nothing"),
            (vec![user(), say("a"), say("b"), user()], "answers nothing"),
            (vec![user(), say("a")], "ends with"),
        ] {
            assert!(alternating(turns).unwrap_err().contains(fault), "{fault}");
        }
    }

    #[test]
    fn each_broken_history_is_refused_with_its_fault() {
        let call = || calls(&["a"], "t", "{}");
        let cases = [
            (vec![], "no message"),
            (vec![Turn::User(String::new())], "is empty"),
            (vec![user(), calls(&[], "t", "{}"), user()], "neither text nor calls"),
            (vec![user(), call()], "has no result"),
            (vec![user(), call(), user(), result("a")], "has no result"),
            (vec![user(), call(), result("a"), result("a")], "next open call"),
            (vec![user(), calls(&["a", "b"], "t", "{}"), result("b"), result("a")], "next open call"),
            (vec![user(), call(), result("a"), call(), result("a")], "used twice"),
            (vec![user(), calls(&[""], "t", "{}"), result("")], "call id"),
            (vec![user(), calls(&["a"], "two words", "{}"), result("a")], "tool name"),
            (vec![user(), calls(&["a"], "t", "{\"cut"), result("a")], "not a JSON object"),
        ];
        for (turns, fault) in cases {
            let error = check(&turns).unwrap_err();
            assert!(error.contains(fault), "{turns:?}: {error}");
        }
    }
}
