"""The asyncio I/O that flows ask for."""

import asyncio
import functools
import inspect
import time
from collections.abc import AsyncIterator, Callable
from typing import Any, cast

import grpc
from google.protobuf.message import Message

from rewake import _flow
from rewake._call import Call
from rewake._flow import INTERRUPTIONS, Flow, M, T
from rewake._settings import CHANNEL_OPTIONS, Settings
from rewake._threads import call_plain, in_thread
from rewake.errors import from_rpc


async def _call(function: Callable[[], object], call: Call | None) -> object:
    if inspect.iscoroutinefunction(function):
        result: object = function()
    else:
        result = await asyncio.wrap_future(in_thread(lambda: call_plain(function)))
    if not inspect.isawaitable(result):
        return result
    if call is None:
        return await result
    task = asyncio.ensure_future(result)
    call.on_cancel(lambda: task.done() or task.get_loop().call_soon_threadsafe(task.cancel))
    await asyncio.wait([task])
    if task.cancelled():
        raise RuntimeError("the function was cancelled")
    return task.result()


async def _read(stream: Any, seconds: float) -> Message | None:
    try:
        async with asyncio.timeout(seconds):
            item = await stream.read()
    except TimeoutError:
        stream.cancel()
        raise _flow.silence(seconds) from None
    return item if isinstance(item, Message) else None


class AsyncConnection:
    """Runs flows against one service."""

    def __init__(self, settings: Settings, stub: Callable[[grpc.aio.Channel], object]) -> None:
        self._settings = settings
        self._make_stub = stub
        self._channel: grpc.aio.Channel | None = None
        self._loop: asyncio.AbstractEventLoop
        self._link = _flow.Link(
            settings.connect_timeout, settings.outage_timeout, time.monotonic, settings.credentials
        )

    @functools.cached_property
    def _stub(self) -> Any:
        # Made late, so that `asyncio.run(AsyncClient().worker(...).run())` works.
        target, tls = self._settings.target, self._settings.tls
        if tls is None:
            self._channel = grpc.aio.insecure_channel(target, CHANNEL_OPTIONS)
        else:
            self._channel = grpc.aio.secure_channel(target, tls, CHANNEL_OPTIONS)
        return self._make_stub(self._channel)

    async def _disconnect(self) -> None:
        if self._channel is not None:
            await self._channel.close()

    async def call(self, request: Message, response: type[M]) -> M:
        """Makes any unary call, and sends the same request again after an outage."""
        return await self._run(self._link.call(request, response))

    def items(self, request: Message, item: type[M]) -> AsyncIterator[M]:
        """Yields the items of any list call, and fetches pages as they are needed."""
        return self._drive(self._link.each(request, item, _flow.emit))

    async def _run(self, flow: Flow[T]) -> T:
        result = None
        async for emitted in self._drive(_flow.emit_result(flow)):
            result = emitted
        return cast(T, result)

    async def _drive(self, flow: Flow[None]) -> AsyncIterator[Any]:
        self._loop = asyncio.get_running_loop()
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
                            result = await method(
                                request, metadata=credentials.metadata, timeout=effect.timeout
                            )
                        case _flow.Open(request):
                            method = getattr(self._stub, effect.method)
                            result = method(request, metadata=credentials.metadata)
                        case _flow.Receive(stream, timeout):
                            result = await _read(stream, timeout)
                        case _flow.Sleep(seconds):
                            await asyncio.sleep(seconds)
                        case _flow.Run(function, call):
                            result = await _call(function, call)
                except (Exception, *INTERRUPTIONS) as error:
                    ours = not isinstance(effect, _flow.Run)
                    failure = from_rpc(error) if ours and isinstance(error, grpc.RpcError) else error
        finally:
            flow.close()
