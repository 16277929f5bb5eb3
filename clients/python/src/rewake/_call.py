"""What a tool's function can know about its call."""

import threading
from collections.abc import Callable, Mapping

from rewake._log import log
from rewake._threads import in_thread


class Call:
    """A tool's parameter of this type gets the call that is being run. The model does not see it."""

    def __init__(
        self,
        *,
        call_id: str = "",
        session_id: str = "",
        subject: str = "",
        context: Mapping[str, str] | None = None,
        traceparent: str = "",
    ) -> None:
        self.call_id = call_id
        """The same each time that an idempotent call is run."""
        self.session_id = session_id
        self.subject = subject
        """The end user that the session is for."""
        self.context = dict(context or {})
        self.traceparent = traceparent
        self._cancelled = threading.Event()
        self._callbacks: list[Callable[[], object]] = []
        self._lock = threading.Lock()

    @property
    def cancelled(self) -> bool:
        """True once nobody will take the function's result."""
        return self._cancelled.is_set()

    def wait(self, seconds: float | None = None) -> bool:
        """Blocks until the call is cancelled or the time is up, and returns `cancelled`."""
        return self._cancelled.wait(seconds)

    def on_cancel(self, callback: Callable[[], object]) -> None:
        """Calls back, in a thread of its own, if the call is cancelled or already has been."""
        with self._lock:
            if not self.cancelled:
                self._callbacks.append(callback)
                return
        _call_back(callback)

    def _cancel(self) -> None:
        with self._lock:
            self._cancelled.set()
            callbacks, self._callbacks = self._callbacks, []
        for callback in callbacks:
            _call_back(callback)


def _call_back(callback: Callable[[], object]) -> None:
    def logged() -> None:
        try:
            callback()
        except Exception:
            log.warning("an on_cancel callback failed", exc_info=True)

    # The caller may be the heartbeat, which must not wait for the user's code.
    in_thread(logged)
