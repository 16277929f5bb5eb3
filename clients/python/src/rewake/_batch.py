"""Runs many prompts, each in a session of its own, and learns of their ends from the feed."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, Generic

import pydantic

from rewake import _session, pb
from rewake._claims import Claimant
from rewake._feed import FeedStream
from rewake._flow import Emit, Flow, T, new_id, refuse_unknown
from rewake._requests import Handler, Responder
from rewake._session import PromptOptions, SessionOptions
from rewake._turn import text_of
from rewake.errors import (
    LimitReachedError,
    PermissionDeniedError,
    RateLimitedError,
    RewakeError,
    TurnError,
    UnauthenticatedError,
    UnavailableError,
    from_outcome,
)

DEFAULT_MAX_IN_FLIGHT = 32
# Erasing a subject removes its notices, perhaps before they are read. So a silent job is looked at too.
RECHECK_SECONDS = 60.0

_KINDS = (
    pb.NOTICE_KIND_INPUT_ENDED,
    pb.NOTICE_KIND_INPUT_DISARMED,
    pb.NOTICE_KIND_REQUEST_OPENED,
    pb.NOTICE_KIND_SESSION_QUARANTINED,
    pb.NOTICE_KIND_SESSION_DELETED,
)
_UNANSWERED = {
    pb.INPUT_STATE_FAILED: pb.OUTCOME_FAILED,
    pb.INPUT_STATE_INTERRUPTED: pb.OUTCOME_INTERRUPTED,
    pb.INPUT_STATE_DISARMED: pb.OUTCOME_INTERRUPTED,
    pb.INPUT_STATE_CANCELLED: pb.OUTCOME_CANCELLED,
}
# These say nothing about one job, and would meet every other too.
_END_THE_BATCH = (UnavailableError, RateLimitedError, UnauthenticatedError, PermissionDeniedError)


class BatchOptions(SessionOptions, total=False):
    """A batch's own options, and those of its sessions."""

    name: str
    """Generated if omitted. The same name and jobs again, from any process, redo nothing."""
    max_in_flight: int


@dataclass(frozen=True)
class Job:
    """A prompt of a batch that needs more than its text."""

    text: str
    key: str | None = None
    """Unique within the batch. By default the job's position, from "0"."""
    files: Sequence[os.PathLike[str] | pb.File] = ()
    skills: Sequence[str] = ()
    session: SessionOptions = field(default_factory=lambda: SessionOptions())
    """Options that replace the batch's for this job's session."""


@dataclass(frozen=True)
class JobResult(Generic[T]):
    """How a job ended: with an `answer`, or else with an `error`."""

    key: str
    session_id: str
    """It is the id of the job's input too."""
    answer: T | None = None
    error: RewakeError | None = None
    requests: Sequence[pb.Request] = ()
    """What the job waits for, if the error's outcome is "NEEDS_REPLY"."""


@dataclass
class _InFlight:
    key: str
    responder: Responder
    checked_at: float

    @property
    def id(self) -> str:
        return self.responder.session_id


class _NoRoomError(Exception):
    """The job must wait for another's end, as an end user's does who has too many turns under way."""


