"""The blocking client."""

from __future__ import annotations

import inspect
import os
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import Future
from decimal import Decimal
from typing import Any, Self, TypeAlias, Unpack, cast, overload

import grpc
from google.protobuf.message import Message

from rewake import _agents, _budgets, _erasure, _feed, _flow, _schedules, _session, _tokens, _usage, pb
from rewake._batch import Batch, BatchOptions, Job, JobResult
from rewake._budgets import Budget, Period, Scope
from rewake._claims import Claimant
from rewake._erasure import ErasureState
from rewake._feed import FeedOptions, Reader
from rewake._flow import INTERRUPTIONS, Flow, M, T, new_id
from rewake._heartbeat import Heartbeat
from rewake._pool import DEFAULT_MAX_CALLS, PoolWorker
from rewake._requests import Responder, send_reply
from rewake._schedules import ScheduleOptions
from rewake._session import OpenOptions, PromptOptions, Tree
from rewake._settings import ClientOptions, resolve
from rewake._text import TurnUpdate
from rewake._threads import call_plain, in_thread
from rewake._tokens import TokenOptions
from rewake._tools import by_name
from rewake._turn import Follower, TurnResult
from rewake._usage import Grouping, UsageTotals
from rewake._watch import DEFAULT_LAST, SessionUpdate, Watcher
from rewake._watchdog import WatchedStream
from rewake.errors import from_rpc
from rewake.v1.admission_pb2_grpc import AdmissionStub

_Handler: TypeAlias = Callable[[pb.Request], pb.Reply | None]


def _refuse_async(*functions: object) -> None:
    if any(map(inspect.iscoroutinefunction, functions)):
        raise TypeError("async functions need AsyncClient")


