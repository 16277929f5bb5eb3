//! The processes of one test, and all that they talk to.

use std::{
    fs,
    ops::Deref,
    path::PathBuf,
    process::Command,
    sync::{Arc, Mutex},
    thread,
};

use futures::future::join_all;
use rewake_api::v1::{
    self, admission_client::AdmissionClient, recovery_client::RecoveryClient, runner_client::RunnerClient,
};
use rewake_scripted_model::{ScriptedModel, ToolServer};
use tempfile::TempDir;
use tokio::{
    net::TcpSocket,
    sync::{Semaphore, SemaphorePermit},
};
use tonic::transport::{Channel, Endpoint};

use super::{
    Database, Output, Process, Session, builder::merge, cleanup::scratch_dir, eventually, rewake,
    waiting::within,
};

const READY: &str = "listening on http";
const ANY_PORT: &str = "127.0.0.1:0";
/// Keeps a machine with many cores within the shared Postgres's connections.
static CLUSTERS: Semaphore = Semaphore::const_new(8);

pub struct Cluster {
    // First, so that the processes end before what they use.
    services: Mutex<Vec<Service>>,
    pub model: ScriptedModel,
    pub tools: ToolServer,
    pub db: Database,
    config: Mutex<toml::Table>,
    env: Vec<(String, String)>,
    panics_expected: bool,
    folder: TempDir,
    reserved_ports: Mutex<Vec<TcpSocket>>,
    _permit: SemaphorePermit<'static>,
}

/// One process of a service. Clones are the same process.
#[derive(Clone)]
pub struct Service {
    /// Its `HOST:PORT`.
    pub address: String,
    role: &'static str,
    process: Arc<Process>,
}

impl Deref for Service {
    type Target = Process;

    fn deref(&self) -> &Process {
        &self.process
    }
}

impl Service {
    pub fn url(&self) -> String {
        format!("http://{}", self.address)
    }

    pub fn channel(&self) -> Channel {
        Endpoint::from_shared(self.url()).unwrap().connect_lazy()
    }

    pub fn admission_client(&self) -> AdmissionClient<Channel> {
        AdmissionClient::new(self.channel())
    }

    pub fn runner_client(&self) -> RunnerClient<Channel> {
        RunnerClient::new(self.channel())
    }

    pub fn recovery_client(&self) -> RecoveryClient<Channel> {
        RecoveryClient::new(self.channel())
    }

    /// Asks this runner to run the session.
    pub async fn wake(&self, session: &Session) {
        let request = v1::WakeRequest { sessions: vec![session.reference()], commits: Vec::new() };
        let response = within("a wake", self.runner_client().wake(request)).await.unwrap();
        assert_eq!(response.into_inner().refused, []);
    }

    /// Waits until this runner runs no session.
    pub async fn until_idle(&self) {
        let mut client = self.runner_client();
        eventually("the runner to be idle", async || {
            client.list_active(v1::ListActiveRequest::default()).await.unwrap().get_ref().sessions.is_empty()
        })
        .await;
    }
}

impl Cluster {
    pub(super) async fn new(
        model: ScriptedModel,
        tools: ToolServer,
        db: Database,
        env: Vec<(String, String)>,
        panics_expected: bool,
    ) -> Self {
        let _permit = CLUSTERS.acquire().await.unwrap();
        let (services, config, reserved_ports) = Default::default();
        Self {
            services,
            model,
            tools,
            db,
            config,
            env,
            panics_expected,
            folder: scratch_dir(),
            reserved_ports,
            _permit,
        }
    }

    /// Creates a session through the first Admission.
    pub async fn session(&self, id: &str) -> Session {
        Session::create(&self.admission(0), id).await
    }

    /// The Admission processes are numbered from 0 in order of their start, and so are the others.
    pub fn admission(&self, index: usize) -> Service {
        self.service("admission", index)
    }

    pub fn runner(&self, index: usize) -> Service {
        self.service("runner", index)
    }

    pub fn recovery(&self, index: usize) -> Service {
        self.service("recovery", index)
    }

    /// Starts one more "admission", "runner" or "recovery".
    pub async fn add(&self, role: &'static str) -> Service {
        self.add_with_env(role, &[]).await
    }

    pub async fn add_with_env(&self, role: &'static str, env: &[(&str, &str)]) -> Service {
        self.add_command(rewake(), role, env).await
    }

    /// Starts a service from another build. A restart puts the build under test in its place.
    pub async fn add_other(&self, program: &str, role: &'static str) -> Service {
        self.add_command(super::process::rewake_at(program), role, &[]).await
    }

    async fn add_command(&self, command: Command, role: &'static str, env: &[(&str, &str)]) -> Service {
        let service = self.launch(command, role, self.all(role).len(), &self.reserve_port(), env).await;
        let service = service.unwrap_or_else(|| panic!("{role} ended before it listened"));
        self.services.lock().unwrap().push(service.clone());
        service
    }

