"""The asyncio client's calls on one session."""

from __future__ import annotations

from collections.abc import AsyncIterator, Iterable, Mapping
from typing import TYPE_CHECKING, Any, Unpack, overload

from rewake import _flow, _session, _usage, pb
from rewake._aio.turn import AsyncTurn
from rewake._aio.watch import AsyncWatch
from rewake._flow import T, new_id
from rewake._requests import Responder
from rewake._session import PromptOptions, Tree
from rewake._usage import UsageTotals
from rewake._watch import DEFAULT_LAST, Watcher

if TYPE_CHECKING:
    from rewake._aio.client import AsyncClient


class AsyncSession:
    """A conversation, with the functions that serve its requests."""

    def __init__(self, client: AsyncClient, responder: Responder) -> None:
        self.id = responder.session_id
        self._client = client
        self._responder = responder

    async def prompt(self, text: str = "", **options: Unpack[PromptOptions]) -> AsyncTurn:
        """Returns once the prompt is durable."""
        return AsyncTurn(
            self._client, await self._client._run(_session.prompt(self._responder, text, options))
        )

    @overload
    async def ask(self, text: str, **options: Unpack[PromptOptions]) -> str: ...
    @overload
    async def ask(self, text: str, output: type[T], **options: Unpack[PromptOptions]) -> T: ...
    async def ask(self, text: str, output: Any = str, **options: Unpack[PromptOptions]) -> Any:
        """Prompts and returns the answer, as text or as any type that pydantic can validate."""
        return await self._client._run(_session.ask(self._responder, text, output, options))

    async def edit(self, message_id: str, text: str = "", **options: Unpack[PromptOptions]) -> AsyncTurn:
        """Prompts in place of a message. That and all after it leave the transcript, and stay in the log."""
        flow = _session.replace(self._responder, message_id, text, options)
        return AsyncTurn(self._client, await self._client._run(flow))

    async def regenerate(
        self, message_id: str, *, input_id: str = "", wait_for_tasks: bool = False
    ) -> AsyncTurn:
        """Asks for another answer, as an edit that changes nothing. Name the prompt or its answer."""
        options: PromptOptions = {"input_id": input_id, "wait_for_tasks": wait_for_tasks}
        flow = _session.replace(self._responder, message_id, None, options)
        return AsyncTurn(self._client, await self._client._run(flow))

    def watch(self, *, last: int = DEFAULT_LAST) -> AsyncWatch:
        """Refers to a live view that starts from the `last` messages, and makes no call."""
        return AsyncWatch(self._client, Watcher(self._responder, last))

    async def turn(self, input_id: str, *, wait_for_tasks: bool = False) -> AsyncTurn:
        """Finds the turn of an earlier prompt, finished or not."""
        found = _session.find_turn(self._responder, input_id, wait_for_tasks=wait_for_tasks)
        return AsyncTurn(self._client, await self._client._run(found))

    async def get(self) -> pb.Session:
        """Reads the session's status and settings."""
        return await self._client.call(pb.GetSessionRequest(session_id=self.id), pb.Session)

    async def update(
        self,
        *,
        title: str | None = None,
        set_labels: Mapping[str, str] | None = None,
        remove_labels: Iterable[str] = (),
    ) -> pb.Session:
        """Sets the title, and adds, replaces or removes labels. Other labels stay."""
        return await self._client._run(_session.update(self._responder, title, set_labels, remove_labels))

    async def tree(self) -> Tree:
        """Reads the session and all the subagents' sessions below it."""
        return await self._client._run(_session.tree(self._client._link, self.id))

    async def total_usage(self) -> UsageTotals:
        """Sums what the session and all below it used. A child raises InvalidArgumentError."""
        return await self._client._run(_usage.of_tree(self._client._link, self.id))

    async def interrupt(self, *, idempotency_key: str | None = None) -> pb.Session:
        """Stops the model, the tools and all children. A retry does not stop a later turn."""
        request = pb.InterruptRequest(session_id=self.id, idempotency_key=idempotency_key or new_id("idem"))
        return await self._client.call(request, pb.Session)

    async def resume(self, *, idempotency_key: str | None = None) -> pb.Session:
        """Makes the session run. A retry does not start a later turn."""
        request = pb.ResumeRequest(session_id=self.id, idempotency_key=idempotency_key or new_id("idem"))
        return await self._client.call(request, pb.Session)

    async def cancel_input(self, input_id: str) -> pb.Input:
        """Withdraws a pending input."""
        return await self._client.call(pb.CancelInputRequest(session_id=self.id, input_id=input_id), pb.Input)

    async def retry_turn(self, *, last_seq: int = 0) -> bool:
        """Runs a failed last turn again, unless the session has moved past `last_seq`. Says if it does."""
        request = pb.RetryTurnRequest(session_id=self.id, last_seq=last_seq, idempotency_key=new_id("idem"))
        return (await self._client.call(request, pb.RetryTurnResponse)).retried

    async def fork(self, session_id: str | None = None, *, message_id: str = "") -> AsyncSession:
        """Copies the history up to a message, or all of it. The fork has this session's handlers."""
        return AsyncSession(
            self._client, await self._client._run(_session.fork(self._responder, session_id, message_id))
        )

    async def delete(self) -> None:
        """Erases the session. That it is gone already is no error: a retry cannot tell who erased it."""
        await self._client._run(_session.delete(self._responder))

    def messages(self, **fields: Any) -> AsyncIterator[pb.Message]:
        """Lists the transcript. Takes the fields of ListMessagesRequest."""
        return self._client.items(pb.ListMessagesRequest(session_id=self.id, **fields), pb.Message)

    def inputs(self, **fields: Any) -> AsyncIterator[pb.Input]:
        """Lists the inputs. Takes the fields of ListInputsRequest."""
        return self._client.items(pb.ListInputsRequest(session_id=self.id, **fields), pb.Input)

    def events(self, **fields: Any) -> AsyncIterator[pb.Event]:
        """Lists the log as it stands. Takes the fields of ListEventsRequest."""
        return self._client.items(pb.ListEventsRequest(session_id=self.id, **fields), pb.Event)

    def subscribe(self, *, after_seq: int = 0, deltas: bool = False) -> AsyncIterator[pb.SubscribeResponse]:
        """Gives every event after `after_seq` once and in order, through outages. It never ends."""
        request = pb.SubscribeRequest(session_id=self.id, after_seq=after_seq, deltas=deltas)
        return self._client._drive(_flow.Subscription(self._client._link, request).items())

    async def read_attachment(self, attachment_id: str) -> bytes:
        """Returns the whole content of a file."""
        return await self._client._run(_session.read_attachment(self._responder, attachment_id))
