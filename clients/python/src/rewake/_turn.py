"""Follows one input to its outcome, and serves the requests of its session's tree on the way."""

import json
from dataclasses import dataclass
from typing import Any

from rewake import pb
from rewake._claims import Claim
from rewake._flow import INTERRUPTIONS, Emit, Flow, Subscription
from rewake._requests import Responder
from rewake._text import TurnText
from rewake.errors import from_outcome

_MAY_END_WORK = ("execution_ended", "task_ended", "input_cancelled", "interrupt_requested", "quarantined")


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
        self, responder: Responder, input_id: str, admitted_seq: int, *, wait_for_tasks: bool
    ) -> None:
        self.input_id = input_id
        self._responder = responder
        self._link = responder.link
        self._session_id = responder.session_id
        self._cursor = admitted_seq
        self._text = TurnText()
        self._promoted = False
        self._wait_for_tasks = wait_for_tasks
        self._past_answer = False
        self._idle_seq: int | None = None
        self._over = False
        self._ended: pb.WaitResponse | None = None
        self._listed: set[str] = set()
        self._handled: set[str] = set()
        self._claims: set[Claim] = set()
        self._contended = False

    def follow(self) -> Flow[None]:
        try:
            yield from self._follow()
        except INTERRUPTIONS:
            for claim in self._claims.copy():
                claim.abandon()
            raise

    def _follow(self) -> Flow[None]:
        subscription = Subscription(self._link, self._session_id, self._cursor, deltas=True)
        live = False
        while not self._over:
            item = yield from subscription.next()
            if item.HasField("delta"):
                self._text.on_delta(item.delta)
            elif item.HasField("event"):
                yield from self._on_event(item.event)
                self._cursor = item.event.seq
            if update := self._text.update(last=self._over):
                yield Emit(update)
            live |= item.HasField("caught_up")
            # A list also finds the requests from before this input, which it may be waiting behind.
            if (
                item.HasField("caught_up")
                or (live and self._brings_work(item.event))
                or (self._contended and item.HasField("heartbeat"))
            ):
                yield from self._serve_requests()
        if self._ended is None:
            input_id = "" if self._past_answer else self.input_id
            wait = pb.WaitRequest(session_id=self._session_id, input_id=input_id)
            self._ended = yield from self._link.call(wait, pb.WaitResponse)
        if self._ended.outcome != pb.OUTCOME_ANSWERED:
            raise from_outcome(self._ended)

    @property
    def ended(self) -> pb.WaitResponse:
        assert self._ended is not None, "follow has not finished"
        return self._ended

    def result(self) -> TurnResult:
        message = self.ended.message
        return TurnResult(text_of(message), json.loads(self.ended.structured_output or "null"), message.id)

    def _brings_work(self, event: pb.Event) -> bool:
        if event.HasField("request_opened"):
            opened = event.request_opened
            return opened.kind != pb.REQUEST_KIND_POOL_TOOL and opened.request_id not in self._listed
        return event.claim_lapsed.offered_again or not self._listed.issuperset(event.task_waits.request_ids)

    def _serve_requests(self) -> Flow[None]:
        self._contended = False
        for_handlers: list[pb.Request] = []

        def visit(request: pb.Request) -> Flow[None]:
            if request.kind == pb.REQUEST_KIND_CLIENT_TOOL:
                yield from self._responder.run_call(request, self._claims)
            elif request.kind != pb.REQUEST_KIND_POOL_TOOL and request.id not in self._handled:
                for_handlers.append(request)
            self._listed.add(request.id)

        query = pb.ListRequestsRequest(session_id=self._session_id, state=pb.REQUEST_STATE_OPEN)
        yield from self._link.each(query, pb.Request, visit)
        # These come last, since a person may take long.
        for request in for_handlers:
            if (yield from self._responder.ask_handler(request)):
                self._handled.add(request.id)
            else:
                self._contended = True

    def _end_claims(self, event: pb.Event) -> None:
        """The heartbeat would find the same, but later."""
        closed, lapsed = event.request_closed.request_id, event.claim_lapsed.claim_id
        for claim in self._claims.copy():
            if claim.ref.request_id == closed or claim.ref.claim_id == lapsed:
                claim.end()
                self._claims.discard(claim)

    def _on_event(self, event: pb.Event) -> Flow[None]:
        self._promoted |= event.input_promoted.input_id == self.input_id
        self._text.note_outage(event)
        self._end_claims(event)
        if self._promoted:
            self._text.on_event(event)
        if self._past_answer:
            self._over = yield from self._is_last(event)
        elif self._wait_for_tasks and self._answers(event.turn_ended):
            self._past_answer = True
        elif self.input_id in (*event.turn_ended.input_ids, event.input_cancelled.input_id):
            self._over = True
        # The next two can be undone, and in a replay they may have been.
        elif self.input_id in event.interrupt_requested.input_ids:
            query = pb.GetInputRequest(session_id=self._session_id, input_id=self.input_id)
            self._over = (yield from self._link.call(query, pb.Input)).state == pb.INPUT_STATE_DISARMED
        elif event.HasField("quarantined"):
            self._over = (yield from self._get_session()).status == pb.SESSION_STATUS_QUARANTINED

    def _answers(self, ended: pb.TurnEnded) -> bool:
        return self.input_id in ended.input_ids and ended.outcome == pb.OUTCOME_ANSWERED

    def _is_last(self, event: pb.Event) -> Flow[bool]:
        """Says whether the session has neither work nor tasks after this event."""
        if self._idle_seq is None and event.WhichOneof("kind") in _MAY_END_WORK:
            session = yield from self._get_session()
            idle = session.status == pb.SESSION_STATUS_IDLE and not session.tasks
            if idle or session.status == pb.SESSION_STATUS_QUARANTINED:
                # The session may be ahead of the stream, whose text is still to be shown.
                self._idle_seq = session.last_seq
        return self._idle_seq is not None and event.seq >= self._idle_seq

    def _get_session(self) -> Flow[pb.Session]:
        return self._link.call(pb.GetSessionRequest(session_id=self._session_id), pb.Session)
