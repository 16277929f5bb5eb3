"""The asyncio client's calls."""

from __future__ import annotations

import asyncio
import os
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from concurrent.futures import Future
from decimal import Decimal
from typing import Any, Self, TypeAlias, Unpack, overload

from rewake import _agents, _budgets, _erasure, _feed, _schedules, _session, _tokens, _usage, pb
from rewake._aio.connection import AsyncConnection
from rewake._aio.feed import AsyncFeed
from rewake._aio.session import AsyncSession
from rewake._aio.worker import AsyncWorker
from rewake._batch import Batch, BatchOptions, Job, JobResult
from rewake._budgets import Budget, Period, Scope
from rewake._claims import Claimant
from rewake._erasure import ErasureState
from rewake._feed import FeedOptions, Reader
from rewake._flow import Flow, T, new_id
from rewake._heartbeat import Heartbeat
from rewake._pool import DEFAULT_MAX_CALLS, PoolWorker
from rewake._requests import Responder, send_reply
from rewake._schedules import ScheduleOptions
from rewake._session import OpenOptions
from rewake._settings import ClientOptions, resolve
from rewake._tokens import TokenOptions
from rewake._tools import by_name
from rewake._usage import Grouping, UsageTotals
from rewake.v1.admission_pb2_grpc import AdmissionStub

_Handler: TypeAlias = Callable[[pb.Request], Awaitable[pb.Reply | None] | pb.Reply | None]


