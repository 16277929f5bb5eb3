"""The blocking client's worker for a pool."""

from __future__ import annotations

from typing import TYPE_CHECKING

from rewake._pool import PoolWorker

if TYPE_CHECKING:
    from rewake._sync.client import Client


class Worker:
    """Runs the calls of a pool's tools."""

    def __init__(self, client: Client, worker: PoolWorker) -> None:
        self._client = client
        self._worker = worker

    def run(self, *, handle_signals: bool = True) -> None:
        """Serves the pool through any outage until `stop`, SIGTERM or SIGINT, and finishes its calls.

        Raises a CallError if Rewake refuses the worker. Signals are handled only in the main thread.
        """
        self._client._run(self._worker.run(handle_signals=handle_signals))

    def stop(self, *, cancel: bool = False) -> None:
        """Makes `run` finish its calls, or cancel them, and return. Safe in any thread or signal handler."""
        self._worker.stop(cancel=cancel)
