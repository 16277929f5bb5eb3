//! `rewake whoami` and `rewake tenants`.

use anyhow::Result;
use rewake_api::{to_json, v1};

use super::operate::print_fields;
use crate::{client::Target, output::print_line, visible};

#[derive(clap::Args)]
pub struct Args {
    /// One object, in protobuf's JSON form
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    target: Target,
}

pub async fn whoami(args: Args) -> Result<()> {
    let connection = args.target.connection()?;
    let ask = async || connection.admission().get_identity(v1::GetIdentityRequest {}).await;
    let identity = connection.call(ask).await?;
    if args.json {
        return print_line(to_json(&identity)?);
    }
    let key = if identity.keys_required {
        format!("{} {}", identity.key_id, identity.key_name)
    } else {
        "none is required".into()
    };
    let cell = |text: &str| if text.is_empty() { "-".into() } else { visible::line(text.trim_end()) };
    print_fields(&[
        ("tenant", &cell(&identity.tenant)),
        ("key", &cell(&key)),
        ("scopes", &cell(&identity.scopes.join(","))),
        ("subject", &cell(&identity.subject)),
    ])
}

pub async fn tenants(target: Target) -> Result<()> {
    target.connection()?.for_each(v1::ListTenantsRequest::default(), print_line).await
}
