"""The asyncio client's live view of a session."""

from __future__ import annotations

from collections.abc import AsyncIterator
from typing import TYPE_CHECKING

from rewake._watch import SessionUpdate, Watcher

if TYPE_CHECKING:
    from rewake._aio.client import AsyncClient


class AsyncWatch:
    """Iterating gives the conversation, now and after each change, and serves its requests. It never ends."""

    def __init__(self, client: AsyncClient, watcher: Watcher) -> None:
        self._client = client
        self._watcher = watcher

    def __aiter__(self) -> AsyncIterator[SessionUpdate]:
        return self._client._drive(self._watcher.follow())

    async def load_earlier(self) -> SessionUpdate:
        """Adds a page of earlier messages to the view, and returns it. Any task may call it."""
        return await self._client._run(self._watcher.load_earlier())
