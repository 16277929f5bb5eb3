"""One process of a peer, with its users inside. Answers each JSON command on stdin with one line on stdout."""

import gc
import json
import os
import sys
import time
import uuid
from collections import deque
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache, partial
from types import TracebackType
from typing import Protocol

from agent import Message


class Peer(Protocol):
    def turn(self, session: str) -> str:
        """Runs a standard turn in a new session, and returns the answer."""

    def stored(self, session: str) -> list[Message]:
        """Reads the completions and tool results of a finished turn back from the database."""


def import_peer(name: str, database_url: str) -> Callable[[], Peer]:
    if name == "langgraph":
        from on_langgraph import LangGraph

        return partial(LangGraph, database_url)
    from on_dbos import Dbos

    return partial(Dbos, database_url, f"worker-{os.getpid()}", streams_tokens=name == "dbos_streaming")


class Users:
    """They take their turns on a number of threads, and wait in line when all are busy."""

    def __init__(self, peer: Peer, answer: str) -> None:
        self.peer, self.answer = peer, answer
        self.unchecked: list[str] = []
        self.stored = 0

    def run(self, users: int, threads: int, seconds: float) -> list[float]:
        """Returns the seconds that each turn took, with its time in line."""
        now = time.perf_counter()
        line = deque([now] * users)
        serving = [thread_pool(threads).submit(self.serve, line, now + seconds) for _ in range(min(threads, users))]
        return [turn for thread in serving for turn in thread.result()]

    def serve(self, line: deque[float], end: float) -> list[float]:
        times: list[float] = []
        while True:
            try:
                asked = line.popleft()
            except IndexError:
                return times
            session = str(uuid.uuid4())
            answer = self.peer.turn(session)
            now = time.perf_counter()
            if answer != self.answer:
                raise RuntimeError(f"session {session} answered {answer!r}")
            times.append(now - asked)
            self.unchecked.append(session)
            if now < end:
                line.append(now)

    def count_stored(self) -> int:
        expected = [self.answer, "ok", self.answer, "ok", self.answer]
        while self.unchecked:
            self.stored += [message["content"] for message in self.peer.stored(self.unchecked.pop())] == expected
        return self.stored


@lru_cache(maxsize=1)
def thread_pool(threads: int) -> ThreadPoolExecutor:
    """Kept from run to run, with the connections of its threads."""
    return ThreadPoolExecutor(threads)


def respond(value: object) -> None:
    print(json.dumps(value), flush=True)


def main() -> None:
    start = import_peer(sys.argv[1], os.environ["DATABASE_URL"])
    # Processes import side by side, and are then told one by one to set up the schema.
    answer = json.loads(input())["answer"]
    users = Users(start(), answer)
    gc.freeze()
    gc.set_threshold(50_000)
    respond(None)
    for command in map(json.loads, sys.stdin):
        respond(users.run(**command["run"]) if "run" in command else users.count_stored())


def end(kind: type[BaseException], error: BaseException, trace: TracebackType | None) -> None:
    sys.__excepthook__(kind, error, trace)
    # The peers' background threads would keep the process alive.
    os._exit(1)


if __name__ == "__main__":
    sys.excepthook = end
    main()
    os._exit(0)
