"""Renews all of a client's claims."""

import contextlib
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass

import grpc

from rewake import pb
from rewake._flow import Flow, seconds
from rewake._log import log
from rewake._settings import Settings
from rewake._threads import in_thread
from rewake.errors import from_rpc
from rewake.v1.admission_pb2_grpc import AdmissionStub

MAX_CLAIMS_PER_RENEWAL = 1000


@dataclass(frozen=True)
class _Held:
    ref: pb.ClaimRef
    on_end: Callable[[], None] | None = None


class Heartbeat:
    """It has a thread and a connection of its own, so a blocked event loop or a dead link costs no claim."""

    def __init__(self, settings: Settings, spawn: Callable[[Flow[None]], Future[None]]) -> None:
        self._settings = settings
        self._spawn = spawn
        self._refreshing: Future[None] | None = None
        self._changed = threading.Condition()
        self._held: dict[str, _Held] = {}
        self._beating = False
        # Rewake's defaults, until a claim tells better.
        self._interval_seconds = 1.0
        self._lease_seconds = 25.0

    def hold(self, ref: pb.ClaimRef) -> None:
        """Renews a claim from when it is asked for, since its acknowledgement may be lost."""
        with self._changed:
            if not self._beating:
                in_thread(self._beat)
                self._beating = True
            self._held[ref.claim_id] = _Held(ref)

    def confirm(self, ref: pb.ClaimRef, granted: pb.ClaimCallResponse, on_end: Callable[[], None]) -> None:
        """From now on, a renewal that does not find the claim means that it is over."""
        with self._changed:
            self._held[ref.claim_id] = _Held(ref, on_end)
            self._lease_seconds = seconds(granted.lease)
            if self._interval_seconds != seconds(granted.renew_interval):
                self._interval_seconds = seconds(granted.renew_interval)
                self._changed.notify()

    def release(self, ref: pb.ClaimRef) -> None:
        with self._changed:
            self._held.pop(ref.claim_id, None)

    def _beat(self) -> None:
        channel, failing, last = None, False, time.monotonic()
        while held := self._wait_for_next(last):
            channel, last = channel or self._settings.own_channel(), time.monotonic()
            secret = self._settings.credentials.secret
            try:
                for start in range(0, len(held), MAX_CLAIMS_PER_RENEWAL):
                    self._renew(channel, held[start : start + MAX_CLAIMS_PER_RENEWAL])
                failing = False
            except grpc.RpcError as error:
                if from_rpc(error).reason == "TOKEN_EXPIRED" and self._refresh_token(secret):
                    continue
                if not failing:
                    log.warning("cannot renew the claims on calls, trying again: %s", from_rpc(error))
                channel.close()
                channel, failing = None, True
        if channel is not None:
            channel.close()

    def _refresh_token(self, ended: str) -> bool:
        """Says whether the next beat should have a new one. An async callback needs the event loop."""
        if not self._settings.credentials.expire(ended):
            return False
        last = self._refreshing
        if last is not None and not last.done():
            return False
        with contextlib.suppress(RuntimeError):
            self._refreshing = self._spawn(self._settings.credentials.refresh())
        return last is None or not (last.cancelled() or last.exception())

    def _wait_for_next(self, last: float) -> list[_Held]:
        with self._changed:
            while (left := last + self._interval_seconds - time.monotonic()) > 0:
                self._changed.wait(left)
            self._beating = bool(self._held)
            return list(self._held.values())

    def _renew(self, channel: grpc.Channel, held: list[_Held]) -> None:
        response = AdmissionStub(channel).RenewClaims(
            pb.RenewClaimsRequest(claims=[claim.ref for claim in held]),
            metadata=self._settings.credentials.metadata,
            timeout=self._lease_seconds / 3,
        )
        ended = {ref.claim_id for ref in response.ended}
        for claim in held:
            if claim.on_end is not None and claim.ref.claim_id in ended:
                claim.on_end()