    /// Kills the process if it still runs, and puts a new one in its place, on the same port.
    pub async fn restart(&self, old: &Service) -> Service {
        let is_old = |service: &Service| Arc::ptr_eq(&service.process, &old.process);
        old.kill().await;
        self.check_log(old);
        let index = self.all(old.role).iter().position(is_old).expect("it was replaced already");
        let mut new = None;
        // Where the port is not reserved, some outgoing connection may have it for a while.
        eventually(&format!("{} to start again", old.role), async || {
            new = self.launch(rewake(), old.role, index, &old.address, &[]).await;
            new.is_some()
        })
        .await;
        let new = new.unwrap();
        *self.services.lock().unwrap().iter_mut().find(|service| is_old(service)).unwrap() = new.clone();
        new
    }

    /// Runs one pass on the first Recovery.
    pub async fn recover(&self) -> v1::RecoverResponse {
        let mut client = self.recovery(0).recovery_client();
        within("a recovery pass", client.recover(v1::RecoverRequest {})).await.unwrap().into_inner()
    }

    /// Merges TOML into the configuration of the processes that start from now on.
    pub fn configure(&self, toml: &str) {
        let overrides = toml.replace("$MODEL_URL", &self.model.base_url()).parse();
        let mut config = self.config.lock().unwrap();
        merge(&mut config, overrides.unwrap_or_else(|error| panic!("{error}")));
        fs::write(self.config_path(), config.to_string()).unwrap();
    }

    pub fn config_path(&self) -> PathBuf {
        self.folder.path().join("rewake.toml")
    }

    /// A client command, such as `prompt`, that talks to the first Admission.
    pub fn command(&self, args: &[&str]) -> Command {
        let mut command = rewake();
        command.args(args).env("REWAKE_URL", self.admission(0).url()).current_dir(self.folder.path());
        command
    }

    pub fn spawn_cli(&self, args: &[&str]) -> Process {
        Process::spawn("cli", &mut self.command(args))
    }

    /// Runs a client command to its end.
    pub async fn cli(&self, args: &[&str]) -> Output {
        self.spawn_cli(args).output().await
    }

    pub(super) async fn launch_all(&self, admissions: usize, runners: usize, recoveries: usize) {
        let counts = [("admission", admissions), ("runner", runners), ("recovery", recoveries)];
        let each = counts.into_iter().flat_map(|(role, count)| (0..count).map(move |index| (role, index)));
        let launches = each.map(async |(role, index)| {
            let service = self.launch(rewake(), role, index, &self.reserve_port(), &[]).await;
            service.unwrap_or_else(|| panic!("{role} ended before it listened"))
        });
        let services = join_all(launches).await;
        self.services.lock().unwrap().extend(services);
    }

    /// A dead service's port must not pass to another test. Linux lets a server listen on one that is only bound.
    fn reserve_port(&self) -> String {
        if !cfg!(target_os = "linux") {
            return ANY_PORT.into();
        }
        let socket = TcpSocket::new_v4().unwrap();
        socket.set_reuseaddr(true).unwrap();
        socket.bind(ANY_PORT.parse().unwrap()).unwrap();
        let address = socket.local_addr().unwrap();
        self.reserved_ports.lock().unwrap().push(socket);
        address.to_string()
    }

    async fn launch(
        &self,
        mut command: Command,
        role: &'static str,
        index: usize,
        listen: &str,
        env: &[(&str, &str)],
    ) -> Option<Service> {
        command.args([role, "--database-url", &self.db.url, "--listen", listen]);
        command.arg("--config").arg(self.config_path());
        command.envs(self.env.clone()).envs(env.iter().copied());
        let process = Process::spawn(&format!("{role} {index}"), &mut command);
        let line = process.try_logged(READY).await?;
        let is_address = |c: &char| c.is_ascii_digit() || matches!(c, '.' | ':');
        let address = line.split_once(READY)?.1.split_once("://")?.1.chars().take_while(is_address).collect();
        Some(Service { address, role, process: Arc::new(process) })
    }

    fn all(&self, role: &str) -> Vec<Service> {
        self.services.lock().unwrap().iter().filter(|service| service.role == role).cloned().collect()
    }

    fn service(&self, role: &str, index: usize) -> Service {
        self.all(role).get(index).unwrap_or_else(|| panic!("there is no {role} {index}")).clone()
    }

    fn check_log(&self, service: &Service) {
        assert!(self.panics_expected || !service.log().contains("panicked at"), "{} panicked", service.role);
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        let violations = self.model.violations();
        if thread::panicking() {
            violations.iter().for_each(|violation| eprintln!("[model] refused a request: {violation}"));
            return;
        }
        assert!(violations.is_empty(), "the model refused requests: {violations:?}");
        self.services.lock().unwrap().iter().for_each(|service| self.check_log(service));
    }
}
