//! Listing and following a tenant's feed.

use std::time::Duration;

use futures::{FutureExt, StreamExt, future::BoxFuture, stream::BoxStream};
use rewake_access::{Caller, Counted, validate};
use rewake_api::v1::{self, NoticeKind};
use rewake_common::{paging::List, shutting_down, telemetry::notices_given};
use rewake_session::{TenantId, label_digests};
use rewake_store::{Audience, Error, FeedCursor, Store, StoredNotice};
use tokio::{sync::watch, time::Instant};
use tokio_util::sync::CancellationToken;

use crate::{Admission, feed::Recent};

const NOTICES: List = List("notices");
/// The most notices that one read looks at, whether or not they match.
const READ_BATCH: usize = 1000;

pub type Following = BoxStream<'static, Result<v1::FollowFeedResponse, v1::Error>>;

#[derive(Clone)]
struct Filter {
    tenant: TenantId,
    kinds: Vec<NoticeKind>,
    subject: Option<String>,
    labels: Vec<i64>,
}

impl Filter {
    fn admits(&self, StoredNotice { notice, labels, .. }: &StoredNotice) -> bool {
        self.tenant == notice.tenant
            && (self.kinds.is_empty() || self.kinds.contains(&notice.kind()))
            && self.subject.as_ref().is_none_or(|subject| *subject == notice.subject)
            && self.labels.iter().all(|label| labels.contains(label))
    }

    /// Takes up to `size` notices that match from `notices`, which are all that there are through `end`.
    fn page<'a>(
        &self,
        notices: impl Iterator<Item = &'a StoredNotice>,
        end: FeedCursor,
        size: usize,
    ) -> Batch {
        let taken: Vec<_> = notices.filter(|notice| self.admits(notice)).take(size).collect();
        let cursor = taken.get(size - 1).map_or(end, |last| last.cursor);
        notices_given(taken.len());
        Batch { notices: taken.into_iter().map(|stored| stored.notice.clone()).collect(), cursor }
    }

    /// Reads from the database. `end` is an answer of [`Store::feed_end`].
    async fn read(
        &self,
        store: &Store,
        after: Option<FeedCursor>,
        end: FeedCursor,
        size: usize,
    ) -> Result<Batch, Error> {
        let audience = match self.subject.as_deref() {
            None | Some("") => Audience::Tenant(&self.tenant),
            Some(subject) => Audience::Subject(&self.tenant, subject),
        };
        let notices = store.notices(audience, after, end, READ_BATCH).await?;
        // An erasure can take the newest notices away, and so move the end back.
        let reached = notices.get(READ_BATCH - 1).map_or(end.max(after.unwrap_or(end)), |last| last.cursor);
        Ok(self.page(notices.iter(), reached, size))
    }
}

struct Batch {
    notices: Vec<v1::Notice>,
    cursor: FeedCursor,
}

impl Admission {
    pub async fn list_notices(
        &self,
        caller: &Caller,
        request: v1::ListNoticesRequest,
    ) -> Result<v1::ListNoticesResponse, v1::Error> {
        let size = NOTICES.request::<i64>(request.page_size, "")?.size;
        let (_, Batch { notices, cursor }, end) = self.first_batch(caller, request.query, size).await?;
        Ok(v1::ListNoticesResponse { notices, cursor: cursor.to_string(), has_more: cursor < end })
    }

