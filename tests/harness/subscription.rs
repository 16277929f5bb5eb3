//! Reads a subscription and keeps what it carried.

use rewake_api::v1::{self, DeltaKind, event::Kind, subscribe_response::Kind as Item};
use tonic::{Status, Streaming};

use super::waiting::within;

/// Fails the test if an event is skipped or repeated, or if a part's deltas do not join up.
pub struct Subscription {
    stream: Streaming<v1::SubscribeResponse>,
    /// The `seq` of the last event read.
    pub cursor: i64,
    pub events: Vec<v1::Event>,
    pub deltas: Vec<v1::Delta>,
}

impl Subscription {
    pub fn new(stream: Streaming<v1::SubscribeResponse>, cursor: i64) -> Self {
        Self { stream, cursor, events: Vec::new(), deltas: Vec::new() }
    }

    pub async fn next(&mut self) -> Item {
        within("the subscription's next item", self.read()).await.expect("the subscription failed")
    }

    /// Reads up to the caught-up marker, and returns its `seq`.
    pub async fn catch_up(&mut self) -> i64 {
        self.find("the caught-up marker", |_, item| match item {
            Item::CaughtUp(marker) => Some(marker.seq),
            _ => None,
        })
        .await
    }

    /// Reads up to the next event that matches.
    pub async fn until(&mut self, matches: impl Fn(&Kind) -> bool) -> v1::Event {
        self.find("a matching event", |_, item| match item {
            Item::Event(event) if event.kind.as_ref().is_some_and(&matches) => Some(event),
            _ => None,
        })
        .await
    }

    pub async fn until_turn_ends(&mut self) -> v1::TurnEnded {
        self.find("the end of the turn", |_, item| match item {
            Item::Event(v1::Event { kind: Some(Kind::TurnEnded(end)), .. }) => Some(end),
            _ => None,
        })
        .await
    }

    /// Reads until the deltas of this kind, joined, contain `text`.
    pub async fn until_streamed(&mut self, kind: DeltaKind, text: &str) {
        if !self.streamed(kind).contains(text) {
            let description = format!("{kind:?} deltas with {text:?}");
            self.find(&description, |this, _| this.streamed(kind).contains(text).then_some(())).await;
        }
    }

    pub async fn until_text(&mut self, text: &str) {
        self.until_streamed(DeltaKind::Text, text).await;
    }

    /// Reads until the stream fails, and returns why.
    pub async fn until_error(&mut self) -> Status {
        within("the subscription to fail", async {
            loop {
                if let Err(status) = self.read().await {
                    return status;
                }
            }
        })
        .await
    }

    /// The deltas of this kind that were read, joined.
    pub fn streamed(&self, kind: DeltaKind) -> String {
        self.deltas.iter().filter(|delta| delta.kind() == kind).map(|delta| delta.text.as_str()).collect()
    }

    async fn find<T>(&mut self, description: &str, pick: impl Fn(&Self, Item) -> Option<T>) -> T {
        within(description, async {
            loop {
                let item = self.read().await.expect("the subscription failed");
                if let Some(found) = pick(self, item) {
                    return found;
                }
            }
        })
        .await
    }

    async fn read(&mut self) -> Result<Item, Status> {
        let response = self.stream.message().await?.expect("a subscription never ends without an error");
        let item = response.kind.expect("a response has a kind");
        match &item {
            Item::Event(event) => {
                assert_eq!(event.seq, self.cursor + 1, "an event was skipped or repeated");
                self.cursor = event.seq;
                self.events.push(event.clone());
            }
            Item::Delta(delta) => {
                assert_eq!(delta.offset, self.end_of_part(delta), "a delta does not join up: {delta:?}");
                self.deltas.push(delta.clone());
            }
            Item::CaughtUp(_) | Item::Heartbeat(_) | Item::Receipt(_) | Item::Outcome(_) => {}
        }
        Ok(item)
    }

    fn end_of_part(&self, delta: &v1::Delta) -> i64 {
        let same_part = |other: &&v1::Delta| {
            (&other.message_id, other.attempt, other.index) == (&delta.message_id, delta.attempt, delta.index)
        };
        self.deltas.iter().rfind(same_part).map_or(0, |last| last.offset + last.text.len() as i64)
    }
}
