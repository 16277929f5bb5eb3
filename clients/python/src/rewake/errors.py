"""The errors that calls and turns raise."""

from typing import Any

import grpc
from google.protobuf.message import DecodeError
from google.rpc import error_details_pb2, status_pb2

from rewake import pb


class RewakeError(Exception):
    """`reason` is a name from error.proto, such as "SESSION_NOT_FOUND", or "" if Rewake gave none."""

    def __init__(self, message: str, reason: str = "") -> None:
        super().__init__(message)
        self.message = message
        self.reason = reason

    def __str__(self) -> str:
        return f"{self.reason}: {self.message}" if self.reason else self.message


class CallError(RewakeError):
    """A call was refused, or Rewake could not be reached in time."""

    def __init__(
        self, message: str, reason: str = "", code: grpc.StatusCode = grpc.StatusCode.UNAVAILABLE
    ) -> None:
        super().__init__(message, reason)
        self.code = code


class InvalidArgumentError(CallError):
    """A field is missing, malformed, too large or out of range."""


class CursorExpiredError(InvalidArgumentError):
    """Notices after the cursor are no longer kept. Look at the sessions themselves, and start afresh."""


class NotFoundError(CallError):
    """There is no such session, input, message, request, attachment, agent, revision or schedule."""


class ConflictError(CallError):
    """The id is taken by something else, the request has another reply, or the agent another revision."""


class FailedPreconditionError(CallError):
    """The session, input or request is not in a state that allows the call."""


class BudgetSpentError(FailedPreconditionError):
    """The prompt was not recorded, because a budget is spent. The message names it."""


class UnauthenticatedError(CallError):
    """The key or token is missing, unknown or revoked, or has ended."""


class PermissionDeniedError(CallError):
    """The key lacks a scope, or the call is not for an end user."""


class LimitReachedError(CallError):
    """Too many things are open, such as pending inputs. The call can succeed once one has ended."""


class RateLimitedError(CallError):
    """A rate limit outlasted the retries. Nothing was recorded."""


class UnavailableError(CallError):
    """An outage outlasted the retries. A change may or may not have been recorded."""


class TurnError(RewakeError):
    """The input got no answer. `outcome` is "FAILED", "INTERRUPTED", "CANCELLED" or "QUARANTINED".

    In a batch it may be "NEEDS_REPLY" too.
    """

    def __init__(self, message: str, reason: str = "", outcome: str = "") -> None:
        super().__init__(message, reason)
        self.outcome = outcome


_BY_CODE: dict[grpc.StatusCode, type[CallError]] = {
    grpc.StatusCode.INVALID_ARGUMENT: InvalidArgumentError,
    grpc.StatusCode.OUT_OF_RANGE: InvalidArgumentError,
    grpc.StatusCode.NOT_FOUND: NotFoundError,
    grpc.StatusCode.ALREADY_EXISTS: ConflictError,
    grpc.StatusCode.ABORTED: ConflictError,
    grpc.StatusCode.FAILED_PRECONDITION: FailedPreconditionError,
    grpc.StatusCode.UNAUTHENTICATED: UnauthenticatedError,
    grpc.StatusCode.PERMISSION_DENIED: PermissionDeniedError,
    grpc.StatusCode.RESOURCE_EXHAUSTED: LimitReachedError,
    grpc.StatusCode.UNAVAILABLE: UnavailableError,
    grpc.StatusCode.DEADLINE_EXCEEDED: UnavailableError,
}
_BY_REASON: dict[str, type[CallError]] = {
    "RATE_LIMITED": RateLimitedError,
    "BUDGET_SPENT": BudgetSpentError,
    "CURSOR_EXPIRED": CursorExpiredError,
}
# With no reason, these are how a connection that breaks in mid-call is reported.
_BROKEN = (grpc.StatusCode.CANCELLED, grpc.StatusCode.INTERNAL, grpc.StatusCode.UNKNOWN)


def from_rpc(error: grpc.RpcError) -> CallError:
    """Types the error of a call to a generated stub."""
    code, reason = error.code(), _reason(error)
    kind = UnavailableError if code in _BROKEN and not reason else _BY_CODE.get(code, CallError)
    return _BY_REASON.get(reason, kind)(error.details() or code.name, reason, code)


def _reason(error: grpc.RpcError) -> str:
    info = error_details_pb2.ErrorInfo()
    trailers: Any = error.trailing_metadata() or ()
    for key, value in trailers:
        if key == "grpc-status-details-bin" and isinstance(value, bytes):
            try:
                for detail in status_pb2.Status.FromString(value).details:
                    if detail.Unpack(info) and info.domain == "rewake":
                        return str(info.reason)
            except DecodeError:
                break
    return ""


def from_outcome(ended: pb.WaitResponse) -> TurnError:
    """Types an outcome other than an answer."""
    reason = outcome = ""
    if ended.error.reason and ended.error.reason in pb.ErrorReason.values():
        reason = pb.ErrorReason.Name(ended.error.reason).removeprefix("ERROR_REASON_")
    if ended.outcome in pb.Outcome.values():
        outcome = pb.Outcome.Name(ended.outcome).removeprefix("OUTCOME_")
    return TurnError(ended.error.message or f"the input got no answer ({outcome})", reason, outcome)
