//! Shows each call with its arguments and the start of its result. Every line of them is indented and visible.

use std::collections::HashMap;

use rewake_api::v1::{
    Request, RequestKind, RequestOpened, RequestState, ToolCall, ToolResult, event::Kind, part,
};
use rewake_workspace::{Call, Change, Workspace};

use super::diff;
use crate::{
    client::request_content,
    output::note,
    visible::{self, shell_word},
};

/// For a call that nobody decides on.
const CALL_LINES: usize = 40;
const RESULT_LINES: usize = 6;
const LINE_CHARS: usize = 300;
/// Half of a small terminal.
const SCREEN_CHARS: usize = 80 * 12;
/// Where a result's heading repeats its call.
const HINT_CHARS: usize = 50;

/// A call is shown when it starts or is asked about, so that a diff comes once.
#[derive(Default)]
pub struct CallPrinter {
    /// The open step's, by id.
    calls: HashMap<String, Seen>,
}

struct Seen {
    call: ToolCall,
    is_shown: bool,
}

impl CallPrinter {
    /// True if nothing more needs saying of the event. The chat shows its own calls with `show_request`.
    pub fn event(&mut self, event: &Kind, is_own: impl Fn(&RequestOpened) -> bool) -> bool {
        if let Kind::PartFinished(finished) = event {
            if let Some(part::Kind::ToolCall(call)) =
                finished.part.as_ref().and_then(|part| part.kind.as_ref())
            {
                self.calls.insert(call.id.clone(), Seen { call: call.clone(), is_shown: false });
            }
        } else if let Kind::ToolCallStarted(started) = event {
            self.show(&started.call_id, None);
        } else if let Kind::TaskStarted(started) = event {
            started.task.iter().for_each(|task| self.show(&task.call_id, None));
        } else if let Kind::RequestOpened(opened) = event {
            if matches!(opened.kind(), RequestKind::ClientTool | RequestKind::PoolTool) && !is_own(opened) {
                self.show(&opened.call_id, None);
            }
        } else if let Kind::ToolCallFinished(finished) = event {
            self.show(&finished.call_id, None);
            let title =
                self.calls.get(&finished.call_id).map_or("a call".into(), |seen| self.title(&seen.call));
            finished.result.iter().for_each(|result| note(describe_result(&title, result)));
        } else if let Kind::StepEnded(_) = event {
            self.calls.clear();
            return false;
        } else {
            return matches!(event, Kind::RequestClosed(closed) if closed.state() == RequestState::Cancelled);
        }
        true
    }

    /// For the calls that were made before the chat began to follow.
    pub fn join_step(&mut self, open: &[Request]) {
        for request in open {
            self.learn(request);
        }
    }

    pub fn show_request(&mut self, request: &Request, workspace: Option<&Workspace>) {
        self.learn(request);
        self.show(&request.call_id, workspace);
    }

    /// All that a person must see to decide on it. With a workspace, a change is compared with the file there.
    pub fn whole(&mut self, request: &Request, workspace: Option<&Workspace>) -> String {
        self.learn(request).is_shown = true;
        let Some(lines) = special_lines(&request.tool, &request.arguments, workspace) else {
            return request_content(request);
        };
        // Its start may have left the screen.
        let chars: usize = lines.iter().map(|line| line.chars().count()).sum();
        let length = (lines.len() > CALL_LINES / 2 || chars > SCREEN_CHARS)
            .then(|| format!("\n  [{} lines and {chars} characters in all]", lines.len()));
        indent(lines.iter().map(|line| visible::line(line))) + &length.unwrap_or_default()
    }

    fn learn(&mut self, request: &Request) -> &mut Seen {
        self.calls.entry(request.call_id.clone()).or_insert_with(|| {
            let (name, arguments) = (request.tool.clone(), request.arguments.clone());
            Seen { call: ToolCall { name, arguments, ..Default::default() }, is_shown: false }
        })
    }

