//! API keys, and a client that calls any RPC by name, in protobuf's JSON form.

use std::sync::LazyLock;

use futures::{StreamExt, stream};
use prost::Message;
use prost_reflect::{DescriptorPool, DynamicMessage, MessageDescriptor};
use rewake_config::Config;
use rewake_session::TenantId;
use rewake_store::Store;
use tonic::{
    Request, Status, Streaming,
    codec::{Codec, DecodeBuf, Decoder, EncodeBuf, Encoder},
    transport::Channel,
};

use super::*;

pub const REQUIRE_KEYS: &str = "auth.required = true";

pub static PROTOCOL: LazyLock<DescriptorPool> =
    LazyLock::new(|| DescriptorPool::decode(rewake_api::DESCRIPTORS).unwrap());

pub struct Key {
    pub id: String,
    pub secret: String,
}

async fn store(cluster: &Cluster) -> Store {
    Store::connect(&cluster.db.url, &Config::load(cluster.config_path()).unwrap()).await.unwrap()
}

impl Key {
    pub async fn new(cluster: &Cluster, tenant: &str, scopes: &[Scope]) -> Self {
        let (id, secret) =
            store(cluster).await.create_key(&TenantId::new(tenant), "test", scopes, None).await.unwrap();
        Self { id, secret }
    }

    pub async fn revoke(&self, cluster: &Cluster) {
        assert!(store(cluster).await.revoke_key(&self.id).await.unwrap());
    }
}

#[derive(Clone)]
pub struct Client {
    channel: Channel,
    metadata: Vec<(&'static str, String)>,
}

impl Client {
    pub fn over(channel: Channel) -> Self {
        Self { channel, metadata: Vec::new() }
    }

    pub fn of(service: &Service) -> Self {
        Self::over(service.channel())
    }

    /// Calls the first Admission with a new key that has every scope.
    pub async fn tenant(cluster: &Cluster, tenant: &str) -> Self {
        Self::of(&cluster.admission(0)).showing(&Key::new(cluster, tenant, &Scope::ALL).await.secret)
    }

    pub fn with(&self, name: &'static str, value: &str) -> Self {
        let mut client = self.clone();
        client.metadata.push((name, value.into()));
        client
    }

    pub fn showing(&self, secret: &str) -> Self {
        self.with("authorization", &format!("Bearer {secret}"))
    }

    /// `rpc` is "Service/Method", or just the method for Admission.
    pub async fn open(&self, rpc: &str, request: Value) -> Result<Responses, Status> {
        self.open_slowly(rpc, request, async {}).await
    }

    /// Sends the message, but ends the request only after `pause`.
    pub async fn open_slowly(
        &self,
        rpc: &str,
        request: Value,
        pause: impl Future<Output = ()> + Send + 'static,
    ) -> Result<Responses, Status> {
        let (service, name) = rpc.split_once('/').unwrap_or(("Admission", rpc));
        let service = PROTOCOL.get_service_by_name(&format!("rewake.v1.{service}")).unwrap();
        let method = service.methods().find(|method| method.name() == name).unwrap();
        let message = DynamicMessage::deserialize(method.input(), request).unwrap();
        let mut request =
            Request::new(stream::iter([message]).chain(stream::once(pause).filter_map(async |()| None)));
        for (name, value) in &self.metadata {
            request.metadata_mut().insert(*name, value.parse().unwrap());
        }
        let mut grpc = tonic::client::Grpc::new(self.channel.clone());
        grpc.ready().soon().await.map_err(|error| Status::unavailable(error.to_string()))?;
        let path = format!("/{}/{name}", service.full_name()).parse().unwrap();
        Ok(Responses(grpc.streaming(request, path, Dynamic(method.output())).soon().await?.into_inner()))
    }

    /// The first response.
    pub async fn try_call(&self, rpc: &str, request: Value) -> Result<Value, Status> {
        self.open(rpc, request).await?.next().await
    }

