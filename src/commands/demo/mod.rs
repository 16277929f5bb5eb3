//! `rewake demo`: a turn that survives its runner. Every line of the story comes from something observed.

mod script;
mod shop;
mod stage;
mod story;

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use rewake_cli::output::{close_line, print_line};
use rewake_common::on_termination;
use rewake_config::RecoverySettings;

use self::{script::Script, stage::Stage};

/// Far more than the turn needs, even on a busy machine.
const TIME_LIMIT: Duration = Duration::from_secs(60);
const NEXT_STEPS: &str = "
To explore more such conversations in the browser, with no key: rewake demo --console

To use a real model, start Rewake with one of these (from source, `rewake` is `cargo run --`):
  OPENAI_API_KEY=... rewake dev --model NAME
  rewake dev --base-url http://127.0.0.1:8080/v1 --model NAME    # any OpenAI-compatible server
and in another terminal:
  rewake prompt --session first \"What is the capital of France?\"";

#[derive(clap::Args)]
pub struct Args {
    /// Stay up with the web console and a shop's conversations to explore
    #[arg(long)]
    console: bool,
    /// Where the console listens, on loopback [default: 127.0.0.1:7403, or any free port if that is taken]
    #[arg(long, value_name = "HOST:PORT", requires = "console")]
    listen: Option<String>,
}

pub async fn run(args: Args) -> Result<()> {
    let shutdown = on_termination().context("cannot listen for signals")?;
    if args.console {
        let open = shop::open(args.listen.as_deref(), shutdown.clone());
        return shutdown.run_until_cancelled(open).await.unwrap_or(Ok(()));
    }
    let Some(result) = shutdown.run_until_cancelled(perform()).await else { bail!("interrupted") };
    result.and(close_line())
}

async fn perform() -> Result<()> {
    print_line("A runner is about to be killed in the middle of a turn.")?;
    print_line("The model and the tool are scripted. Postgres, the processes and the kill are real.\n")?;
    let script = Script::start().await.context("cannot start the scripted model")?;
    let mut stage = Stage::set(&script.config(), &[]).await?;
    print_line("Started Postgres, Admission, Recovery and two runners.\n")?;

    let told = tokio::time::timeout(TIME_LIMIT, story::tell(&mut stage)).await;
    let ending =
        told.context("the turn did not end in time").flatten().map_err(|error| stage.explain(error))?;
    let tool_calls = script.tool_calls();
    ensure!(tool_calls == 1, "the tool ran {tool_calls} times, and should have run once");
    print_line(format_args!(
        "\nThe prompt was answered. The tool ran once.\n\
         Another runner took over {:.2} s after the kill, with the default lease of {} s.\n\
         The subscriber saw {} events, in order and each once.",
        ending.takeover.as_secs_f64(),
        RecoverySettings::default().lease.as_secs(),
        ending.events,
    ))?;
    print_line(NEXT_STEPS)
}
