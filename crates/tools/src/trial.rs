//! Finds out whether a tool's server is there, without running any tool. No error holds a secret.

use rewake_config::{McpServer, Tool};
use rewake_outbound::{Clients, Requests};
use tokio::{net::TcpStream, time::timeout};

use crate::{http::HttpTool, mcp::Keeper};

/// Only opens a connection, since a server may take any request for a call.
pub async fn try_http_tool(name: &str, tool: &Tool) -> Result<(), String> {
    HttpTool::new(name, tool, &mut Clients::new(Requests::AtMostOnce))
        .map_err(|problem| format!("it {problem}"))?;
    let (host, port) = (tool.url.host_str().unwrap_or_default(), tool.url.port_or_known_default());
    let address = format!("{host}:{}", port.unwrap_or_default());
    match timeout(tool.timeout, TcpStream::connect(&address)).await {
        Ok(Ok(_)) => Ok(()),
        Ok(Err(error)) => Err(format!("cannot connect to {address}: {error}")),
        Err(_) => Err(format!("cannot connect to {address} within {:?}", tool.timeout)),
    }
}

/// Returns how many tools the server lists.
pub async fn try_mcp_server(name: &str, server: &McpServer) -> Result<usize, String> {
    let keeper = Keeper::new(name, server, &mut Clients::new(Requests::AtMostOnce));
    keeper.map_err(|problem| format!("it {problem}"))?.try_once().await
}
