"""The flows of a session, which the blocking and the asyncio client share."""

import contextlib
import dataclasses
import json
import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, TypedDict

import pydantic

from rewake import pb
from rewake._flow import Flow, Link, Run, Subscription, new_id, refuse_unknown
from rewake._requests import Responder
from rewake._turn import Follower
from rewake.errors import LimitReachedError, NotFoundError, PermissionDeniedError

# Each counts against Admission's limits on subscriptions until its turn ends.
MAX_UNREAD_STREAMS = 8


class SessionOptions(TypedDict, total=False):
    """Fields of CreateSession. A session that exists keeps its own."""

    agent: str
    model: pb.ModelRef
    instructions: str
    subject: str
    labels: Mapping[str, str]
    context: Mapping[str, str]


class OpenOptions(SessionOptions, total=False):
    title: str
    """By default the start of the first prompt."""


class PromptOptions(TypedDict, total=False):
    input_id: str
    """Generated if omitted. The same id and prompt again, from any process, give the same turn."""
    files: Sequence[os.PathLike[str] | pb.File]
    delivery: pb.Delivery.ValueType
    """DELIVERY_QUEUE waits until the session has finished its work. The default joins the turn under way."""
    resume: bool
    """False records the input and starts nothing."""
    agent_mentions: Sequence[str]
    skills: Sequence[str]
    """The names of the agent's skills to load with the prompt."""
    output_schema: Mapping[str, Any]
    wait_for_tasks: bool
    """Reads on through the turns that background tasks start, and gives the last answer."""


@dataclasses.dataclass(frozen=True)
class Tree:
    """A session and its subagents' sessions, oldest first."""

    session: pb.Session
    children: list["Tree"]


def open_session(
    responder: Responder, options: OpenOptions, *, replace_tools: bool, lazy: bool
) -> Flow[None]:
    link, session_id = responder.link, responder.session_id
    declared = [tool.declaration for tool in responder.tools.values()]
    responder.to_create = pb.CreateSessionRequest(session_id=session_id, client_tools=declared, **options)
    if replace_tools or not lazy:
        yield from responder.create()
    if replace_tools:
        # CreateSession leaves a session that exists as it is.
        yield from link.call(
            pb.SetClientToolsRequest(session_id=session_id, client_tools=declared), pb.Session
        )


def update(
    responder: Responder,
    title: str | None,
    set_labels: Mapping[str, str] | None,
    remove_labels: Iterable[str],
) -> Flow[pb.Session]:
    if isinstance(remove_labels, str):
        raise TypeError("remove_labels is a list of keys")
    yield from responder.create()
    request = pb.UpdateSessionRequest(
        session_id=responder.session_id, title=title, set_labels=set_labels, remove_labels=remove_labels
    )
    return (yield from responder.link.call(request, pb.Session))


def fork(responder: Responder, fork_id: str | None, message_id: str) -> Flow[Responder]:
    request = pb.ForkSessionRequest(
        session_id=responder.session_id, message_id=message_id, fork_session_id=fork_id or new_id("ses")
    )
    forked = yield from responder.link.call(request, pb.Session)
    return dataclasses.replace(responder, session_id=forked.id, to_create=None)


def delete(responder: Responder) -> Flow[None]:
    with contextlib.suppress(NotFoundError):
        yield from responder.link.call(
            pb.DeleteSessionRequest(session_id=responder.session_id), pb.DeleteSessionResponse
        )


def tree(link: Link, session_id: str) -> Flow[Tree]:
    def grow(siblings: list[Tree], session: pb.Session) -> Flow[None]:
        siblings.insert(0, node := Tree(session, []))
        query = pb.ListSessionsRequest(caller_session_id=session.id)
        yield from link.each(query, pb.Session, lambda child: grow(node.children, child))

    top: list[Tree] = []
    yield from grow(top, (yield from link.call(pb.GetSessionRequest(session_id=session_id), pb.Session)))
    return top[0]


def prompt(responder: Responder, text: str, options: PromptOptions) -> Flow[Follower]:
    request = yield from prompt_request(responder.session_id, text, options)
    return (yield from _admit(responder, request, options))


