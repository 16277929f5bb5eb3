//! Describes a cluster and writes its configuration.

use rewake_scripted_model::{Completion, ModelRequest, ScriptedModel, ToolRequest, ToolResponse, ToolServer};
use toml::{Table, Value};

use super::{Cluster, Database};

type Script = Box<dyn Fn(&ModelRequest) -> Completion + Send + Sync>;
type Tool = Box<dyn Fn(&ToolRequest) -> ToolResponse + Send + Sync>;

enum Storage {
    Migrated,
    Empty,
    Private,
}

/// By default: one process of each service, and the agent `default` with every tool, on `local/scripted`.
pub struct Builder {
    script: Script,
    tools: Vec<(String, Tool)>,
    overrides: Vec<String>,
    env: Vec<(String, String)>,
    admissions: usize,
    runners: usize,
    recoveries: usize,
    storage: Storage,
    panics_expected: bool,
}

impl Cluster {
    /// A cluster whose model answers "re: " and the newest user text.
    pub fn builder() -> Builder {
        Self::with_model(|request| Completion::say(format!("re: {}", request.last_user_text())))
    }

    pub fn with_model(script: impl Fn(&ModelRequest) -> Completion + Send + Sync + 'static) -> Builder {
        Builder {
            script: Box::new(script),
            tools: Vec::new(),
            overrides: Vec::new(),
            env: Vec::new(),
            admissions: 1,
            runners: 1,
            recoveries: 1,
            storage: Storage::Migrated,
            panics_expected: false,
        }
    }

    /// A cluster whose model gives these replies in order, and the last one from then on.
    pub fn with_completions(replies: impl Into<Vec<Completion>>) -> Builder {
        let replies = replies.into();
        Self::with_model(move |request| replies[request.index.min(replies.len() - 1)].clone())
    }
}

impl Builder {
    /// Adds a tool that is allowed and takes any object.
    pub fn tool(
        mut self,
        name: &str,
        tool: impl Fn(&ToolRequest) -> ToolResponse + Send + Sync + 'static,
    ) -> Self {
        self.tools.push((name.into(), Box::new(tool)));
        self
    }

    /// Adds a tool that always gives this reply.
    pub fn fixed_tool(self, name: &str, reply: ToolResponse) -> Self {
        self.tool(name, move |_| reply.clone())
    }

    /// Merges TOML into the configuration, key by key. `$MODEL_URL` stands for the scripted model's URL.
    pub fn config(mut self, toml: &str) -> Self {
        self.overrides.push(toml.into());
        self
    }

    /// Sets a variable for every service.
    pub fn env(mut self, name: &str, value: &str) -> Self {
        self.env.push((name.into(), value.into()));
        self
    }

    pub fn admissions(self, admissions: usize) -> Self {
        Self { admissions, ..self }
    }

    pub fn runners(self, runners: usize) -> Self {
        Self { runners, ..self }
    }

    pub fn recoveries(self, recoveries: usize) -> Self {
        Self { recoveries, ..self }
    }

    /// No lease expires before `cluster.db.expire_leases()`, and no pass runs before `cluster.recover()`.
    pub fn manual_recovery(self) -> Self {
        self.config(r#"recovery = { lease = "1h", interval = "1h" }"#)
    }

    /// Uses a Postgres that the test may stop, through `cluster.db.postgres()`.
    pub fn private_postgres(self) -> Self {
        Self { storage: Storage::Private, ..self }
    }

    /// Starts with no schema, for tests of migrations.
    pub fn empty_database(self) -> Self {
        Self { storage: Storage::Empty, ..self }
    }

    /// Keeps a panic in a service from failing the test.
    pub fn expect_panics(self) -> Self {
        Self { panics_expected: true, ..self }
    }

    /// Returns once every process listens.
    pub async fn start(self) -> Cluster {
        let model = ScriptedModel::start(self.script).await.unwrap();
        let tools = ToolServer::start().await.unwrap();
        let mut names = Vec::new();
        for (name, tool) in self.tools {
            tools.serve(&name, tool);
            names.push(name);
        }
        let db = match self.storage {
            Storage::Migrated => Database::migrated().await,
            Storage::Empty => Database::new().await,
            Storage::Private => Database::private().await,
        };
        let base = base_config(&tools, &names);
        let cluster = Cluster::new(model, tools, db, self.env, self.panics_expected).await;
        for toml in [&base].into_iter().chain(&self.overrides) {
            cluster.configure(toml);
        }
        cluster.launch_all(self.admissions, self.runners, self.recoveries).await;
        cluster
    }
}

fn base_config(tools: &ToolServer, names: &[String]) -> String {
    let mut config = format!(
        r#"
        providers.local.api = "openai-chat"
        providers.local.base_url = "$MODEL_URL"
        providers.local.retry = {{ first_delay = "20ms", max_delay = "200ms" }}
        agents.default = {{ model = "local/scripted", tools = {names:?} }}
        recovery.interval = "100ms"
        database.max_connections = 5
        "#
    );
    for name in names {
        let url = tools.url(name);
        config += &format!(
            r#"
            [tools.{name}]
            url = "{url}"
            description = "The {name} tool."
            input_schema = {{ type = "object" }}
            permission = "allow"
            "#
        );
    }
    config
}

pub fn merge(base: &mut Table, overrides: Table) {
    for (key, value) in overrides {
        match (base.get_mut(&key), value) {
            (Some(Value::Table(base)), Value::Table(overrides)) => merge(base, overrides),
            (_, value) => drop(base.insert(key, value)),
        }
    }
}
