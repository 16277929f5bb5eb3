//! A server's tools, under names that every provider takes.

use std::{collections::BTreeMap, sync::Arc};

use rewake_api::{is_portable_name, limits::NAME_BYTES};
use rewake_config::{MCP_SEPARATOR, McpServer};
use rewake_outbound::Secrets;
use rmcp::model::Tool;
use serde_json::Value;
use sha2::{Digest, Sha256};

use super::connection::{Connection, Failure};
use crate::kit::Entry;

const MAX_PAGES: usize = 100;
const MAX_TOOLS: usize = 1000;
const MAX_LIST_BYTES: usize = 4 * 1024 * 1024;
const DIGEST_CHARS: usize = 8;

/// By the name that the model sees. The order holds whatever the server's is, and so does a provider's cache.
pub type Listing = BTreeMap<String, Listed>;

pub struct Listed {
    pub own_name: String,
    pub entry: Arc<Entry>,
}

pub async fn fetch(connection: &Arc<Connection>) -> Result<Vec<Tool>, Failure> {
    let (mut tools, mut bytes, mut cursor) = (Vec::new(), 0, None);
    for _ in 0..MAX_PAGES {
        let page = connection.list(cursor).await?;
        bytes += serde_json::to_vec(&page.tools)?.len();
        tools.extend(page.tools);
        if tools.len() > MAX_TOOLS || bytes > MAX_LIST_BYTES {
            return Err(format!("its list exceeds {MAX_TOOLS} tools or {MAX_LIST_BYTES} bytes").into());
        }
        cursor = page.next_cursor.filter(|cursor| !cursor.is_empty());
        if cursor.is_none() {
            return Ok(tools);
        }
    }
    Err(format!("its list of tools exceeds {MAX_PAGES} pages").into())
}

/// Leaves out a tool whose schema would make a provider refuse the whole request.
pub fn build(server: &str, settings: &McpServer, secrets: &Secrets, tools: Vec<Tool>) -> Listing {
    let mut listing = Listing::new();
    for tool in tools {
        let name = offered_name(server, &tool.name);
        let description = secrets.hide(tool.description.unwrap_or_default().into());
        let mut schema = Arc::unwrap_or_clone(tool.input_schema);
        let entry = if tool.name.is_empty() {
            Err("it has no name".into())
        } else if schema.entry("type").or_insert("object".into()) == "object" {
            let plain_name = without_digest(&name, &tool.name);
            Entry::mcp(&name, &tool.name, plain_name, &description, Value::Object(schema), settings)
                .map_err(|problem| format!("its schema {problem}"))
        } else {
            Err("it has no schema of the type \"object\"".into())
        };
        match entry {
            Ok(entry) => {
                listing.entry(name).or_insert(Listed { own_name: tool.name.into(), entry: Arc::new(entry) });
            }
            Err(problem) => {
                let error = secrets.hide(problem);
                tracing::warn!(tool = name, error, "an MCP tool is left out");
            }
        }
    }
    listing
}

/// Depends on no other tool, so that a recorded call and a permission rule keep their meaning.
fn offered_name(server: &str, tool: &str) -> String {
    let plain = format!("{server}{MCP_SEPARATOR}{tool}");
    if is_portable_name(&plain) {
        return plain;
    }
    let start: String = plain.chars().take(NAME_BYTES - DIGEST_CHARS - 1).map(safe).collect();
    format!("{start}_{}", &format!("{:x}", Sha256::digest(tool))[..DIGEST_CHARS])
}

fn safe(letter: char) -> char {
    if letter.is_ascii_alphanumeric() || letter == '-' { letter } else { '_' }
}

/// The name that an operator would expect a tool to be offered under.
fn without_digest(offered: &str, own_name: &str) -> String {
    let server = offered.split_once(MCP_SEPARATOR).map_or(offered, |(server, _)| server);
    format!("{server}{MCP_SEPARATOR}{own_name}").chars().map(safe).collect()
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_renamed_tool_keeps_a_name_that_rules_can_match() {
        let offered = super::offered_name("gh", "repo.delete");
        assert!(offered.starts_with("gh__repo_delete_"));
        assert_eq!(super::without_digest(&offered, "repo.delete"), "gh__repo_delete");
    }
}
