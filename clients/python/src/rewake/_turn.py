"""Follows one input to its outcome, and serves the requests of its session's tree on the way."""

import json
from dataclasses import dataclass
from typing import Any

from rewake import pb
from rewake._flow import Emit, Flow, Subscription
from rewake._requests import Responder
from rewake._serving import Serving
from rewake._text import TurnText
from rewake.errors import from_outcome

# Resume or an operator can undo these, and may have since a stream that nobody was reading gave them.
_REVOCABLE = (pb.OUTCOME_INTERRUPTED, pb.OUTCOME_QUARANTINED)


@dataclass(frozen=True)
class TurnResult:
    """How a turn was answered."""

    text: str
    """The text of the turn's last message."""
    output: Any
    """The answer as a JSON value, if the prompt had an output schema."""
    message_id: str


def text_of(message: pb.Message) -> str:
    return "".join(part.text for part in message.assistant.parts)


class Follower:
    """Its state outlives each `follow`, so a caller may stop iterating and start again."""

    def __init__(
        self,
        responder: Responder,
        input_id: str,
        admitted_seq: int,
        opened: Subscription | None = None,
        *,
        wait_for_tasks: bool,
    ) -> None:
        self.input_id = input_id
        self._opened = opened
        """The stream of the call that admitted the input, until it is first read."""
        self._link = responder.link
        self._session_id = responder.session_id
        self._serving = Serving(responder)
        self._cursor = admitted_seq
        self._text = TurnText()
        self._promoted = False
        self._wait_for_tasks = wait_for_tasks
        self._awaited = input_id
        """Empty once the whole session is waited for."""
        self._stood_at: int | None = None
        self._ended: pb.WaitResponse | None = None
        if opened is not None:
            self._link.unread.add(opened)

    def __del__(self) -> None:
        if self._opened is not None:
            self._opened.close()

    def follow(self) -> Flow[None]:
        opened, self._opened = self._opened, None
        stream = opened or Subscription(self._link, self._request(until_outcome=True))
        self._link.unread.discard(stream)
        with stream, self._serving.cancelling_calls_on_interruption():
            while self._ended is None:
                item = yield from stream.next()
                self._serving.note(item)
                if item.HasField("delta"):
                    self._text.on_delta(item.delta)
                elif item.HasField("event"):
                    self._on_event(item.event)
                    if not stream.request.until_outcome:
                        stream.restart(self._request(until_outcome=True))
                elif item.HasField("outcome"):
                    if opened is None or item.outcome.outcome not in _REVOCABLE:
                        yield from self._on_outcome(item.outcome)
                    # Until something has happened, asking for the outcome would only bring the same again.
                    stream.restart(self._request(until_outcome=self._stood_at != self._cursor))
                    stands = self._stands_still(item.outcome) or not self._awaited
                    self._stood_at = self._cursor if stands else None
                    opened = None
                if update := self._text.update(last=self._ended is not None):
                    yield Emit(update)
                if self._serving.due and (stream.live or item.outcome.requests):
                    yield from self._serving.find()
                    yield from self._serving.serve()
        if self._ended.outcome != pb.OUTCOME_ANSWERED:
            raise from_outcome(self._ended)

    @property
    def ended(self) -> pb.WaitResponse:
        assert self._ended is not None, "follow has not finished"
        return self._ended

    def result(self) -> TurnResult:
        message = self.ended.message
        return TurnResult(text_of(message), json.loads(self.ended.structured_output or "null"), message.id)

    def _request(self, *, until_outcome: bool) -> pb.SubscribeRequest:
        request = pb.SubscribeRequest(session_id=self._session_id, after_seq=self._cursor, deltas=True)
        if until_outcome:
            request.until_outcome, request.through_outages, request.input_id = True, True, self._awaited
        return request

    def _on_event(self, event: pb.Event) -> None:
        self._cursor = event.seq
        self._promoted |= event.input_promoted.input_id == self.input_id
        self._text.outages.note(event)
        if self._promoted:
            self._text.on_event(event)

    def _stands_still(self, ended: pb.WaitResponse) -> bool:
        """A reply, or whatever arms a held input, may yet come from elsewhere."""
        held = bool(self._awaited) and ended.outcome == pb.OUTCOME_IDLE
        return held or ended.outcome == pb.OUTCOME_NEEDS_REPLY

    def _on_outcome(self, ended: pb.WaitResponse) -> Flow[None]:
        if self._stands_still(ended):
            return
        if self._awaited and self._wait_for_tasks and ended.outcome == pb.OUTCOME_ANSWERED:
            self._awaited, self._stood_at = "", None
        elif self._awaited or ended.outcome == pb.OUTCOME_QUARANTINED or (yield from self._is_done()):
            self._ended = ended

    def _is_done(self) -> Flow[bool]:
        """A session's outcome does not wait for its tasks in the background."""
        session = yield from self._link.call(pb.GetSessionRequest(session_id=self._session_id), pb.Session)
        return not session.tasks and session.last_seq <= self._cursor