    pub async fn follow_feed(
        &self,
        caller: &Caller,
        request: v1::FollowFeedRequest,
    ) -> Result<Following, v1::Error> {
        let counted = self.quotas.open_subscription(caller.account())?;
        let recent = self.feed.follow();
        let (filter, first, _) = self.first_batch(caller, request.query, READ_BATCH).await?;
        let heartbeat = self.config.admission.heartbeat_interval;
        let follower = Follower {
            store: self.store.clone(),
            shutdown: self.shutdown.child_token(),
            revoked: caller.revoked().boxed(),
            _counted: counted,
            cursor: first.cursor,
            checked_in: None,
            recent,
            filter,
            heartbeat,
        };
        let rest = futures::stream::try_unfold(follower, async |mut follower| {
            Ok(Some((follower.next().await?, follower)))
        });
        let batches = futures::stream::iter([Ok(first)]).chain(rest);
        let respond = move |Batch { notices, cursor }| v1::FollowFeedResponse {
            notices,
            cursor: cursor.to_string(),
            heartbeat_interval: heartbeat.try_into().ok(),
        };
        Ok(batches.map(move |batch| batch.map(respond)).boxed())
    }

    /// Also returns the feed's present end.
    async fn first_batch(
        &self,
        caller: &Caller,
        query: Option<v1::FeedQuery>,
        size: usize,
    ) -> Result<(Filter, Batch, FeedCursor), v1::Error> {
        let v1::FeedQuery { after_cursor, from_now, kinds, subject, labels } = query.unwrap_or_default();
        validate::optional_id("query.subject", subject.as_deref().unwrap_or_default())?;
        validate::text_map("query.labels", &labels)?;
        validate::at_most("query.kinds", kinds.len(), 64, "entries")?;
        let kinds =
            kinds.into_iter().map(|kind| validate::known("query.kinds", kind)).collect::<Result<_, _>>()?;
        let filter = Filter { tenant: caller.tenant.clone(), kinds, subject, labels: label_digests(&labels) };
        let foreign = || validate::invalid("query.after_cursor is not one that the feed gave out");
        let after = (!after_cursor.is_empty())
            .then(|| FeedCursor::parse(&after_cursor).ok_or_else(foreign))
            .transpose()?;
        let end = self.store.feed_end(FeedCursor::default()).await?;
        let batch = filter.read(&self.store, after.or(from_now.then_some(end)), end, size).await?;
        Ok((filter, batch, end))
    }
}

struct Follower {
    store: Store,
    recent: watch::Receiver<Recent>,
    filter: Filter,
    cursor: FeedCursor,
    /// The generation of `recent` in which the database last took the cursor.
    checked_in: Option<u64>,
    heartbeat: Duration,
    shutdown: CancellationToken,
    revoked: BoxFuture<'static, v1::Error>,
    _counted: Counted,
}

impl Follower {
    async fn next(&mut self) -> Result<Batch, v1::Error> {
        let silence_ends = Instant::now() + self.heartbeat;
        loop {
            let batch = self.read_on().await?;
            let has_moved = std::mem::replace(&mut self.cursor, batch.cursor) < batch.cursor;
            tokio::select! {
                biased;
                () = self.shutdown.cancelled() => return Err(shutting_down()),
                error = &mut self.revoked => return Err(error),
                () = async {}, if !batch.notices.is_empty() => return Ok(batch),
                () = tokio::time::sleep_until(silence_ends) => return Ok(batch),
                () = async {}, if has_moved => {}
                _ = self.recent.changed() => {}
            }
        }
    }

    async fn read_on(&mut self) -> Result<Batch, Error> {
        let end = {
            let recent = self.recent.borrow_and_update();
            let is_checked = self.checked_in.replace(recent.generation) == Some(recent.generation);
            if !recent.has_begun() {
                self.checked_in = None;
                return Ok(Batch { notices: Vec::new(), cursor: self.cursor });
            }
            if is_checked && let Some(notices) = recent.after(self.cursor, Instant::now()) {
                return Ok(self.filter.page(notices, recent.end.max(self.cursor), READ_BATCH));
            }
            recent.end
        };
        // A stream whose client stops reading is no longer polled, and would keep its connection.
        let (store, filter, after) = (self.store.clone(), self.filter.clone(), Some(self.cursor));
        let read = tokio::spawn(async move { filter.read(&store, after, end, READ_BATCH).await }).await;
        read.unwrap_or_else(|error| Err(Error::Unavailable(error.to_string())))
    }
}
