"""The asyncio client's place in a tenant's feed."""

from __future__ import annotations

from collections.abc import AsyncIterator
from typing import TYPE_CHECKING

from rewake import pb
from rewake._feed import Reader

if TYPE_CHECKING:
    from rewake._aio.client import AsyncClient


class AsyncFeed:
    """A place in the tenant's feed. Iterating reads on from there, in pages, to the present end."""

    def __init__(self, client: AsyncClient, reader: Reader) -> None:
        self._client = client
        self._reader = reader

    @property
    def cursor(self) -> str:
        """Where to read on from: past the last notice that was given, and any that the filters left out."""
        return self._reader.query.after_cursor

    def __aiter__(self) -> AsyncIterator[pb.Notice]:
        return self._client._drive(self._reader.read())

    def follow(self) -> AsyncIterator[pb.Notice]:
        """Reads on over one stream, and gives each notice once, through outages. It never ends."""
        return self._client._drive(self._reader.follow())
