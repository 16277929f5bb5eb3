"""The blocking I/O that flows ask for."""

import time
from collections.abc import Callable, Iterator
from typing import Any, cast

import grpc
from google.protobuf.message import Message

from rewake import _flow
from rewake._flow import INTERRUPTIONS, Flow, M, T
from rewake._settings import Settings
from rewake._threads import call_plain
from rewake._watchdog import WatchedStream
from rewake.errors import from_rpc


class Connection:
    """Runs flows against one service."""

    def __init__(self, settings: Settings, stub: Callable[[grpc.Channel], object]) -> None:
        self._settings = settings
        self._channel = settings.channel()
        self._stub = stub(self._channel)
        self._link = _flow.Link(
            settings.connect_timeout, settings.outage_timeout, time.monotonic, settings.credentials
        )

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
