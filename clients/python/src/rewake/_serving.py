"""Keeps track of the open requests of a session's tree, and serves them, for one reader of its stream."""

import contextlib
from collections.abc import Iterator

from rewake import pb
from rewake._claims import Claim
from rewake._flow import INTERRUPTIONS, Flow
from rewake._requests import Responder


class Serving:
    def __init__(self, responder: Responder) -> None:
        self.open: dict[str, pb.Request] = {}
        """As last listed, without the calls that are for workers."""
        self.due = False
        """Set from when there may be something new to serve, until it has been served."""
        self._responder = responder
        self._handled: set[str] = set()
        self._claims: set[Claim] = set()
        self._contended = False

    @contextlib.contextmanager
    def cancelling_calls_on_interruption(self) -> Iterator[None]:
        try:
            yield
        except INTERRUPTIONS:
            for claim in self._claims.copy():
                claim.abandon()
            raise

    def note(self, item: pb.SubscribeResponse) -> None:
        event = item.event
        match event.WhichOneof("kind") or item.WhichOneof("kind"):
            case "request_opened" if event.request_opened.kind != pb.REQUEST_KIND_POOL_TOOL:
                self.due |= event.request_opened.request_id not in self.open
            case "call_claimed" if request := self.open.get(event.call_claimed.request_id):
                self.open[request.id] = claimed = pb.Request()
                claimed.CopyFrom(request)
                claimed.claimed = True
            case "claim_lapsed":
                self.due |= event.claim_lapsed.offered_again
                self._end_claims(event)
            case "request_closed":
                self.open.pop(event.request_closed.request_id, None)
                self._end_claims(event)
            case "task_waits" | "task_ended":
                own = self._responder.session_id
                childrens = {id for id, request in self.open.items() if request.session_id != own}
                self.due |= childrens != set(event.task_waits.request_ids)
            case "outcome":
                # The input may wait behind requests from before it.
                self.due |= any(request.id not in self.open for request in item.outcome.requests)
            case "heartbeat":
                self.due |= self._contended

    def find(self) -> Flow[None]:
        """A list, so that all of a step's calls start at once, however slowly their events are read."""
        found: dict[str, pb.Request] = {}

        def visit(request: pb.Request) -> Flow[None]:
            if request.kind != pb.REQUEST_KIND_POOL_TOOL:
                found[request.id] = request
            yield from ()

        query = pb.ListRequestsRequest(session_id=self._responder.session_id, state=pb.REQUEST_STATE_OPEN)
        yield from self._responder.link.each(query, pb.Request, visit)
        self.open = found
        self._handled.intersection_update(found)

    def serve(self) -> Flow[None]:
        self._contended = False
        # Handlers come last, since a person may take long.
        for request in sorted(self.open.values(), key=lambda it: it.kind != pb.REQUEST_KIND_CLIENT_TOOL):
            if request.kind == pb.REQUEST_KIND_CLIENT_TOOL:
                yield from self._responder.run_call(request, self._claims)
            elif request.id not in self._handled:
                if (yield from self._responder.ask_handler(request)):
                    self._handled.add(request.id)
                else:
                    self._contended = True
        self.due = False

    def _end_claims(self, event: pb.Event) -> None:
        """The heartbeat would find the same, but later."""
        closed, lapsed = event.request_closed.request_id, event.claim_lapsed.claim_id
        for claim in self._claims.copy():
            if claim.ref.request_id == closed or claim.ref.claim_id == lapsed:
                claim.end()
                self._claims.discard(claim)
