//! Follows the output items of one response.

use rewake_api::{
    limits::{COMPLETION_PARTS, ID_BYTES},
    v1::DeltaKind,
};
use rewake_config::Api;

use super::{
    event::{Event, Item},
    ids::Ids,
    replay::ItemData,
};
use crate::{
    arguments::{ambiguous, are_alike, is_json, is_placeholder, is_start_of},
    assembly::Assembly,
    calls::{Calls, Link, unfinished},
    ending::Ending,
    failure::Fault,
    prose::{Prose, ends_in_echo},
    text::{Text, bytes_of},
};

#[derive(Default)]
pub(super) struct Outputs {
    outputs: Vec<Output>,
    calls: Calls,
}

struct Output {
    kind: DeltaKind,
    index: Option<i64>,
    /// The item's id and a call's, for llama.cpp, which sends no index. Copilot changes ids between events.
    ids: Ids,
    content: Content,
    summary_index: Option<i64>,
    status: Vec<u8>,
    done: bool,
}

enum Content {
    Prose(Prose),
    /// It has the id or the index of this earlier output, so it waits until its whole text is known.
    Repeat(usize),
    Call {
        number: usize,
        data: Option<ItemData>,
    },
}

impl Outputs {
    pub fn is_empty(&self) -> bool {
        self.outputs.is_empty()
    }

    pub fn has_calls(&self) -> bool {
        !self.calls.is_empty()
    }

    /// See [`Calls::renew`].
    pub fn renew(&mut self) {
        self.calls.renew();
    }

    /// Whether the item at this index has already begun, or ended if `done`.
    pub fn has_passed(&self, index: Option<i64>, done: bool) -> bool {
        self.outputs.iter().any(|output| output.index == index && (output.done || !done))
    }

    /// Some servers say only of the last item that it was cut.
    pub fn last_status(&self) -> &[u8] {
        self.outputs.last().map_or(b"", |output| &output.status)
    }

    pub fn added(
        &mut self,
        index: Option<i64>,
        item: &Item<'_>,
        completion: &mut Assembly<'_>,
    ) -> Result<(), Fault> {
        let Some(kind) = item.kind() else { return Ok(()) };
        let ids = Ids::of(item);
        let known = index.and_then(|_| self.find(kind, index, &ids)).map(|position| &self.outputs[position]);
        if known.is_none_or(|output| output.done || output.ids.name_other_calls(&ids)) {
            let position = self.open(kind, index, ids, bytes_of(&item.name), completion)?;
            if let Content::Call { number, .. } = self.outputs[position].content {
                self.calls.offer(number, &item.text(), completion)?;
            }
        }
        Ok(())
    }

    pub fn delta(
        &mut self,
        kind: DeltaKind,
        event: &Event<'_>,
        completion: &mut Assembly<'_>,
    ) -> Result<(), Fault> {
        let (index, ids, text) = (event.output_index, Ids::named_by(event), bytes_of(&event.delta));
        if text.is_empty() {
            return Ok(());
        }
        let position =
            self.find(kind, index, &ids).map_or_else(|| self.open(kind, index, ids, b"", completion), Ok)?;
        let output = &mut self.outputs[position];
        match &mut output.content {
            _ if output.done => Ok(()),
            Content::Prose(prose) => {
                if output.summary_index.is_some() && output.summary_index != event.summary_index {
                    prose.write(b"\n\n", completion)?;
                }
                output.summary_index = event.summary_index;
                prose.write(text, completion)
            }
            Content::Repeat(_) => completion.count(text.len()),
            Content::Call { number, .. } => self.calls.append(*number, text, completion),
        }
    }

    pub fn arguments_done(&mut self, event: &Event<'_>, completion: &mut Assembly<'_>) -> Result<(), Fault> {
        let found = self.find(DeltaKind::ToolInput, event.output_index, &Ids::named_by(event));
        match found.map(|position| &self.outputs[position]) {
            Some(Output { content: Content::Call { number, .. }, done: false, .. }) => {
                self.calls.settle(*number, &event.arguments.map(Text::of).unwrap_or_default(), completion)
            }
            _ => Ok(()),
        }
    }