class AsyncClient(AsyncConnection):
    """A connection to Admission, at `url` or REWAKE_URL. It belongs to the event loop that first uses it."""

    def __init__(self, url: str | None = None, **options: Unpack[ClientOptions]) -> None:
        settings = resolve(url, options)
        super().__init__(settings, AdmissionStub)
        self._spawned: set[Future[None]] = set()
        self._claimant = Claimant(self._link, Heartbeat(settings, self._spawn), self._spawn)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, kind: type[BaseException] | None, *_: object) -> None:
        await self.close(cancel=kind is not None)

    async def close(self, *, cancel: bool = False) -> None:
        """Finishes or cancels the calls that it runs, and ends the connection. Turns go on without it."""
        try:
            await self._run(self._claimant.close(cancel=cancel))
        finally:
            await self._disconnect()

    async def session(
        self,
        session_id: str | None = None,
        *,
        tools: Iterable[Callable[..., object]] | None = None,
        parallel: bool = True,
        on_approval: _Handler | None = None,
        on_question: _Handler | None = None,
        lazy: bool = False,
        **options: Unpack[OpenOptions],
    ) -> AsyncSession:
        """Opens a session, and creates it if need be: now, or with `lazy` in the call of its first prompt.

        `tools` replace its client-side tools. Calls start while a turn is being read, all at once, or without
        `parallel` one by one. A handler replies to a request, or returns None to leave it to somebody else.
        A function that is not async runs in a thread.
        """
        session = self.attach(
            session_id or new_id("ses"),
            tools=tools or (),
            parallel=parallel,
            on_approval=on_approval,
            on_question=on_question,
        )
        replace_tools = bool(session_id) and tools is not None
        await self._run(
            _session.open_session(session._responder, options, replace_tools=replace_tools, lazy=lazy)
        )
        return session

    def attach(
        self,
        session_id: str,
        *,
        tools: Iterable[Callable[..., object]] = (),
        parallel: bool = True,
        on_approval: _Handler | None = None,
        on_question: _Handler | None = None,
    ) -> AsyncSession:
        """Refers to a session that exists, and makes no call."""
        return AsyncSession(
            self, Responder(self._claimant, session_id, by_name(tools), parallel, on_approval, on_question)
        )

    def worker(
        self, pool: str, *, tools: Iterable[Callable[..., object]], max_calls: int = DEFAULT_MAX_CALLS
    ) -> AsyncWorker:
        """Makes a worker that runs these tools for the agents that list the pool, `max_calls` at a time."""
        return AsyncWorker(self, PoolWorker(self._settings, self._claimant, pool, by_name(tools), max_calls))

    def sessions(self, **fields: Any) -> AsyncIterator[pb.Session]:
        """Lists sessions, newest first or `by_activity`. Takes the fields of ListSessionsRequest."""
        return self.items(pb.ListSessionsRequest(**fields), pb.Session)

    def requests(
        self, *, state: pb.RequestState.ValueType = pb.REQUEST_STATE_OPEN, **fields: Any
    ) -> AsyncIterator[pb.Request]:
        """Lists requests, by default the open ones. Takes the fields of ListRequestsRequest."""
        return self.items(pb.ListRequestsRequest(state=state, **fields), pb.Request)

    def usage(self, **fields: Any) -> AsyncIterator[pb.UsageRecord]:
        """Lists what model attempts used. Takes the fields of ListUsageRequest."""
        return self.items(pb.ListUsageRequest(**fields), pb.UsageRecord)

    async def sum_usage(self, **fields: Any) -> pb.SumUsageResponse:
        """Sums what model attempts used. Takes the fields of SumUsageRequest."""
        return await self.call(pb.SumUsageRequest(**fields), pb.SumUsageResponse)

    async def usage_by(self, grouping: Grouping, **fields: Any) -> dict[str, UsageTotals]:
        """Sums it for each tree, subject, agent, model or day. Takes the fields of SumUsageRequest."""
        return await self._run(_usage.by_group(self._link, grouping, fields))

    def agents(self) -> AsyncIterator[pb.Agent]:
        """Lists the operator's agents, and then the tenant's own."""
        return self.items(pb.ListAgentsRequest(), pb.Agent)

    async def put_agent(
        self,
        name: str,
        definition: str,
        *,
        skills: str | os.PathLike[str] | None = None,
        expected_revision: int | None = None,
    ) -> pb.AgentRevision:
        """Creates or replaces an agent, from TOML with the keys of `[agents.NAME]` and a folder of skills.

        Raises ConflictError unless `expected_revision` is the newest. 0 means that the agent must not exist.
        """
        return await self._run(_agents.put(self._link, name, definition, skills, expected_revision))

    async def get_agent(self, name: str, revision: int = 0) -> pb.AgentRevision:
        """Reads a revision of one of the tenant's own agents, by default the newest."""
        return await self.call(pb.GetAgentRequest(name=name, revision=revision), pb.AgentRevision)

    def agent_revisions(self, name: str) -> AsyncIterator[pb.AgentRevision]:
        """Lists an agent's revisions, newest first."""
        return self.items(pb.ListAgentRevisionsRequest(name=name), pb.AgentRevision)

    async def restore_agent(
        self, name: str, revision: int, *, expected_revision: int | None = None
    ) -> pb.AgentRevision:
        """Puts an earlier revision again, with its skills."""
        request = pb.PutAgentRequest(
            name=name, restore_revision=revision, expected_revision=expected_revision
        )
        return await self.call(request, pb.AgentRevision)

    async def delete_agent(self, name: str, *, expected_revision: int | None = None) -> pb.AgentRevision:
        """Deletes an agent, as one more revision. Its sessions' turns then fail with UNKNOWN_AGENT."""
        request = pb.DeleteAgentRequest(name=name, expected_revision=expected_revision)
        return await self.call(request, pb.AgentRevision)

    def budgets(self, **fields: Any) -> AsyncIterator[Budget]:
        """Lists budgets with what has been spent. Takes the fields of ListBudgetsRequest."""
        return self._drive(_budgets.each(self._link, pb.ListBudgetsRequest(**fields)))

    async def set_budget(
        self,
        scope: Scope,
        id: str = "",
        *,
        period: Period = None,
        tokens: int | None = None,
        cost: Decimal | None = None,
    ) -> Budget:
        """Sets or replaces a budget. `id` names the session, the subject or another tenant."""
        return await self._run(_budgets.put(self._link, scope, id, period, tokens, cost))

    async def delete_budget(self, scope: Scope, id: str = "", *, period: Period = None) -> None:
        """Removes a budget, if there is one."""
        await self._run(_budgets.delete(self._link, scope, id, period))

    def feed(
        self, after_cursor: str = "", *, page_size: int = 0, **options: Unpack[FeedOptions]
    ) -> AsyncFeed:
        """Refers to the tenant's notices after a cursor, or to all that are kept, and makes no call."""
        return AsyncFeed(self, Reader(self._link, after_cursor, page_size, options))

    async def feed_end(self) -> str:
        """Returns the cursor of the feed's present end. All that happens later comes after it."""
        return await self._run(_feed.end(self._link))

    @overload
    def batch(
        self,
        jobs: Iterable[str | Job],
        *,
        on_approval: _Handler | None = None,
        on_question: _Handler | None = None,
        **options: Unpack[BatchOptions],
    ) -> AsyncIterator[JobResult[str]]: ...
    @overload
    def batch(
        self,
        jobs: Iterable[str | Job],
        output: type[T],
        *,
        on_approval: _Handler | None = None,
        on_question: _Handler | None = None,
        **options: Unpack[BatchOptions],
    ) -> AsyncIterator[JobResult[T]]: ...
    def batch(
        self,
        jobs: Iterable[str | Job],
        output: Any = str,
        *,
        on_approval: _Handler | None = None,
        on_question: _Handler | None = None,
        **options: Unpack[BatchOptions],
    ) -> AsyncIterator[JobResult[Any]]:
        """Runs each prompt in a session of its own, and yields one result for each, as they come.

        Jobs are submitted while you iterate, `max_in_flight` at a time. One that ends with no answer, or
        that waits for a request which no handler replies to, has an `error` in its result.
        """
        return self._drive(Batch(self._claimant, jobs, output, on_approval, on_question, options).run())

    def schedules(self, **fields: Any) -> AsyncIterator[pb.Schedule]:
        """Lists schedules by name. Takes the fields of ListSchedulesRequest."""
        return self.items(pb.ListSchedulesRequest(**fields), pb.Schedule)

    async def put_schedule(
        self, name: str, text: str = "", **options: Unpack[ScheduleOptions]
    ) -> pb.Schedule:
        """Creates or replaces a schedule, which sends a prompt by `cron` or once at `time`."""
        return await self.call(_schedules.put_request(name, text, options), pb.Schedule)

    async def get_schedule(self, name: str) -> pb.Schedule:
        """Reads a schedule, with its next times and its last firings."""
        return await self.call(pb.GetScheduleRequest(name=name), pb.Schedule)

    async def pause_schedule(self, name: str) -> pb.Schedule:
        """Keeps a schedule from firing by itself."""
        return await self.call(pb.PauseScheduleRequest(name=name), pb.Schedule)

    async def resume_schedule(self, name: str) -> pb.Schedule:
        """Lets a paused schedule fire again."""
        return await self.call(pb.ResumeScheduleRequest(name=name), pb.Schedule)

    async def run_schedule(self, name: str, *, idempotency_key: str | None = None) -> pb.Firing:
        """Fires a schedule now. The firing's `result` says whether it started, was skipped or was refused."""
        request = pb.RunScheduleRequest(name=name, idempotency_key=idempotency_key or new_id("idem"))
        return await self.call(request, pb.Firing)

    async def delete_schedule(self, name: str) -> None:
        """Deletes a schedule, if there is one. Its sessions stay."""
        await self.call(pb.DeleteScheduleRequest(name=name), pb.DeleteScheduleResponse)

    async def create_token(self, subject: str, **options: Unpack[TokenOptions]) -> pb.Token:
        """Makes a short-lived token that reaches only this end user's sessions."""
        return await self.call(_tokens.create_request(subject, options), pb.Token)

    async def erase_subject(self, subject: str) -> ErasureState:
        """Orders that all of an end user be erased, and returns once the order is durable."""
        return await self._run(_erasure.state(self._link, pb.EraseSubjectRequest(subject=subject)))

    async def get_erasure(self, subject: str) -> ErasureState:
        """Says "done" if nothing of the subject is stored, and else "under_way" or "not_ordered"."""
        return await self._run(_erasure.state(self._link, pb.GetErasureRequest(subject=subject)))

    async def wait_for_erasure(
        self, subject: str, *, seconds: float = _erasure.DEFAULT_TIMEOUT_SECONDS
    ) -> None:
        """Returns once nothing of the subject is stored.

        Raises FailedPreconditionError if no erasure is under way, and TimeoutError after `seconds`.
        """
        await self._run(_erasure.wait(self._link, subject, seconds))

    async def reply(self, request: pb.Request, reply: pb.Reply) -> pb.Request:
        """Replies with `approve()`, `decline()` or `answer()`. The first reply wins."""
        return await self._run(send_reply(self._link, request, reply))

    def _spawn(self, flow: Flow[None]) -> Future[None]:
        future = asyncio.run_coroutine_threadsafe(self._run(flow), self._loop)
        # The loop keeps only weak references to its tasks.
        self._spawned.add(future)
        future.add_done_callback(self._spawned.discard)
        return future
