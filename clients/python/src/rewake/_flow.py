"""Retries, paging and subscriptions, with no I/O.

A flow is a generator that yields effects. The blocking and the asyncio client each perform them, and
send back the result or throw in the error.
"""

import abc
import asyncio
import random
import uuid
import weakref
from collections.abc import Callable, Generator, Iterator, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Generic, Self, TypeAlias, TypeVar

from google.protobuf.duration_pb2 import Duration
from google.protobuf.message import Message

from rewake import pb
from rewake._call import Call
from rewake.errors import RateLimitedError, RewakeError, UnavailableError

if TYPE_CHECKING:
    from rewake._credentials import Credentials

T = TypeVar("T")
K = TypeVar("K")
M = TypeVar("M", bound=Message)

CALL_TIMEOUT_SECONDS = 60
CLAIM_TIMEOUT_SECONDS = 5
FIRST_DELAY_SECONDS = 0.05
MAX_DELAY_SECONDS = 2.0
# A callback that keeps giving tokens that have ended must not be asked for ever.
MAX_STALE_TOKENS = 3
STALE_TOKEN_SECONDS = 1.0

# These are thrown into a flow too, so that it can stop what it has started.
INTERRUPTIONS = (KeyboardInterrupt, SystemExit, asyncio.CancelledError)


def new_id(prefix: str) -> str:
    """Ids and keys are made before a call is first sent, so that its retries change nothing."""
    return f"{prefix}_{uuid.uuid4().hex}"


def named(choices: Mapping[K, T], name: K) -> T:
    if name not in choices:
        raise ValueError(f"expected one of {', '.join(map(repr, choices))}, found {name!r}")
    return choices[name]


def refuse_unknown(options: Mapping[str, object], known: type) -> None:
    if unknown := options.keys() - known.__annotations__.keys():
        raise TypeError(f"unknown options: {', '.join(sorted(unknown))}")


def seconds(duration: Duration) -> float:
    return duration.ToNanoseconds() / 1e9


def delays() -> Iterator[float]:
    delay = FIRST_DELAY_SECONDS
    while True:
        yield delay * random.uniform(0.5, 1)
        delay = min(delay * 2, MAX_DELAY_SECONDS)


@dataclass
class _Rpc:
    request: Message

    @property
    def method(self) -> str:
        return type(self.request).__name__.removesuffix("Request")


class Unary(_Rpc):
    """Make the unary call that takes this request."""

    @property
    def timeout(self) -> float | None:
        if isinstance(self.request, pb.ClaimCallRequest):
            return CLAIM_TIMEOUT_SECONDS
        return None if isinstance(self.request, pb.WaitRequest) else CALL_TIMEOUT_SECONDS


class Open(_Rpc):
    """Open the stream that takes this request. The flow gets it, and must call its `cancel` in the end."""


@dataclass
class Receive:
    """Read a stream's next item, or None at its end. After the timeout, cancel it: see `silence`."""

    stream: Any
    timeout: float


def silence(timeout: float) -> UnavailableError:
    return UnavailableError(f"the stream was silent for {timeout:g} seconds")


@dataclass
class Sleep:
    seconds: float


@dataclass
class Run:
    """Call the user's code."""

    function: Callable[[], object]
    call: Call | None = None
    """A tool's call. When that is cancelled, so is an async function."""


@dataclass
class Emit:
    """Hand a value to the caller."""

    value: object


Effect: TypeAlias = Unary | Open | Receive | Sleep | Run | Emit
Flow: TypeAlias = Generator[Effect, Any, T]
Persist: TypeAlias = Callable[[float], bool]
"""Says whether to try again after so many seconds of failures."""


