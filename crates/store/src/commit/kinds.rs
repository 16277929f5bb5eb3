//! The kinds of row that go with a commit, each under the name of the SQL function that writes it.

use sqlx::{Postgres, QueryBuilder};

use super::types::*;

macro_rules! row_kinds {
    ($($function:ident: $row:ty,)*) => {
        #[derive(Default)]
        pub(crate) struct Changes {
            $(pub $function: Vec<$row>,)*
        }

        impl Changes {
            /// Adds to a SELECT list a call of each function, with the rows of the whole batch.
            pub fn push_calls(batch: &[&Self], query: &mut QueryBuilder<Postgres>) {
                $(
                    query.push(concat!(", ", stringify!($function), "(taken, "));
                    query.push_bind(unless_empty(batch.iter().flat_map(|changes| &changes.$function))).push(")");
                )*
            }
        }
    };
}

row_kinds! {
    change_claims: ClaimRow,
    end_claims: ClaimRow,
    put_wakes: WakeRow,
    weigh_wakes: WakeRow,
    end_wakes: WakeRow,
    add_inputs: InputRow,
    change_inputs: InputRow,
    add_messages: MessageRow,
    add_usage: UsageRow,
    put_requests: RequestRow,
    put_calls: CallRow,
    end_calls: CallRow,
    add_signals: SignalRow,
    add_attachments: AttachmentRow,
    change_recoveries: RecoveryRow,
    set_waits: WaitRow,
    set_stops: StopRow,
    note_activity: DescriptionRow,
    describe_sessions: DescriptionRow,
    rewind_messages: RewindRow,
    add_notices: NoticeRow,
}

/// NULL in place of no rows, which spares the database a statement.
pub fn unless_empty<R>(rows: impl Iterator<Item = R>) -> Option<Vec<R>> {
    Some(rows.collect::<Vec<_>>()).filter(|rows| !rows.is_empty())
}
