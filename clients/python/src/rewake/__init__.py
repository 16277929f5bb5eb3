"""The client for Rewake, which runs LLM agent conversations durably."""

from rewake import pb
from rewake._aio import AsyncClient, AsyncSession, AsyncTurn
from rewake._requests import answer, approve, decline
from rewake._sync import Client, Session, Turn
from rewake._text import TurnUpdate
from rewake._turn import TurnResult
from rewake.errors import (
    CallError,
    ConflictError,
    FailedPreconditionError,
    InvalidArgumentError,
    LimitReachedError,
    NotFoundError,
    PermissionDeniedError,
    RateLimitedError,
    RewakeError,
    TurnError,
    UnauthenticatedError,
    UnavailableError,
)

__all__ = [
    "AsyncClient",
    "AsyncSession",
    "AsyncTurn",
    "CallError",
    "Client",
    "ConflictError",
    "FailedPreconditionError",
    "InvalidArgumentError",
    "LimitReachedError",
    "NotFoundError",
    "PermissionDeniedError",
    "RateLimitedError",
    "RewakeError",
    "Session",
    "Turn",
    "TurnError",
    "TurnResult",
    "TurnUpdate",
    "UnauthenticatedError",
    "UnavailableError",
    "answer",
    "approve",
    "decline",
    "pb",
]
