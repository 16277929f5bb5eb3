"""Replies to approvals, questions and client-side calls."""

import functools
import threading
from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeAlias

from rewake import pb
from rewake._claims import Claim, Claimant
from rewake._flow import Flow, Link, Run
from rewake._log import log
from rewake._tools import Tool
from rewake.errors import NotFoundError, RewakeError

Handler: TypeAlias = Callable[[pb.Request], object]


def approve(*, always: bool = False) -> pb.Reply:
    """Lets a call run. `always` covers the tool for the rest of the session, if the request allows that."""
    return pb.Reply(approve=pb.Approve(always=always))


def decline(feedback: str = "") -> pb.Reply:
    """Refuses any request. The model reads the feedback and goes on. Without it, the turn stops."""
    return pb.Reply(decline=pb.Decline(feedback=feedback))


def answer(text: str) -> pb.Reply:
    """Answers a question."""
    return pb.Reply(answer=text)


def send_reply(link: Link, request: pb.Request, reply: pb.Reply) -> Flow[pb.Request]:
    """An end user's reply waits while they have too many turns under way."""
    sent = pb.ReplyRequest(session_id=request.session_id, request_id=request.id, reply=reply)
    return link.call(sent, pb.Request, also="LIMIT_REACHED")


# This spans the process, since any number of turns and clients may see one request.
_with_handler: set[tuple[str, str]] = set()
_with_handler_lock = threading.Lock()


@dataclass
class Responder:
    claimant: Claimant
    session_id: str
    tools: dict[str, Tool]
    parallel: bool
    on_approval: Handler | None
    on_question: Handler | None
    to_create: pb.CreateSessionRequest | None = None
    """Set until the session is known to exist."""

    @property
    def link(self) -> Link:
        return self.claimant.link

    def create(self) -> Flow[None]:
        if self.to_create is not None:
            yield from self.link.call(self.to_create, pb.Session)
            self.to_create = None

    def run_call(self, request: pb.Request, claims: set[Claim]) -> Flow[None]:
        """Starts the call if it can claim it, and notes the claim in `claims`."""
        if request.claimed or request.tool not in self.tools or request.session_id != self.session_id:
            log.info("session %r waits for a reply to %s from elsewhere", self.session_id, request.id)
            return
        claims.add(claim := Claim(self.claimant, self.tools[request.tool], self.session_id, request.id))
        if (granted := (yield from claim.acquire())) is None:
            return
        if self.parallel:
            claim.start(claim.finish(granted))
        elif (reply := (yield from claim.run(granted))) is not None:
            claim.start(claim.deliver(reply))

    def ask_handler(self, listed: pb.Request) -> Flow[bool]:
        """Replies if a handler does. Returns False if another part of this process is at it."""
        key = (listed.session_id, listed.id)
        with _with_handler_lock:
            if key in _with_handler:
                return False
            _with_handler.add(key)
        try:
            # Read only now: an earlier read could predate the last holder's reply.
            query = pb.GetRequestRequest(session_id=listed.session_id, request_id=listed.id)
            try:
                request = yield from self.link.call(query, pb.Request)
            except NotFoundError:
                # A child that is deleted fails only its call.
                return True
            if request.state == pb.REQUEST_STATE_OPEN:
                if (reply := (yield from self._decide(request))) is None:
                    log.info("session %r waits for a reply to %s from elsewhere", *key)
                else:
                    yield from self._deliver(request, reply)
            return True
        finally:
            _with_handler.discard(key)

    def _decide(self, request: pb.Request) -> Flow[pb.Reply | None]:
        handlers = {pb.REQUEST_KIND_APPROVAL: self.on_approval, pb.REQUEST_KIND_QUESTION: self.on_question}
        if (handler := handlers.get(request.kind)) is None:
            return None
        reply = yield Run(functools.partial(handler, request))
        if reply is None or isinstance(reply, pb.Reply):
            return reply
        raise TypeError(f"a handler must return approve(), decline(), answer() or None, not {reply!r}")

    def _deliver(self, request: pb.Request, reply: pb.Reply) -> Flow[None]:
        try:
            yield from send_reply(self.link, request, reply)
        except RewakeError as error:
            if error.reason not in ("REPLY_CONFLICT", "REQUEST_CLOSED", "SESSION_NOT_FOUND"):
                raise
            log.warning("the reply to %s came too late: %s", request.id, error)
