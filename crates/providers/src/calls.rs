//! The tool calls of one completion, in any format. A call that the stream repeats becomes one part.

use rewake_api::{limits::COMPLETION_PARTS, v1::DeltaKind};

use crate::{
    arguments::{Arguments, ambiguous, are_alike, could_grow_into, is_json, is_placeholder, is_start_of},
    assembly::Assembly,
    failure::Fault,
};

#[derive(Default)]
pub(crate) struct Calls {
    calls: Vec<Call>,
    /// Counted against the completion's limit, but not yet in a part.
    held_bytes: usize,
    /// How many calls had come when the message last seemed to begin again.
    before_renewal: usize,
}

pub(crate) struct Call {
    id: Vec<u8>,
    pub name: Vec<u8>,
    pub arguments: Arguments,
    /// Arguments that came with the call's start. They stand unless fragments follow.
    offered: Vec<u8>,
    link: Link,
    /// It may be any of the first so many calls again, under a new id.
    suspects: usize,
    /// A fragment cannot be taken back, so a call that may be a repeat has no part until the completion ends.
    pub part: Option<usize>,
}

/// What a call's place in the stream says of it, beside its id.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Link {
    None,
    /// It is this earlier call again, unless its arguments are others.
    Same(usize),
    /// If it is like this earlier call, nothing tells whether the model made one call or two.
    Unsure(usize),
    /// The same holds for each of the first so many calls.
    AmongFirst(usize),
    /// It has this earlier call's index. If either lacks arguments, they may be one call whose id changed.
    Beside(usize),
}

impl Calls {
    pub fn len(&self) -> usize {
        self.calls.len()
    }

    pub fn is_empty(&self) -> bool {
        self.calls.is_empty()
    }

    pub fn get(&self, number: usize) -> &Call {
        &self.calls[number]
    }

    /// Notes that the message may be beginning again, so that any later call may repeat one of those so far.
    pub fn renew(&mut self) {
        self.before_renewal = self.calls.len();
    }

    /// Starts a call and returns its number. The id and the name may be empty.
    pub fn open(
        &mut self,
        id: &[u8],
        name: &[u8],
        link: Link,
        completion: &mut Assembly<'_>,
    ) -> Result<usize, Fault> {
        if self.calls.len() == COMPLETION_PARTS {
            return Err(Fault::too_large(COMPLETION_PARTS, "parts"));
        }
        self.hold(id.len() + name.len(), completion)?;
        let suspects = self.before_renewal.max(if let Link::AmongFirst(count) = link { count } else { 0 });
        // Calls behind one that waits wait too, which keeps their order.
        let waits = link != Link::None
            || suspects > 0
            || self
                .calls
                .iter()
                .any(|call| call.part.is_none() || (call.has_id(id) && call.may_be_named(name)));
        let part = (!waits).then(|| completion.open(DeltaKind::ToolInput, name, b"")).transpose()?;
        let (id, name) = (id.to_vec(), name.to_vec());
        self.calls.push(Call {
            id,
            name,
            arguments: Arguments::default(),
            offered: Vec::new(),
            link,
            suspects,
            part,
        });
        Ok(self.calls.len() - 1)
    }

    /// Names a call that has no name yet.
    pub fn name(&mut self, number: usize, name: &[u8], completion: &mut Assembly<'_>) -> Result<(), Fault> {
        if !self.calls[number].name.is_empty() {
            return Ok(());
        }
        self.hold(name.len(), completion)?;
        self.calls[number].name = name.to_vec();
        self.calls[number].part.map_or(Ok(()), |part| completion.name(part, name))
    }

    /// Takes a further piece of a call's name, or all of it so far.
    pub fn extend_name(
        &mut self,
        number: usize,
        piece: &[u8],
        completion: &mut Assembly<'_>,
    ) -> Result<(), Fault> {
        self.hold(piece.len(), completion)?;
        let call = &mut self.calls[number];
        call.name.extend_from_slice(piece.strip_prefix(&call.name[..]).unwrap_or(piece));
        call.part.map_or(Ok(()), |part| completion.name(part, &call.name))
    }

    pub fn offer(
        &mut self,
        number: usize,
        arguments: &[u8],
        completion: &mut Assembly<'_>,
    ) -> Result<(), Fault> {
        self.calls[number].offered = arguments.to_vec();
        self.hold(arguments.len(), completion)
    }

