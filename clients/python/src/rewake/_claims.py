"""Claims a call, runs its function once, and delivers the result."""

from __future__ import annotations

import enum
import os
import socket
import threading
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass, field

from rewake import pb
from rewake._call import Call
from rewake._flow import Flow, Link, Sleep, new_id
from rewake._heartbeat import Heartbeat
from rewake._log import log
from rewake._tools import Tool
from rewake.errors import RewakeError

# However impatient the client is, a claim that may have been made is looked for while it can still hold.
MIN_CLAIM_PATIENCE_SECONDS = 30
CLEAN_UP_SECONDS = 2
DRAIN_POLL_SECONDS = 0.01

_NOT_OURS = (
    "CALL_CLAIMED",
    "CLAIM_LOST",
    "REQUEST_CLOSED",
    "REQUEST_NOT_FOUND",
    "SESSION_NOT_FOUND",
    "SESSION_QUARANTINED",
)
_CUT_SHORT = "The client stopped while the tool was running. The call may or may not have taken effect."


@dataclass
class Claimant:
    """What one client's claims share."""

    link: Link
    heartbeat: Heartbeat
    spawn: Callable[[Flow[None]], Future[None]]
    """Runs a flow in the background. Any thread may call it."""
    claims: set[Claim] = field(default_factory=set)
    stop_workers: set[Callable[[], None]] = field(default_factory=set)

    def close(self, *, cancel: bool) -> Flow[None]:
        for stop in self.stop_workers.copy():
            stop()
        return drain(self.claims, self.link.clock, lambda: cancel)


class _State(enum.Enum):
    CLAIMING = enum.auto()
    RUNNING = enum.auto()
    REPLYING = enum.auto()
    OVER = enum.auto()


class Claim:
    """One try at one call. Its own flow, the heartbeat and the client's user all change its state."""

    def __init__(self, claimant: Claimant, tool: Tool, session_id: str, request_id: str) -> None:
        self.ref = pb.ClaimRef(request_id=request_id, claim_id=new_id("claim"))
        self.draining = False
        """Someone waits for the claim to end, so an outage is no longer sat out for ever."""
        self._claimant = claimant
        self._link = claimant.link
        self._tool = tool
        self._session_id = session_id
        self._lock = threading.RLock()
        self._state = _State.CLAIMING
        self._call: Call | None = None
        self._in_function = False
        claimant.heartbeat.hold(self.ref)
        claimant.claims.add(self)

    @property
    def over(self) -> bool:
        return self._state is _State.OVER

    @property
    def gone(self) -> bool:
        """A cancelled function outlasts its claim."""
        return self.over and not self._in_function

    def acquire(self) -> Flow[pb.ClaimCallResponse | None]:
        """Returns None if the call is not ours to run."""
        request = pb.ClaimCallRequest(
            session_id=self._session_id,
            request_id=self.ref.request_id,
            claim_id=self.ref.claim_id,
            idempotent=self._tool.idempotent,
            worker=f"{socket.gethostname()[:64]}-{os.getpid()}",
        )
        patience = max(self._link.outage_timeout, MIN_CLAIM_PATIENCE_SECONDS)
        try:
            granted = yield from self._link.call(
                request, pb.ClaimCallResponse, lambda waited: not self.over and waited < patience
            )
        except Exception as error:
            self.end()
            if isinstance(error, RewakeError) and error.reason in _NOT_OURS:
                return None
            raise
        with self._lock:
            if self._state is not _State.CLAIMING:
                return None
            self._state = _State.RUNNING
            self._claimant.heartbeat.confirm(self.ref, granted, self.end)
        return granted

    def run(self, granted: pb.ClaimCallResponse) -> Flow[pb.Reply | None]:
        """Returns None if the call was cancelled."""
        call = Call(
            call_id=granted.request.call_id,
            session_id=self._session_id,
            subject=granted.subject,
            context=granted.context,
            traceparent=granted.trace_parent,
        )
        with self._lock:
            if self._state is not _State.RUNNING:
                return None
            self._call, self._in_function = call, True
        try:
            reply = yield from self._tool.run(granted.request, call)
        finally:
            with self._lock:
                self._in_function = False
                if self.gone:
                    self._claimant.claims.discard(self)
        with self._lock:
            if self._state is not _State.RUNNING:
                return None
            self._state, self._call = _State.REPLYING, None
        return reply

    def deliver(self, reply: pb.Reply) -> Flow[None]:
        request = pb.ReplyRequest(
            session_id=self._session_id,
            request_id=self.ref.request_id,
            claim_id=self.ref.claim_id,
            reply=reply,
        )

        def persist(waited: float) -> bool:
            return not self.over and (not self.draining or waited < self._link.outage_timeout)

        try:
            yield from self._link.call(request, pb.Request, persist, also="LIMIT_REACHED")
        except RewakeError as error:
            if not self.over:
                log.warning("the result of %s was not recorded: %s", self.ref.request_id, error)
        self.end()

    def finish(self, granted: pb.ClaimCallResponse) -> Flow[None]:
        if (reply := (yield from self.run(granted))) is not None:
            yield from self.deliver(reply)

    def start(self, flow: Flow[None]) -> Future[None]:
        """Runs a flow of this claim in the background. If the flow fails, the claim is left to lapse."""

        def on_done(future: Future[None]) -> None:
            if future.cancelled() or future.exception() is not None:
                if not future.cancelled() and not self.draining:
                    log.error("%s was given up", self.ref.request_id, exc_info=future.exception())
                self.end()

        try:
            future = self._claimant.spawn(flow)
        except RuntimeError:
            self.end()
            raise
        future.add_done_callback(on_done)
        return future

    def end(self) -> None:
        """Stops renewing the claim, and cancels its function if that is running."""
        with self._lock:
            self._state = _State.OVER
            self._claimant.heartbeat.release(self.ref)
            if self.gone:
                self._claimant.claims.discard(self)
            if self._call is not None:
                self._call._cancel()

    def abandon(self) -> None:
        """Cancels the function and tells the model so. An idempotent call lapses, to be offered again."""
        with self._lock:
            if self._state in (_State.REPLYING, _State.OVER):
                return
            if self._tool.idempotent:
                self.end()
                return
            self._state = _State.REPLYING
            if self._call is not None:
                self._call._cancel()
        self.start(self.deliver(pb.Reply(error=_CUT_SHORT)))


def drain(claims: set[Claim], clock: Callable[[], float], cancel: Callable[[], bool]) -> Flow[None]:
    """Waits until the calls have finished, or abandons them once `cancel` says so."""
    try:
        while not cancel() and (owed := [claim for claim in claims.copy() if not claim.over]):
            for claim in owed:
                claim.draining = True
            yield Sleep(DRAIN_POLL_SECONDS)
        left = claims.copy()
        for claim in left:
            claim.abandon()
        deadline = clock() + CLEAN_UP_SECONDS
        while not all(claim.gone for claim in left) and clock() < deadline:
            yield Sleep(DRAIN_POLL_SECONDS)
    finally:
        for claim in claims.copy():
            claim.draining = True
            claim.end()
