"""A scripted model that speaks OpenAI's chat format, and an HTTP tool."""

import contextlib
import json
import threading
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

PATIENCE_SECONDS = 60
BREAK = object()
OVERLOADED = object()


@dataclass
class Call:
    name: str
    arguments: dict


@dataclass
class Usage:
    prompt_tokens: int
    completion_tokens: int


def task(agent, prompt, **options):
    return Call("task", {"agent": agent, "prompt": prompt, **options})


class Model(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.scripts = {}
        self.requests = []
        self.refunds = []

    def script(self, opening, *replies):
        """Gives the replies, in order, to the conversation whose first user message has `opening`.

        A reply is a list of text, calls, a Usage, events to wait for, and BREAK to drop the connection.
        OVERLOADED in place of a reply asks for a minute's wait.
        """
        self.scripts[opening] = list(replies)

    def tool_results(self):
        return [message["content"] for message in self.requests[-1]["messages"] if message["role"] == "tool"]


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        # Tests kill the runner that is reading.
        with contextlib.suppress(ConnectionError):
            if self.path == "/refund":
                self.server.refunds.append(body)
                self.begin(200, "text/plain")
                self.wfile.write(b"refunded")
            else:
                self.complete(body)

    def complete(self, body):
        self.server.requests.append(body)
        first = str(next(message["content"] for message in body["messages"] if message["role"] == "user"))
        replies = next((replies for key, replies in self.server.scripts.items() if key in first), None)
        if not replies:
            self.begin(400, "application/json")
            self.wfile.write(b'{"error": {"message": "the script has no reply"}}')
            return
        if replies[0] is OVERLOADED:
            self.send_response(503)
            self.send_header("Retry-After", "60")
            self.end_headers()
            return
        self.begin(200, "text/event-stream")
        finish, usage = "stop", None
        for index, piece in enumerate(replies.pop(0)):
            if piece is BREAK:
                return
            if isinstance(piece, threading.Event):
                piece.wait(PATIENCE_SECONDS)
            elif isinstance(piece, Usage):
                usage = vars(piece)
            elif isinstance(piece, Call):
                function = {"name": piece.name, "arguments": json.dumps(piece.arguments)}
                self.chunk({"tool_calls": [{"index": index, "id": f"c{index}", "function": function}]})
                finish = "tool_calls"
            else:
                self.chunk({"content": piece})
        self.chunk({}, finish, usage)
        self.wfile.write(b"data: [DONE]\n\n")

    def begin(self, status, content_type):
        self.send_response(status)
        self.send_header("Content-Type", content_type)
        self.end_headers()

    def chunk(self, delta, finish=None, usage=None):
        data = json.dumps(
            {"choices": [{"index": 0, "delta": delta, "finish_reason": finish}], "usage": usage}
        )
        self.wfile.write(f"data: {data}\n\n".encode())

    def log_message(self, *_):
        pass