@dataclass
class Link:
    """How patient one client is. Until its service has answered once, the address may well be wrong."""

    connect_timeout: float
    outage_timeout: float
    clock: Callable[[], float]
    credentials: "Credentials"
    reached: bool = False
    unread: "weakref.WeakSet[Subscription]" = field(default_factory=weakref.WeakSet)
    """The streams of prompts whose turns nobody has begun to read."""

    def retry(
        self, attempt: Callable[[], Flow[T]], also: str | None = None, persist: Persist | None = None
    ) -> Flow[T]:
        """Sits out outages, rate limits, the ends of tokens and errors whose reason is `also`."""
        since, backoff, persist = None, delays(), persist or self._within_timeout
        stale_tokens = 0
        while True:
            secret, began = "", self.clock()
            try:
                yield from self.credentials.refresh()
                secret, began = self.credentials.secret, self.clock()
                result = yield from attempt()
            except RewakeError as error:
                self.reached |= bool(error.reason)
                if error.reason == "TOKEN_EXPIRED" and self.credentials.expire(secret):
                    stale_tokens = stale_tokens + 1 if self.clock() - began < STALE_TOKEN_SECONDS else 0
                    if stale_tokens > MAX_STALE_TOKENS:
                        raise
                    yield Sleep(stale_tokens * FIRST_DELAY_SECONDS)
                    continue
                since = self.clock() if since is None else since
                passing = isinstance(error, UnavailableError | RateLimitedError) or error.reason == also
                if not passing or not persist(self.clock() - since):
                    raise
                yield Sleep(next(backoff))
            else:
                self.reached = True
                return result

    def _within_timeout(self, waited: float) -> bool:
        return waited < (self.outage_timeout if self.reached else self.connect_timeout)

    def call(
        self, request: Message, response: type[M], persist: Persist | None = None, also: str | None = None
    ) -> Flow[M]:
        def attempt() -> Flow[object]:
            return (yield Unary(request))

        result = yield from self.retry(attempt, also, persist)
        if not isinstance(result, response):
            raise TypeError(
                f"{Unary(request).method} returns {type(result).__name__}, not {response.__name__}"
            )
        return result

    def each(self, request: Message, item: type[M], visit: Callable[[M], Flow[None]]) -> Flow[None]:
        """Visits the items of every page."""
        query: Any = type(request)()
        query.CopyFrom(request)
        while True:
            page: Any = yield from self.call(query, Message)
            fields = [field.name for field in page.DESCRIPTOR.fields if field.message_type is item.DESCRIPTOR]
            if not fields:
                raise TypeError(f"{Unary(request).method} does not list {item.__name__}")
            for value in getattr(page, fields[0]):
                yield from visit(value)
            if not getattr(page, "next_page_token", ""):
                return
            query.page_token = page.next_page_token


def emit(value: object) -> Flow[None]:
    yield Emit(value)


def emit_result(flow: Flow[object]) -> Flow[None]:
    yield Emit((yield from flow))


class Stream(abc.ABC, Generic[M]):
    """A stream that goes on from its cursor after any outage."""

    def __init__(self, link: Link) -> None:
        self._link = link
        self._stream: Any = None
        self._was_open = False
        self._silence_seconds: float = CALL_TIMEOUT_SECONDS

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """The next read opens it again."""
        if self._stream is not None:
            self._stream.cancel()
            self._stream = None

    @abc.abstractmethod
    def _request(self) -> Message:
        """Asks for what follows the cursor."""

    @abc.abstractmethod
    def _note(self, item: M) -> None:
        """Takes the cursor and the heartbeat's interval from an item."""

    def next(self) -> Flow[M]:
        # A broken stream keeps its place in the count until Admission notices.
        return self._link.retry(self._receive, also="LIMIT_REACHED" if self._was_open else None)

    def _receive(self) -> Flow[M]:
        if self._stream is None:
            # Each process has its own interval, and a session's stream tells it only after the replay.
            self._silence_seconds = CALL_TIMEOUT_SECONDS
            self._stream = yield Open(self._request())
        try:
            item: M | None = yield Receive(self._stream, self._silence_seconds)
            if item is None:
                raise UnavailableError("the subscription ended")
        except BaseException:
            self.close()
            raise
        self._was_open = True
        self._note(item)
        return item

    def _expect_heartbeats(self, interval: Duration) -> None:
        if seconds(interval) > 0:
            self._silence_seconds = 2 * seconds(interval)


class Subscription(Stream[pb.SubscribeResponse]):
    """A session's stream. With a prompt it makes that call, until it has the receipt."""

    def __init__(
        self, link: Link, request: pb.SubscribeRequest, prompt: pb.PromptAndSubscribeRequest | None = None
    ) -> None:
        super().__init__(link)
        self.request = request
        self.live = False
        """False while history is replayed."""
        self._prompt = prompt

    def restart(self, request: pb.SubscribeRequest) -> None:
        self.close()
        self.request, self.live = request, False

    def _request(self) -> Message:
        self.live = False
        return self._prompt or pb.SubscribeRequest.FromString(self.request.SerializeToString())

    def _note(self, item: pb.SubscribeResponse) -> None:
        match item.WhichOneof("kind"):
            case "receipt":
                self._prompt, self.request.after_seq = None, item.receipt.admitted_seq
            case "event":
                self.request.after_seq = item.event.seq
            case "caught_up":
                self.live = True
                self._expect_heartbeats(item.caught_up.heartbeat_interval)

    def items(self) -> Flow[None]:
        with self:
            while True:
                item = yield from self.next()
                if not item.HasField("heartbeat"):
                    yield Emit(item)