class Client:
    """A connection to Admission, at `url` or REWAKE_URL. Threads may share it."""

    def __init__(self, url: str | None = None, **options: Unpack[ClientOptions]) -> None:
        self._settings = settings = resolve(url, options)
        _refuse_async(options.get("token"))
        self._channel = settings.channel()
        self._stub = AdmissionStub(self._channel)
        self._link = _flow.Link(
            settings.connect_timeout, settings.outage_timeout, time.monotonic, settings.credentials
        )
        self._claimant = Claimant(self._link, Heartbeat(settings, self._spawn), self._spawn)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        self.close(cancel=kind is not None)

    def close(self, *, cancel: bool = False) -> None:
        """Finishes or cancels the calls that it runs, and ends the connection. Turns go on without it."""
        try:
            self._run(self._claimant.close(cancel=cancel))
        finally:
            self._channel.close()

    def session(
        self,
        session_id: str | None = None,
        *,
        tools: Iterable[Callable[..., object]] | None = None,
        parallel: bool = True,
        on_approval: _Handler | None = None,
        on_question: _Handler | None = None,
        lazy: bool = False,
        **options: Unpack[OpenOptions],
    ) -> Session:
        """Opens a session, and creates it if need be: now, or with `lazy` in the call of its first prompt.

        `tools` replace its client-side tools. Calls start while a turn is being read, each in a thread of
        its own, or without `parallel` one by one in the reader's. A handler replies to a request, or returns
        None to leave it to somebody else.
        """
        session = self.attach(
            session_id or new_id("ses"),
            tools=tools or (),
            parallel=parallel,
            on_approval=on_approval,
            on_question=on_question,
        )
        replace_tools = bool(session_id) and tools is not None
        self._run(_session.open_session(session._responder, options, replace_tools=replace_tools, lazy=lazy))
        return session

    def attach(
        self,
        session_id: str,
        *,
        tools: Iterable[Callable[..., object]] = (),
        parallel: bool = True,
        on_approval: _Handler | None = None,
        on_question: _Handler | None = None,
    ) -> Session:
        """Refers to a session that exists, and makes no call."""
        tools = list(tools)
        _refuse_async(*tools, on_approval, on_question)
        return Session(
            self, Responder(self._claimant, session_id, by_name(tools), parallel, on_approval, on_question)
        )

    def worker(
        self, pool: str, *, tools: Iterable[Callable[..., object]], max_calls: int = DEFAULT_MAX_CALLS
    ) -> Worker:
        """Makes a worker that runs these tools for the agents that list the pool, `max_calls` at a time."""
        tools = list(tools)
        _refuse_async(*tools)
        return Worker(self, PoolWorker(self._settings, self._claimant, pool, by_name(tools), max_calls))

    def sessions(self, **fields: Any) -> Iterator[pb.Session]:
        """Lists sessions, newest first or `by_activity`. Takes the fields of ListSessionsRequest."""
        return self.items(pb.ListSessionsRequest(**fields), pb.Session)

    def requests(
        self, *, state: pb.RequestState.ValueType = pb.REQUEST_STATE_OPEN, **fields: Any
    ) -> Iterator[pb.Request]:
        """Lists requests, by default the open ones. Takes the fields of ListRequestsRequest."""
        return self.items(pb.ListRequestsRequest(state=state, **fields), pb.Request)

    def usage(self, **fields: Any) -> Iterator[pb.UsageRecord]:
        """Lists what model attempts used. Takes the fields of ListUsageRequest."""
        return self.items(pb.ListUsageRequest(**fields), pb.UsageRecord)

    def sum_usage(self, **fields: Any) -> pb.SumUsageResponse:
        """Sums what model attempts used. Takes the fields of SumUsageRequest."""
        return self.call(pb.SumUsageRequest(**fields), pb.SumUsageResponse)

    def usage_by(self, grouping: Grouping, **fields: Any) -> dict[str, UsageTotals]:
        """Sums it for each tree, subject, agent, model or day. Takes the fields of SumUsageRequest."""
        return self._run(_usage.by_group(self._link, grouping, fields))

    def agents(self) -> Iterator[pb.Agent]:
        """Lists the operator's agents, and then the tenant's own."""
        return self.items(pb.ListAgentsRequest(), pb.Agent)

    def put_agent(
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
        return self._run(_agents.put(self._link, name, definition, skills, expected_revision))

    def get_agent(self, name: str, revision: int = 0) -> pb.AgentRevision:
        """Reads a revision of one of the tenant's own agents, by default the newest."""
        return self.call(pb.GetAgentRequest(name=name, revision=revision), pb.AgentRevision)

    def agent_revisions(self, name: str) -> Iterator[pb.AgentRevision]:
        """Lists an agent's revisions, newest first."""
        return self.items(pb.ListAgentRevisionsRequest(name=name), pb.AgentRevision)

    def restore_agent(
        self, name: str, revision: int, *, expected_revision: int | None = None
    ) -> pb.AgentRevision:
        """Puts an earlier revision again, with its skills."""
        request = pb.PutAgentRequest(
            name=name, restore_revision=revision, expected_revision=expected_revision
        )
        return self.call(request, pb.AgentRevision)

    def delete_agent(self, name: str, *, expected_revision: int | None = None) -> pb.AgentRevision:
        """Deletes an agent, as one more revision. Its sessions' turns then fail with UNKNOWN_AGENT."""
        request = pb.DeleteAgentRequest(name=name, expected_revision=expected_revision)
        return self.call(request, pb.AgentRevision)

    def budgets(self, **fields: Any) -> Iterator[Budget]:
        """Lists budgets with what has been spent. Takes the fields of ListBudgetsRequest."""
        return self._drive(_budgets.each(self._link, pb.ListBudgetsRequest(**fields)))

    def set_budget(
        self,
        scope: Scope,
        id: str = "",
        *,
        period: Period = None,
        tokens: int | None = None,
        cost: Decimal | None = None,
    ) -> Budget:
        """Sets or replaces a budget. `id` names the session, the subject or another tenant."""
        return self._run(_budgets.put(self._link, scope, id, period, tokens, cost))

    def delete_budget(self, scope: Scope, id: str = "", *, period: Period = None) -> None:
        """Removes a budget, if there is one."""
        self._run(_budgets.delete(self._link, scope, id, period))

    def feed(self, after_cursor: str = "", *, page_size: int = 0, **options: Unpack[FeedOptions]) -> Feed:
        """Refers to the tenant's notices after a cursor, or to all that are kept, and makes no call."""
        return Feed(self, Reader(self._link, after_cursor, page_size, options))

    def feed_end(self) -> str:
        """Returns the cursor of the feed's present end. All that happens later comes after it."""
        return self._run(_feed.end(self._link))

    @overload
    def batch(
        self,
        jobs: Iterable[str | Job],
        *,
        on_approval: _Handler | None = None,
        on_question: _Handler | None = None,
        **options: Unpack[BatchOptions],
    ) -> Iterator[JobResult[str]]: ...
    @overload
    def batch(
        self,
        jobs: Iterable[str | Job],
        output: type[T],
        *,
        on_approval: _Handler | None = None,
        on_question: _Handler | None = None,
        **options: Unpack[BatchOptions],
    ) -> Iterator[JobResult[T]]: ...
    def batch(
        self,
        jobs: Iterable[str | Job],
        output: Any = str,
        *,
        on_approval: _Handler | None = None,
        on_question: _Handler | None = None,
        **options: Unpack[BatchOptions],
    ) -> Iterator[JobResult[Any]]:
        """Runs each prompt in a session of its own, and yields one result for each, as they come.

        Jobs are submitted while you iterate, `max_in_flight` at a time. One that ends with no answer, or
        that waits for a request which no handler replies to, has an `error` in its result.
        """
        _refuse_async(on_approval, on_question)
        return self._drive(Batch(self._claimant, jobs, output, on_approval, on_question, options).run())

    def schedules(self, **fields: Any) -> Iterator[pb.Schedule]:
        """Lists schedules by name. Takes the fields of ListSchedulesRequest."""
        return self.items(pb.ListSchedulesRequest(**fields), pb.Schedule)

    def put_schedule(self, name: str, text: str = "", **options: Unpack[ScheduleOptions]) -> pb.Schedule:
        """Creates or replaces a schedule, which sends a prompt by `cron` or once at `time`."""
        return self.call(_schedules.put_request(name, text, options), pb.Schedule)

    def get_schedule(self, name: str) -> pb.Schedule:
        """Reads a schedule, with its next times and its last firings."""
        return self.call(pb.GetScheduleRequest(name=name), pb.Schedule)

    def pause_schedule(self, name: str) -> pb.Schedule:
        """Keeps a schedule from firing by itself."""
        return self.call(pb.PauseScheduleRequest(name=name), pb.Schedule)

    def resume_schedule(self, name: str) -> pb.Schedule:
        """Lets a paused schedule fire again."""
        return self.call(pb.ResumeScheduleRequest(name=name), pb.Schedule)

    def run_schedule(self, name: str, *, idempotency_key: str | None = None) -> pb.Firing:
        """Fires a schedule now. The firing's `result` says whether it started, was skipped or was refused."""
        request = pb.RunScheduleRequest(name=name, idempotency_key=idempotency_key or new_id("idem"))
        return self.call(request, pb.Firing)

    def delete_schedule(self, name: str) -> None:
        """Deletes a schedule, if there is one. Its sessions stay."""
        self.call(pb.DeleteScheduleRequest(name=name), pb.DeleteScheduleResponse)

    def create_token(self, subject: str, **options: Unpack[TokenOptions]) -> pb.Token:
        """Makes a short-lived token that reaches only this end user's sessions."""
        return self.call(_tokens.create_request(subject, options), pb.Token)

    def erase_subject(self, subject: str) -> ErasureState:
        """Orders that all of an end user be erased, and returns once the order is durable."""
        return self._run(_erasure.state(self._link, pb.EraseSubjectRequest(subject=subject)))

    def get_erasure(self, subject: str) -> ErasureState:
        """Says "done" if nothing of the subject is stored, and else "under_way" or "not_ordered"."""
        return self._run(_erasure.state(self._link, pb.GetErasureRequest(subject=subject)))

    def wait_for_erasure(self, subject: str, *, seconds: float = _erasure.DEFAULT_TIMEOUT_SECONDS) -> None:
        """Returns once nothing of the subject is stored.

        Raises FailedPreconditionError if no erasure is under way, and TimeoutError after `seconds`.
        """
        self._run(_erasure.wait(self._link, subject, seconds))

    def reply(self, request: pb.Request, reply: pb.Reply) -> pb.Request:
        """Replies with `approve()`, `decline()` or `answer()`. The first reply wins."""
        return self._run(send_reply(self._link, request, reply))

    def call(self, request: Message, response: type[M]) -> M:
        """Makes any unary call, and sends the same request again after an outage."""
        return self._run(self._link.call(request, response))

    def items(self, request: Message, item: type[M]) -> Iterator[M]:
        """Yields the items of any list call, and fetches pages as they are needed."""
        return self._drive(self._link.each(request, item, _flow.emit))

    def _spawn(self, flow: Flow[None]) -> Future[None]:
        return in_thread(lambda: self._run(flow))

    def _run(self, flow: Flow[T]) -> T:
        result = None
        for emitted in self._drive(_flow.emit_result(flow)):
            result = emitted
        return cast(T, result)

    def _drive(self, flow: Flow[None]) -> Iterator[Any]:
        credentials = self._settings.credentials
        result: object = None
        failure: BaseException | None = None
        try:
            while True:
                try:
                    effect = flow.send(result) if failure is None else flow.throw(failure)
                except StopIteration:
                    return
                result = failure = None
                try:
                    match effect:
                        case _flow.Emit(value):
                            yield value
                        case _flow.Unary(request):
                            method = getattr(self._stub, effect.method)
                            result = method(request, metadata=credentials.metadata, timeout=effect.timeout)
                        case _flow.Open(request):
                            method = getattr(self._stub, effect.method)
                            result = WatchedStream(method(request, metadata=credentials.metadata))
                        case _flow.Receive(stream, timeout):
                            result = stream.read(timeout)
                        case _flow.Sleep(seconds):
                            time.sleep(seconds)
                        case _flow.Run(function):
                            result = call_plain(function)
                except (Exception, *INTERRUPTIONS) as error:
                    ours = not isinstance(effect, _flow.Run)
                    failure = from_rpc(error) if ours and isinstance(error, grpc.RpcError) else error
        finally:
            flow.close()


class Feed:
    """A place in the tenant's feed. Iterating reads on from there, in pages, to the present end."""

    def __init__(self, client: Client, reader: Reader) -> None:
        self._client = client
        self._reader = reader

    @property
    def cursor(self) -> str:
        """Where to read on from: past the last notice that was given, and any that the filters left out."""
        return self._reader.query.after_cursor

    def __iter__(self) -> Iterator[pb.Notice]:
        return self._client._drive(self._reader.read())

    def follow(self) -> Iterator[pb.Notice]:
        """Reads on over one stream, and gives each notice once, through outages. It never ends."""
        return self._client._drive(self._reader.follow())


class Worker:
    """Runs the calls of a pool's tools."""

    def __init__(self, client: Client, worker: PoolWorker) -> None:
        self._client = client
        self._worker = worker

    def run(self, *, handle_signals: bool = True) -> None:
        """Serves the pool through any outage until `stop`, SIGTERM or SIGINT, and finishes its calls.

        Raises a CallError if Rewake refuses the worker. Signals are handled only in the main thread.
        """
        self._client._run(self._worker.run(handle_signals=handle_signals))

    def stop(self, *, cancel: bool = False) -> None:
        """Makes `run` finish its calls, or cancel them, and return. Safe in any thread or signal handler."""
        self._worker.stop(cancel=cancel)


class Session:
    """A conversation, with the functions that serve its requests."""

    def __init__(self, client: Client, responder: Responder) -> None:
        self.id = responder.session_id
        self._client = client
        self._responder = responder

    def prompt(self, text: str = "", **options: Unpack[PromptOptions]) -> Turn:
        """Returns once the prompt is durable."""
        return Turn(self._client, self._client._run(_session.prompt(self._responder, text, options)))

    @overload
    def ask(self, text: str, **options: Unpack[PromptOptions]) -> str: ...
    @overload
    def ask(self, text: str, output: type[T], **options: Unpack[PromptOptions]) -> T: ...
    def ask(self, text: str, output: Any = str, **options: Unpack[PromptOptions]) -> Any:
        """Prompts and returns the answer, as text or as any type that pydantic can validate."""
        return self._client._run(_session.ask(self._responder, text, output, options))

    def edit(self, message_id: str, text: str = "", **options: Unpack[PromptOptions]) -> Turn:
        """Prompts in place of a message. That and all after it leave the transcript, and stay in the log."""
        flow = _session.replace(self._responder, message_id, text, options)
        return Turn(self._client, self._client._run(flow))

    def regenerate(self, message_id: str, *, input_id: str = "", wait_for_tasks: bool = False) -> Turn:
        """Asks for another answer, as an edit that changes nothing. Name the prompt or its answer."""
        options: PromptOptions = {"input_id": input_id, "wait_for_tasks": wait_for_tasks}
        flow = _session.replace(self._responder, message_id, None, options)
        return Turn(self._client, self._client._run(flow))

    def watch(self, *, last: int = DEFAULT_LAST) -> Watch:
        """Refers to a live view that starts from the `last` messages, and makes no call."""
        return Watch(self._client, Watcher(self._responder, last))

    def turn(self, input_id: str, *, wait_for_tasks: bool = False) -> Turn:
        """Finds the turn of an earlier prompt, finished or not."""
        found = _session.find_turn(self._responder, input_id, wait_for_tasks=wait_for_tasks)
        return Turn(self._client, self._client._run(found))

    def get(self) -> pb.Session:
        """Reads the session's status and settings."""
        return self._client.call(pb.GetSessionRequest(session_id=self.id), pb.Session)

    def update(
        self,
        *,
        title: str | None = None,
        set_labels: Mapping[str, str] | None = None,
        remove_labels: Iterable[str] = (),
    ) -> pb.Session:
        """Sets the title, and adds, replaces or removes labels. Other labels stay."""
        return self._client._run(_session.update(self._responder, title, set_labels, remove_labels))

    def tree(self) -> Tree:
        """Reads the session and all the subagents' sessions below it."""
        return self._client._run(_session.tree(self._client._link, self.id))

    def total_usage(self) -> UsageTotals:
        """Sums what the session and all below it used. A child raises InvalidArgumentError."""
        return self._client._run(_usage.of_tree(self._client._link, self.id))

    def interrupt(self, *, idempotency_key: str | None = None) -> pb.Session:
        """Stops the model, the tools and all children. A retry does not stop a later turn."""
        request = pb.InterruptRequest(session_id=self.id, idempotency_key=idempotency_key or new_id("idem"))
        return self._client.call(request, pb.Session)

    def resume(self, *, idempotency_key: str | None = None) -> pb.Session:
        """Makes the session run. A retry does not start a later turn."""
        request = pb.ResumeRequest(session_id=self.id, idempotency_key=idempotency_key or new_id("idem"))
        return self._client.call(request, pb.Session)

    def cancel_input(self, input_id: str) -> pb.Input:
        """Withdraws a pending input."""
        return self._client.call(pb.CancelInputRequest(session_id=self.id, input_id=input_id), pb.Input)

    def retry_turn(self, *, last_seq: int = 0) -> bool:
        """Runs a failed last turn again, unless the session has moved past `last_seq`. Says if it does."""
        request = pb.RetryTurnRequest(session_id=self.id, last_seq=last_seq, idempotency_key=new_id("idem"))
        return self._client.call(request, pb.RetryTurnResponse).retried

    def fork(self, session_id: str | None = None, *, message_id: str = "") -> Session:
        """Copies the history up to a message, or all of it. The fork has this session's handlers."""
        return Session(
            self._client, self._client._run(_session.fork(self._responder, session_id, message_id))
        )

    def delete(self) -> None:
        """Erases the session. That it is gone already is no error: a retry cannot tell who erased it."""
        self._client._run(_session.delete(self._responder))

    def messages(self, **fields: Any) -> Iterator[pb.Message]:
        """Lists the transcript. Takes the fields of ListMessagesRequest."""
        return self._client.items(pb.ListMessagesRequest(session_id=self.id, **fields), pb.Message)

    def inputs(self, **fields: Any) -> Iterator[pb.Input]:
        """Lists the inputs. Takes the fields of ListInputsRequest."""
        return self._client.items(pb.ListInputsRequest(session_id=self.id, **fields), pb.Input)

    def events(self, **fields: Any) -> Iterator[pb.Event]:
        """Lists the log as it stands. Takes the fields of ListEventsRequest."""
        return self._client.items(pb.ListEventsRequest(session_id=self.id, **fields), pb.Event)

    def subscribe(self, *, after_seq: int = 0, deltas: bool = False) -> Iterator[pb.SubscribeResponse]:
        """Gives every event after `after_seq` once and in order, through outages. It never ends."""
        request = pb.SubscribeRequest(session_id=self.id, after_seq=after_seq, deltas=deltas)
        return self._client._drive(_flow.Subscription(self._client._link, request).items())

    def read_attachment(self, attachment_id: str) -> bytes:
        """Returns the whole content of a file."""
        return self._client._run(_session.read_attachment(self._responder, attachment_id))


class Turn:
    """The reply to one prompt. Iterating streams it, and raises TurnError if it ends with no answer."""

    def __init__(self, client: Client, follower: Follower) -> None:
        self.input_id = follower.input_id
        self._client = client
        self._follower = follower

    def __iter__(self) -> Iterator[TurnUpdate]:
        return self._client._drive(self._follower.follow())

    def result(self) -> TurnResult:
        """Reads the rest of the turn, and returns its answer."""
        self._client._run(self._follower.follow())
        return self._follower.result()


class Watch:
    """Iterating gives the conversation, now and after each change, and serves its requests. It never ends."""

    def __init__(self, client: Client, watcher: Watcher) -> None:
        self._client = client
        self._watcher = watcher

    def __iter__(self) -> Iterator[SessionUpdate]:
        return self._client._drive(self._watcher.follow())

    def load_earlier(self) -> SessionUpdate:
        """Adds a page of earlier messages to the view, and returns it. Any thread may call it."""
        return self._client._run(self._watcher.load_earlier())
