"""The flow of a worker, which the blocking and the asyncio client share."""

import contextlib
import queue
import signal
from concurrent.futures import Future

from rewake import pb
from rewake._claims import Claim, Claimant, drain
from rewake._flow import INTERRUPTIONS, Flow, Run
from rewake._offers import Offers
from rewake._settings import Settings
from rewake._signals import on_stop_signals
from rewake._threads import in_thread
from rewake._tools import Tool
from rewake.errors import PermissionDeniedError, UnauthenticatedError

DEFAULT_MAX_CALLS = 8
# Admission counts no more credit than this.
MOST_CALLS = 1000


class PoolWorker:
    def __init__(
        self, settings: Settings, claimant: Claimant, pool: str, tools: dict[str, Tool], max_calls: int
    ) -> None:
        if not tools:
            raise ValueError("a worker needs at least one tool")
        if not 1 <= max_calls <= MOST_CALLS:
            raise ValueError(f"max_calls must be from 1 to {MOST_CALLS}, not {max_calls}")
        worker = pb.Worker(pool=pool, tools=[tool.declaration for tool in tools.values()])
        self._offers = Offers(settings, worker, max_calls, self._accept)
        self._claimant = claimant
        self._tools = tools
        self._claims: set[Claim] = set()
        # Unlike an Event, this queue is safe to use in a signal handler.
        self._stops = queue.SimpleQueue[BaseException | None]()
        self._started = self._stopping = self._cancelling = False

    def stop(self, *, cancel: bool = False) -> None:
        self._stopping = True
        self._cancelling |= cancel
        self._stops.put(None)

    def run(self, *, handle_signals: bool) -> Flow[None]:
        if self._started:
            raise RuntimeError("a worker runs only once: make another")
        self._started = True
        with on_stop_signals(self._on_signal) if handle_signals else contextlib.nullcontext():
            listening = in_thread(self._offers.listen)
            listening.add_done_callback(lambda _: self._stops.put(listening.exception()))
            self._claimant.stop_workers.add(self.stop)
            try:
                failure: BaseException | None = yield Run(self._stops.get)
            except INTERRUPTIONS as interruption:
                failure = interruption
                self.stop(cancel=True)
            finally:
                self._offers.close()
                self._claimant.stop_workers.discard(self.stop)
            yield from drain(self._claims, self._claimant.link.clock, lambda: self._cancelling)
            # A thread that is inside gRPC when Python exits can crash it.
            yield Run(listening.exception)
        if failure is not None:
            raise failure

    def _on_signal(self, number: int) -> None:
        # Supervisors send SIGTERM twice without meaning more by it, to the process and to its group.
        self.stop(cancel=self._stopping and number == signal.SIGINT)

    def _accept(self, offer: pb.Offer) -> None:
        if self._stopping:
            return
        claim = Claim(self._claimant, self._tools[offer.tool], offer.session_id, offer.request_id)

        def on_done(_: Future[None]) -> None:
            self._claims.discard(claim)
            self._offers.free_slot()

        self._claims.add(claim)
        claim.start(self._serve(claim)).add_done_callback(on_done)

    def _serve(self, claim: Claim) -> Flow[None]:
        try:
            granted = yield from claim.acquire()
        except (PermissionDeniedError, UnauthenticatedError) as error:
            self._stops.put(error)
            return
        if granted is not None:
            yield from claim.finish(granted)
