//! Builds the parts of a completion within their limits, and reports each addition as a fragment.

use std::mem;

use rewake_api::{
    limits::{COMPLETION_BYTES, COMPLETION_PARTS, ID_BYTES},
    v1::{self, DeltaKind, ModelRef, part::Kind},
};
use rewake_config::Api;
use serde::Serialize;
use serde_json::value::RawValue;

use crate::{
    arguments::are_alike,
    completion::Fragment,
    failure::Fault,
    provider_data,
    text::{self, Joiner},
    usage::{self, Tally},
};

/// How often a stream may begin its message again.
const RESTARTS: usize = 3;

pub(crate) type OnDelta<'a> = &'a mut (dyn FnMut(Fragment<'_>) + Send);

pub(crate) struct Assembly<'a> {
    model: &'a ModelRef,
    on_delta: OnDelta<'a>,
    drafts: Vec<Draft>,
    bytes: usize,
    /// The parts that were reported before the stream began its message again.
    shown: Vec<Draft>,
    restarts: usize,
    progress: usize,
    reported: Tally,
    measured: Tally,
    pub usage: Option<v1::Usage>,
    request_id: String,
}

#[derive(Default)]
struct Draft {
    kind: DeltaKind,
    text: String,
    joiner: Joiner,
    tool_name: String,
    provider_data: Vec<u8>,
}

impl<'a> Assembly<'a> {
    pub fn new(model: &'a ModelRef, on_delta: OnDelta<'a>) -> Self {
        Self {
            model,
            on_delta,
            drafts: Vec::new(),
            bytes: 0,
            shown: Vec::new(),
            restarts: 0,
            progress: 0,
            reported: Tally::default(),
            measured: Tally::default(),
            usage: None,
            request_id: String::new(),
        }
    }

    /// Starts a part and returns its index.
    pub fn open(&mut self, kind: DeltaKind, tool_name: &[u8], first: &[u8]) -> Result<usize, Fault> {
        let index = self.drafts.len();
        if index == COMPLETION_PARTS {
            return Err(Fault::too_large(COMPLETION_PARTS, "parts"));
        }
        let mut draft = Draft { kind, ..Draft::default() };
        let first = draft.joiner.push(first);
        self.drafts.push(draft);
        self.progress += 1;
        self.name(index, tool_name)?;
        self.emit(index, &first)?;
        Ok(index)
    }

    pub fn append(&mut self, index: usize, more: &[u8]) -> Result<(), Fault> {
        let more = self.drafts[index].joiner.push(more);
        if more.is_empty() { Ok(()) } else { self.emit(index, &more) }
    }

    /// Names a call. Every fragment repeats the name, so an absurd one is cut.
    pub fn name(&mut self, index: usize, tool_name: &[u8]) -> Result<(), Fault> {
        let mut name = text::decode(tool_name);
        name.truncate(name.floor_char_boundary(ID_BYTES));
        self.count(name.len().saturating_sub(self.drafts[index].tool_name.len()))?;
        self.drafts[index].tool_name = name;
        Ok(())
    }

    /// Appends to a part that opens with its first text.
    pub fn write(&mut self, part: &mut Option<usize>, kind: DeltaKind, text: &[u8]) -> Result<(), Fault> {
        match *part {
            _ if text.is_empty() => {}
            Some(part) => self.append(part, text)?,
            None => *part = Some(self.open(kind, b"", text)?),
        }
        Ok(())
    }

    /// Takes the provider's last word on a part's text. Fragments cannot be taken back, so only an addition
    /// is reported.
    pub fn settle(&mut self, index: usize, whole: &[u8]) -> Result<(), Fault> {
        let whole = text::decode(whole);
        let draft = &mut self.drafts[index];
        draft.joiner.finish();
        if let Some(rest) = whole.strip_prefix(&draft.text) {
            return self.append(index, rest.as_bytes());
        }
        let growth = whole.len().saturating_sub(draft.text.len());
        draft.text = whole;
        self.count(growth)
    }

    /// Sets what the provider wants back with a part, and returns its size.
    pub fn attach(&mut self, index: usize, format: Api, data: &impl Serialize) -> Result<usize, Fault> {
        self.drafts[index].provider_data = provider_data::encode(self.model, format, data)
            .map_err(|error| Fault::broken(format!("the reply's signatures cannot be stored: {error}")))?;
        Ok(self.drafts[index].provider_data.len())
    }

    /// Counts bytes against the completion's limit. A decoder calls this for whatever it keeps to itself.
    pub fn count(&mut self, bytes: usize) -> Result<(), Fault> {
        self.bytes += bytes;
        self.progress += bytes;
        check_size(self.bytes)
    }

    /// Takes back what was counted for bytes that a decoder no longer keeps.
    pub fn release(&mut self, bytes: usize) {
        self.bytes = self.bytes.saturating_sub(bytes);
    }

    /// Starts afresh, for a stream that begins its message again. Nothing more is reported until the end,
    /// when the new message must turn out to hold all of the old one.
    pub fn restart(&mut self) -> Result<(), Fault> {
        self.restarts += 1;
        if self.restarts > RESTARTS {
            return Err(Fault::broken("the stream keeps beginning again"));
        }
        let drafts = mem::take(&mut self.drafts);
        if self.restarts == 1 {
            self.shown = drafts;
        }
        self.bytes = 0;
        Ok(())
    }

    /// Takes in the provider's counts of tokens.
    pub fn report_usage<'r>(&mut self, reports: impl IntoIterator<Item = Option<&'r RawValue>>) {
        for report in reports.into_iter().flatten() {
            self.reported.add(report);
            self.usage = usage::combine(&self.reported, &self.measured);
        }
    }

    /// Takes in a server's own measurements, which stand in for counts that it does not report.
    pub fn report_measures<'r>(&mut self, reports: impl IntoIterator<Item = Option<&'r RawValue>>) {
        for report in reports.into_iter().flatten() {
            self.measured.add(report);
            self.usage = usage::combine(&self.reported, &self.measured);
        }
    }

    /// A number that grows exactly when the completion does.
    pub fn progress(&self) -> usize {
        self.progress
    }

    pub fn has_text(&self) -> bool {
        self.drafts.iter().any(|draft| draft.kind == DeltaKind::Text && !draft.text.trim().is_empty())
    }

    pub fn has_reasoning(&self) -> bool {
        self.drafts.iter().any(|draft| draft.kind == DeltaKind::Reasoning)
    }

    /// Keeps the first id that the provider gives, in a form that is safe to log.
    pub fn identify(&mut self, request_id: &[u8]) {
        if self.request_id.is_empty() {
            let printable = request_id.iter().copied().filter(u8::is_ascii_graphic);
            self.request_id = printable.take(ID_BYTES).map(char::from).collect();
        }
    }

    pub fn request_id(&self) -> &str {
        &self.request_id
    }

    pub fn take_parts(&mut self) -> Result<Vec<v1::Part>, Fault> {
        for index in 0..self.drafts.len() {
            let rest = self.drafts[index].joiner.finish();
            self.append(index, rest.as_bytes())?;
        }
        check_size(self.drafts.iter().map(Draft::bytes).sum())?;
        if self.restarts > 0 {
            self.catch_up()?;
        }
        Ok(mem::take(&mut self.drafts).into_iter().map(Draft::into_part).collect())
    }

    /// Reports what the last message adds to the one that was shown.
    fn catch_up(&mut self) -> Result<(), Fault> {
        let goes_on = |(shown, draft): (&Draft, &Draft)| draft.goes_on_from(shown);
        if self.drafts.len() < self.shown.len() || !self.shown.iter().zip(&self.drafts).all(goes_on) {
            return Err(Fault::broken("the stream holds two messages that differ"));
        }
        for (index, draft) in self.drafts.iter().enumerate() {
            let text = self
                .shown
                .get(index)
                .map_or(Some(&*draft.text), |shown| draft.text.strip_prefix(&shown.text));
            if let Some(text) = text {
                (self.on_delta)(Fragment { index, kind: draft.kind, text, tool_name: &draft.tool_name });
            }
        }
        Ok(())
    }

    fn emit(&mut self, index: usize, text: &str) -> Result<(), Fault> {
        self.count(text.len())?;
        let draft = &mut self.drafts[index];
        draft.text.push_str(text);
        if self.restarts == 0 {
            (self.on_delta)(Fragment { index, kind: draft.kind, text, tool_name: &draft.tool_name });
        }
        Ok(())
    }
}

fn check_size(bytes: usize) -> Result<(), Fault> {
    if bytes > COMPLETION_BYTES { Err(Fault::too_large(COMPLETION_BYTES, "bytes")) } else { Ok(()) }
}

impl Draft {
    fn bytes(&self) -> usize {
        self.text.len() + self.tool_name.len() + self.provider_data.len()
    }

    fn goes_on_from(&self, shown: &Self) -> bool {
        let starts_alike = self.text.starts_with(&shown.text)
            || (self.kind == DeltaKind::ToolInput && are_alike(self.text.as_bytes(), shown.text.as_bytes()));
        self.kind == shown.kind && self.tool_name == shown.tool_name && starts_alike
    }

    fn into_part(self) -> v1::Part {
        let kind = match self.kind {
            DeltaKind::Text | DeltaKind::Unspecified => Kind::Text(self.text),
            DeltaKind::Reasoning => Kind::Reasoning(self.text),
            DeltaKind::ToolInput => Kind::ToolCall(v1::ToolCall {
                name: self.tool_name,
                arguments: self.text,
                ..Default::default()
            }),
        };
        v1::Part { kind: Some(kind), provider_data: self.provider_data }
    }
}
