"""The flows of a session, which the blocking and the asyncio client share."""

import json
import os
import uuid
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, TypedDict

import pydantic

from rewake import pb
from rewake._flow import Flow, Link, Run
from rewake._requests import Responder
from rewake._tools import by_name
from rewake._turn import Follower


class SessionOptions(TypedDict, total=False):
    """Fields of CreateSession. A session that exists keeps its own."""

    agent: str
    model: pb.ModelRef
    instructions: str
    subject: str
    labels: Mapping[str, str]
    context: Mapping[str, str]


class PromptOptions(TypedDict, total=False):
    input_id: str
    """Generated if omitted. The same id and prompt again, from any process, give the same turn."""
    files: Sequence[os.PathLike[str] | pb.File]
    queue: bool
    """Wait until the session has finished its work, instead of joining the turn under way."""
    output_schema: Mapping[str, Any]


def open_session(
    link: Link,
    session_id: str | None,
    functions: Iterable[Callable[..., object]] | None,
    on_request: Callable[[pb.Request], object] | None,
    options: SessionOptions,
) -> Flow[Responder]:
    tools = by_name(functions or ())
    declared = [tool.declaration for tool in tools.values()]
    request = pb.CreateSessionRequest(
        session_id=session_id or f"ses_{uuid.uuid4().hex}", client_tools=declared, **options
    )
    session = yield from link.call(request, pb.Session)
    if session_id and functions is not None:
        # CreateSession leaves a session that exists as it is.
        yield from link.call(
            pb.SetClientToolsRequest(session_id=session.id, client_tools=declared), pb.Session
        )
    return Responder(link, session.id, tools, on_request)


def prompt(responder: Responder, text: str, options: PromptOptions) -> Flow[Follower]:
    if unknown := options.keys() - PromptOptions.__annotations__.keys():
        raise TypeError(f"unknown options: {', '.join(sorted(unknown))}")
    request = pb.PromptRequest(
        session_id=responder.session_id,
        input_id=options.get("input_id") or f"msg_{uuid.uuid4().hex}",
        prompt=pb.Prompt(text=text),
        delivery=pb.DELIVERY_QUEUE if options.get("queue") else pb.DELIVERY_STEER,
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
    receipt = yield from responder.link.call(request, pb.PromptResponse)
    return Follower(responder, receipt.input_id, receipt.admitted_seq)


def ask(responder: Responder, text: str, output: Any, options: PromptOptions) -> Flow[Any]:
    adapter = None if output is str else pydantic.TypeAdapter[Any](output)
    if adapter is not None:
        options = {**options, "output_schema": adapter.json_schema()}
    follower = yield from prompt(responder, text, options)
    yield from follower.follow()
    answer = follower.answer()
    return answer.text if adapter is None else adapter.validate_json(answer.output_json)


def find_turn(responder: Responder, input_id: str) -> Flow[Follower]:
    query = pb.GetInputRequest(session_id=responder.session_id, input_id=input_id)
    found = yield from responder.link.call(query, pb.Input)
    return Follower(responder, found.id, found.admitted_seq)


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
