"""The client for Rewake, which runs LLM agent conversations durably."""

from rewake import pb
from rewake._aio import AsyncClient, AsyncSession, AsyncTurn, AsyncWorker
from rewake._call import Call
from rewake._requests import answer, approve, decline
from rewake._sync import Client, Session, Turn, Worker
from rewake._text import TurnUpdate
from rewake._tools import idempotent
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
    "AsyncWorker",
    "Call",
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
    "Worker",
    "answer",
    "approve",
    "decline",
    "idempotent",
    "pb",
]
