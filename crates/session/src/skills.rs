//! Skills that a conversation has loaded: how the model is shown them, and how they outlast a summary.

use std::{mem, sync::Arc};

use rewake_api::{
    SKILL_TOOL,
    v1::{LoadedSkill, Message, message::Kind, part},
};

use crate::context::skill_tokens;

/// The skills that a message holds, oldest first.
fn loaded_by(message: &Message) -> Vec<LoadedSkill> {
    let loaded_by_call = |kind: &part::Kind| {
        let part::Kind::ToolCall(call) = kind else { return None };
        let result = call.result.as_ref().filter(|result| !result.loaded_skill.is_empty())?;
        Some(LoadedSkill { name: result.loaded_skill.clone(), text: result.output.clone() })
    };
    match &message.kind {
        Some(Kind::User(user)) => user.skills.clone(),
        Some(Kind::Summary(summary)) => summary.skills.clone(),
        Some(Kind::Assistant(step)) => {
            step.parts.iter().filter_map(|part| loaded_by_call(part.kind.as_ref()?)).collect()
        }
        Some(Kind::System(_)) | None => Vec::new(),
    }
}

/// The skills that would be lost with the messages that do not stay. The newest get the room first, and the rest keep
/// only their names.
pub(crate) fn to_carry_over(
    messages: &[Arc<Message>],
    stays: impl Fn(&Message) -> bool,
    mut room_tokens: usize,
) -> Vec<LoadedSkill> {
    let staying = messages.iter().filter(|message| stays(message)).flat_map(|message| loaded_by(message));
    let mut seen: Vec<String> = staying.map(|skill| skill.name).collect();
    let mut carried = Vec::new();
    for mut skill in messages.iter().flat_map(|message| loaded_by(message)).rev() {
        if !seen.contains(&skill.name) {
            match room_tokens.checked_sub(skill_tokens(&skill)) {
                Some(left) => room_tokens = left,
                None => skill.text.clear(),
            }
            seen.push(skill.name.clone());
            carried.insert(0, skill);
        }
    }
    carried
}

/// Moves the skills of a prompt or a summary into its text, which is all that a provider is sent.
pub(crate) fn spell_out(message: &mut Arc<Message>) {
    let has_skills = match &message.kind {
        Some(Kind::User(user)) => !user.skills.is_empty(),
        Some(Kind::Summary(summary)) => !summary.skills.is_empty(),
        Some(Kind::Assistant(_) | Kind::System(_)) | None => false,
    };
    match has_skills.then(|| Arc::make_mut(message).kind.as_mut()).flatten() {
        Some(Kind::User(user)) => {
            let skills = describe(mem::take(&mut user.skills));
            let text = &mut user.prompt.get_or_insert_default().text;
            *text = format!("(The user has loaded these skills. Follow them.)\n\n{skills}\n\n{text}");
        }
        Some(Kind::Summary(summary)) => {
            let skills = describe(mem::take(&mut summary.skills));
            summary.text += &format!("\n\n(These skills were loaded earlier, and still apply.)\n\n{skills}");
        }
        Some(Kind::Assistant(_) | Kind::System(_)) | None => {}
    }
}

fn describe(skills: Vec<LoadedSkill>) -> String {
    let texts = skills.into_iter().map(|LoadedSkill { name, text }| match text.is_empty() {
        true => {
            format!("(There was no room for {name:?}. Load it with the tool {SKILL_TOOL} if you need it.)")
        }
        false => text,
    });
    texts.collect::<Vec<_>>().join("\n\n")
}
