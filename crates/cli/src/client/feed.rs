//! A stream of the feed that outlives its connections.

use std::time::Duration;

use anyhow::Result;
use rewake_api::v1::{FeedQuery, FollowFeedRequest, FollowFeedResponse, Notice};
use tokio::time::timeout;
use tonic::{Status, Streaming};

use super::{Connection, heartbeat::duration};

/// Until the service has named its heartbeat. Its first response comes at once.
const FIRST_SILENCE: Duration = Duration::from_secs(30);

/// Yields each notice once and in order.
pub struct FeedFollower<'a> {
    connection: &'a Connection,
    /// Its `after_cursor` is the cursor.
    query: FeedQuery,
    stream: Option<Streaming<FollowFeedResponse>>,
    longest_silence: Duration,
}

impl<'a> FeedFollower<'a> {
    pub fn new(connection: &'a Connection, query: FeedQuery) -> Self {
        Self { connection, query, stream: None, longest_silence: FIRST_SILENCE }
    }

    /// The place after all that was yielded. It is never empty once `next` has returned.
    pub fn cursor(&self) -> &str {
        &self.query.after_cursor
    }

    /// The next notices, or none if only the cursor has moved.
    pub async fn next(&mut self) -> Result<Vec<Notice>> {
        loop {
            let response = timeout(self.longest_silence, self.read()).await;
            match response.unwrap_or_else(|_| Err(Status::unavailable("the feed fell silent"))) {
                Ok(response) => {
                    self.connection.answered();
                    (self.query.after_cursor, self.query.from_now) = (response.cursor, false);
                    self.longest_silence = duration(response.heartbeat_interval).saturating_mul(2);
                    return Ok(response.notices);
                }
                Err(status) => {
                    (self.stream, self.longest_silence) = (None, FIRST_SILENCE);
                    self.connection.pause_after(status).await?;
                }
            }
        }
    }

    async fn read(&mut self) -> Result<FollowFeedResponse, Status> {
        let stream = match &mut self.stream {
            Some(stream) => stream,
            none => {
                let request = FollowFeedRequest { query: Some(self.query.clone()) };
                none.insert(self.connection.admission().follow_feed(request).await?.into_inner())
            }
        };
        stream.message().await?.ok_or_else(|| Status::unavailable("the feed's stream ended"))
    }
}
