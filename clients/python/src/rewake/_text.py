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
        return self.outage is not None and self.outage.error.reason == pb.ERROR_REASON_BUDGET_SPENT


@dataclass
class _Step:
    finished: dict[int, str] = field(default_factory=dict)
    live: dict[int, bytearray] = field(default_factory=dict)
    attempt: int = 1
    ended: bool = False

    def text(self) -> str:
        parts = {index: data.decode() for index, data in self.live.items()} | self.finished
        return "".join(parts[index] for index in sorted(parts))


class TurnText:
    def __init__(self) -> None:
        self._steps: dict[str, _Step] = {}
        self._text = ""
        self._shown: list[str] = []
        self._outage: pb.Outage | None = None
        self._stopped_tasks: dict[str, pb.Outage] = {}
        self._told_outage: pb.Outage | None = None

    def on_delta(self, delta: pb.Delta) -> None:
        step = self._steps.get(delta.message_id)
        if step is None or step.ended or delta.attempt < step.attempt or delta.kind != pb.DELTA_KIND_TEXT:
            return
        if delta.attempt > step.attempt:
            step.attempt, step.live = delta.attempt, {}
        data, new = step.live.setdefault(delta.index, bytearray()), delta.text.encode()
        # A new stream starts each part again from 0.
        if delta.offset <= len(data):
            data += new[len(data) - delta.offset :]

    def note_outage(self, event: pb.Event) -> None:
        """An input that is queued waits for the outage too, so this takes the events of any turn."""
        if event.HasField("step_postponed"):
            self._outage = event.step_postponed.outage
        elif event.WhichOneof("kind") in ("step_retried", "step_ended"):
            self._outage = None
        elif event.task_waits.HasField("over_budget"):
            self._stopped_tasks[event.task_waits.call_id] = pb.Outage(error=event.task_waits.over_budget)
        else:
            self._stopped_tasks.pop(event.task_waits.call_id or event.task_ended.task.call_id, None)

    def on_event(self, event: pb.Event) -> None:
        match event.WhichOneof("kind"):
            case "step_started":
                self._steps[event.step_started.message_id] = _Step()
            case "part_finished" if step := self._steps.get(event.part_finished.message_id):
                step.finished[event.part_finished.index] = event.part_finished.part.text
            case "attempt_ended" if step := self._steps.get(event.attempt_ended.message_id):
                if event.attempt_ended.attempt >= step.attempt:
                    step.attempt, step.live = event.attempt_ended.attempt + 1, {}
            case "step_ended" if step := self._steps.get(event.step_ended.message_id):
                step.ended, step.live = True, {}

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
        outage = self._outage or next(iter(self._stopped_tasks.values()), None)
        if text == self._text and not delta and outage == self._told_outage:
            return None
        self._text, self._told_outage = text, outage
        return TurnUpdate(text, delta, outage)
