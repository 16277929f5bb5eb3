"""Builds the request for an end user's token."""

from collections.abc import Sequence
from datetime import timedelta
from typing import TypedDict

from rewake import pb
from rewake._flow import refuse_unknown


class TokenOptions(TypedDict, total=False):
    """Fields of CreateToken."""

    lifetime: timedelta
    """15 minutes by default, and a day at most."""
    agents: Sequence[str]
    """The agents that it may talk to. Any by default."""
    session_id: str
    """The only session that it reaches."""


def create_request(subject: str, options: TokenOptions) -> pb.CreateTokenRequest:
    refuse_unknown(options, TokenOptions)
    if isinstance(options.get("agents"), str):
        raise TypeError("agents is a list of names")
    request = pb.CreateTokenRequest(
        subject=subject, agents=options.get("agents"), session_id=options.get("session_id", "")
    )
    if "lifetime" in options:
        if not isinstance(lifetime := options["lifetime"], timedelta):
            raise TypeError(f"lifetime is a datetime.timedelta, not {lifetime!r}")
        request.lifetime.FromTimedelta(lifetime)
    return request
