"""Folds a session's events and deltas into the messages and pending inputs that a window shows."""

import dataclasses
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Literal, TypeAlias

from rewake import pb
from rewake._text import Step

PendingState: TypeAlias = Literal["armed", "held", "disarmed"]

_PENDING_STATES: dict[pb.InputState.ValueType, PendingState] = {
    pb.INPUT_STATE_HELD: "held",
    pb.INPUT_STATE_DISARMED: "disarmed",
}


@dataclass(frozen=True)
class Entry:
    """A message as it stands now. A change makes a new object."""

    id: str
    role: Literal["user", "assistant"]
    seq: int
    """The event that put it in the transcript."""
    create_time: datetime
    text: str = ""
    source: pb.Source.ValueType = pb.SOURCE_UNSPECIFIED
    """For a user message: whether a client, recovery, validation or a task in the background wrote it."""
    files: tuple[pb.File, ...] = ()
    """A user message's files. `read_attachment` gives their content."""
    reasoning: str = ""
    tool_calls: tuple[pb.ToolCall, ...] = ()


@dataclass(frozen=True)
class PendingInput:
    """A prompt that was acknowledged, and that the model has not seen. Its message will have the same id."""

    id: str
    state: PendingState
    """An armed input will run. A held one had `resume=False`, and a disarmed one was stopped."""
    create_time: datetime
    text: str
    source: pb.Source.ValueType
    files: tuple[pb.File, ...]


def _time(of: pb.Event | pb.Message | pb.Input) -> datetime:
    return of.create_time.ToDatetime(UTC)


def pending_input(found: pb.Input) -> PendingInput:
    state = _PENDING_STATES.get(found.state, "armed")
    return PendingInput(
        found.id, state, _time(found), found.prompt.text, found.source, (*found.prompt.files,)
    )


class View:
    def __init__(self) -> None:
        self.entries: dict[str, Entry] = {}
        self.pending: dict[str, PendingInput] = {}
        self.open_steps: dict[str, Step] = {}

    def prepend(self, newest_first: Iterable[pb.Message]) -> None:
        earlier: list[Entry] = []
        for message in newest_first:
            if message.HasField("user"):
                prompt, source = message.user.prompt, message.user.source
                earlier.append(
                    Entry(
                        message.id, "user", message.seq, _time(message), prompt.text, source, (*prompt.files,)
                    )
                )
            elif message.HasField("assistant"):
                step = Step(dict(enumerate(message.assistant.parts)))
                earlier.append(_drawn(Entry(message.id, "assistant", message.seq, _time(message)), step))
                if message.assistant.state == pb.STEP_STATE_OPEN:
                    self.open_steps[message.id] = step
        self.entries = {entry.id: entry for entry in reversed(earlier)} | self.entries

    def on_delta(self, delta: pb.Delta) -> None:
        if step := self.open_steps.get(delta.message_id):
            step.on_delta(delta)
            self.entries[delta.message_id] = _drawn(self.entries[delta.message_id], step)

    def on_event(self, event: pb.Event) -> None:
        match event.WhichOneof("kind"):
            case "input_admitted":
                admitted, prompt = event.input_admitted, event.input_admitted.prompt
                state: PendingState = "armed" if admitted.armed else "held"
                self.pending[admitted.input_id] = PendingInput(
                    admitted.input_id, state, _time(event), prompt.text, admitted.source, (*prompt.files,)
                )
            case "input_armed":
                self._set_state([event.input_armed.input_id], "armed")
            case "resumed":
                self._set_state(event.resumed.input_ids, "armed")
            case "interrupt_requested":
                self._set_state(event.interrupt_requested.input_ids, "disarmed")
            case "input_cancelled":
                self.pending.pop(event.input_cancelled.input_id, None)
            case "input_promoted":
                said = self.pending.pop(event.input_promoted.input_id)
                self._add(Entry(said.id, "user", event.seq, _time(event), said.text, said.source, said.files))
            case "answer_rejected":
                id, text = event.answer_rejected.message_id, event.answer_rejected.text
                self._add(Entry(id, "user", event.seq, _time(event), text, pb.SOURCE_VALIDATION))
            case "step_started":
                self._add(Entry(event.step_started.message_id, "assistant", event.seq, _time(event)))
                self.open_steps[event.step_started.message_id] = Step()
            case "rewound":
                self.entries = {id: it for id, it in self.entries.items() if it.seq < event.rewound.from_seq}
                self.open_steps = {id: step for id, step in self.open_steps.items() if id in self.entries}
            case "part_finished" | "attempt_ended" | "tool_call_finished" | "step_ended" as kind:
                if step := self.open_steps.get(id := getattr(event, kind).message_id):
                    step.on_event(event)
                    self.entries[id] = _drawn(self.entries[id], step)
                    if step.ended:
                        del self.open_steps[id]

    def _add(self, entry: Entry) -> None:
        self.entries[entry.id] = entry

    def _set_state(self, ids: Iterable[str], state: PendingState) -> None:
        for id in self.pending.keys() & ids:
            self.pending[id] = dataclasses.replace(self.pending[id], state=state)


def _drawn(entry: Entry, step: Step) -> Entry:
    return dataclasses.replace(entry, text=step.text(), reasoning=step.reasoning(), tool_calls=step.calls())
