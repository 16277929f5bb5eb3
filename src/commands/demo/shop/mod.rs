//! `rewake demo --console`: a tea shop's assistant, with conversations of every kind to explore.

mod assistant;
mod customers;
mod servers;

use anyhow::{Context, Result, ensure};
use rewake_cli::{client::Services, output::print_line};
use tokio::{
    io::{AsyncBufReadExt, BufReader, stdin},
    time::timeout,
};
use tokio_util::sync::CancellationToken;

use self::{customers::Customers, servers::Servers};
use super::{TIME_LIMIT, stage::Stage};
use crate::{
    commands::console,
    server::{is_loopback, listen},
};

pub async fn open(address: Option<&str>, shutdown: CancellationToken) -> Result<()> {
    let listener = match address {
        Some(address) => listen(address).await?,
        None => console::listen_where_free().await?,
    };
    let address = listener.local_addr()?;
    ensure!(is_loopback(&address), "the demo has no keys, so it listens on loopback only");
    print_line("The model and the tools are scripted. Postgres, the processes and the kills are real.")?;
    let servers = Servers::start().await.context("cannot start the scripted model")?;
    let mut stage = Stage::set(&servers.config(), &servers::SECRETS).await?;
    print_line(
        "Started Postgres, Admission, Recovery and two runners. A tea shop's customers are writing...",
    )?;

    let services = Services::at(stage.admission.url.clone(), stage.recovery.url.clone());
    let customers = Customers::new(&services)?;
    let written = timeout(2 * TIME_LIMIT, customers.write(&mut stage, &servers)).await;
    written
        .context("the conversations did not end in time")
        .flatten()
        .map_err(|error| stage.explain(error))?;

    let site = format!("http://{address}");
    print_line(format_args!(
        "\nThe console is at {site}\n\n\
         Approve a refund in its inbox, retry the turn that failed, or start a chat at {site}/new\n\
         To see a turn outlive its runner, press Enter here. Ctrl-C stops the demo and removes its data.\n\
         The command line works too: rewake sessions --url {}",
        stage.admission.url
    ))?;
    let serving = async { anyhow::Ok(console::on_loopback(&services, shutdown)?.serve(listener).await?) };
    tokio::select! {
        served = serving => served,
        // Without a keyboard it stays up.
        Err(error) = kill_on_enter(&mut stage, &customers, &site) => Err(error),
    }
}

async fn kill_on_enter(stage: &mut Stage, customers: &Customers, site: &str) -> Result<()> {
    let mut lines = BufReader::new(stdin()).split(b'\n');
    while let Ok(Some(_)) = lines.next_segment().await {
        match stage.kill_busy_runner().await? {
            Some(killed) => print_line(format_args!(
                "Killed {} with SIGKILL (pid {}) and started a new one. The turn of session {} goes on.\n\
                 Its timeline shows the takeover. {} kills in one step can put a session in quarantine.",
                killed.name,
                killed.pid,
                killed.session_id,
                servers::MAX_CRASHES,
            )),
            None => print_line(format_args!(
                "No turn was running, so a customer has asked for a long story: {site}/sessions/{}\n\
                 Open that, and press Enter again while it streams.",
                customers.ask_for_a_story().await?
            )),
        }?;
    }
    Ok(())
}
