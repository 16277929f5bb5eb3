//! One module for each command, or group of commands, that is more than a client.

mod check;
mod completions;
mod console;
mod demo;
mod dev;
mod keys;
mod migrate;
mod serve;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Kill a runner in the middle of a turn and watch another finish it. Needs no key and no set-up
    Demo(demo::Args),
    /// Run all three services and the console, with a private Postgres unless a database URL is given
    Dev(dev::Args),
    /// Check a configuration file, and with --connect its models and tool servers. Needs no database
    Check(check::Args),
    /// Bring the database's schema up to date
    Migrate(migrate::Args),
    /// Run Admission, the service that applications call
    Admission(serve::Args),
    /// Run a Runner, which calls models and tools
    Runner(serve::RunnerArgs),
    /// Run Recovery, which redrives the work of runners that died
    Recovery(serve::Args),
    /// Serve the web console. It has no rights of its own: people sign in with their keys
    Console(console::Args),
    #[command(flatten)]
    Client(Box<rewake_cli::Command>),
    /// Create, list or revoke API keys
    #[command(subcommand)]
    Keys(keys::Keys),
    /// Print a script that completes these commands in a shell
    Completions(completions::Args),
}

impl Command {
    pub async fn run(self) -> anyhow::Result<()> {
        match self {
            Self::Demo(args) => demo::run(args).await,
            Self::Dev(args) => dev::run(args).await,
            Self::Check(args) => check::run(args).await,
            Self::Migrate(args) => migrate::run(args).await,
            Self::Admission(args) => serve::admission(args).await,
            Self::Runner(args) => serve::runner(args).await,
            Self::Recovery(args) => serve::recovery(args).await,
            Self::Console(args) => console::run(args).await,
            Self::Client(command) => command.run().await,
            Self::Keys(command) => keys::run(command).await,
            Self::Completions(args) => completions::run(&args),
        }
    }
}
