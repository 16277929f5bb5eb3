"""The blocking client's live view of a session."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

from rewake._watch import SessionUpdate, Watcher

if TYPE_CHECKING:
    from rewake._sync.client import Client


class Watch:
    """Iterating gives the conversation, now and after each change, and serves its requests. It never ends."""

    def __init__(self, client: Client, watcher: Watcher) -> None:
        self._client = client
        self._watcher = watcher

    def __iter__(self) -> Iterator[SessionUpdate]:
        return self._client._drive(self._watcher.follow())

    def load_earlier(self) -> SessionUpdate:
        """Adds a page of earlier messages to the view, and returns it. Any thread may call it."""
        return self._client._run(self._watcher.load_earlier())
