//! What a typed line asks for.

use anyhow::{Result, bail};
use rewake_api::v1::ModelRef;

pub const HELP: &str = "\
/file PATH|URL                   attach it to the next message
/model PROVIDER/MODEL [VARIANT]  switch the model; `/model agent` goes back to the agent's
/agent [NAME]                    switch the agent, or list the agents
/decline [FEEDBACK]              refuse the call or the question that waits; without feedback the turn stops
/compact                         summarise older history
/context                         show what the model sees
/usage                           show the session's token totals
/quit                            leave at once; a reply goes on without you
//TEXT                           send text that begins with a slash
Typing during a reply steers it. Ctrl-C interrupts it. When idle, Ctrl-C and Ctrl-D leave.";

pub enum Line<'a> {
    Blank,
    Say(&'a str),
    File(&'a str),
    Model(Option<ModelRef>),
    Agent(&'a str),
    Agents,
    Decline(&'a str),
    Compact,
    Context,
    Usage,
    Help,
    Quit,
}

impl<'a> Line<'a> {
    pub fn parse(text: &'a str) -> Result<Self> {
        let Some(command) = text.strip_prefix('/') else {
            return Ok(if text.trim().is_empty() { Self::Blank } else { Self::Say(text) });
        };
        if command.starts_with('/') {
            return Ok(Self::Say(command));
        }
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
