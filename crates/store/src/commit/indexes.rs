//! The rows that index a commit's events: its inputs, messages, requests and usage.

use prost::Message;
use rewake_api::v1::{Event, InputState, RequestState, UsagePurpose};
use rewake_config::Config;
use rewake_session::{BYTES_PER_TOKEN, InputChange, Meaning, RequestChange, State, UsageReport};
use serde_json::json;

use super::{kinds::Changes, types::*};
use crate::columns::{input_state_name, purpose_name, request_kind_name, request_state_name, role_name};

/// Collects the rows of one commit, event by event.
pub struct Indexer<'a> {
    pub commit: &'a CommitRow,
    pub before: &'a State,
    pub changes: &'a mut Changes,
    pub new_session: Option<SessionRow>,
    /// For models' prices.
    pub config: &'a Config,
    /// The size of the commit's events so far, which stands for the output that a provider did not count.
    pub event_bytes: usize,
}

impl Indexer<'_> {
    pub fn index(&mut self, event: &Event) {
        let Meaning {
            creates,
            updates,
            prompt,
            rewinds,
            message,
            inputs,
            request,
            usage,
            format: _,
            work: _,
            ends: _,
        } = Meaning::of(event);
        let seq = event.seq;
        self.event_bytes += event.encoded_len();
        if let Some(created) = creates {
            self.new_session = Some(SessionRow {
                subject: created.subject.clone(),
                labels: json!(created.labels).to_string(),
                context: json!(created.context).to_string(),
                caller_id: created.caller.as_ref().map(|caller| caller.session_id.clone()),
                title: created.title.clone(),
                agent: rewake_api::unpinned(&created.agent).0.into(),
                ..self.commit.into()
            });
        }
        if let Some(prompt) = prompt {
            self.prompted(prompt.title());
        }
        if let Some(updated) = updates {
            let (title, labels) = (updated.title.clone(), Some(json!(updated.labels).to_string()));
            self.changes.describe_sessions.push(DescriptionRow { title, labels, ..self.commit.into() });
        }
        if let Some(from) = rewinds {
            self.changes.rewind_messages.push(RewindRow { from_seq: from.0, seq, ..self.commit.into() });
        }
        if let Some((id, role)) = message {
            self.changes.add_messages.push(MessageRow {
                seq,
                id: id.into(),
                role: role_name(role),
                ..self.commit.into()
            });
        }
        if let Some(change) = inputs {
            self.inputs(seq, &change);
        }
        if let Some(change) = request {
            self.request(seq, change);
        }
        let usage = usage.and_then(|report| self.usage_row(seq, &report));
        self.changes.add_usage.extend(usage);
    }

    /// A session that this commit creates needs no second write.
    fn prompted(&mut self, title: String) {
        match &mut self.new_session {
            Some(session) if session.title.is_empty() => session.title = title,
            Some(_) => {}
            None => {
                self.changes.note_activity.push(DescriptionRow { title: Some(title), ..self.commit.into() })
            }
        }
    }

    /// One row for each input, however many events of the commit touch it.
    fn inputs(&mut self, seq: i64, change: &InputChange<'_>) {
        let subject = self.new_session.as_ref().map_or(&self.before.subject, |session| &session.subject);
        for id in change.ids {
            let (rows, admitted_seq) = match self.before.admitted_seq(id) {
                Some(admitted) => (&mut self.changes.change_inputs, admitted.0),
                None => (&mut self.changes.add_inputs, seq),
            };
            let row = match rows.iter().position(|row| row.id == *id) {
                Some(index) => &mut rows[index],
                None => rows.push_mut(InputRow {
                    id: id.clone(),
                    admitted_seq,
                    subject: subject.clone(),
                    ..self.commit.into()
                }),
            };
            row.state = input_state_name(change.state);
            if change.state == InputState::Promoted {
                row.promoted_seq = Some(seq);
            }
            if let Some(ended) = change.ending {
                row.error = ended.error.as_ref().map(Message::encode_to_vec);
                row.answer_id = Some(ended.message_id.clone()).filter(|id| !id.is_empty());
            }
        }
    }

    /// Of a request that exists, only the state and the digest are written.
    fn request(&mut self, seq: i64, change: RequestChange<'_>) {
        let root_id = self.root_id();
        let rows = &mut self.changes.put_requests;
        let row = match change {
            RequestChange::Opened(opened) => RequestRow {
                id: opened.request_id.clone(),
                seq,
                call_seq: opened.call_seq,
                kind: request_kind_name(opened.kind()),
                tool: opened.tool.clone(),
                state: request_state_name(RequestState::Open),
                root_id,
                ..self.commit.into()
            },
            RequestChange::Closed(closed) => {
                let opened = rows.extract_if(.., |row| row.id == closed.request_id).next();
                RequestRow {
                    id: closed.request_id.clone(),
                    state: request_state_name(closed.state()),
                    reply_digest: closed.reply_digest.clone(),
                    ..opened.unwrap_or_else(|| self.commit.into())
                }
            }
        };
        rows.push(row);
    }

    fn root_id(&self) -> Option<String> {
        self.before.caller.as_ref().map(|caller| caller.root_session_id.clone())
    }

    /// A model request starts in an earlier commit than the one that ends it, so `before` has it.
    fn usage_row(&self, seq: i64, report: &UsageReport<'_>) -> Option<UsageRow> {
        let (commit, before) = (self.commit, self.before);
        let (agent, model) = match report.purpose {
            UsagePurpose::Summary => before.context.compaction.as_ref().map(|it| (&it.agent, &it.model))?,
            UsagePurpose::Step | UsagePurpose::Unspecified => {
                before.step().map(|it| (&it.agent, &it.model))?
            }
        };
        // Some gateways report zeros where they have no count, and no request is empty.
        let has_input = report.tokens.input_tokens.is_some_and(|count| count > 0);
        let has_output = report.tokens.output_tokens.is_some_and(|count| count > 0 || has_input);
        let rewake_api::v1::Traffic { turned_away, tool_bytes, streamed_bytes } = report.traffic;
        let estimate = |is_counted: bool, tokens: i64| (!is_counted && !turned_away).then_some(tokens);
        let tokens = |bytes: usize| bytes.div_ceil(BYTES_PER_TOKEN) as i64;
        Some(UsageRow {
            root_id: self.root_id(),
            prices: self
                .config
                .model(model)
                .ok()
                .and_then(|it| it.price)
                .map(|price| price.decimals().into()),
            estimated_input: estimate(
                has_input,
                before.estimated_request_tokens() + tokens(tool_bytes as usize),
            ),
            // An interrupt records what had streamed as parts.
            estimated_output: estimate(has_output, tokens(self.event_bytes.max(streamed_bytes as usize))),
            seq,
            subject: before.subject.clone(),
            agent: rewake_api::unpinned(agent).0.into(),
            provider: model.provider.clone(),
            model: model.model.clone(),
            variant: model.variant.clone(),
            purpose: purpose_name(report.purpose),
            input_tokens: report.tokens.input_tokens,
            output_tokens: report.tokens.output_tokens,
            cache_read_tokens: report.tokens.cache_read_tokens,
            cache_write_tokens: report.tokens.cache_write_tokens,
            reasoning_tokens: report.tokens.reasoning_tokens,
            provider_request_id: report.provider_request_id.into(),
            trace_id: before.trace_parent.split('-').nth(1).unwrap_or_default().into(),
            ..commit.into()
        })
    }
}
