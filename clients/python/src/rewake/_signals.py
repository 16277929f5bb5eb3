"""Stops a process's workers on SIGTERM and SIGINT."""

import contextlib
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
        _listeners.remove(listener)
        while _replaced and not _listeners:
            replaced, handler = _replaced.popitem()
            signal.signal(replaced, signal.SIG_DFL if handler is None else handler)
