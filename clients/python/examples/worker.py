"""Serves a pool, "box" unless you name another, until SIGTERM or Ctrl-C. Start as many as you like."""

import logging
import sys

import rewake


@rewake.idempotent
def count_words(text: str) -> int:
    """Counts the words in a text."""
    return len(text.split())


def pause(seconds: float, call: rewake.Call) -> str:
    """Waits for some seconds."""
    logging.info("pausing for session %r", call.session_id)
    # Unlike time.sleep, this ends when the session is interrupted.
    call.wait(seconds)
    return "The time is up."


logging.basicConfig(level=logging.INFO)
with rewake.Client() as client:
    client.worker(sys.argv[1] if len(sys.argv) > 1 else "box", tools=[count_words, pause]).run()
