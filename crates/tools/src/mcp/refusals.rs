//! Notices errors that name no request, which the protocol library drops.
//!
//! Servers that follow the TypeScript SDK's examples answer so, and not with 404, for a session that they forgot.

use rmcp::{
    RoleClient,
    model::{ClientJsonRpcMessage, ErrorData, ServerJsonRpcMessage},
    transport::Transport,
};
use tokio::sync::watch;

/// The newest such error.
pub type Refusals = watch::Sender<Option<ErrorData>>;

pub struct Noticing<T>(pub T, pub Refusals);

impl<T: Transport<RoleClient>> Transport<RoleClient> for Noticing<T> {
    type Error = T::Error;

    fn name() -> std::borrow::Cow<'static, str> {
        "HTTP".into()
    }

    fn send(
        &mut self,
        item: ClientJsonRpcMessage,
    ) -> impl Future<Output = Result<(), T::Error>> + Send + 'static {
        self.0.send(item)
    }

    async fn receive(&mut self) -> Option<ServerJsonRpcMessage> {
        let message = self.0.receive().await;
        if let Some(ServerJsonRpcMessage::Error(refusal)) = &message
            && refusal.id.is_none()
        {
            self.1.send_replace(Some(refusal.error.clone()));
        }
        message
    }

    async fn close(&mut self) -> Result<(), T::Error> {
        self.0.close().await
    }
}
