//! Builds the parts of a reply within their limits, and reports each addition as a fragment.

use std::mem;

use rewake_api::{
    limits::{ID_BYTES, REPLY_BYTES, REPLY_PARTS},
    v1::{self, DeltaKind, ModelRef, part::Kind},
};
use rewake_config::Api;
use serde::Serialize;

use crate::{
    Fragment,
    failure::Fault,
    provider_data,
    text::{self, Joiner},
};

pub(crate) type OnDelta<'a> = &'a mut (dyn FnMut(Fragment<'_>) + Send);

pub(crate) struct Assembly<'a> {
    model: &'a ModelRef,
    on_delta: OnDelta<'a>,
    drafts: Vec<Draft>,
    bytes: usize,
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
        Self { model, on_delta, drafts: Vec::new(), bytes: 0, usage: None, request_id: String::new() }
    }

    /// Starts a part and returns its index.
    pub fn open(&mut self, kind: DeltaKind, tool_name: &[u8], first: &[u8]) -> Result<usize, Fault> {
        let index = self.drafts.len();
        if index == REPLY_PARTS {
            return Err(Fault::too_large(REPLY_PARTS, "parts"));
        }
        let mut draft = Draft { kind, ..Draft::default() };
        let first = draft.joiner.push(first);
        self.drafts.push(draft);
        self.name(index, tool_name)?;
        self.emit(index, &first)?;
        Ok(index)
    }

    pub fn append(&mut self, index: usize, more: &[u8]) -> Result<(), Fault> {
        let more = self.drafts[index].joiner.push(more);
        if more.is_empty() { Ok(()) } else { self.emit(index, &more) }
    }

    /// Names a call that has no name yet. Every fragment repeats the name, so an absurd one is cut.
    pub fn name(&mut self, index: usize, tool_name: &[u8]) -> Result<(), Fault> {
        if tool_name.is_empty() || !self.drafts[index].tool_name.is_empty() {
            return Ok(());
        }
        let mut name = text::decode(tool_name);
        name.truncate(name.floor_char_boundary(ID_BYTES));
        self.count(name.len())?;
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

    /// Counts bytes against the reply's limit. A decoder calls this for whatever it keeps to itself.
    pub fn count(&mut self, bytes: usize) -> Result<(), Fault> {
        self.bytes += bytes;
        check_size(self.bytes)
    }

    /// A number that grows exactly when the reply does.
    pub fn progress(&self) -> usize {
        self.bytes + self.drafts.len()
    }

    pub fn text(&self, index: usize) -> &str {
        &self.drafts[index].text
    }

    pub fn tool_name(&self, index: usize) -> &str {
        &self.drafts[index].tool_name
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
        Ok(mem::take(&mut self.drafts).into_iter().map(Draft::into_part).collect())
    }

    fn emit(&mut self, index: usize, text: &str) -> Result<(), Fault> {
        self.count(text.len())?;
        let draft = &mut self.drafts[index];
        draft.text.push_str(text);
        (self.on_delta)(Fragment { index, kind: draft.kind, text, tool_name: &draft.tool_name });
        Ok(())
    }
}

fn check_size(bytes: usize) -> Result<(), Fault> {
    if bytes > REPLY_BYTES { Err(Fault::too_large(REPLY_BYTES, "bytes")) } else { Ok(()) }
}

impl Draft {
    fn bytes(&self) -> usize {
        self.text.len() + self.tool_name.len() + self.provider_data.len()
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
