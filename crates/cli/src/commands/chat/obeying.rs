//! What the chat does with a line.

use std::{ops::ControlFlow, path::Path};

use anyhow::{Context, Result, bail};
use rewake_api::v1::{
    Agent, ListAgentsRequest, ListUsageRequest, Prompt, PromptAndSubscribeRequest, PromptRequest,
};
use rewake_workspace::Call;

use super::{
    Chat, Mode, asking,
    line::{HELP, Line},
};
use crate::{
    client::{Follower, describe_choice, new_id, owes_work},
    commands::{agents, compact::NOTHING_TO_COMPACT, context, usage},
    input,
    output::{note, print_line},
};

impl Chat<'_> {
    pub(super) async fn obey(&mut self, line: Line<'_>) -> Result<ControlFlow<()>> {
        let (connection, id) = (self.connection, self.session_id);
        let switched = |session| note(format_args!("[now with {}]", describe_choice(&session)));
        match line {
            Line::Blank => {}
            Line::Say(text) => match &self.asked {
                Some(request) => self.reply(asking::parse(request, text)?).await?,
                None => self.say(text, Vec::new()).await?,
            },
            Line::Skill { name, text } => self.say(text, vec![name.into()]).await?,
            Line::Skills => self.list_skills().await?,
            Line::Run(command) => self.run_command(command).await?,
            Line::Decline(feedback) => self.reply(asking::decline(feedback)).await?,
            Line::File(path) => {
                input::attach(&mut self.files, Path::new(path))?;
                note(format_args!("[files for the next message: {}]", self.files.len()));
            }
            Line::Model(model) => switched(connection.switch_model(id, model).await?),
            Line::Agent(agent) => switched(connection.switch_agent(id, agent).await?),
            Line::Agents => agents::list::show(connection, false).await?,
            Line::Compact => {
                if owes_work(&connection.compact(id).await?) {
                    self.follower.await_rest();
                } else {
                    note(format_args!("[{NOTHING_TO_COMPACT}]"));
                }
            }
            Line::Context => context::show(connection, id, None, false).await?,
            Line::Usage => {
                let request =
                    ListUsageRequest { session_id: id.into(), include_children: true, ..Default::default() };
                usage::show(connection, request, usage::Format { total: true, by: None, json: false })
                    .await?;
            }
            Line::Help => note(HELP),
            Line::Quit => return Ok(ControlFlow::Break(())),
        }
        Ok(ControlFlow::Continue(()))
    }

    /// The files go even if the message is refused, so that a bad one does not spoil every later message.
    async fn say(&mut self, text: &str, skills: Vec<String>) -> Result<()> {
        let files = std::mem::take(&mut self.files);
        let request = PromptAndSubscribeRequest {
            prompt: Some(self.input(Prompt { text: text.into(), files, skills, ..Default::default() }, true)),
            after_seq: Some(self.follower.cursor()),
            deltas: true,
            through_outages: true,
            ..Default::default()
        };
        let steers = self.mode() == Mode::Working;
        self.follower = Follower::prompt(self.connection, request).await?;
        if steers {
            note("[steering: the model sees this at its next step]");
        }
        self.is_interrupted = false;
        Ok(())
    }

    fn input(&self, prompt: Prompt, resume: bool) -> PromptRequest {
        PromptRequest {
            session_id: self.session_id.into(),
            input_id: new_id("msg"),
            prompt: Some(prompt),
            resume: Some(resume),
            ..Default::default()
        }
    }

    async fn run_command(&mut self, command: &str) -> Result<()> {
        let workspace = self.tools.workspace().context("!COMMAND needs --workspace, and !! sends a !")?;
        let output = tokio::select! {
            result = workspace.run(Call::Shell { command: command.into() }) => {
                result.unwrap_or_else(|error| format!("[{error}]"))
            }
            _ = self.ctrl_c.recv() => bail!("the command was stopped, and the model is not told of it"),
        };
        let output = output.trim_end_matches('\n');
        print_line(output)?;
        let text = format!("I ran this command in the workspace:\n$ {command}\n{output}");
        let held = self.input(Prompt { text, ..Default::default() }, false);
        self.connection.call(async || self.connection.admission().prompt(held.clone()).await).await.map(drop)
    }

    async fn list_skills(&self) -> Result<()> {
        let connection = self.connection;
        let name = connection.session(self.session_id).await?.agent;
        let (unpinned, _) = name.split_once('@').unwrap_or((&name, ""));
        let mut skills = Vec::new();
        let keep = |agent: Agent| {
            if agent.name == unpinned {
                skills = agent.skills;
            }
            Ok(())
        };
        connection.for_each(ListAgentsRequest::default(), keep).await?;
        if unpinned != name {
            note(format_args!("[the session is pinned to {name}, and this is about the newest revision]"));
        }
        if skills.is_empty() {
            note(format_args!("[agent {unpinned} has no skills]"));
        }
        skills.iter().try_for_each(|skill| {
            print_line(format_args!(
                "{:<24}  {}",
                skill.name,
                skill.description.lines().next().unwrap_or_default()
            ))
        })
    }
}
