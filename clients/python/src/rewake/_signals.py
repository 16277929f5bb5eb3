"""Stops a process's workers on SIGTERM and SIGINT."""

import contextlib
import os
import signal
import threading
from collections.abc import Callable, Iterator
from typing import Any

# Several async workers can share the main thread, and a signal has only one handler.
_listeners: list[Callable[[int], None]] = []
_replaced: dict[int, Any] = {}


def _on_signal(number: int, _frame: object) -> None:
    for listener in _listeners.copy():
        listener(number)


def _restore() -> None:
    _listeners.clear()
    while _replaced:
        number, handler = _replaced.popitem()
        signal.signal(number, signal.SIG_DFL if handler is None else handler)


# A tool's `multiprocessing` children must still end on SIGTERM.
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_restore)


@contextlib.contextmanager
def on_stop_signals(listener: Callable[[int], None]) -> Iterator[None]:
    """Does nothing outside the main thread, where Python allows no handlers."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    _listeners.append(listener)
    if len(_listeners) == 1:
        for number in (signal.SIGTERM, signal.SIGINT):
            _replaced[number] = signal.signal(number, _on_signal)
    try:
        yield
    finally:
        with contextlib.suppress(ValueError):  # A forked child has none left.
            _listeners.remove(listener)
        if not _listeners:
            _restore()
