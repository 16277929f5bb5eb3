//! Refusals, locks that force a race, and clusters in which nothing runs.

use rewake_api::v1::PromptRequest;
use sqlx::{AssertSqlSafe, PgTransaction};
use tonic::{Code, Response, Status};

use crate::harness::*;

pub const MIB: usize = 1024 * 1024;

/// Admission alone, so that whatever it records stays as it is.
///
/// The lease is long because it also bounds how long a write waits for a lock.
pub fn admission_only() -> Builder {
    Cluster::builder().runners(0).recoveries(0).config("recovery.lease = '10m'")
}

pub fn named(session: &Session, input_id: &str, text: &str) -> PromptRequest {
    PromptRequest { input_id: input_id.into(), ..session.request(text) }
}

pub fn held(request: &PromptRequest) -> PromptRequest {
    PromptRequest { resume: Some(false), ..request.clone() }
}

pub async fn cancel(session: &Session, input_id: &str) -> Result<Response<v1::Input>, Status> {
    let request = v1::CancelInputRequest { session_id: session.id.clone(), input_id: input_id.into() };
    session.client().cancel_input(request).soon().await
}

/// A subscription may be refused by the call or by its first read.
pub async fn first_item(session: &Session, after_seq: i64) -> Result<Option<v1::SubscribeResponse>, Status> {
    let request = v1::SubscribeRequest {
        session_id: session.id.clone(),
        after_seq,
        deltas: false,
        ..Default::default()
    };
    session.client().subscribe(request).soon().await?.into_inner().message().soon().await
}

/// Fails the test unless the call was refused in this way. Returns the message.
#[track_caller]
pub fn refused<T>(result: Result<T, Status>, code: Code, reason: ErrorReason) -> String {
    let Err(status) = result else { panic!("the call succeeded, and {reason:?} was expected") };
    assert_eq!((status.code(), reason_of(&status)), (code, Some(reason)), "{}", status.message());
    status.message().to_owned()
}

/// A lock that the test holds, to stop writers in mid-call.
pub struct Lock<'a> {
    db: &'a Database,
    transaction: PgTransaction<'static>,
}

impl<'a> Lock<'a> {
    /// Lets readers pass, so a call gets as far as its write.
    pub async fn table(db: &'a Database, table: &str) -> Self {
        Self::take(db, format!("LOCK TABLE {table} IN SHARE MODE")).await
    }

    pub async fn session_rows(db: &'a Database) -> Self {
        Self::take(db, "SELECT FROM sessions FOR UPDATE".into()).await
    }

    async fn take(db: &'a Database, sql: String) -> Self {
        let mut transaction = db.pool.begin().await.unwrap();
        sqlx::raw_sql(AssertSqlSafe(sql)).execute(&mut *transaction).await.unwrap();
        Self { db, transaction }
    }

    pub async fn until_it_stops(&self, writers: i64) {
        let waiting = "pg_stat_activity WHERE datname = current_database() AND wait_event_type = 'Lock'";
        eventually("writers to wait for the lock", async || self.db.count(waiting).await >= writers).await;
    }

    pub async fn release(self) {
        self.transaction.commit().await.unwrap();
    }

    /// Sends each prompt through its own Admission, and lets go once all have decided to write.
    pub async fn race<const N: usize>(
        self,
        cluster: &Cluster,
        requests: [PromptRequest; N],
    ) -> Vec<Result<v1::PromptResponse, Status>> {
        let calls = requests.into_iter().enumerate().map(async |(index, request)| {
            cluster.admission(index).admission_client().prompt(request).await.map(Response::into_inner)
        });
        let release = async {
            self.until_it_stops(N as i64).await;
            self.release().await;
        };
        futures::future::join(futures::future::join_all(calls), release).soon().await.0
    }
}
