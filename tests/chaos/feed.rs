//! A reader of the feed. It takes its cursor from one Admission to another, and from the stream to the list.

use std::sync::Arc;

use rand::{RngExt, rngs::StdRng};
use rewake_api::v1;
use tokio::time::{sleep, timeout};

use super::{
    client::{Client, MAX_SILENCE, RETRY_PAUSE, call},
    fleet::Address,
    journal::Journal,
};

/// That the reader hangs up in the middle of a response, and so goes on from a notice's own cursor.
const HANGUP_CHANCE: f64 = 0.1;

struct Reader {
    client: Client,
    journal: Arc<Journal>,
    dice: StdRng,
    cursor: String,
}

pub async fn read(dice: StdRng, admissions: Vec<Address>, journal: Arc<Journal>) {
    let client = Client::named("the feed", admissions, journal.clone());
    let mut reader = Reader { client, journal, dice, cursor: String::new() };
    loop {
        reader.follow().await;
        sleep(RETRY_PAUSE).await;
        reader.list_page().await;
    }
}

impl Reader {
    async fn follow(&mut self) {
        let mut stream = call!(self.client, follow_feed, v1::FollowFeedRequest { query: self.query() });
        while let Ok(message) = timeout(MAX_SILENCE, stream.message()).await
            && let Some(Some(v1::FollowFeedResponse { mut notices, cursor, .. })) =
                self.client.excuse(message)
        {
            if !notices.is_empty() && self.dice.random_bool(HANGUP_CHANCE) {
                let last = self.dice.random_range(0..notices.len());
                notices.truncate(last + 1);
                self.cursor.clone_from(&notices[last].cursor);
                return self.journal.note_notices(notices);
            }
            self.cursor = cursor;
            self.journal.note_notices(notices);
        }
    }

    async fn list_page(&mut self) {
        let page_size = self.dice.random_range(1..=10);
        let page =
            call!(self.client, list_notices, v1::ListNoticesRequest { query: self.query(), page_size });
        self.cursor = page.cursor;
        self.journal.note_notices(page.notices);
    }

    fn query(&self) -> Option<v1::FeedQuery> {
        Some(v1::FeedQuery { after_cursor: self.cursor.clone(), ..Default::default() })
    }
}
