//! What a typed line asks for.

use anyhow::{Result, bail};
use rewake_api::v1::ModelRef;

pub const HELP: &str = "\
/file PATH|URL                   attach it to the next message
/model PROVIDER/MODEL [VARIANT]  switch the model; `/model agent` goes back to the agent's
/agent [NAME]                    switch the agent, or list the agents
/skill [NAME [TEXT]]             send a message with that skill loaded, or list the skills
/decline [FEEDBACK]              refuse the call or the question that waits; without feedback the turn stops
/compact                         summarise older history
/context                         show what the model sees
/usage                           show the tokens and the cost of the session and its subagents
/quit                            leave at once; a reply goes on without you
!COMMAND                         run it in the workspace; the model sees its output with your next message
//TEXT, !!TEXT                   send text that begins with a slash, or with !
Typing during a reply steers it. Ctrl-C interrupts it. When idle, Ctrl-C and Ctrl-D leave.";

pub enum Line<'a> {
    Blank,
    Say(&'a str),
    File(&'a str),
    Model(Option<ModelRef>),
    Agent(&'a str),
    Agents,
    Skill { name: &'a str, text: &'a str },
    Skills,
    Run(&'a str),
    Decline(&'a str),
    Compact,
    Context,
    Usage,
    Help,
    Quit,
}

impl<'a> Line<'a> {
    /// Unless `runs_commands`, a `!` is text like any other.
    pub fn parse(text: &'a str, runs_commands: bool) -> Result<Self> {
        // A pasted block is a message, whatever it begins with.
        let is_block = text.trim_end().contains('\n') && !matches!(first_word(text).0, "/skill" | "/decline");
        let command = match text.split_at_checked(1) {
            _ if text.trim().is_empty() => return Ok(Self::Blank),
            _ if is_block => return Ok(Self::Say(text)),
            Some(("!", rest)) if runs_commands && rest.starts_with('!') => return Ok(Self::Say(rest)),
            Some(("!", rest)) if runs_commands && rest.trim().is_empty() => bail!("expected !COMMAND"),
            Some(("!", rest)) if runs_commands => return Ok(Self::Run(rest.trim())),
            Some(("/", rest)) if rest.starts_with('/') => return Ok(Self::Say(rest)),
            Some(("/", command)) => command,
            _ => return Ok(Self::Say(text)),
        };
        Ok(match first_word(command) {
            ("file", "") => bail!("expected /file PATH"),
            ("file", path) => Self::File(path),
            ("model", "agent") => Self::Model(None),
            ("model", choice) => {
                let (model, variant) = first_word(choice);
                Self::Model(Some(ModelRef { variant: variant.into(), ..model.parse()? }))
            }
            ("agent", "") => Self::Agents,
            ("agent", name) => Self::Agent(name),
            ("skill", "") => Self::Skills,
            ("skill", rest) => {
                let (name, text) = first_word(rest);
                Self::Skill { name, text }
            }
            ("decline", feedback) => Self::Decline(feedback),
            ("compact", "") => Self::Compact,
            ("context", "") => Self::Context,
            ("usage", "") => Self::Usage,
            ("help", "") => Self::Help,
            ("quit", "") => Self::Quit,
            _ => bail!("there is no command {text:?}: /help lists them, and // sends a slash"),
        })
    }
}

pub fn first_word(text: &str) -> (&str, &str) {
    let (word, rest) = text.split_once(char::is_whitespace).unwrap_or((text, ""));
    (word, rest.trim())
}
