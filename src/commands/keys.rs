//! `rewake keys`, which works on the database, so that the first key needs no other.

use std::time::Duration;

use anyhow::{Result, ensure};
use clap::builder::{NonEmptyStringValueParser, PossibleValuesParser, TypedValueParser};
use rewake_api::{Scope, check_id};
use rewake_cli::{
    Exit,
    client::plain_time,
    output::{note, print_line},
};
use rewake_config::Config;
use rewake_session::TenantId;
use rewake_store::{ApiKey, Store};
use serde_json::json;

use crate::server::open_store;

#[derive(clap::Subcommand)]
pub enum Keys {
    /// Make a key and print it. It cannot be shown again
    Create(Create),
    /// List keys, oldest first, without their secrets
    List(List),
    /// End a key. The services refuse it within seconds
    Revoke(Revoke),
}

#[derive(clap::Args)]
struct Database {
    /// postgres://USER:PASSWORD@HOST:PORT/DATABASE
    #[arg(long, value_name = "URL", env = "DATABASE_URL", hide_env_values = true)]
    database_url: String,
}

#[derive(clap::Args)]
pub struct Create {
    /// The tenant whose sessions the key reaches. Sessions made without a key belong to `default`
    #[arg(long)]
    tenant: String,
    /// What the key is for
    #[arg(long)]
    name: String,
    /// What the key may do. Takes several [default: nothing]
    #[arg(long, num_args = 1.., value_delimiter = ',')]
    #[arg(value_parser = PossibleValuesParser::new(Scope::ALL.map(Scope::name)).try_map(|name| name.parse::<Scope>()))]
    scope: Vec<Scope>,
    /// How long it lasts, such as 90d [default: until it is revoked]
    #[arg(long, value_name = "DURATION", value_parser = lifetime)]
    expires_in: Option<Duration>,
    #[command(flatten)]
    database: Database,
}

#[derive(clap::Args)]
pub struct List {
    /// Only this tenant's keys
    #[arg(long, value_parser = NonEmptyStringValueParser::new())]
    tenant: Option<String>,
    /// One object a line
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    database: Database,
}

#[derive(clap::Args)]
pub struct Revoke {
    /// The key's id, which `rewake keys list` shows
    #[arg(value_parser = NonEmptyStringValueParser::new())]
    id: String,
    #[command(flatten)]
    database: Database,
}

impl Database {
    async fn open(&self) -> Result<Store> {
        open_store(&self.database_url, &Config::default()).await
    }
}

pub async fn run(command: Keys) -> Result<()> {
    match command {
        Keys::Create(args) => create(args).await,
        Keys::List(args) => list(args).await,
        Keys::Revoke(args) => {
            let exists = args.database.open().await?.revoke_key(&args.id).await?;
            // The argument is not quoted, since it may be the key itself.
            ensure!(exists, "no key has that id: `rewake keys list` shows the ids, which begin with key_");
            Ok(())
        }
    }
}

fn lifetime(text: &str) -> Result<Duration> {
    let lifetime = humantime::parse_duration(text)?;
    ensure!((1..=100 * 366 * 86_400).contains(&lifetime.as_secs()), "expected from a second to 100 years");
    Ok(lifetime)
}

async fn create(mut args: Create) -> Result<()> {
    let checked = |flag, id| check_id(flag, id).map_err(|error| Exit::Usage.because(error));
    let (tenant, name) = (TenantId::new(checked("--tenant", &args.tenant)?), checked("--name", &args.name)?);
    args.scope.sort();
    args.scope.dedup();
    let (id, secret) =
        args.database.open().await?.create_key(&tenant, name, &args.scope, args.expires_in).await?;
    note(format_args!("created {id}. Keep the key now: it cannot be shown again"));
    if args.scope.is_empty() {
        note("it has no scope, so every call with it is refused: --scope gives it some");
    }
    print_line(secret)
}

async fn list(args: List) -> Result<()> {
    let tenant = args.tenant.map(TenantId::new);
    let keys = args.database.open().await?.list_keys(tenant.as_ref()).await?;
    if !args.json {
        print_line(row(["ID", "TENANT", "CREATED", "USED", "EXPIRES", "REVOKED", "SCOPES", "NAME"]))?;
    }
    keys.iter().try_for_each(|key| print_line(describe(key, args.json)))
}

fn describe(key: &ApiKey, as_json: bool) -> String {
    let (tenant, scopes) = (key.tenant.as_str(), Vec::from_iter(key.scopes.iter().map(|scope| scope.name())));
    if as_json {
        let (created, revoked) = (key.created.to_string(), key.revoked.map(|time| time.to_string()));
        let object = json!({
            "id": key.id, "tenant": tenant, "name": key.name, "scopes": scopes,
            "createTime": created, "revokeTime": revoked,
            "expireTime": key.expires.map(|time| time.to_string()), "lastUseTime": key.used.map(|time| time.to_string()),
        });
        return object.to_string();
    }
    let scopes = if scopes.is_empty() { "-".into() } else { scopes.join(",") };
    let [created, used, expires, revoked] =
        [Some(key.created), key.used, key.expires, key.revoked].map(plain_time);
    row([&key.id, tenant, &created, &used, &expires, &revoked, &scopes, &key.name])
}

fn row([id, tenant, created, used, expires, revoked, scopes, name]: [&str; 8]) -> String {
    format!(
        "{id:<20}  {tenant:<12}  {created:<20}  {used:<20}  {expires:<20}  {revoked:<20}  {scopes:<26}  {name}"
    )
}
