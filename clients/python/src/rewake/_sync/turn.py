"""The blocking client's reply to one prompt."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

from rewake._text import TurnUpdate
from rewake._turn import Follower, TurnResult

if TYPE_CHECKING:
    from rewake._sync.client import Client


class Turn:
    """The reply to one prompt. Iterating streams it, and raises TurnError if it ends with no answer."""

    def __init__(self, client: Client, follower: Follower) -> None:
        self.input_id = follower.input_id
        self._client = client
        self._follower = follower

    def __iter__(self) -> Iterator[TurnUpdate]:
        return self._client._drive(self._follower.follow())

    def result(self) -> TurnResult:
        """Reads the rest of the turn, and returns its answer."""
        self._client._run(self._follower.follow())
        return self._follower.result()
