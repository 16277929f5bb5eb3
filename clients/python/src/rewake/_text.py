"""Merges deltas, finished parts and retractions into a turn's text."""

from dataclasses import dataclass, field

from rewake import pb

_BETWEEN_MESSAGES = "\n\n"


@dataclass(frozen=True)
class TurnUpdate:
    """A change of a turn's text."""

    text: str
    """All of the text as it stands, with a blank line between messages. A retry or a crash shortens it."""
    delta: str
    """What to add to an output that cannot take text back, such as a pipe.

    Withdrawn text that comes again is not repeated. A reply that differs follows whole, on a new line.
    """
    outage: pb.Outage | None = None
    """Set while the turn waits for a provider that is down, or for a budget. It goes on by itself."""

    @property
    def over_budget(self) -> bool:
        """True while a spent budget stops the turn or a subagent. `outage.error.message` names it."""
        return is_budget(self.outage)


def is_budget(outage: pb.Outage | None) -> bool:
    return outage is not None and outage.error.reason == pb.ERROR_REASON_BUDGET_SPENT


@dataclass
class Step:
    """One assistant message: its finished parts, and the live text of the others."""

    finished: dict[int, pb.Part] = field(default_factory=dict)
    live: dict[int, tuple[pb.DeltaKind.ValueType, bytearray]] = field(default_factory=dict)
    attempt: int = 1
    ended: bool = False

    def on_delta(self, delta: pb.Delta) -> None:
        if self.ended or delta.attempt < self.attempt:
            return
        if delta.attempt > self.attempt:
            self.attempt, self.live = delta.attempt, {}
        (_, data), new = self.live.setdefault(delta.index, (delta.kind, bytearray())), delta.text.encode()
        # A new stream starts each part again from 0.
        if delta.offset <= len(data):
            data += new[len(data) - delta.offset :]

    def on_event(self, event: pb.Event) -> None:
        match event.WhichOneof("kind"):
            case "part_finished":
                self.finished[event.part_finished.index] = event.part_finished.part
            case "attempt_ended" if event.attempt_ended.attempt >= self.attempt:
                self.attempt, self.live = event.attempt_ended.attempt + 1, {}
            case "tool_call_finished":
                for index, part in self.finished.items():
                    if part.tool_call.id == event.tool_call_finished.call_id:
                        # A copy, since earlier updates have the call as it was.
                        self.finished[index] = copy = pb.Part(tool_call=part.tool_call)
                        copy.tool_call.result.CopyFrom(event.tool_call_finished.result)
            case "step_ended":
                self.ended, self.live = True, {}

    def text(self) -> str:
        return self._join(pb.DELTA_KIND_TEXT, {index: part.text for index, part in self.finished.items()})

    def reasoning(self) -> str:
        finished = {index: part.reasoning for index, part in self.finished.items()}
        return self._join(pb.DELTA_KIND_REASONING, finished)

    def calls(self) -> tuple[pb.ToolCall, ...]:
        return tuple(part.tool_call for part in self.finished.values() if part.HasField("tool_call"))

    def _join(self, wanted: pb.DeltaKind.ValueType, finished: dict[int, str]) -> str:
        parts = {
            index: data.decode() for index, (kind, data) in self.live.items() if kind == wanted
        } | finished
        return "".join(parts[index] for index in sorted(parts))


class Outages:
    """What a session or its subagents wait for. `shown` is the session's `outage` before the first event."""

    def __init__(self, shown: pb.Outage | None = None) -> None:
        self._own = shown if shown is not None and shown.HasField("start_time") else None
        # A session does not say which of its tasks a budget has stopped.
        self._stopped_tasks = {"": shown} if shown is not None and self._own is None else {}

    @property
    def current(self) -> pb.Outage | None:
        return self._own or next(iter(self._stopped_tasks.values()), None)

    def note(self, event: pb.Event) -> None:
        if event.HasField("step_postponed"):
            self._own = event.step_postponed.outage
        elif event.WhichOneof("kind") in ("step_retried", "step_ended"):
            self._own = None
        elif call_id := event.task_waits.call_id or event.task_ended.task.call_id:
            self._stopped_tasks.pop("", None)
            self._stopped_tasks.pop(call_id, None)
            if event.task_waits.HasField("over_budget"):
                self._stopped_tasks[call_id] = pb.Outage(error=event.task_waits.over_budget)


class TurnText:
    def __init__(self) -> None:
        self.outages = Outages()
        """An input that is queued waits for an outage too, so this takes the events of any turn."""
        self._steps: dict[str, Step] = {}
        self._text = ""
        self._shown: list[str] = []
        self._told_outage: pb.Outage | None = None

    def on_delta(self, delta: pb.Delta) -> None:
        if step := self._steps.get(delta.message_id):
            step.on_delta(delta)

    def on_event(self, event: pb.Event) -> None:
        match event.WhichOneof("kind"):
            case "step_started":
                self._steps[event.step_started.message_id] = Step()
            case "part_finished" | "attempt_ended" | "step_ended" as kind:
                if step := self._steps.get(getattr(event, kind).message_id):
                    step.on_event(event)

    def update(self, *, last: bool = False) -> TurnUpdate | None:
        """Returns what has changed since the call before, if anything has."""
        messages = [text for step in self._steps.values() if (text := step.text())]
        text, shown = _BETWEEN_MESSAGES.join(messages), _BETWEEN_MESSAGES.join(self._shown)
        if text.startswith(shown):
            delta, self._shown = text[len(shown) :], messages
        elif shown.startswith(text) and not last:
            delta = ""
        else:
            pairs = enumerate(zip(messages, self._shown, strict=False))
            same = next((index for index, (new, old) in pairs if new != old), len(messages))
            rest = _BETWEEN_MESSAGES.join(messages[same:])
            delta, self._shown = rest and f"\n{rest}", messages
        outage = self.outages.current
        if text == self._text and not delta and outage == self._told_outage:
            return None
        self._text, self._told_outage = text, outage
        return TurnUpdate(text, delta, outage)
