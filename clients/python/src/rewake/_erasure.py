"""Erases an end user, and tells how far that has come."""

from typing import Literal, TypeAlias

import grpc

from rewake import pb
from rewake._flow import Flow, Link, Sleep, delays
from rewake.errors import FailedPreconditionError

ErasureState: TypeAlias = Literal["under_way", "done", "not_ordered"]

DEFAULT_TIMEOUT_SECONDS = 300.0

_STATES: dict[pb.ErasureState.ValueType, ErasureState] = {
    pb.ERASURE_STATE_DONE: "done",
    pb.ERASURE_STATE_NOT_ORDERED: "not_ordered",
}


def state(link: Link, request: pb.EraseSubjectRequest | pb.GetErasureRequest) -> Flow[ErasureState]:
    return _STATES.get((yield from link.call(request, pb.Erasure)).state, "under_way")


def wait(link: Link, subject: str, timeout: float) -> Flow[None]:
    deadline, backoff = link.clock() + timeout, delays()
    while (found := (yield from state(link, pb.GetErasureRequest(subject=subject)))) == "under_way":
        if (left := deadline - link.clock()) <= 0:
            raise TimeoutError(f"the erasure is under way after {timeout:g} seconds: is Recovery running?")
        yield Sleep(min(next(backoff), left))
    if found == "not_ordered":
        raise FailedPreconditionError(
            "the subject has data and no erasure is under way: none was ordered, or it has been back since",
            code=grpc.StatusCode.FAILED_PRECONDITION,
        )
