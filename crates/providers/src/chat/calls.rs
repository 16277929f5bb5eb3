//! Decides which tool call each streamed piece belongs to.

use rewake_config::Api;
use serde_json::value::RawValue;

use super::{
    chunk::CallDelta,
    replay::{CallData, Details},
};
use crate::{
    arguments::{ambiguous, are_alike, is_json, is_placeholder, is_start_of, opens_object},
    assembly::Assembly,
    calls::{Calls, Link},
    failure::Fault,
    text::{self, Text},
};

/// How many ids of one call are remembered. Some servers make one up for each piece.
const IDS: usize = 4;

#[derive(Default)]
pub(super) struct ChatCalls {
    calls: Calls,
    /// One for each call, under the same number.
    labels: Vec<Label>,
    /// How many calls had begun before the chunk with the first finish reason.
    before_finish: usize,
}

#[derive(Default)]
struct Label {
    ids: Vec<Vec<u8>>,
    /// Not a position: gateways start at 1, or always say 0.
    index: Option<i64>,
    extra_content: Option<Box<RawValue>>,
}

/// Where a chunk stands to the first finish reason.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Stage {
    Before,
    With,
    After,
}

struct Piece<'a> {
    id: Text<'a>,
    index: Option<i64>,
    name: Text<'a>,
    arguments: Text<'a>,
    extra_content: Option<&'a RawValue>,
}

enum Place {
    Continues(usize),
    ContinuesName(usize),
    Starts(Link),
}

impl ChatCalls {
    pub fn is_empty(&self) -> bool {
        self.calls.is_empty()
    }

    /// See [`Calls::renew`].
    pub fn renew(&mut self) {
        self.calls.renew();
    }

    pub fn check_whole(&self) -> Result<(), Fault> {
        self.calls.check_whole()
    }

    /// Takes the calls of one chunk, which may name the role anew.
    pub fn add(
        &mut self,
        deltas: Vec<CallDelta<'_>>,
        stage: Stage,
        role_anew: bool,
        completion: &mut Assembly<'_>,
    ) -> Result<(), Fault> {
        let known = self.calls.len();
        if stage == Stage::With {
            self.before_finish = known;
        }
        for piece in deltas.into_iter().map(Piece::from) {
            // Some servers name the role with each call, or send the last call with the finish reason.
            let has_new_index =
                piece.index.is_some() && self.labels.iter().all(|label| label.index != piece.index);
            if role_anew && !has_new_index && self.calls.len() == known {
                self.calls.renew();
            }
            let is_late = self.before_finish > 0 && (stage == Stage::After || !has_new_index);
            let place =
                match self.place(&piece, |number| if number < known { stage } else { Stage::Before })? {
                    Place::Starts(Link::None | Link::Beside(_) | Link::Unsure(_))
                        if is_late && !piece.arguments.is_empty() =>
                    {
                        Place::Starts(Link::AmongFirst(known))
                    }
                    Place::Starts(Link::None | Link::Beside(_)) if is_late => {
                        Place::Starts(Link::AmongFirst(known))
                    }
                    place => place,
                };
            self.put(place, &piece, completion)?;
        }
        Ok(())
    }

    /// Takes the calls of a whole `message`, which must agree with those that were streamed. Its ids may be new.
    pub fn restate(
        &mut self,
        deltas: Vec<CallDelta<'_>>,
        completion: &mut Assembly<'_>,
    ) -> Result<(), Fault> {
        let mut unmatched: Vec<_> = (0..self.calls.len()).collect();
        let mut others = Vec::new();
        for piece in deltas.into_iter().map(Piece::from) {
            let agrees = |&number: &usize| {
                let call = self.calls.get(number);
                let agrees = |known: Vec<u8>| {
                    are_alike(&known, &piece.arguments) || is_start_of(&known, &piece.arguments)
                };
                call.may_be_named(&piece.name) && call.read().is_ok_and(agrees)
            };
            match unmatched.iter().position(agrees).map(|position| unmatched.remove(position)) {
                Some(number) => {
                    self.calls.name(number, &piece.name, completion)?;
                    self.calls.settle(number, &piece.arguments, completion)?;
                    self.label(number, &piece, completion)?;
                }
                None => others.push(piece),
            }
        }
        if !others.is_empty() && !unmatched.is_empty() {
            return Err(ambiguous());
        }
        others.iter().try_for_each(|piece| self.put(Place::Starts(Link::None), piece, completion))
    }

    /// Settles the calls, and keeps with each what the provider wants back.
    pub fn finish(
        &mut self,
        cut: bool,
        details: &Details,
        completion: &mut Assembly<'_>,
    ) -> Result<(), Fault> {
        self.calls.finish(cut, completion)?;
        for (number, label) in self.labels.iter().enumerate() {
            let id = label.ids.iter().find(|id| details.names(id)).map(|id| text::decode(id));
            if let Some(part) = self.calls.get(number).part
                && (id.is_some() || label.extra_content.is_some())
            {
                let data = CallData { id, extra_content: label.extra_content.as_deref() };
                completion.attach(part, Api::OpenAiChat, &data)?;
            }
        }
        Ok(())
    }

