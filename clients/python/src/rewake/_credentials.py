"""What a client shows on each call: a key, or an end user's token that it renews."""

import threading
from collections.abc import Callable
from urllib.parse import quote

from rewake._flow import Flow, Run, Sleep

POLL_SECONDS = 0.01


def _checked(secret: object) -> str:
    if not isinstance(secret, str):
        raise TypeError(f"a token must be a str, not {type(secret).__name__}")
    if not (secret.isascii() and secret.strip().isprintable()):
        raise ValueError("an API key or a token must be printable ASCII")
    return secret.strip()


class Credentials:
    def __init__(self, secret: str | Callable[[], object], actor: str, tenant: str) -> None:
        self._callback = secret if callable(secret) else None
        self.secret = "" if callable(secret) else _checked(secret)
        self._actor = actor
        self._tenant = tenant
        self._stale = callable(secret)
        self._fetching = threading.Lock()

    @property
    def metadata(self) -> tuple[tuple[str, str], ...]:
        pairs = {
            "authorization": self.secret and f"Bearer {self.secret}",
            "rewake-actor": quote(self._actor, safe=""),
            "rewake-tenant": quote(self._tenant, safe=""),
        }
        return tuple(pair for pair in pairs.items() if pair[1])

    def expire(self, secret: str) -> bool:
        """Notes that this token has ended, and says whether another can be had."""
        if self._callback is not None and secret == self.secret:
            self._stale = True
        return self._callback is not None

    def refresh(self) -> Flow[None]:
        """Calls back if a token is needed: once, however many calls wait for it."""
        while self._stale and self._callback is not None:
            # Blocking on the lock would stop an event loop, and the callback with it.
            if not self._fetching.acquire(blocking=False):
                yield Sleep(POLL_SECONDS)
                continue
            try:
                if self._stale:
                    self.secret = _checked((yield Run(self._callback)))
                    self._stale = False
            finally:
                self._fetching.release()
