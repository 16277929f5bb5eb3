"""The blocking client's place in a tenant's feed."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

from rewake import pb
from rewake._feed import Reader

if TYPE_CHECKING:
    from rewake._sync.client import Client


class Feed:
    """A place in the tenant's feed. Iterating reads on from there, in pages, to the present end."""

    def __init__(self, client: Client, reader: Reader) -> None:
        self._client = client
        self._reader = reader

    @property
    def cursor(self) -> str:
        """Where to read on from: past the last notice that was given, and any that the filters left out."""
        return self._reader.query.after_cursor

    def __iter__(self) -> Iterator[pb.Notice]:
        return self._client._drive(self._reader.read())

    def follow(self) -> Iterator[pb.Notice]:
        """Reads on over one stream, and gives each notice once, through outages. It never ends."""
        return self._client._drive(self._reader.follow())
