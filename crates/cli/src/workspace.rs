//! The flags that `worker` and `chat` share, and the workspace's tools in the API's terms.

use std::{path::PathBuf, time::Duration};

use anyhow::{Result, anyhow};
use rewake_api::v1::{ClientTool, Request};
use rewake_workspace::{Access, Call, Settings, SetupError, Tool, Workspace};

use crate::output::note;

#[derive(clap::Args)]
#[command(next_help_heading = "For a workspace")]
pub struct WorkspaceFlags {
    /// The folder that the shell and the file tools work in
    #[arg(long, value_name = "DIR")]
    workspace: Option<PathBuf>,
    /// Run commands without bubblewrap. They can then read, change and reach all that you can
    #[arg(long, requires = "workspace")]
    no_sandbox: bool,
    /// Let commands use the network, this machine's own ports included
    #[arg(long, requires = "workspace")]
    allow_network: bool,
    /// Let commands read this file or folder too, such as a toolchain. May be repeated
    #[arg(long, value_name = "PATH", requires = "workspace")]
    allow_read: Vec<PathBuf>,
    /// A variable for commands, which get none of yours. May be repeated
    #[arg(long, value_name = "NAME=VALUE", requires = "workspace", value_parser = variable)]
    env: Vec<(String, String)>,
    /// How long a command may run, such as 30s or 10m
    #[arg(long, value_name = "TIME", default_value = "2m", requires = "workspace", value_parser = time)]
    command_timeout: Duration,
    /// How many calls run at once
    #[arg(long, value_name = "N", default_value_t = 8, requires = "workspace")]
    #[arg(value_parser = clap::builder::RangedU64ValueParser::<usize>::new().range(1..=1000))]
    pub max_calls: usize,
}

impl WorkspaceFlags {
    pub async fn open(&self) -> Result<Option<Workspace>> {
        let Some(folder) = self.workspace.clone() else { return Ok(None) };
        let access = Access { network: self.allow_network, readable: self.allow_read.clone() };
        let sandbox = (!self.no_sandbox).then_some(access);
        let settings =
            Settings { folder, sandbox, env: self.env.clone(), command_timeout: self.command_timeout };
        let workspace = Workspace::open(settings).await.map_err(|error| match error {
            SetupError::NoBubblewrap | SetupError::BrokenBubblewrap(_) => anyhow!(
                "{error}. Commands need it as their sandbox. With --no-sandbox they run without one, and can \
                 do all that you can"
            ),
            other => other.into(),
        })?;
        if self.no_sandbox {
            note("warning: there is no sandbox, so commands can read, change and reach all that you can");
        }
        Ok(Some(workspace))
    }
}

pub fn definition(tool: &Tool) -> ClientTool {
    let Tool { name, description, input_schema, .. } = *tool;
    ClientTool { name: name.into(), description: description.into(), input_schema: input_schema.into() }
}

/// The output, or the error that the model is told.
pub async fn run(workspace: &Workspace, request: &Request) -> Result<String, String> {
    let result = async { workspace.run(Call::parse(&request.tool, &request.arguments)?).await };
    result.await.map_err(|error| error.to_string())
}

fn variable(text: &str) -> Result<(String, String), &'static str> {
    let (name, value) =
        text.split_once('=').filter(|(name, _)| !name.is_empty()).ok_or("expected NAME=VALUE")?;
    Ok((name.into(), value.into()))
}

fn time(text: &str) -> Result<Duration, &'static str> {
    let time = humantime::parse_duration(text).ok().filter(|time| !time.is_zero());
    time.ok_or("expected a time above zero with its unit, such as 30s or 10m")
}