    fn show(&mut self, call_id: &str, workspace: Option<&Workspace>) {
        if let Some(seen) = self.calls.get_mut(call_id).filter(|seen| !seen.is_shown) {
            seen.is_shown = true;
            note(describe_call(&seen.call, workspace));
        }
    }

    /// Calls finish in any order, so those of one tool are told apart by their arguments.
    fn title(&self, call: &ToolCall) -> String {
        let name = shell_word(&call.name);
        if self.calls.values().filter(|seen| seen.call.name == call.name).count() == 1 {
            return name;
        }
        format!("{name} {}", visible::json(&cut(&call.arguments, HINT_CHARS)))
    }
}

pub fn describe_call(call: &ToolCall, workspace: Option<&Workspace>) -> String {
    let lines = special_lines(&call.name, &call.arguments, workspace);
    let lines = lines.unwrap_or_else(|| vec![visible::json(&call.arguments)]);
    format!("[calling {}]\n{}", shell_word(&call.name), start_of(lines.into_iter(), CALL_LINES))
}

pub fn describe_result(title: &str, result: &ToolResult) -> String {
    let (verb, text) =
        result.error.as_ref().map_or(("returned", &result.output), |it| ("failed", &it.message));
    let files = result.files.iter().map(|file| format!("| (a file of type {})", file.mime_type));
    let lines = text.lines().map(|line| format!("| {line}")).chain(files);
    format!("[{title} {verb}]\n{}", start_of(lines, RESULT_LINES)).trim_end().into()
}

/// A command as a command and a change as a diff, whoever serves the tool.
fn special_lines(tool: &str, arguments: &str, workspace: Option<&Workspace>) -> Option<Vec<String>> {
    let call = Call::parse(tool, arguments).ok()?;
    let (heading, before, after) = match (workspace.and_then(|workspace| workspace.preview(&call)), call) {
        (Some(Change { path, before: Some(before), after }), _) => (shell_word(&path), before, after),
        (Some(Change { path, after, .. }), _) => (shell_word(&path) + " (a new file)", String::new(), after),
        (None, Call::WriteFile { path, content }) => {
            (shell_word(&path) + " (in place of all that it holds)", String::new(), content)
        }
        (None, Call::EditFile { path, old_text, new_text, replace_all }) => {
            let scope = if replace_all == Some(true) { " (each such piece)" } else { " (a piece of it)" };
            (shell_word(&path) + scope, old_text + "\n", new_text + "\n")
        }
        (None, Call::Shell { command }) => return Some(command_lines(&command)),
        (None, Call::ReadFile { .. } | Call::ListFiles { .. } | Call::SearchFiles { .. }) => return None,
    };
    Some([format!("file {heading}")].into_iter().chain(diff::lines(&before, &after)).collect())
}

/// A run of blank lines could push the start off the screen.
fn command_lines(command: &str) -> Vec<String> {
    let all: Vec<&str> = command.strip_suffix('\n').unwrap_or(command).split('\n').collect();
    let is_blank = |line: &str| line.trim_matches([' ', '\t']).is_empty();
    let runs = all.chunk_by(|one, next| is_blank(one) && is_blank(next));
    let lines = runs.flat_map(|run| match run.len() {
        ..=2 => run.iter().map(ToString::to_string).collect(),
        count => vec![format!("<{count} blank lines>")],
    });
    lines.enumerate().map(|(index, line)| format!("{} {line}", if index == 0 { '$' } else { '>' })).collect()
}

fn start_of(mut lines: impl Iterator<Item = String>, count: usize) -> String {
    let mut shown: Vec<String> =
        lines.by_ref().take(count).map(|it| visible::line(&cut(&it, LINE_CHARS))).collect();
    if let more @ 1.. = lines.count() {
        shown.push(format!("[more lines: {more}]"));
    }
    indent(shown.into_iter())
}

fn cut(text: &str, chars: usize) -> String {
    text.char_indices().nth(chars).map_or(text.into(), |(end, _)| format!("{}[...]", &text[..end]))
}

fn indent(lines: impl Iterator<Item = String>) -> String {
    lines.map(|line| format!("  {line}")).collect::<Vec<_>>().join("\n")
}
