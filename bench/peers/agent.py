"""The model and the tool, as every peer calls them. Messages are in the Chat Completions format."""

import os
import threading
from collections.abc import Callable, Iterator
from http.client import HTTPConnection, HTTPResponse
from typing import Any, TypedDict

import orjson

Message = dict[str, Any]


class Workload(TypedDict):
    """What a turn is made of."""

    name: str
    system: str
    prompt: str
    tools: list[Message]
    answer: str
    results: list[str]
    turns_per_session: int


class Connection(threading.local):
    def __init__(self) -> None:
        self.http = HTTPConnection(os.environ["MODEL_ADDRESS"], timeout=60)

    def post(self, path: str, body: bytes) -> HTTPResponse:
        self.http.request("POST", path, body, {"content-type": "application/json"})
        response = self.http.getresponse()
        if response.status != 200:
            raise RuntimeError(f"{path} answered with status {response.status}")
        return response


connection = Connection()


def deltas(response: HTTPResponse) -> Iterator[Message]:
    unfinished = b""
    while received := response.read1():
        *frames, unfinished = (unfinished + received).split(b"\n\n")
        for frame in frames:
            if frame != b"data: [DONE]":
                yield orjson.loads(frame.removeprefix(b"data: "))["choices"][0]["delta"]


def ask_model(workload: Workload, messages: list[Message], on_text: Callable[[str], None] | None = None) -> Message:
    system = [{"role": "system", "content": workload["system"]}] if workload["system"] else []
    request = orjson.dumps({"model": "m", "stream": True, "messages": system + messages, "tools": workload["tools"]})
    text: list[str] = []
    calls: list[Message] = []
    for delta in deltas(connection.post(f"/{workload['name']}/chat/completions", request)):
        if piece := delta.get("content"):
            text.append(piece)
            if on_text:
                on_text(piece)
        calls += delta.get("tool_calls", ())
    return {"role": "assistant", "content": "".join(text), "tool_calls": calls}


def call_tool(call: Message) -> Message:
    function = call["function"]
    result = connection.post(f"/{function['name']}", function["arguments"].encode()).read()
    return {"role": "tool", "tool_call_id": call["id"], "content": result.decode()}
