"""The client for Rewake, which runs LLM agent conversations durably."""

from rewake import pb
from rewake._aio import AsyncClient, AsyncSession, AsyncTurn
from rewake._requests import answer, approve, decline
from rewake._sync import Client, Session, Turn
from rewake._text import Update
from rewake._turn import Answer
from rewake.errors import (
    ConflictError,
    FailedPreconditionError,
    InvalidArgumentError,
    LimitReachedError,
    NotFoundError,
    PermissionDeniedError,
    RewakeError,
    TurnError,
    UnauthenticatedError,
    UnavailableError,
)

__all__ = [
    "Answer",
    "AsyncClient",
    "AsyncSession",
    "AsyncTurn",
    "Client",
    "ConflictError",
    "FailedPreconditionError",
    "InvalidArgumentError",
    "LimitReachedError",
    "NotFoundError",
    "PermissionDeniedError",
    "RewakeError",
    "Session",
    "Turn",
    "TurnError",
    "UnauthenticatedError",
    "UnavailableError",
    "Update",
    "answer",
    "approve",
    "decline",
    "pb",
]
