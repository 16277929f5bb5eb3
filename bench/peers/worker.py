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

from agent import Message, Workload


class Peer(Protocol):
    def turn(self, session: str, number: int) -> str:
        """Runs a session's turn of this number, from 0, and returns the answer."""

    def stored(self, session: str) -> list[Message]:
        """Reads the completions and tool results of a finished session back from the database."""


def import_peer(name: str, database_url: str) -> Callable[[Workload], Peer]:
    if name == "langgraph":
        from on_langgraph import LangGraph

        return partial(LangGraph, database_url)
    from on_dbos import Dbos

    return partial(Dbos, database_url, f"worker-{os.getpid()}", name == "dbos_streaming")


class Users:
    """Each has one session after another on a number of threads, and waits in line when all are busy."""

    def __init__(self, peer: Peer, workload: Workload) -> None:
        self.peer, self.workload = peer, workload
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
        while not times or time.perf_counter() < end:
            asked, session = line.popleft(), str(uuid.uuid4())
            for number in range(self.workload["turns_per_session"]):
                answer = self.peer.turn(session, number)
                if answer != self.workload["answer"]:
                    raise RuntimeError(f"session {session} answered {answer!r}")
                now = time.perf_counter()
                times.append(now - asked)
                asked = now
            self.unchecked.append(session)
            line.append(asked)
        return times

    def count_stored(self) -> int:
        answer, turns = self.workload["answer"], self.workload["turns_per_session"]
        turn = [*(text for result in self.workload["results"] for text in (answer, result)), answer]
        while self.unchecked:
            if [message["content"] for message in self.peer.stored(self.unchecked.pop())] == turn * turns:
                self.stored += turns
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
    workload: Workload = json.loads(input())
    users = Users(start(workload), workload)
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
