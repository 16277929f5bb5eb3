"""Threads for the user's functions and for the client's own work."""

import contextvars
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import TypeVar

T = TypeVar("T")


def in_thread(function: Callable[[], T]) -> Future[T]:
    """Runs a function in a new thread, with the caller's context variables.

    An executor would not do: the program could not exit while a cancelled function is stuck in it.
    """
    future = Future[T]()
    future.set_running_or_notify_cancel()

    def run() -> None:
        try:
            future.set_result(function())
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=contextvars.copy_context().run, args=[run], name="rewake", daemon=True).start()
    return future


def call_plain(function: Callable[[], T]) -> T:
    """Calls the user's function, and turns what a thread cannot pass on into an ordinary error."""
    try:
        return function()
    except (StopIteration, SystemExit) as error:
        if threading.current_thread() is threading.main_thread():
            raise
        raise RuntimeError(f"the function raised {error!r}") from error