class Batch:
    """A notice only says which job to look at, so one that is stale or repeated does no harm."""

    def __init__(
        self,
        claimant: Claimant,
        jobs: Iterable[str | Job],
        output: Any,
        on_approval: Handler | None,
        on_question: Handler | None,
        options: BatchOptions,
    ) -> None:
        refuse_unknown(options, BatchOptions)
        if isinstance(jobs, str):
            raise TypeError("a batch takes many prompts, not one string")
        self._name = options.pop("name", "") or new_id("batch")
        self._max_in_flight = options.pop("max_in_flight", DEFAULT_MAX_IN_FLIGHT)
        if self._max_in_flight < 1:
            raise ValueError(f"max_in_flight must be at least 1, found {self._max_in_flight}")
        self._session_options: SessionOptions = options
        self._claimant = claimant
        self._link = claimant.link
        self._handlers = (on_approval, on_question)
        self._jobs = enumerate(jobs)
        self._put_back: tuple[int, str | Job] | None = None
        self._adapter = None if output is str else pydantic.TypeAdapter[Any](output)
        self._prompt_options: PromptOptions = (
            {} if self._adapter is None else {"output_schema": self._adapter.json_schema()}
        )
        self._in_flight: dict[str, _InFlight] = {}

    def run(self) -> Flow[None]:
        # A filter by label would hide the requests of subagents, whose sessions have none.
        with FeedStream(self._link, pb.FeedQuery(from_now=True, kinds=_KINDS)) as feed:
            # The first response fixes the cursor, so it must come before the first prompt.
            yield from feed.next()
            yield from self._fill()
            while self._in_flight:
                for job in self._to_check((yield from feed.next()).notices):
                    yield from self._settle(job, self._check(job))
                yield from self._fill()

    def _to_check(self, notices: Iterable[pb.Notice]) -> list[_InFlight]:
        ids = [notice.root_session_id or notice.session_id for notice in notices]
        long_ago = self._link.clock() - RECHECK_SECONDS
        ids += (job.id for job in self._in_flight.values() if job.checked_at < long_ago)
        return [self._in_flight[id] for id in dict.fromkeys(ids) if id in self._in_flight]

    def _fill(self) -> Flow[None]:
        while len(self._in_flight) < self._max_in_flight and (
            entry := self._put_back or next(self._jobs, None)
        ):
            (position, given), self._put_back = entry, None
            if not isinstance(given, str | Job):
                raise TypeError(f"a job is a str or a rewake.Job, not {type(given).__name__}")
            wanted = Job(given) if isinstance(given, str) else given
            key = str(position) if wanted.key is None else wanted.key
            responder = Responder(self._claimant, f"{self._name}-{key}", {}, True, *self._handlers)
            job = _InFlight(key, responder, self._link.clock())
            if job.id in self._in_flight:
                raise ValueError(f"two jobs have the key {key!r}")
            self._in_flight[job.id] = job
            try:
                yield from self._settle(job, self._submit(job, wanted))
            except _NoRoomError:
                del self._in_flight[job.id]
                self._put_back = entry
                return

    def _settle(self, job: _InFlight, step: Flow[JobResult[Any] | None]) -> Flow[None]:
        """Takes a step, and gives the job's result if it then has one."""
        try:
            result = yield from step
        except _END_THE_BATCH:
            raise
        except RewakeError as error:
            result = JobResult(job.key, job.id, error=error)
        job.checked_at = self._link.clock()
        if result is not None:
            del self._in_flight[job.id]
            yield Emit(result)

    def _submit(self, job: _InFlight, wanted: Job) -> Flow[JobResult[Any] | None]:
        create = pb.CreateSessionRequest(session_id=job.id, **(self._session_options | wanted.session))
        session = yield from self._link.call(create, pb.Session)
        own: PromptOptions = {"input_id": job.id, "files": wanted.files, "skills": wanted.skills}
        request = yield from _session.prompt_request(job.id, wanted.text, self._prompt_options | own)
        is_alone = len(self._in_flight) == 1
        try:
            receipt = yield from self._link.call(
                request, pb.PromptResponse, also="LIMIT_REACHED" if is_alone else None
            )
        except LimitReachedError as error:
            if is_alone:
                raise
            raise _NoRoomError from error
        # The notices of an earlier run may lie before the cursor.
        return (yield from self._check(job)) if receipt.admitted_seq <= session.last_seq else None

    def _check(self, job: _InFlight) -> Flow[JobResult[Any] | None]:
        found = yield from self._link.call(pb.GetInputRequest(session_id=job.id, input_id=job.id), pb.Input)
        if found.state == pb.INPUT_STATE_ANSWERED:
            query = pb.GetMessageRequest(session_id=job.id, message_id=found.answer_message_id)
            return JobResult(job.key, job.id, self._answer((yield from self._link.call(query, pb.Message))))
        if found.state in _UNANSWERED:
            raise from_outcome(pb.WaitResponse(outcome=_UNANSWERED[found.state], error=found.error))
        session = yield from self._link.call(pb.GetSessionRequest(session_id=job.id), pb.Session)
        if session.status == pb.SESSION_STATUS_QUARANTINED:
            raise TurnError(session.quarantine_reason, "SESSION_QUARANTINED", "QUARANTINED")
        if requests := (yield from self._unanswered_requests(job, session)):
            error = TurnError("the turn waits for a reply to a request", outcome="NEEDS_REPLY")
            return JobResult(job.key, job.id, error=error, requests=requests)
        return None

    def _answer(self, message: pb.Message) -> Any:
        if self._adapter is None:
            return text_of(message)
        try:
            return self._adapter.validate_json(message.assistant.structured_output)
        except pydantic.ValidationError as error:
            # A type's validators can ask for more than its schema says.
            raise TurnError(str(error), "INVALID_OUTPUT", "FAILED") from error

    def _unanswered_requests(self, job: _InFlight, session: pb.Session) -> Flow[list[pb.Request]]:
        """Asks the handlers, and returns what they leave of the requests that hold the turn up."""
        if not (asked := (yield from self._open_requests(job))):
            return []
        for request in asked.values():
            yield from job.responder.ask_handler(request)
        waits_for_children = not all(task.background for task in session.tasks)
        return [
            request
            for request in (yield from self._open_requests(job)).values()
            if request.id in asked and (request.session_id == job.id or waits_for_children)
        ]

    def _open_requests(self, job: _InFlight) -> Flow[dict[str, pb.Request]]:
        found: dict[str, pb.Request] = {}

        def visit(request: pb.Request) -> Flow[None]:
            if request.kind != pb.REQUEST_KIND_POOL_TOOL and not request.claimed:
                found[request.id] = request
            yield from ()

        query = pb.ListRequestsRequest(session_id=job.id, state=pb.REQUEST_STATE_OPEN)
        yield from self._link.each(query, pb.Request, visit)
        return found