    fn put(&mut self, place: Place, piece: &Piece<'_>, completion: &mut Assembly<'_>) -> Result<(), Fault> {
        let number = match place {
            Place::Continues(number) => number,
            Place::ContinuesName(number) => {
                self.calls.extend_name(number, &piece.name, completion)?;
                number
            }
            _ if piece.id.is_empty() && piece.name.is_empty() && piece.arguments.is_empty() => return Ok(()),
            Place::Starts(link) => {
                let number = self.calls.open(&piece.id, &piece.name, link, completion)?;
                self.labels.push(Label { index: piece.index, ..Label::default() });
                number
            }
        };
        self.calls.name(number, &piece.name, completion)?;
        self.calls.append(number, &piece.arguments, completion)?;
        self.label(number, piece, completion)
    }

    fn label(
        &mut self,
        number: usize,
        piece: &Piece<'_>,
        completion: &mut Assembly<'_>,
    ) -> Result<(), Fault> {
        let label = &mut self.labels[number];
        if !piece.id.is_empty() && !label.has(&piece.id) && label.ids.len() < IDS {
            completion.count(piece.id.len())?;
            label.ids.push(piece.id.to_vec());
        }
        if let Some(extra_content) = piece.extra_content.filter(|_| label.extra_content.is_none()) {
            completion.count(extra_content.get().len())?;
            label.extra_content = Some(extra_content.to_owned());
        }
        Ok(())
    }

    fn place(&self, piece: &Piece<'_>, stage: impl Fn(usize) -> Stage) -> Result<Place, Fault> {
        let latest = |matches: &dyn Fn(&Label) -> bool| self.labels.iter().rposition(matches);
        let exact = latest(&|label| label.has(&piece.id) && label.index == piece.index);
        let by_id = latest(&|label| label.has(&piece.id));
        let by_index = latest(&|label| label.index == piece.index);
        let last = self.labels.len().checked_sub(1);
        let is_middle = !piece.arguments.is_empty() && !opens_object(&piece.arguments);
        let unfinished = |number: &usize| is_middle && !self.calls.get(*number).arguments.is_closed();

        // Only a name starts a call, or a new id under a new index.
        let found = if piece.name.is_empty() {
            let goes_on = |number: &usize| piece.id.is_empty() || piece.index.is_none() || unfinished(number);
            let by_index = by_index.filter(|_| piece.index.is_some());
            exact.or(by_id).or(by_index).or(last.filter(goes_on))
        } else {
            let same_tool = |number: &usize| self.calls.get(*number).may_be_named(&piece.name);
            let unindexed =
                by_id.filter(|&number| piece.index.is_none() || self.labels[number].index.is_none());
            if let Some(number) = exact.or(unindexed).or(by_index).filter(same_tool) {
                return Ok(self.place_after(number, piece, stage(number)));
            }
            // Another name, before any arguments.
            let is_bare =
                |number: &usize| piece.index.is_some() && self.calls.get(*number).arguments.is_blank();
            match by_index.filter(is_bare) {
                Some(number) if piece.id.is_empty() && self.labels[number].ids.is_empty() => {
                    return Err(ambiguous());
                }
                Some(number) if piece.id.is_empty() || exact == by_index => {
                    return Ok(Place::ContinuesName(number));
                }
                _ => {}
            }
            by_id.or(last).filter(same_tool).filter(unfinished)
        };
        Ok(found.map_or(Place::Starts(Link::None), Place::Continues))
    }

    /// Places a piece that has the name of the call `number`, and its id or its index.
    fn place_after(&self, number: usize, piece: &Piece<'_>, stage: Stage) -> Place {
        let (label, so_far) = (&self.labels[number], &self.calls.get(number).arguments);
        let arguments = &*piece.arguments;
        if !arguments.is_empty() && !opens_object(arguments) {
            return Place::Continues(number);
        }
        // Servers that send no id for a call's later pieces still send its index.
        let same_id = label.has(&piece.id) || (piece.id.is_empty() && !label.ids.is_empty());
        let no_ids = piece.id.is_empty() && label.ids.is_empty();
        let ids_change = label.ids.len() > 1;
        let whole = is_json(arguments);

        if !so_far.is_closed() {
            let indexed = piece.index.is_some();
            return if same_id || ids_change || (no_ids && indexed) || so_far.is_restated_by(arguments) {
                Place::Continues(number)
            } else if !so_far.is_blank() {
                Place::Starts(Link::Unsure(number))
            } else if arguments.is_empty() || (whole && !indexed) {
                Place::Starts(Link::Beside(number))
            } else {
                Place::Continues(number)
            };
        }
        let after_placeholder = so_far.is_placeholder() && !is_placeholder(arguments);
        let sums_up = so_far.is_fragmented() && whole;
        Place::Starts(match stage {
            _ if same_id && so_far.is_placeholder() => return Place::Continues(number),
            _ if same_id || (no_ids && sums_up) => Link::Same(number),
            Stage::After => Link::Unsure(number),
            Stage::With if no_ids => Link::Unsure(number),
            _ if no_ids && (after_placeholder || !whole) => Link::Unsure(number),
            _ if ids_change || (sums_up && piece.index.is_some()) => Link::Unsure(number),
            _ => Link::Beside(number),
        })
    }
}

impl Label {
    fn has(&self, id: &[u8]) -> bool {
        self.ids.iter().any(|own| own == id)
    }
}

impl<'a> From<CallDelta<'a>> for Piece<'a> {
    fn from(delta: CallDelta<'a>) -> Self {
        let function = delta.function.unwrap_or_default();
        Self {
            id: delta.id.map(Text::of).unwrap_or_default(),
            index: delta.index,
            name: function.name.unwrap_or_default(),
            arguments: function.arguments.map(Text::of).unwrap_or_default(),
            extra_content: delta.extra_content,
        }
    }
}
