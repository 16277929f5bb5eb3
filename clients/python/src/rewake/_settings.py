"""Where a service is, and the credentials for it."""

import os
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TypedDict, cast
from urllib.parse import urlsplit

import grpc

from rewake._credentials import Credentials
from rewake._flow import refuse_unknown

CHANNEL_OPTIONS = (
    # Pings find a connection whose other end vanished without closing it.
    ("grpc.keepalive_time_ms", 20_000),
    ("grpc.keepalive_timeout_ms", 10_000),
    ("grpc.http2.max_pings_without_data", 0),
    # The default grows to two minutes, far longer than a restart takes.
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 2_000),
)


class ConnectionOptions(TypedDict, total=False):
    """The first five default to REWAKE_API_KEY, REWAKE_ACTOR and so on. Timeouts are in seconds."""

    api_key: str
    actor: str
    ca_file: str | os.PathLike[str]
    cert_file: str | os.PathLike[str]
    key_file: str | os.PathLike[str]
    connect_timeout: float
    outage_timeout: float


class ClientOptions(ConnectionOptions, total=False):
    tenant: str
    """The tenant to act in, or REWAKE_TENANT. Another than the key's own takes the scope any-tenant."""
    token: str | Callable[[], str | Awaitable[str]]
    """An end user's token in place of a key, or a function that gives a new one when one has ended."""


@dataclass(frozen=True)
class Settings:
    target: str
    tls: grpc.ChannelCredentials | None
    credentials: Credentials
    connect_timeout: float
    outage_timeout: float

    def channel(self, *options: tuple[str, int]) -> grpc.Channel:
        if self.tls is None:
            return grpc.insecure_channel(self.target, (*CHANNEL_OPTIONS, *options))
        return grpc.secure_channel(self.target, self.tls, (*CHANNEL_OPTIONS, *options))

    def own_channel(self) -> grpc.Channel:
        """Channels to one address otherwise share a connection, alive or dead."""
        return self.channel(("grpc.use_local_subchannel_pool", 1))


def resolve(url: str | None, options: ClientOptions) -> Settings:
    refuse_unknown(options, ClientOptions)

    def setting(name: str) -> str:
        return str(options.get(name, os.environ.get(f"REWAKE_{name.upper()}")) or "")

    parts = urlsplit(url or os.environ.get("REWAKE_URL") or "http://127.0.0.1:7400")
    secure = parts.scheme == "https"
    if parts.scheme not in ("http", "https") or not parts.hostname or parts.path.strip("/") or parts.username:
        raise ValueError("the URL must be http://HOST:PORT or https://HOST:PORT")
    target = parts.netloc if parts.port else f"{parts.netloc}:{443 if secure else 80}"

    ca, key, cert = files = [setting(name) for name in ("ca_file", "key_file", "cert_file")]
    if (ca or key or cert) and not secure:
        raise ValueError("ca_file, cert_file and key_file need an https:// URL")
    if bool(key) != bool(cert):
        raise ValueError("cert_file and key_file go together")
    pems = [Path(file).read_bytes() if file else None for file in files]

    if "token" in options and options.get("api_key"):
        raise ValueError("give either api_key or token")
    secret = options["token"] if "token" in options else setting("api_key")
    return Settings(
        f"dns:///{target}",
        grpc.ssl_channel_credentials(*pems) if secure else None,
        Credentials(secret, setting("actor"), setting("tenant")),
        options.get("connect_timeout", 5),
        options.get("outage_timeout", 300),
    )


def resolve_recovery(url: str | None, options: ConnectionOptions) -> Settings:
    refuse_unknown(options, ConnectionOptions)
    url = url or os.environ.get("REWAKE_RECOVERY_URL") or "http://127.0.0.1:7402"
    # An operator's calls reach every tenant, so REWAKE_TENANT does not apply.
    return resolve(url, cast(ClientOptions, {**options, "tenant": ""}))
