//! One module for each command, or group of commands.

mod agents;
mod attachment;
mod budgets;
mod cancel;
mod chat;
mod compact;
mod context;
mod delete;
mod erase;
mod events;
mod feed;
mod fork;
mod identity;
mod inputs;
mod interrupt;
mod operate;
mod prompt;
mod quarantine;
mod regenerate;
mod requests;
mod resume;
mod retry;
mod schedules;
mod sessions;
mod set;
mod tokens;
mod transcript;
mod usage;
mod wait;
mod webhooks;
mod worker;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Send a prompt and print the reply as it streams
    Prompt(prompt::Args),
    /// Have a prompt answered again, in place of the answer that it has
    Regenerate(regenerate::Args),
    /// Talk with a session: typing during a reply steers it, and Ctrl-C interrupts it
    Chat(chat::Args),
    /// Serve a pool with a shell and file tools that work in one folder
    Worker(worker::Args),
    /// Wait until a session owes no work or needs a reply, and print how its last turn ended
    Wait(wait::Args),
    /// List the tool calls and questions that wait for a reply
    Requests(requests::List),
    /// Let a call that waits for approval run
    Approve(requests::Approve),
    /// Refuse a call, or dismiss a question
    Decline(requests::Decline),
    /// Answer a question that the model asked
    Answer(requests::Answer),
    /// Give the result of a call to a client-side tool
    Result(requests::ToolResult),
    /// Stop what a session is doing
    Interrupt(interrupt::Args),
    /// Start a session's pending inputs, or with none, one more turn on its history
    Resume(resume::Args),
    /// Run failed turns again: one session's, or all with some reason or in some period
    Retry(retry::Args),
    /// Withdraw an input that the model has not seen yet
    Cancel(cancel::Args),
    /// Change a session's title, labels, agent, model or instructions
    Set(set::Args),
    /// Have a session's older history summarised, and print the summary
    Compact(compact::Args),
    /// Copy a session's history into a new session, and print its id
    Fork(fork::Args),
    /// Stop a session and erase its content for good
    Delete(delete::Args),
    /// Erase all of one end user for good: sessions, files, schedules, budgets and notices
    Erase(erase::Args),
    /// Print a session's events
    Events(events::Args),
    /// Print what has happened in all sessions: inputs that ended, requests that opened, and more
    Feed(feed::Args),
    /// List sessions, newest first
    Sessions(sessions::Args),
    /// Print a session's messages
    Transcript(transcript::Args),
    /// List a session's prompts with their states, also those that wait
    Inputs(inputs::Args),
    /// Print what the model sees of a session, and its size
    Context(context::Args),
    /// Save a file that was attached to a prompt
    Attachment(attachment::Args),
    /// List the tokens and the cost of model requests, with totals
    Usage(usage::Args),
    /// List the agents, or change your own
    Agents(agents::Args),
    /// Set, list or remove limits on tokens and money
    #[command(subcommand)]
    Budgets(budgets::Command),
    /// Send prompts at set times
    #[command(subcommand)]
    Schedules(schedules::Command),
    /// Make short-lived tokens for end users
    #[command(subcommand)]
    Tokens(tokens::Command),
    /// Print the tenant, the key and the scopes that your calls have
    Whoami(identity::Args),
    /// List the tenants. It takes a key with the scope any-tenant
    Tenants(crate::client::Target),
    /// Count the runners, and the sessions that are running, due, parked and quarantined
    Status(operate::Report),
    /// Have Recovery run one pass now, and print its counts
    Recover(operate::Report),
    /// List, retry or discard the sessions that Recovery set aside
    #[command(subcommand)]
    Quarantine(quarantine::Command),
    /// List a webhook's deliveries, or send them again
    #[command(subcommand)]
    Webhooks(webhooks::Command),
}

impl Command {
    pub async fn run(self) -> anyhow::Result<()> {
        match self {
            Self::Prompt(args) => prompt::run(args).await,
            Self::Regenerate(args) => regenerate::run(args).await,
            Self::Tokens(command) => tokens::run(command).await,
            Self::Wait(args) => wait::run(args).await,
            Self::Requests(args) => requests::list(args).await,
            Self::Approve(args) => requests::approve(args).await,
            Self::Decline(args) => requests::decline(args).await,
            Self::Answer(args) => requests::answer(args).await,
            Self::Result(args) => requests::result(args).await,
            Self::Delete(args) => delete::run(args).await,
            Self::Erase(args) => erase::run(args).await,
            Self::Interrupt(args) => interrupt::run(args).await,
            Self::Resume(args) => resume::run(args).await,
            Self::Retry(args) => retry::run(args).await,
            Self::Cancel(args) => cancel::run(args).await,
            Self::Events(args) => events::run(args).await,
            Self::Feed(args) => feed::run(args).await,
            Self::Sessions(args) => sessions::run(args).await,
            Self::Transcript(args) => transcript::run(args).await,
            Self::Inputs(args) => inputs::run(args).await,
            Self::Chat(args) => chat::run(args).await,
            Self::Worker(args) => worker::run(args).await,
            Self::Set(args) => set::run(args).await,
            Self::Compact(args) => compact::run(args).await,
            Self::Fork(args) => fork::run(args).await,
            Self::Context(args) => context::run(args).await,
            Self::Attachment(args) => attachment::run(args).await,
            Self::Usage(args) => usage::run(args).await,
            Self::Agents(args) => agents::run(args).await,
            Self::Budgets(command) => budgets::run(command).await,
            Self::Schedules(command) => schedules::run(command).await,
            Self::Whoami(args) => identity::whoami(args).await,
            Self::Tenants(target) => identity::tenants(target).await,
            Self::Status(args) => operate::status(args).await,
            Self::Recover(args) => operate::recover(args).await,
            Self::Quarantine(command) => quarantine::run(command).await,
            Self::Webhooks(command) => webhooks::run(command).await,
        }
    }
}
