//! Keeps one server connected and its list of tools fresh, so that no step has to.

use std::{error::Error, iter, sync::Arc, time::Duration};

use rewake_api::{limits::ERROR_MESSAGE_BYTES, truncate};
use rewake_config::McpServer;
use rewake_outbound::{Clients, Secrets};
use tokio::{
    sync::{Notify, watch},
    time::{Instant, sleep, timeout},
};

use super::{
    connection::{Connection, Failure, Target},
    listing::{self, Listing},
};

/// The least pause between attempts to connect, and between listings.
const MIN_PAUSE: Duration = Duration::from_millis(200);
const MAX_PAUSE: Duration = Duration::from_secs(30);
/// The least time that a server gets to connect, or to list its tools. It may have to install itself first.
const MIN_PATIENCE: Duration = Duration::from_secs(60);
/// How long a ping may go unanswered before the server is asked something else.
const MAX_PING_WAIT: Duration = Duration::from_secs(1);

pub struct Keeper {
    pub settings: McpServer,
    pub secrets: Secrets,
    name: String,
    target: Target,
    state: watch::Sender<State>,
    /// A call or a step waits for a connection.
    wanted: Notify,
}

#[derive(Default)]
struct State {
    /// Calls under way hold theirs, so replacing it breaks none of them.
    connection: Option<Arc<Connection>>,
    /// `None` until the server has listed them once.
    tools: Option<Arc<Listing>>,
    /// When the last attempt to connect that has ended began.
    tried: Option<Instant>,
}

impl Keeper {
    pub fn new(name: &str, settings: &McpServer, clients: &mut Clients) -> Result<Self, String> {
        let mut secrets = Secrets::default();
        let target = Target::new(&settings.transport, &mut secrets, clients)?;
        let (state, wanted) = Default::default();
        Ok(Self { settings: settings.clone(), secrets, name: name.into(), target, state, wanted })
    }

    pub fn tools(&self) -> Arc<Listing> {
        self.state.borrow().tools.clone().unwrap_or_default()
    }

    /// Returns once the server has listed its tools. While this waits, attempts to connect follow each other closely.
    pub async fn listed(&self) {
        let mut states = self.state.subscribe();
        while states.borrow_and_update().tools.is_none() {
            self.wanted.notify_one();
            // `self` holds the sender.
            let _ = states.changed().await;
        }
    }

    /// A connection that has just answered, or `None` if a fresh attempt fails.
    ///
    /// A call cannot be sent twice, so a probe goes first to find out that the server has ended or restarted.
    pub async fn live_connection(&self) -> Option<Arc<Connection>> {
        let known = self.state.borrow().connection.clone();
        if let Some(connection) = known {
            match connection.probe(MAX_PING_WAIT.min(self.settings.timeout / 4)).await {
                Ok(()) => return Some(connection),
                Err(error) => self.give_up(&connection, &error),
            }
        }
        let (asked, mut states) = (Instant::now(), self.state.subscribe());
        self.wanted.notify_one();
        let settled = states.wait_for(|state| state.connection.is_some() || state.tried >= Some(asked)).await;
        settled.ok()?.connection.clone()
    }

    /// An error with its causes, fit for the log.
    pub fn describe(&self, error: &(dyn Error + 'static)) -> String {
        let mut text = String::new();
        for cause in iter::successors(Some(error), |error| (*error).source()).map(ToString::to_string) {
            if !text.contains(&cause) {
                text += &format!("{}{cause}", if text.is_empty() { "" } else { ": " });
            }
        }
        truncate::fit(self.secrets.hide(self.target.hide_query(text)), ERROR_MESSAGE_BYTES)
    }

    pub async fn run(self: Arc<Self>) {
        let mut pause = MIN_PAUSE;
        loop {
            let began = Instant::now();
            match self.connect().await {
                Ok((connection, tools)) => {
                    tracing::info!(server = self.name, tools = tools.len(), "connected to an MCP server");
                    let state = State {
                        connection: Some(connection.clone()),
                        tools: Some(tools),
                        tried: Some(began),
                    };
                    self.state.send_replace(state);
                    self.follow(connection).await;
                    if began.elapsed() > MAX_PAUSE {
                        pause = MIN_PAUSE;
                    }
                }
                Err(error) => {
                    let error = self.describe(&*error);
                    tracing::warn!(server = self.name, error, "cannot connect to an MCP server");
                    self.state.send_modify(|state| state.tried = Some(began));
                }
            }
            sleep(MIN_PAUSE).await;
            let _ = timeout(pause - MIN_PAUSE, self.wanted.notified()).await;
            pause = MAX_PAUSE.min(pause * 2);
        }
    }

    /// Connects once, and counts the tools.
    pub async fn try_once(&self) -> Result<usize, String> {
        self.connect().await.map(|(_, tools)| tools.len()).map_err(|error| self.describe(&*error))
    }

    async fn connect(&self) -> Result<(Arc<Connection>, Arc<Listing>), Failure> {
        let connection = Arc::new(self.patiently(self.target.connect(&self.name, &self.secrets)).await?);
        let tools = self.list(&connection).await?;
        Ok((connection, tools))
    }

    /// Lists the tools again when they change, and now and then, until the connection is given up.
    async fn follow(&self, connection: Arc<Connection>) {
        let refreshing = async {
            loop {
                let _ = timeout(MAX_PAUSE, connection.tools_changed()).await;
                match self.list(&connection).await {
                    Ok(tools) => self.state.send_modify(|state| state.tools = Some(tools)),
                    Err(error) => return self.give_up(&connection, &*error),
                }
                sleep(MIN_PAUSE).await;
            }
        };
        let mut states = self.state.subscribe();
        tokio::select! {
            () = refreshing => {}
            _ = states.wait_for(|state| state.connection.is_none()) => {}
        }
    }

    async fn list(&self, connection: &Arc<Connection>) -> Result<Arc<Listing>, Failure> {
        let tools = self.patiently(listing::fetch(connection)).await?;
        Ok(Arc::new(listing::build(&self.name, &self.settings, &self.secrets, tools)))
    }

    async fn patiently<T>(&self, work: impl Future<Output = Result<T, Failure>>) -> Result<T, Failure> {
        let patience = self.settings.timeout.max(MIN_PATIENCE);
        timeout(patience, work).await.map_err(|_| format!("no answer within {patience:?}"))?
    }

    fn give_up(&self, connection: &Arc<Connection>, error: &(dyn Error + 'static)) {
        let is_it = |current: &mut Arc<Connection>| Arc::ptr_eq(current, connection);
        if self.state.send_if_modified(|state| state.connection.take_if(is_it).is_some()) {
            tracing::warn!(server = self.name, error = self.describe(error), "lost an MCP server");
        }
    }
}
