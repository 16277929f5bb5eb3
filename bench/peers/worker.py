"""One process of a peer, with its users inside. Answers each JSON command on stdin with one line on stdout."""

import gc
import json
import os
import sys
import time
import uuid
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from types import TracebackType
from typing import Protocol

from agent import Message

MOST_USERS = 1024


class Peer(Protocol):
    def turn(self, session: str) -> str:
        """Runs a standard turn in a new session, and returns the answer."""

    def stored(self, session: str) -> list[Message]:
        """Reads the replies and tool results of a finished turn back from the database."""


def import_peer(name: str, database_url: str) -> Callable[[], Peer]:
    if name == "langgraph":
        from on_langgraph import LangGraph

        return partial(LangGraph, database_url)
    from on_dbos import Dbos

    return partial(Dbos, database_url, f"worker-{os.getpid()}", streams_tokens=name == "dbos_streaming")


class Users:
    def __init__(self, peer: Peer, answer: str) -> None:
        self.peer, self.answer = peer, answer
        self.sessions: list[str] = []
        self.threads = ThreadPoolExecutor(MOST_USERS)

    def run(self, users: int, seconds: float) -> list[float]:
        """Returns the seconds that each turn took."""
        end = time.perf_counter() + seconds
        return [turn for turns in self.threads.map(self.take_turns, [end] * users) for turn in turns]

    def take_turns(self, end: float) -> list[float]:
        times = []
        while (started := time.perf_counter()) < end:
            session = str(uuid.uuid4())
            answer = self.peer.turn(session)
            times.append(time.perf_counter() - started)
            if answer != self.answer:
                raise RuntimeError(f"session {session} answered {answer!r}")
            self.sessions.append(session)
        return times

    def count_stored(self) -> int:
        expected = [self.answer, "ok", self.answer, "ok", self.answer]
        return sum([message["content"] for message in self.peer.stored(each)] == expected for each in self.sessions)


def reply(value: object) -> None:
    print(json.dumps(value), flush=True)


def main() -> None:
    start = import_peer(sys.argv[1], os.environ["DATABASE_URL"])
    # Processes import side by side, and are then told one by one to set up the schema.
    answer = json.loads(input())["answer"]
    users = Users(start(), answer)
    gc.freeze()
    gc.set_threshold(50_000)
    reply(None)
    for command in map(json.loads, sys.stdin):
        reply(users.run(**command["run"]) if "run" in command else users.count_stored())


def end(kind: type[BaseException], error: BaseException, trace: TracebackType | None) -> None:
    sys.__excepthook__(kind, error, trace)
    # The peers' background threads would keep the process alive.
    os._exit(1)


if __name__ == "__main__":
    sys.excepthook = end
    main()
    os._exit(0)
