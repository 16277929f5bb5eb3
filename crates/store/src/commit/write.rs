//! Binds a batch of commits, column by column, to the statement in `write.sql`.

use std::time::Duration;

use sqlx::PgConnection;

use super::{Rows, batch::Fate};
use crate::{Fence, Result};

/// The rows of one table, each with the position of its commit in the batch.
struct Numbered<'a, R>(Vec<(i64, &'a R)>);

impl<'a, R> Numbered<'a, R> {
    fn of<I: IntoIterator<Item = &'a R>>(batch: &[&'a Rows], rows: impl Fn(&'a Rows) -> I) -> Self {
        let numbered =
            batch.iter().zip(1..).flat_map(|(commit, n)| rows(commit).into_iter().map(move |row| (n, row)));
        Self(numbered.collect())
    }

    fn numbers(&self) -> Vec<i64> {
        self.0.iter().map(|(n, _)| *n).collect()
    }

    fn column<T>(&self, value: impl Fn(&'a R) -> T) -> Vec<T> {
        self.0.iter().map(|(_, row)| value(row)).collect()
    }
}

/// Returns the fate of each commit, in order.
pub(super) async fn write(db: &mut PgConnection, batch: &[&Rows], lease: Duration) -> Result<Vec<Fate>> {
    let commits = Numbered::of(batch, |commit| [commit]);
    let inputs = Numbered::of(batch, |commit| &commit.inputs);
    let messages = Numbered::of(batch, |commit| &commit.messages);
    let records = Numbered::of(batch, |commit| &commit.new_record);
    let attachments = Numbered::of(batch, |commit| &commit.attachments);
    let usage = Numbered::of(batch, |commit| &commit.usage);
    let requests = Numbered::of(batch, |commit| &commit.requests);
    let statement = sqlx::query_file!(
        "src/commit/write.sql",
        lease.as_secs_f64(),
        commits.column(|commit| commit.key.tenant.as_str()) as _,
        commits.column(|commit| commit.key.id.as_str()) as _,
        commits.column(|commit| commit.base.0) as _,
        commits.column(|commit| commit.seq.0) as _,
        commits.column(|commit| commit.status) as _,
        commits.column(|commit| commit.state.as_slice()) as _,
        commits.column(|commit| commit.commit_id) as _,
        commits.column(|commit| commit.events.as_slice()) as _,
        commits.column(|commit| commit.held.map(|fence| fence.0)) as _,
        commits.column(|commit| commit.claim.action) as _,
        commits.column(|commit| commit.claim.execution.as_deref()) as _,
        commits.column(|commit| commit.claim.owner.as_deref()) as _,
        commits.column(|commit| commit.claim.phase) as _,
        commits.column(|commit| commit.claim.message.as_deref()) as _,
        commits.column(|commit| commit.wake) as _,
        commits.column(|commit| commit.records) as _,
        inputs.numbers() as _,
        inputs.column(|input| input.is_new) as _,
        inputs.column(|input| input.id.as_str()) as _,
        inputs.column(|input| input.admitted.0) as _,
        inputs.column(|input| input.promoted.map(|seq| seq.0)) as _,
        inputs.column(|input| input.state) as _,
        inputs.column(|input| input.error.as_deref()) as _,
        inputs.column(|input| input.answer.as_deref()) as _,
        messages.numbers() as _,
        messages.column(|message| message.seq.0) as _,
        messages.column(|message| message.id.as_str()) as _,
        messages.column(|message| message.role) as _,
        records.numbers() as _,
        records.column(|record| record.execution.as_str()) as _,
        records.column(|record| record.input.as_str()) as _,
        records.column(|record| record.message.as_ref().map(|id| id.as_str())) as _,
        attachments.numbers() as _,
        attachments.column(|attachment| attachment.id.as_str()) as _,
        attachments.column(|attachment| &attachment.data[..]) as _,
        usage.numbers() as _,
        usage.column(|used| used.seq.0) as _,
        usage.column(|used| used.agent.as_str()) as _,
        usage.column(|used| used.model.provider.as_str()) as _,
        usage.column(|used| used.model.model.as_str()) as _,
        usage.column(|used| used.model.variant.as_str()) as _,
        usage.column(|used| used.summary) as _,
        usage.column(|used| used.tokens.input_tokens) as _,
        usage.column(|used| used.tokens.output_tokens) as _,
        usage.column(|used| used.tokens.cache_read_tokens) as _,
        usage.column(|used| used.tokens.cache_write_tokens) as _,
        usage.column(|used| used.tokens.reasoning_tokens) as _,
        usage.column(|used| used.request_id.as_str()) as _,
        usage.column(|used| used.trace_id.as_str()) as _,
        commits.column(|commit| commit.due) as _,
        requests.numbers() as _,
        requests.column(|request| request.id.as_str()) as _,
        requests.column(|request| request.seq) as _,
        requests.column(|request| request.call_seq) as _,
        requests.column(|request| request.kind.as_str()) as _,
        requests.column(|request| request.tool.as_str()) as _,
        requests.column(|request| request.state.as_str()) as _,
        requests.column(|request| request.reply_digest.as_slice()) as _,
    );
    let mut fates = vec![Fate::NotWritten; batch.len()];
    for accepted in statement.fetch_all(db).await? {
        fates[accepted.n as usize - 1] = Fate::Written((accepted.fence > 0).then_some(Fence(accepted.fence)));
    }
    Ok(fates)
}
