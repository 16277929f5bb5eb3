"""Keeps a view of a session current, from its last messages on, and serves its requests."""

import threading
from dataclasses import dataclass

from rewake import pb
from rewake._flow import Emit, Flow, Subscription
from rewake._requests import Responder
from rewake._serving import Serving
from rewake._text import Outages, is_budget
from rewake._view import Entry, PendingInput, View, pending_input
from rewake.errors import TurnError, from_outcome

DEFAULT_LAST = 100


@dataclass(frozen=True)
class SessionUpdate:
    """A conversation as it stands."""

    messages: tuple[Entry, ...]
    """The last messages, oldest first."""
    has_earlier: bool
    """Whether `load_earlier` has more to load."""
    pending: tuple[PendingInput, ...]
    requests: tuple[pb.Request, ...]
    """The open approvals, questions and client-side calls, children's too. A `claimed` one needs no reply."""
    is_busy: bool
    """Whether a turn is under way or about to start."""
    error: TurnError | None
    """Why the last turn ended without an answer, or why the session is quarantined."""
    outage: pb.Outage | None
    """Set while the turn waits for a provider that is down, or for a budget."""

    @property
    def over_budget(self) -> bool:
        """True while a spent budget stops the session or a subagent. `outage.error.message` names it."""
        return is_budget(self.outage)


def _failure(outcome: pb.Outcome.ValueType, error: pb.Error) -> TurnError | None:
    failed = outcome in (pb.OUTCOME_FAILED, pb.OUTCOME_INTERRUPTED)
    return from_outcome(pb.WaitResponse(outcome=outcome, error=error)) if failed else None


def _quarantine(reason: str) -> TurnError:
    return TurnError(reason, "SESSION_QUARANTINED", "QUARANTINED")


class Watcher:
    """Its state outlives each `follow`, so a caller may stop iterating and start again."""

    def __init__(self, responder: Responder, last: int) -> None:
        if last < 1:
            raise ValueError(f"last must be at least 1, found {last}")
        self._responder = responder
        self._link = responder.link
        self._session_id = responder.session_id
        self._last = last
        self._serving = Serving(responder)
        # `load_earlier` may be in another thread.
        self._lock = threading.Lock()
        self._view = View()
        self._cursor = 0
        self._rewound_at = 0
        self._earlier = ""
        self._outages = Outages()
        self._running = False
        self._failure: TurnError | None = None
        self._quarantine: TurnError | None = None

    def follow(self) -> Flow[None]:
        yield from self._start()
        request = pb.SubscribeRequest(session_id=self._session_id, after_seq=self._cursor, deltas=True)
        shown = None
        with Subscription(self._link, request) as stream, self._serving.cancelling_calls_on_interruption():
            while True:
                item = yield from stream.next()
                yield from self._take(item)
                if not stream.live:
                    continue
                if serving := self._serving.due:
                    yield from self._serving.find()
                if (update := self._update()) != shown:
                    yield Emit(shown := update)
                if serving:
                    yield from self._serving.serve()

    def load_earlier(self) -> Flow[SessionUpdate]:
        yield from self._start()
        while token := self._earlier:
            page = yield from self._page(token)
            with self._lock:
                # A page from before an edit may have messages that are gone.
                if page.last_seq >= self._rewound_at and token == self._earlier:
                    self._view.prepend(page.messages)
                    self._earlier = page.next_page_token
                    break
        return self._update()

    def _page(self, token: str) -> Flow[pb.ListMessagesResponse]:
        query = pb.ListMessagesRequest(
            session_id=self._session_id, newest_first=True, page_size=self._last, page_token=token
        )
        return self._link.call(query, pb.ListMessagesResponse)

    def _start(self) -> Flow[None]:
        """The later reads may be ahead of the page. The events after it lead to the same state."""
        if self._cursor:
            return
        yield from self._responder.create()
        page, view = (yield from self._page("")), View()
        view.prepend(page.messages)

        def visit(found: pb.Input) -> Flow[None]:
            view.pending[found.id] = pending_input(found)
            yield from ()

        query = pb.ListInputsRequest(session_id=self._session_id, pending_only=True)
        yield from self._link.each(query, pb.Input, visit)
        session = yield from self._link.call(pb.GetSessionRequest(session_id=self._session_id), pb.Session)
        with self._lock:
            if self._cursor:
                return
            self._view, self._cursor, self._earlier = view, page.last_seq, page.next_page_token
            self._serving.due = True
            self._outages = Outages(session.outage if session.HasField("outage") else None)
            self._running = session.status == pb.SESSION_STATUS_RUNNING or bool(view.open_steps)
            self._failure = None if self._running else _failure(session.last_outcome, session.last_error)
            if session.status == pb.SESSION_STATUS_QUARANTINED:
                self._quarantine = _quarantine(session.quarantine_reason)

    def _take(self, item: pb.SubscribeResponse) -> Flow[None]:
        promoted = item.event.input_promoted.input_id
        if promoted and promoted not in self._view.pending:
            query = pb.GetInputRequest(session_id=self._session_id, input_id=promoted)
            found = yield from self._link.call(query, pb.Input)
            with self._lock:
                self._view.pending[promoted] = pending_input(found)
        with self._lock:
            self._serving.note(item)
            if item.HasField("delta"):
                self._view.on_delta(item.delta)
            elif item.HasField("event"):
                self._on_event(item.event)

    def _on_event(self, event: pb.Event) -> None:
        self._cursor = event.seq
        self._view.on_event(event)
        self._outages.note(event)
        match event.WhichOneof("kind"):
            case "input_promoted" | "step_started":
                self._running, self._failure = True, None
            case "turn_ended":
                self._running = False
                self._failure = _failure(event.turn_ended.outcome, event.turn_ended.error)
            case "execution_ended":
                self._running &= event.execution_ended.reason not in (
                    pb.EXECUTION_END_DONE,
                    pb.EXECUTION_END_INTERRUPTED,
                )
            case "rewound":
                self._rewound_at, self._failure = event.seq, None
            case "quarantined":
                self._quarantine = _quarantine(event.quarantined.reason)
            case "quarantine_lifted":
                self._quarantine = None

    def _update(self) -> SessionUpdate:
        with self._lock:
            pending = tuple(self._view.pending.values())
            owes_work = self._running or any(waiting.state == "armed" for waiting in pending)
            return SessionUpdate(
                messages=tuple(filter(_has_content, self._view.entries.values())),
                has_earlier=bool(self._earlier),
                pending=tuple(filter(_has_content, pending)),
                requests=tuple(self._serving.open.values()),
                is_busy=owes_work and self._quarantine is None,
                error=self._quarantine or self._failure,
                outage=self._outages.current,
            )


def _has_content(message: Entry | PendingInput) -> bool:
    """An end user is not given the text that Rewake itself writes to the model."""
    return bool(message.text) or message.source in (pb.SOURCE_USER, pb.SOURCE_UNSPECIFIED)
