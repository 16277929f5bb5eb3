"""A worker's stream of offers, through any outage."""

import queue
import threading
from collections.abc import Callable

import grpc

from rewake import pb
from rewake._flow import CALL_TIMEOUT_SECONDS, delays, seconds
from rewake._log import log
from rewake._settings import Settings
from rewake._watchdog import WatchedStream
from rewake.errors import RateLimitedError, RewakeError, UnavailableError, from_rpc
from rewake.v1.admission_pb2_grpc import AdmissionStub


class Offers:
    """Hands over no more offers than there are slots. Each needs a call of `free_slot` in the end."""

    def __init__(
        self, settings: Settings, worker: pb.Worker, slots: int, on_offer: Callable[[pb.Offer], None]
    ) -> None:
        self._settings = settings
        self._worker = worker
        self._on_offer = on_offer
        self._closed = threading.Event()
        self._lock = threading.RLock()
        self._free_slots = slots
        self._outbox: queue.SimpleQueue[pb.WorkRequest | None] | None = None
        self._stream: WatchedStream | None = None
        self._registrations = 0

    def listen(self) -> None:
        """Blocks until `close`, or raises an error that trying again cannot cure."""
        backoff, reported = delays(), -1
        while not self._closed.is_set():
            try:
                # A new connection each time, since the last one may be dead and not know it.
                with self._settings.own_channel() as channel:
                    self._listen_on(channel)
            except (grpc.RpcError, RewakeError) as failure:
                error = from_rpc(failure) if isinstance(failure, grpc.RpcError) else failure
                if self._closed.is_set():
                    return
                if not self._passes(error):
                    raise error from None
                if reported != self._registrations:
                    log.warning("the worker of pool %r is not connected yet: %s", self._worker.pool, error)
                    backoff, reported = delays(), self._registrations
                self._closed.wait(next(backoff))

    def free_slot(self) -> None:
        with self._lock:
            self._free_slots += 1
            if self._outbox is not None:
                self._outbox.put(pb.WorkRequest(credit=1))

    def close(self) -> None:
        """No offer is handed over once this has returned."""
        with self._lock:
            self._closed.set()
            if self._stream is not None:
                self._stream.cancel()

    def _passes(self, error: RewakeError) -> bool:
        # A broken stream keeps its place in the count until Admission notices.
        counted = error.reason == "LIMIT_REACHED" and self._registrations > 0
        return counted or isinstance(error, UnavailableError | RateLimitedError)

    def _listen_on(self, channel: grpc.Channel) -> None:
        outbox = queue.SimpleQueue[pb.WorkRequest | None]()
        with self._lock:
            if self._closed.is_set():
                return
            outbox.put(pb.WorkRequest(worker=self._worker, credit=self._free_slots))
            metadata = self._settings.credentials.metadata
            call = AdmissionStub(channel).Work(iter(outbox.get, None), metadata=metadata)
            self._outbox, self._stream = outbox, (stream := WatchedStream(call))
        try:
            silence_seconds: float = CALL_TIMEOUT_SECONDS
            while isinstance(item := stream.read(silence_seconds), pb.WorkResponse):
                if item.HasField("registered"):
                    silence_seconds = 2 * seconds(item.registered.heartbeat_interval) or silence_seconds
                    self._on_registered(item.registered)
                elif item.HasField("offer"):
                    self._hand_over(item.offer)
            raise UnavailableError("the stream ended")
        finally:
            with self._lock:
                self._outbox = self._stream = None
            stream.cancel()
            outbox.put(None)

    def _on_registered(self, registered: pb.Registered) -> None:
        self._registrations += 1
        if registered.agents:
            log.info("serving pool %r for the agents %r", self._worker.pool, list(registered.agents))
        else:
            log.warning("no agent lists the pool %r in its `pools`: is the name right?", self._worker.pool)

    def _hand_over(self, offer: pb.Offer) -> None:
        with self._lock:
            if self._free_slots > 0 and not self._closed.is_set():
                self._free_slots -= 1
                self._on_offer(offer)
