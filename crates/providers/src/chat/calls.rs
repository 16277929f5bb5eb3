//! Decides which tool call each streamed piece belongs to.

use rewake_api::v1::DeltaKind;
use rewake_config::Api;
use serde::de::IgnoredAny;
use serde_json::value::RawValue;

use super::{
    chunk::CallDelta,
    replay::{CallData, Details},
};
use crate::{
    assembly::Assembly,
    failure::Fault,
    text::{self, Text, bytes_of},
};

#[derive(Default)]
pub(super) struct Calls(Vec<OpenCall>);

struct OpenCall {
    part: usize,
    id: Vec<u8>,
    /// A label, not a position: gateways start at 1, or always say 0.
    index: Option<i64>,
    extra_content: Option<Box<RawValue>>,
}

struct Piece<'a> {
    id: &'a [u8],
    index: Option<i64>,
    name: &'a [u8],
    arguments: &'a [u8],
}

impl Calls {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn add(&mut self, delta: CallDelta<'_>, reply: &mut Assembly<'_>) -> Result<(), Fault> {
        let function = delta.function.unwrap_or_default();
        let id = delta.id.map(Text::of).unwrap_or_default();
        let arguments = function.arguments.map(Text::of).unwrap_or_default();
        let piece =
            Piece { id: &id, index: delta.index, name: bytes_of(&function.name), arguments: &arguments };

        let call = match self.continued_by(&piece, reply) {
            Some(position) => {
                let call = &mut self.0[position];
                reply.name(call.part, piece.name)?;
                reply.append(call.part, piece.arguments)?;
                call
            }
            None if id.is_empty() && piece.name.is_empty() && arguments.is_empty() => return Ok(()),
            None => {
                reply.count(id.len())?;
                let part = reply.open(DeltaKind::ToolInput, piece.name, piece.arguments)?;
                self.0.push_mut(OpenCall { part, id: id.to_vec(), index: piece.index, extra_content: None })
            }
        };
        if let Some(extra_content) = delta.extra_content.filter(|_| call.extra_content.is_none()) {
            reply.count(extra_content.get().len())?;
            call.extra_content = Some(extra_content.to_owned());
        }
        Ok(())
    }

    /// Keeps with each call what the provider wants back.
    pub fn attach(&self, details: &Details, reply: &mut Assembly<'_>) -> Result<(), Fault> {
        for call in &self.0 {
            let id = details.names(&call.id).then(|| text::decode(&call.id));
            if id.is_some() || call.extra_content.is_some() {
                let data = CallData { id, extra_content: call.extra_content.as_deref() };
                reply.attach(call.part, Api::OpenAiChat, &data)?;
            }
        }
        Ok(())
    }

    /// Gives `{}` to calls that came with no arguments.
    pub fn fill_empty_arguments(&self, cut_short: bool, reply: &mut Assembly<'_>) -> Result<(), Fault> {
        // The last call of a reply that was cut short may have lost its arguments, and must not run without.
        let whole = self.0.len().saturating_sub(cut_short.into());
        for call in &self.0[..whole] {
            if reply.text(call.part).trim().is_empty() {
                reply.append(call.part, b"{}")?;
            }
        }
        Ok(())
    }

    /// The call that the piece continues, or `None` if it starts one.
    fn continued_by(&self, piece: &Piece<'_>, reply: &Assembly<'_>) -> Option<usize> {
        let named = !piece.name.is_empty();
        let latest = |matches: &dyn Fn(&OpenCall) -> bool| self.0.iter().rposition(matches);
        if !piece.id.is_empty() {
            // Some servers give all calls one id, so a name under a new index is a new call.
            let exact = latest(&|call| call.id == piece.id && call.index == piece.index);
            let new_index = |call: &OpenCall| named && piece.index.is_some() && call.index.is_some();
            return exact.or_else(|| latest(&|call| call.id == piece.id && !new_index(call)));
        }
        let by_index = piece.index.and_then(|index| latest(&|call| call.index == Some(index)));
        if named {
            by_index.filter(|&position| !piece.supersedes(self.0[position].part, reply))
        } else {
            by_index.or(self.0.len().checked_sub(1))
        }
    }
}

impl Piece<'_> {
    /// Whether this named piece is another call than the one in `part`, though they share an index.
    fn supersedes(&self, part: usize, reply: &Assembly<'_>) -> bool {
        let (name, arguments) = (reply.tool_name(part), reply.text(part).trim_end());
        let other_tool = !name.is_empty() && name.as_bytes() != self.name;
        other_tool
            || (self.arguments.starts_with(b"{")
                && arguments.ends_with('}')
                && serde_json::from_str::<IgnoredAny>(arguments).is_ok())
    }
}
