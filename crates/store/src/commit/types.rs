//! The row types that a commit is written with, field for field as the schema has them.

use sqlx::{
    Postgres,
    postgres::{PgHasArrayType, PgTypeInfo},
};

/// Each type begins with the commit and the session that it belongs to.
macro_rules! row_types {
    ($($name:ident = $sql_name:literal { $($field:ident: $type:ty),* $(,)? })*) => {$(
        #[derive(Default, sqlx::Encode)]
        pub(crate) struct $name {
            pub commit_id: i64,
            pub tenant: String,
            pub session_id: String,
            $(pub $field: $type),*
        }

        impl From<&CommitRow> for $name {
            fn from(commit: &CommitRow) -> Self {
                let (tenant, session_id) = (commit.tenant.clone(), commit.session_id.clone());
                Self { commit_id: commit.commit_id, tenant, session_id, ..Self::default() }
            }
        }

        impl sqlx::Type<Postgres> for $name {
            fn type_info() -> PgTypeInfo {
                PgTypeInfo::with_name($sql_name)
            }
        }

        impl PgHasArrayType for $name {
            fn array_type_info() -> PgTypeInfo {
                PgTypeInfo::array_of($sql_name)
            }
        }
    )*};
}

row_types! {
    CommitRow = "commit_row" {
        base_seq: i64, seq: i64, status: &'static str, state: Vec<u8>, events: Vec<u8>, held: Option<i64>,
        format: i32,
    }
    SessionRow = "session_row" { subject: String, labels: String, context: String, caller_id: Option<String>, title: String, agent: String }
    ClaimRow = "claim_row" {
        id: String, owner: Option<String>, phase: &'static str, message_id: Option<String>, last_seq: Option<i64>,
    }
    WakeRow = "wake_row" {
        kind: &'static str, due: Option<f64>, head_start: f64, format: i32, lane: &'static str, bytes: i64,
        suspicion: i64,
    }
    InputRow = "input_row" {
        id: String, admitted_seq: i64, promoted_seq: Option<i64>, state: &'static str, error: Option<Vec<u8>>,
        answer_id: Option<String>, subject: String,
    }
    MessageRow = "message_row" { seq: i64, id: String, role: &'static str }
    UsageRow = "usage_row" {
        seq: i64, subject: String, agent: String, provider: String, model: String, variant: String,
        purpose: &'static str, input_tokens: Option<i64>, output_tokens: Option<i64>,
        cache_read_tokens: Option<i64>, cache_write_tokens: Option<i64>, reasoning_tokens: Option<i64>,
        provider_request_id: String, trace_id: String, root_id: Option<String>, prices: Option<Vec<String>>,
        estimated_input: Option<i64>, estimated_output: Option<i64>,
    }
    RequestRow = "request_row" {
        id: String, seq: i64, call_seq: i64, kind: String, tool: String, state: String, reply_digest: Vec<u8>,
        root_id: Option<String>,
    }
    CallRow = "call_row" {
        request_id: String, pool: Option<String>, tool: String, claim_id: Option<String>, lease_seconds: Option<f64>,
        expires: Option<f64>,
    }
    SignalRow = "signal_row" {
        id: i64, kind: &'static str, target_id: String, caller_id: Option<String>, call_id: Option<String>,
    }
    DescriptionRow = "description_row" { title: Option<String>, labels: Option<String>, agent: Option<String> }
    RewindRow = "rewind_row" { from_seq: i64, seq: i64 }
    NoticeRow = "notice_row" { subject: String, kind: i32, labels: Vec<i64>, body: Vec<u8>, outcome: i32 }
    WaitRow = "wait_row" { waits_for: Option<&'static str>, since: Option<f64> }
    StopRow = "stop_row" { outcome: Option<&'static str>, reason: Option<i32> }
    AttachmentRow = "attachment_row" { id: String, seq: i64, data: Vec<u8> }
    RecoveryRow = "recovery_row" {
        earlier: Option<&'static str>, execution_id: Option<String>, input_id: Option<String>,
        message_id: Option<String>, seq: i64,
    }
}
