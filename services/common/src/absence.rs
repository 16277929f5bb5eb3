//! Asks at a runner's address whether the runner has left it.

use std::{fmt, io::ErrorKind};

use futures::future::join_all;
use rewake_api::{
    reason_of,
    v1::{ErrorReason, ListActiveRequest, runner_client::RunnerClient},
};
use rewake_store::Disconnected;
use tokio::{
    net::{TcpStream, lookup_host},
    time::timeout,
};
use tonic::transport::Uri;

use crate::runners::{CALL_TIMEOUT, Runners, Token, endpoint};

/// What shows that a runner is no longer at its address.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Absence {
    Refused,
    Replaced,
}

impl fmt::Display for Absence {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(match self {
            Self::Refused => "its address refuses connections",
            Self::Replaced => "another runner answers at its address",
        })
    }
}

impl Runners {
    /// A timeout, an unreachable host, a failed handshake and a proxy's error show nothing.
    pub async fn absence_of(&self, runner: &Disconnected) -> Option<Absence> {
        let endpoint = endpoint(&runner.url, self.tls.as_ref())?;
        let asking = async {
            if refuses(endpoint.uri()).await? {
                return Some(Absence::Refused);
            }
            let mut client =
                RunnerClient::with_interceptor(endpoint.connect().await.ok()?, Token::new(&runner.token)?);
            let is_another =
                match client.list_active(ListActiveRequest { page_size: 1, ..Default::default() }).await {
                    Ok(answer) => answer.get_ref().runner_id != runner.id.as_str(),
                    // A runner never refuses its own token.
                    Err(status) => reason_of(&status) == Some(ErrorReason::Unauthenticated),
                };
            is_another.then_some(Absence::Replaced)
        };
        timeout(CALL_TIMEOUT, asking).await.ok()?
    }
}

/// A name may have several addresses, and the runner may listen on just one. So each must refuse, unless it is
/// of a family that this host lacks.
async fn refuses(uri: &Uri) -> Option<bool> {
    let port = uri.port_u16().unwrap_or(if uri.scheme_str() == Some("https") { 443 } else { 80 });
    let addresses = lookup_host(format!("{}:{port}", uri.host()?)).await.ok()?;
    let attempts = join_all(addresses.map(TcpStream::connect)).await;
    let mut errors: Vec<_> =
        attempts.into_iter().map(|attempt| attempt.err().map(|error| error.kind())).collect();
    errors.retain(|error| *error != Some(ErrorKind::AddrNotAvailable));
    Some(!errors.is_empty() && errors.iter().all(|error| *error == Some(ErrorKind::ConnectionRefused)))
}
