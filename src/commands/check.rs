//! `rewake check`.

use std::{collections::BTreeMap, path::PathBuf, time::Duration};

use anyhow::{Result, ensure};
use futures::{FutureExt, StreamExt, future::LocalBoxFuture, stream};
use rewake_api::v1::ModelRef;
use rewake_cli::output::print_line;
use rewake_common::check_tls;
use rewake_config::Config;
use rewake_providers::Providers;
use rewake_recovery::check_webhook;
use rewake_tools::{try_http_tool, try_mcp_server};
use tokio::time::timeout;

const TRIALS_AT_ONCE: usize = 16;
const MODEL_PATIENCE: Duration = Duration::from_secs(60);

#[derive(clap::Args)]
pub struct Args {
    /// The configuration file
    #[arg(long, value_name = "FILE")]
    config: PathBuf,
    /// Also send each model one short request, connect to each tool server and read the TLS files and webhooks' secrets. No tool is run
    #[arg(long)]
    connect: bool,
}

enum Finding {
    Works(String),
    Fails(String),
    Untried(&'static str),
}

/// What is tried, and the trying.
type Trial<'a> = (String, LocalBoxFuture<'a, Finding>);

pub async fn run(args: Args) -> Result<()> {
    let config = Config::load(&args.config)?;
    print_line(format_args!("ok       {}: the configuration is valid", args.config.display()))?;
    if !args.connect {
        return Ok(());
    }
    let providers = Providers::new(&config)?;
    let trials = trials(&config, &providers).into_iter().map(async |(subject, trial)| (subject, trial.await));
    let (mut findings, mut failures) = (stream::iter(trials).buffered(TRIALS_AT_ONCE), 0);
    while let Some((subject, finding)) = findings.next().await {
        let (label, detail) = match &finding {
            Finding::Works(detail) => ("ok", detail.as_str()),
            Finding::Fails(why) => ("failed", why.as_str()),
            Finding::Untried(why) => ("skipped", *why),
        };
        failures += usize::from(matches!(finding, Finding::Fails(_)));
        // A server's own words may hold line ends and escape codes.
        print_line(format_args!("{label:<8} {subject}: {}", detail.replace(char::is_control, " ")))?;
    }
    ensure!(failures == 0, "{failures} of the checks failed");
    Ok(())
}

fn trials<'a>(config: &'a Config, providers: &'a Providers) -> Vec<Trial<'a>> {
    let mut trials = Vec::new();
    if let Some(tls) = &config.tls {
        trials.push(trial("tls".into(), async { check_tls(tls).map(|()| "the files are usable".into()) }));
    }
    for provider in config.providers.keys() {
        let models = models_to_try(config, provider);
        if models.is_empty() {
            let untried = async { Finding::Untried("the configuration names none of its models") };
            trials.push((format!("provider {provider}"), untried.boxed_local()));
        }
        for (name, model) in models {
            trials.push(trial(format!("model {name}"), async move {
                match timeout(MODEL_PATIENCE, providers.try_model(&model)).await {
                    Ok(Ok(())) => Ok("it answers".into()),
                    Ok(Err(failure)) => Err(failure.error.message),
                    Err(_) => Err(format!("no output within {MODEL_PATIENCE:?}")),
                }
            }));
        }
    }
    for (name, tool) in &config.tools {
        let trying =
            async { try_http_tool(name, tool).await.map(|()| "its server takes connections".into()) };
        trials.push(trial(format!("tool {name}"), trying));
    }
    for (name, server) in &config.mcp {
        let trying =
            async { try_mcp_server(name, server).await.map(|tools| format!("tools listed: {tools}")) };
        trials.push(trial(format!("mcp {name}"), trying));
    }
    for (name, webhook) in &config.webhooks {
        let trying = async { check_webhook(name, webhook).map(|()| "its secrets are usable".into()) };
        trials.push(trial(format!("webhook {name}"), trying));
    }
    trials
}

fn trial<'a, E: ToString + 'a>(
    subject: String,
    trying: impl Future<Output = Result<String, E>> + 'a,
) -> Trial<'a> {
    let finding =
        trying.map(|tried| tried.map_or_else(|why| Finding::Fails(why.to_string()), Finding::Works));
    (subject, finding.boxed_local())
}

/// Those of the provider's models that agents use, or else the first that it has settings for.
fn models_to_try(config: &Config, provider: &str) -> BTreeMap<String, ModelRef> {
    let used = config.agents.values().flat_map(|agent| agent.fallback_models.iter().chain([&agent.model]));
    let mut models: Vec<_> = used.filter(|model| model.provider == provider).cloned().collect();
    if models.is_empty() {
        let first = config.providers[provider].models.keys().next().cloned();
        models.extend(first.map(|model| ModelRef {
            provider: provider.into(),
            model,
            variant: String::new(),
        }));
    }
    let name = |ModelRef { provider, model, variant }: &ModelRef| match variant.as_str() {
        "" => format!("{provider}/{model}"),
        _ => format!("{provider}/{model} ({variant})"),
    };
    models.into_iter().map(|model| (name(&model), model)).collect()
}
