"""Replies to approvals, questions and client-side calls."""

import functools
import threading
from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeAlias

from rewake import pb
from rewake._flow import Flow, Link, Run
from rewake._tools import Tool, log
from rewake.errors import RewakeError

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
    return link.call(
        pb.ReplyRequest(session_id=request.session_id, request_id=request.id, reply=reply), pb.Request
    )


# These two span the process, since any number of turns and clients may see one request. An entry goes once
# its request is known to be closed, so they grow only with the calls that are under way or undelivered.
_claimed: set[tuple[str, str]] = set()
_undelivered: dict[tuple[str, str], pb.Reply] = {}
_claim_lock = threading.Lock()

_CUT_SHORT = "The client stopped while the tool was running. The call may or may not have taken effect."


@dataclass
class Responder:
    link: Link
    session_id: str
    tools: dict[str, Tool]
    on_approval: Handler | None
    on_question: Handler | None

    def serve(self, request_id: str) -> Flow[bool]:
        """Replies if it can. Returns False if another part of this process is at it."""
        key = (self.session_id, request_id)
        with _claim_lock:
            if key in _claimed:
                return False
            _claimed.add(key)
        try:
            # Read under the claim: an earlier read could predate the last holder's reply.
            query = pb.GetRequestRequest(session_id=self.session_id, request_id=request_id)
            request = yield from self.link.call(query, pb.Request)
            if request.state == pb.REQUEST_STATE_OPEN:
                reply = _undelivered[key] if key in _undelivered else (yield from self._decide(key, request))
                if reply is None:
                    log.info("session %r waits for a reply to %s from elsewhere", *key)
                    return True
                yield from self._deliver(request, reply)
            _undelivered.pop(key, None)
            return True
        finally:
            _claimed.discard(key)

    def _decide(self, key: tuple[str, str], request: pb.Request) -> Flow[pb.Reply | None]:
        if request.kind == pb.REQUEST_KIND_CLIENT_TOOL:
            if request.tool not in self.tools:
                return None
            # This stands if Ctrl-C or a cancellation ends the function, so that it is not run again.
            _undelivered[key] = pb.Reply(error=_CUT_SHORT)
            _undelivered[key] = yield from self.tools[request.tool].run(request)
            return _undelivered[key]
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
            if error.reason not in ("REPLY_CONFLICT", "REQUEST_CLOSED"):
                raise
            log.warning("the reply to %s came too late: %s", request.id, error)