def replace(
    responder: Responder, message_id: str, text: str | None, options: PromptOptions
) -> Flow[Follower]:
    """With no text, the message's own prompt is sent again."""
    if not message_id:
        raise ValueError("message_id must name the message to replace")
    request = yield from prompt_request(responder.session_id, text or "", options)
    request.replaces_message_id = message_id
    if text is None:
        request.ClearField("prompt")
    return (yield from _admit(responder, request, options))


def _admit(responder: Responder, request: pb.PromptRequest, options: PromptOptions) -> Flow[Follower]:
    link, wait_for_tasks = responder.link, options.get("wait_for_tasks", False)
    if wait_for_tasks and "output_schema" in options:
        raise ValueError("wait_for_tasks gives a later turn's answer, which has no output schema")
    stream = receipt = None
    if options.get("resume") is not False and len(link.unread) < MAX_UNREAD_STREAMS:
        wanted = {"deltas": True, "until_outcome": True, "through_outages": True}
        stream = Subscription(
            link,
            pb.SubscribeRequest(session_id=request.session_id, input_id=request.input_id, **wanted),
            pb.PromptAndSubscribeRequest(prompt=request, create=responder.to_create, **wanted),
        )
        # A caller that may not read, or that has no stream to spare, can still prompt.
        with contextlib.suppress(PermissionDeniedError, LimitReachedError):
            receipt = (yield from stream.next()).receipt
            responder.to_create = None
    if receipt is None:
        yield from responder.create()
        stream, receipt = None, (yield from link.call(request, pb.PromptResponse))
    return Follower(responder, receipt.input_id, receipt.admitted_seq, stream, wait_for_tasks=wait_for_tasks)


def prompt_request(session_id: str, text: str, options: PromptOptions) -> Flow[pb.PromptRequest]:
    refuse_unknown(options, PromptOptions)
    if isinstance(options.get("skills"), str):
        raise TypeError("skills is a list of names")
    request = pb.PromptRequest(
        session_id=session_id,
        input_id=options.get("input_id") or new_id("msg"),
        prompt=pb.Prompt(
            text=text, agent_mentions=options.get("agent_mentions"), skills=options.get("skills")
        ),
        delivery=options.get("delivery", pb.DELIVERY_STEER),
        resume=options.get("resume"),
    )
    if "output_schema" in options:
        request.prompt.output_schema = json.dumps(dict(options["output_schema"]))
    for file in options.get("files", ()):
        if isinstance(file, pb.File):
            request.prompt.files.append(file)
        elif isinstance(file, os.PathLike):
            request.prompt.files.add(name=Path(file).name, data=(yield Run(Path(file).read_bytes)))
        else:
            raise TypeError("a file is a pathlib.Path, or a pb.File with data or a URI")
    return request


def ask(responder: Responder, text: str, output: Any, options: PromptOptions) -> Flow[Any]:
    adapter = None if output is str else pydantic.TypeAdapter[Any](output)
    if adapter is not None:
        options = {**options, "output_schema": adapter.json_schema()}
    follower = yield from prompt(responder, text, options)
    yield from follower.follow()
    return (
        follower.result().text if adapter is None else adapter.validate_json(follower.ended.structured_output)
    )


def find_turn(responder: Responder, input_id: str, *, wait_for_tasks: bool) -> Flow[Follower]:
    query = pb.GetInputRequest(session_id=responder.session_id, input_id=input_id)
    found = yield from responder.link.call(query, pb.Input)
    return Follower(responder, found.id, found.admitted_seq, wait_for_tasks=wait_for_tasks)


def read_attachment(responder: Responder, attachment_id: str) -> Flow[bytes]:
    content = bytearray()
    while True:
        query = pb.ReadAttachmentRequest(
            session_id=responder.session_id, attachment_id=attachment_id, offset=len(content)
        )
        chunk = yield from responder.link.call(query, pb.ReadAttachmentResponse)
        content += chunk.data
        if not chunk.data or len(content) >= chunk.size_bytes:
            return bytes(content)