    pub async fn call(&self, rpc: &str, request: Value) -> Value {
        self.try_call(rpc, request).await.unwrap_or_else(|status| panic!("{rpc} failed: {status}"))
    }

    /// The responses of a list call, from its first page to its last.
    pub async fn pages(&self, rpc: &str, mut request: Value) -> Vec<Value> {
        const MOST_PAGES: usize = 100;
        let mut pages = Vec::new();
        for _ in 0..MOST_PAGES {
            let page = self.call(rpc, request.clone()).await;
            request["pageToken"] = page["nextPageToken"].clone();
            pages.push(page);
            if request["pageToken"].is_null() {
                return pages;
            }
        }
        panic!("{rpc} has more than {MOST_PAGES} pages");
    }

    /// Creates the session if need be, and prompts it.
    pub async fn prompt(&self, session: &str, text: &str) {
        self.call("CreateSession", json!({ "sessionId": session })).await;
        self.call("Prompt", json!({ "sessionId": session, "prompt": { "text": text } })).await;
    }

    pub async fn until_answered(&self, session: &str) {
        let end = self.call("Wait", json!({ "sessionId": session })).await;
        assert_eq!(end["outcome"], "OUTCOME_ANSWERED", "{end}");
    }

    pub async fn events(&self, session: &str) -> Vec<Value> {
        self.call("ListEvents", json!({ "sessionId": session })).await["events"].as_array().unwrap().clone()
    }
}

pub struct Responses(Streaming<DynamicMessage>);

impl Responses {
    /// Null once the stream has ended well.
    pub async fn next(&mut self) -> Result<Value, Status> {
        Ok(serde_json::to_value(self.0.message().soon().await?).unwrap())
    }

    pub async fn until(&mut self, text: &str) {
        let reading = async { while !self.next().await.unwrap().to_string().contains(text) {} };
        reading.soon().await;
    }

    pub async fn until_error(&mut self) -> Status {
        let reading = async {
            loop {
                match self.next().await {
                    Ok(response) => assert!(!response.is_null(), "the stream ended with no error"),
                    Err(status) => return status,
                }
            }
        };
        reading.soon().await
    }
}

#[derive(Clone)]
struct Dynamic(MessageDescriptor);

impl Codec for Dynamic {
    type Encode = DynamicMessage;
    type Decode = DynamicMessage;
    type Encoder = Self;
    type Decoder = Self;

    fn encoder(&mut self) -> Self {
        self.clone()
    }

    fn decoder(&mut self) -> Self {
        self.clone()
    }
}

impl Encoder for Dynamic {
    type Item = DynamicMessage;
    type Error = Status;

    fn encode(&mut self, message: DynamicMessage, buffer: &mut EncodeBuf<'_>) -> Result<(), Status> {
        message.encode(buffer).map_err(|error| Status::internal(error.to_string()))
    }
}

impl Decoder for Dynamic {
    type Item = DynamicMessage;
    type Error = Status;

    fn decode(&mut self, buffer: &mut DecodeBuf<'_>) -> Result<Option<DynamicMessage>, Status> {
        Ok(Some(DynamicMessage::decode(self.0.clone(), buffer).unwrap()))
    }
}

#[track_caller]
pub fn assert_refused(result: Result<Value, Status>, code: Code, naming: &str) {
    let status = result.expect_err("the call was not refused");
    assert!(status.code() == code && status.message().contains(naming), "{status}");
}

/// The tables that have `text` anywhere, as text or as bytes.
pub async fn tables_containing(cluster: &Cluster, text: &str) -> Vec<String> {
    let hex: String = text.bytes().map(|byte| format!("{byte:02x}")).collect();
    let all = "SELECT tablename::text FROM pg_tables WHERE schemaname = 'public' ORDER BY 1";
    let mut found = Vec::new();
    for table in cluster.db.column::<String>(all).await {
        if cluster.db.count(&format!("{table} AS whole WHERE whole::text ~ '{text}|{hex}'")).await > 0 {
            found.push(table);
        }
    }
    found
}