    pub fn append(
        &mut self,
        number: usize,
        fragment: &[u8],
        completion: &mut Assembly<'_>,
    ) -> Result<(), Fault> {
        let call = &mut self.calls[number];
        let growth = call.arguments.push(fragment);
        match call.part {
            Some(part) if call.arguments.is_plain() => completion.append(part, fragment),
            _ => self.hold(growth, completion),
        }
    }

    /// Takes the provider's last word on a call's arguments.
    pub fn settle(
        &mut self,
        number: usize,
        whole: &[u8],
        completion: &mut Assembly<'_>,
    ) -> Result<(), Fault> {
        let growth = self.calls[number].arguments.settle(whole);
        self.hold(growth, completion)
    }

    /// For a stream with no finish reason, where only its own end shows that a call is whole.
    pub fn check_whole(&self) -> Result<(), Fault> {
        self.calls.iter().try_for_each(|call| if is_json(&call.read()?) { Ok(()) } else { Err(unfinished()) })
    }

    /// Gives each call its final arguments. Afterwards, only a repeat has no part.
    ///
    /// If the last call was `cut` short, it stays as it came: it may have lost its arguments, and must not
    /// run without.
    pub fn finish(&mut self, cut: bool, completion: &mut Assembly<'_>) -> Result<(), Fault> {
        completion.release(self.held_bytes);
        let mut kept: Vec<(usize, Vec<u8>)> = Vec::new();
        'calls: for (number, call) in self.calls.iter().enumerate() {
            let is_cut = cut && number + 1 == self.calls.len();
            let arguments = if is_cut { call.arguments.as_sent() } else { call.read()? };
            for (earlier, known) in kept.iter_mut().filter(|_| call.part.is_none()) {
                if call.repeats(*earlier, &self.calls[*earlier], known, &arguments)? {
                    if is_start_of(known, &arguments) {
                        *known = arguments;
                    }
                    continue 'calls;
                }
            }
            kept.push((number, arguments));
        }
        for (number, arguments) in kept {
            let is_cut = cut && number + 1 == self.calls.len();
            let arguments = if is_blank(&arguments) && !is_cut { b"{}" } else { &arguments[..] };
            let call = &mut self.calls[number];
            match call.part {
                Some(part) => completion.settle(part, arguments)?,
                None => call.part = Some(completion.open(DeltaKind::ToolInput, &call.name, arguments)?),
            }
        }
        Ok(())
    }

    fn hold(&mut self, bytes: usize, completion: &mut Assembly<'_>) -> Result<(), Fault> {
        self.held_bytes += bytes;
        completion.count(bytes)
    }
}

impl Call {
    pub fn may_be_named(&self, name: &[u8]) -> bool {
        name.is_empty() || self.name.is_empty() || self.name == name
    }

    fn has_id(&self, id: &[u8]) -> bool {
        !id.is_empty() && self.id == id
    }

    /// Blank if the call came with no arguments.
    pub fn read(&self) -> Result<Vec<u8>, Fault> {
        if self.arguments.is_placeholder() && !is_placeholder(&self.offered) {
            return Ok(self.offered.clone());
        }
        self.arguments.read()
    }

    /// Whether this call, with the arguments `own`, is the call `number` again, which has `known`.
    fn repeats(&self, number: usize, earlier: &Self, known: &[u8], own: &[u8]) -> Result<bool, Fault> {
        if !earlier.may_be_named(&self.name) {
            return Ok(false);
        }
        let alike = are_alike(known, own) || (is_placeholder(known) && is_placeholder(own));
        let one_is_empty = is_placeholder(known) || is_placeholder(own);
        let in_its_place = self.link == Link::Same(number);
        let unclear = if in_its_place || earlier.has_id(&self.id) {
            if alike || is_start_of(known, own) || is_start_of(own, known) {
                return Ok(true);
            }
            one_is_empty || (in_its_place && could_grow_into(known, own))
        } else if self.link == Link::Unsure(number) && is_blank(own) && !is_blank(known) {
            return Ok(true);
        } else if self.link == Link::Unsure(number) || number < self.suspects {
            alike || one_is_empty || !is_json(known)
        } else if self.link == Link::Beside(number) {
            is_blank(known) || is_blank(own) || (one_is_empty && !alike)
        } else {
            false
        };
        if unclear { Err(ambiguous()) } else { Ok(false) }
    }
}

pub(crate) fn unfinished() -> Fault {
    Fault::broken("the stream left a tool call or a message unfinished")
}

fn is_blank(text: &[u8]) -> bool {
    text.trim_ascii().is_empty()
}