    pub fn done(
        &mut self,
        index: Option<i64>,
        item: &Item<'_>,
        completion: &mut Assembly<'_>,
    ) -> Result<(), Fault> {
        let Some(kind) = item.kind() else { return Ok(()) };
        let ids = Ids::of(item);
        // A second call may end under the index of the first. If it is the first again, `Calls` finds that.
        let is_open = |position: &usize| !self.outputs[*position].done || kind != DeltaKind::ToolInput;
        let found = self.find(kind, index, &ids).filter(is_open);
        let position =
            found.map_or_else(|| self.open(kind, index, ids, bytes_of(&item.name), completion), Ok)?;
        self.close(position, item, completion)
    }

    /// Takes the whole output, which the last event repeats. It makes up for what the stream left out. Its
    /// positions need not be the stream's indexes, and its ids may be new.
    pub fn restate(&mut self, items: &[Item<'_>], completion: &mut Assembly<'_>) -> Result<(), Fault> {
        let nothing_streamed = self.outputs.is_empty();
        let items = items.iter().filter_map(|item| Some((item, item.kind()?, Ids::of(item))));
        let items: Vec<_> = items.take(COMPLETION_PARTS + 1).collect();
        let mut unclaimed: Vec<_> = (0..self.outputs.len()).collect();
        let mut claim = |matches: &dyn Fn(&Output) -> bool| {
            let place = unclaimed.iter().position(|&position| matches(&self.outputs[position]))?;
            Some(unclaimed.remove(place))
        };
        let mut places: Vec<_> =
            items.iter().map(|(_, kind, ids)| claim(&|it| it.kind == *kind && it.ids.meet(ids))).collect();
        for (place, (_, kind, _)) in places.iter_mut().zip(&items) {
            *place = place.or_else(|| claim(&|output| output.kind == *kind));
        }
        for (place, (item, kind, ids)) in places.into_iter().zip(items) {
            let is_known = |output: &Output| matches!(&output.content, Content::Prose(prose) if prose.said() == item.text());
            let position = match (place, kind) {
                (Some(position), _) => {
                    self.compare(position, item, completion)?;
                    position
                }
                // Reasoning must come before what it led to.
                (None, DeltaKind::Reasoning) if !nothing_streamed => continue,
                (None, DeltaKind::Text) if self.outputs.iter().any(is_known) => continue,
                (None, _) => self.open(kind, None, ids, bytes_of(&item.name), completion)?,
            };
            self.close(position, item, completion)?;
        }
        Ok(())
    }

    pub fn finish(&mut self, cut_short: bool, completion: &mut Assembly<'_>) -> Result<(), Fault> {
        self.check_statuses(cut_short)?;
        for output in &mut self.outputs {
            if let Content::Prose(prose) = &mut output.content {
                prose.finish(completion)?;
            }
        }
        let ends_in_call = self.outputs.last().is_some_and(|output| output.kind == DeltaKind::ToolInput);
        self.calls.finish(cut_short && ends_in_call, completion)?;
        for output in &self.outputs {
            if let Content::Call { number, data: Some(data) } = &output.content
                && let Some(part) = self.calls.get(*number).part
            {
                completion.attach(part, Api::OpenAiResponses, data)?;
            }
        }
        Ok(())
    }

    /// The cap cuts only the last item, though some servers then mark them all.
    fn check_statuses(&self, cut_short: bool) -> Result<(), Fault> {
        for output in self.outputs.iter().rev().skip(1).filter(|output| Ending::is_bad(&output.status)) {
            let is_whole = match output.content {
                Content::Call { number, .. } => cut_short && is_json(&self.calls.get(number).read()?),
                _ => cut_short || output.kind == DeltaKind::Reasoning,
            };
            if !is_whole {
                return Err(unfinished());
            }
        }
        Ok(())
    }

    /// Checks a call that is done against what the last event says of it.
    fn compare(
        &mut self,
        position: usize,
        item: &Item<'_>,
        completion: &mut Assembly<'_>,
    ) -> Result<(), Fault> {
        let output = &mut self.outputs[position];
        let Output { content: Content::Call { number, .. }, done: true, .. } = *output else { return Ok(()) };
        if Ending::is_bad(bytes_of(&item.status)) {
            output.status = status_of(item);
        }
        let (call, last) = (self.calls.get(number), item.text());
        let known = call.read()?;
        if !call.may_be_named(bytes_of(&item.name)) {
            Err(ambiguous())
        } else if is_placeholder(&last) || are_alike(&known, &last) {
            Ok(())
        } else if is_placeholder(&known) || is_start_of(&known, &last) {
            self.calls.settle(number, &last, completion)
        } else {
            Err(ambiguous())
        }
    }

    fn close(
        &mut self,
        position: usize,
        item: &Item<'_>,
        completion: &mut Assembly<'_>,
    ) -> Result<(), Fault> {
        if self.outputs[position].done {
            return Ok(());
        }
        let (kind, text) = (self.outputs[position].kind, item.text());
        if let Content::Repeat(earlier) = self.outputs[position].content
            && !matches!(&self.outputs[earlier].content, Content::Prose(prose) if prose.said() == text)
        {
            self.outputs[position].content = prose(kind, completion)?;
        }
        let output = &mut self.outputs[position];
        output.done = true;
        output.status = status_of(item);
        match &mut output.content {
            Content::Prose(prose) => {
                prose.settle(&text, completion)?;
                let Some(part) = prose.part else { return Ok(()) };
                let attached = completion.attach(part, Api::OpenAiResponses, &item.data())?;
                completion.count(attached)
            }
            Content::Repeat(_) => Ok(()),
            Content::Call { number, data } => {
                completion.count(bytes_of(&item.id).len())?;
                *data = Some(ItemData { id: item.data().id, ..ItemData::default() });
                self.calls.name(*number, bytes_of(&item.name), completion)?;
                self.calls.settle(*number, &text, completion)
            }
        }
    }

    fn find(&self, kind: DeltaKind, index: Option<i64>, ids: &Ids) -> Option<usize> {
        let latest = |matches: &dyn Fn(&Output) -> bool| {
            self.outputs.iter().rposition(|output| output.kind == kind && matches(output))
        };
        if index.is_none() {
            return latest(&|output| output.ids.meet(ids)).or_else(|| latest(&|output| !output.done));
        }
        latest(&|output| output.index == index && output.ids.meet(ids))
            .or_else(|| latest(&|output| output.index == index))
    }

    fn open(
        &mut self,
        kind: DeltaKind,
        index: Option<i64>,
        ids: Ids,
        name: &[u8],
        completion: &mut Assembly<'_>,
    ) -> Result<usize, Fault> {
        if self.outputs.len() == COMPLETION_PARTS {
            return Err(Fault::too_large(COMPLETION_PARTS, "parts"));
        }
        let texts = self.outputs.iter().map(|output| match &output.content {
            Content::Prose(prose) if output.kind == DeltaKind::Text => prose.said(),
            _ => b"",
        });
        let is_taken = |output: &Output| {
            (index.is_some() && output.index == index)
                || (!ids.item.is_empty() && output.ids.item == ids.item)
        };
        if ends_in_echo(texts) || self.outputs.iter().any(is_taken) {
            self.calls.renew();
        }
        let twin = self.outputs.iter().rposition(|output| {
            let same_place = index.is_some() && output.index == index;
            let is_first = !matches!(output.content, Content::Repeat(_));
            let alike = (same_place || output.ids.meet(&ids)) && !output.ids.name_other_calls(&ids);
            output.kind == kind && is_first && alike
        });
        let content = match twin.map(|position| (position, &self.outputs[position].content)) {
            twin if kind == DeltaKind::ToolInput => {
                let link = match twin {
                    Some((_, Content::Call { number, .. })) if ids.call.is_empty() => Link::Same(*number),
                    _ => Link::None,
                };
                let id = if ids.call.is_empty() { &ids.item } else { &ids.call };
                Content::Call { number: self.calls.open(id, name, link, completion)?, data: None }
            }
            Some((position, _)) => Content::Repeat(position),
            None => prose(kind, completion)?,
        };
        self.outputs.push(Output {
            kind,
            index,
            ids,
            content,
            summary_index: None,
            status: Vec::new(),
            done: false,
        });
        Ok(self.outputs.len() - 1)
    }
}

fn status_of(item: &Item<'_>) -> Vec<u8> {
    bytes_of(&item.status).iter().copied().take(ID_BYTES).collect()
}

/// Hidden reasoning needs a part too, to carry its encrypted content.
fn prose(kind: DeltaKind, completion: &mut Assembly<'_>) -> Result<Content, Fault> {
    let mut prose = Prose::new(kind, !completion.has_text());
    prose.part = (kind == DeltaKind::Reasoning).then(|| completion.open(kind, b"", b"")).transpose()?;
    Ok(Content::Prose(prose))
}
