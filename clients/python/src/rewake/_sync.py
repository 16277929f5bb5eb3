"""The blocking client."""

from __future__ import annotations

import inspect
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, Self, Unpack, cast, overload

import grpc
from google.protobuf.message import Message

from rewake import _flow, _session, pb
from rewake._flow import Flow, M, T
from rewake._requests import Responder, send_reply
from rewake._session import PromptOptions, SessionOptions
from rewake._settings import CHANNEL_OPTIONS, ClientOptions, resolve
from rewake._text import Update
from rewake._turn import Answer, Follower
from rewake.errors import from_rpc
from rewake.v1.admission_pb2_grpc import AdmissionStub


class Client:
    """A connection to Admission, at `url` or REWAKE_URL. Threads may share it."""

    def __init__(self, url: str | None = None, **options: Unpack[ClientOptions]) -> None:
        settings = resolve(url, options)
        if settings.tls is None:
            self._channel = grpc.insecure_channel(settings.target, CHANNEL_OPTIONS)
        else:
            self._channel = grpc.secure_channel(settings.target, settings.tls, CHANNEL_OPTIONS)
        self._stub = AdmissionStub(self._channel)
        self._metadata = settings.metadata
        self._link = _flow.Link(settings.connect_seconds, settings.outage_seconds, time.monotonic)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Ends the connection. Turns under way go on without it."""
        self._channel.close()

    def session(
        self,
        session_id: str | None = None,
        *,
        tools: Iterable[Callable[..., object]] | None = None,
        on_request: Callable[[pb.Request], pb.Reply | None] | None = None,
        **options: Unpack[SessionOptions],
    ) -> Session:
        """Opens a session, and creates it if need be.

        `tools` replace its client-side tools. `on_request` replies to approvals and questions, or returns
        None to leave one to somebody else. Both run while a turn is being read.
        """
        tools = None if tools is None else list(tools)
        if any(map(inspect.iscoroutinefunction, [*(tools or ()), on_request])):
            raise TypeError("async functions need AsyncClient")
        flow = _session.open_session(self._link, session_id, tools, on_request, options)
        return Session(self, self._run(flow))

    def sessions(
        self, *, subject: str | None = None, labels: Mapping[str, str] | None = None
    ) -> Iterator[pb.Session]:
        """Lists sessions, newest first."""
        return self.items(pb.ListSessionsRequest(subject=subject, labels=labels), pb.Session)

    def requests(
        self, *, session_id: str = "", kind: pb.RequestKind.ValueType = pb.REQUEST_KIND_UNSPECIFIED
    ) -> Iterator[pb.Request]:
        """Lists the open requests of a session or of the whole tenant, oldest first."""
        query = pb.ListRequestsRequest(session_id=session_id, kind=kind, state=pb.REQUEST_STATE_OPEN)
        return self.items(query, pb.Request)

    def reply(self, request: pb.Request, reply: pb.Reply) -> pb.Request:
        """Replies with `approve()`, `decline()` or `answer()`. The first reply wins."""
        return self._run(send_reply(self._link, request, reply))

    def call(self, request: Message, response: type[M]) -> M:
        """Makes any unary call, and sends the same request again after an outage."""
        return self._run(self._link.call(request, response))

    def items(self, request: Message, item: type[M]) -> Iterator[M]:
        """Yields the items of any list call, and fetches pages as they are needed."""
        return self._drive(self._link.each(request, item, _flow.emit))

    def _run(self, flow: Flow[T]) -> T:
        result = None
        for emitted in self._drive(_flow.emit_result(flow)):
            result = emitted
        return cast(T, result)

    def _drive(self, flow: Flow[None]) -> Iterator[Any]:
        stream: Any = None
        result: object = None
        failure: Exception | None = None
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
                        case _flow.Call(request):
                            method = getattr(self._stub, effect.method)
                            result = method(request, metadata=self._metadata, timeout=effect.timeout)
                        case _flow.Subscribe(request):
                            stream = self._stub.Subscribe(request, metadata=self._metadata)
                        case _flow.Receive():
                            result = next(stream, None)
                        case _flow.Sleep(seconds):
                            time.sleep(seconds)
                        case _flow.Run(function):
                            result = function()
                except Exception as error:
                    ours = not isinstance(effect, _flow.Run)
                    failure = from_rpc(error) if ours and isinstance(error, grpc.RpcError) else error
        finally:
            flow.close()
            if stream is not None:
                stream.cancel()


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

    def turn(self, input_id: str) -> Turn:
        """Finds the turn of an earlier prompt, finished or not."""
        return Turn(self._client, self._client._run(_session.find_turn(self._responder, input_id)))

    def interrupt(self) -> None:
        """Stops the model and the tools."""
        self._client.call(pb.InterruptRequest(session_id=self.id), pb.Session)

    def messages(self) -> Iterator[pb.Message]:
        """Lists the transcript."""
        return self._client.items(pb.ListMessagesRequest(session_id=self.id), pb.Message)

    def events(self, after_seq: int = 0) -> Iterator[pb.Event]:
        """Follows the log without end: every event once and in order."""
        return self._client._drive(
            _flow.Subscription(self._client._link, self.id, after_seq, deltas=False).events()
        )

    def read_attachment(self, attachment_id: str) -> bytes:
        """Returns the whole content of a file."""
        return self._client._run(_session.read_attachment(self._responder, attachment_id))


class Turn:
    """The reply to one prompt. Iterating streams it, and raises TurnError if it ends with no answer."""

    def __init__(self, client: Client, follower: Follower) -> None:
        self.input_id = follower.input_id
        self._client = client
        self._follower = follower

    def __iter__(self) -> Iterator[Update]:
        return self._client._drive(self._follower.follow())

    def result(self) -> Answer:
        """Reads the rest of the turn, and returns its answer."""
        self._client._run(self._follower.follow())
        return self._follower.answer()
