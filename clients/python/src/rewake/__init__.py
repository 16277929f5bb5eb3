"""The client for Rewake, which runs LLM agent conversations durably."""

from rewake import pb
from rewake._aio.client import AsyncClient
from rewake._aio.feed import AsyncFeed
from rewake._aio.recovery import AsyncRecoveryClient
from rewake._aio.session import AsyncSession
from rewake._aio.turn import AsyncTurn
from rewake._aio.watch import AsyncWatch
from rewake._aio.worker import AsyncWorker
from rewake._batch import Job, JobResult
from rewake._budgets import Budget
from rewake._call import Call
from rewake._requests import answer, approve, decline
from rewake._session import Tree
from rewake._sync.client import Client
from rewake._sync.feed import Feed
from rewake._sync.recovery import RecoveryClient
from rewake._sync.session import Session
from rewake._sync.turn import Turn
from rewake._sync.watch import Watch
from rewake._sync.worker import Worker
from rewake._text import TurnUpdate
from rewake._tools import idempotent
from rewake._turn import TurnResult
from rewake._usage import UsageTotals
from rewake._view import Entry, PendingInput
from rewake._watch import SessionUpdate
from rewake.errors import (
    BudgetSpentError,
    CallError,
    ConflictError,
    CursorExpiredError,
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
    "AsyncFeed",
    "AsyncRecoveryClient",
    "AsyncSession",
    "AsyncTurn",
    "AsyncWatch",
    "AsyncWorker",
    "Budget",
    "BudgetSpentError",
    "Call",
    "CallError",
    "Client",
    "ConflictError",
    "CursorExpiredError",
    "Entry",
    "FailedPreconditionError",
    "Feed",
    "InvalidArgumentError",
    "Job",
    "JobResult",
    "LimitReachedError",
    "NotFoundError",
    "PendingInput",
    "PermissionDeniedError",
    "RateLimitedError",
    "RecoveryClient",
    "RewakeError",
    "Session",
    "SessionUpdate",
    "Tree",
    "Turn",
    "TurnError",
    "TurnResult",
    "TurnUpdate",
    "UnauthenticatedError",
    "UnavailableError",
    "UsageTotals",
    "Watch",
    "Worker",
    "answer",
    "approve",
    "decline",
    "idempotent",
    "pb",
]
