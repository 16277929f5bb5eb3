//! `rewake demo`: a turn that survives its runner. Every line of the story comes from something observed.

mod script;
mod stage;
mod story;

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use rewake_cli::output::{close_line, print_line};
use rewake_common::on_termination;
use rewake_config::RecoverySettings;

use self::stage::Stage;

/// Far more than the turn needs, even on a busy machine.
const TIME_LIMIT: Duration = Duration::from_secs(60);
const NEXT_STEPS: &str = "
To use a real model, start Rewake with one of these (from source, `rewake` is `cargo run --`):
  OPENAI_API_KEY=... rewake dev --model NAME
  rewake dev --base-url http://127.0.0.1:8080/v1 --model NAME    # any OpenAI-compatible server
and in another terminal:
  rewake prompt --session first \"What is the capital of France?\"";

pub async fn run() -> Result<()> {
    let shutdown = on_termination().context("cannot listen for signals")?;
    let Some(result) = shutdown.run_until_cancelled(perform()).await else { bail!("interrupted") };
    result.and(close_line())
}

async fn perform() -> Result<()> {
    print_line("A runner is about to be killed in the middle of a turn.")?;
    print_line("The model and the tool are scripted. Postgres, the processes and the kill are real.\n")?;
    let mut stage = Stage::set().await?;
    print_line("Started Postgres, Admission, Recovery and two runners.\n")?;

    let told = tokio::time::timeout(TIME_LIMIT, story::tell(&mut stage)).await;
    let ending =
        told.context("the turn did not end in time").flatten().map_err(|error| stage.explain(error))?;
    let tool_calls = stage.script.tool_calls();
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
