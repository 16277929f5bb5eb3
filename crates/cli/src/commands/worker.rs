//! `rewake worker`.

use anyhow::{Context, Result, bail};
use clap::builder::NonEmptyStringValueParser;
use rewake_api::v1::ClaimCallResponse;
use rewake_workspace::{TOOLS, Workspace};
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;

use crate::{
    client::{PoolWorker, Target, WorkerTool},
    output::note,
    workspace::{self, WorkspaceFlags},
};

#[derive(clap::Args)]
#[command(mut_arg("workspace", |workspace| workspace.required(true)))]
pub struct Args {
    /// The pool, which agents list in their `pools`
    #[arg(long, value_parser = NonEmptyStringValueParser::new())]
    pool: String,
    /// Give each session its own folder in the workspace. Otherwise all of the pool's sessions share its files
    #[arg(long)]
    folder_per_session: bool,
    #[command(flatten)]
    target: Target,
    #[command(flatten)]
    tools: WorkspaceFlags,
}

pub async fn run(args: Args) -> Result<()> {
    let connection = args.target.connection()?;
    let workspace = args.tools.open().await?.context("--workspace is required")?;
    let tools = TOOLS
        .iter()
        .map(|tool| WorkerTool { definition: workspace::definition(tool), idempotent: tool.is_read_only });
    let worker = PoolWorker { pool: args.pool, tools: tools.collect(), max_calls: args.tools.max_calls };
    let function = move |call| run_call(workspace.clone(), args.folder_per_session, call);

    let listen = |kind| signal(kind).context("cannot listen for signals");
    let (mut terminate, mut interrupt) = (listen(SignalKind::terminate())?, listen(SignalKind::interrupt())?);
    let stop = CancellationToken::new();
    let signals = async {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
        note("finishing the calls under way; Ctrl-C stops them");
        stop.cancel();
        interrupt.recv().await
    };
    tokio::select! {
        result = worker.serve(&connection, function, stop.cancelled()) => result,
        _ = signals => bail!("stopped with calls under way, whose outcome is unknown"),
    }
}

async fn run_call(
    mut workspace: Workspace,
    per_session: bool,
    call: ClaimCallResponse,
) -> Result<String, String> {
    let request = call.request.unwrap_or_default();
    if per_session {
        workspace = workspace.of_session(&request.session_id).map_err(|error| error.to_string())?;
    }
    workspace::run(&workspace, &request).await
}
