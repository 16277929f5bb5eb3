"""A time limit for each read of a blocking stream, which gRPC does not offer."""

import sys
import threading
import time
from typing import Any

from rewake._flow import silence

MAX_CANCEL_SECONDS = 2


class WatchedStream:
    def __init__(self, stream: Any) -> None:
        self._stream = stream
        self._changed = threading.Condition()
        self._deadline: float | None = None
        self._cancelled = False
        self._ended = threading.Event()
        if not stream.add_callback(self._ended.set):
            self._ended.set()
        threading.Thread(target=self._watch, name="rewake-watchdog", daemon=True).start()

    def read(self, timeout: float) -> object:
        self._set_deadline(time.monotonic() + timeout)
        try:
            return next(self._stream, None)
        except Exception:
            if self._cancelled:
                raise silence(timeout) from None
            raise
        finally:
            self._set_deadline(None)

    def cancel(self) -> None:
        """Returns once gRPC's thread is done with the stream.

        Python's exit stops that thread where it is, and freeing a stream whose lock it holds would hang.
        """
        if sys.is_finalizing():
            return
        self._cancelled = True
        self._stream.cancel()
        self._set_deadline(None)
        self._ended.wait(MAX_CANCEL_SECONDS)

    def _set_deadline(self, deadline: float | None) -> None:
        with self._changed:
            self._deadline = deadline
            self._changed.notify()

    def _watch(self) -> None:
        with self._changed:
            while not self._cancelled:
                if self._deadline is None:
                    self._changed.wait()
                elif (left := self._deadline - time.monotonic()) > 0:
                    self._changed.wait(left)
                else:
                    self.cancel()
