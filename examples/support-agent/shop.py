"""A shop's orders, kept in memory and served as two HTTP tools."""

import argparse
import contextlib
import json
import sys
from dataclasses import asdict, dataclass
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, HTTPServer

MAX_BODY_BYTES = 4096


@dataclass
class Order:
    item: str
    status: str
    paid_cents: int
    refunded_cents: int = 0


ORDERS = {
    1042: Order("Teapot", "delivered", paid_cents=3500),
    1043: Order("Kettle", "shipped", paid_cents=5900),
}


class BadCallError(Exception):
    """The model reads this message as the call's error."""


def positive_integer(arguments: object, name: str) -> int:
    value = arguments.get(name) if isinstance(arguments, dict) else None
    if type(value) is not int or value < 1:
        raise BadCallError(f"{name} must be a positive integer")
    return value


def find_order(arguments: object) -> Order:
    number = positive_integer(arguments, "number")
    if number not in ORDERS:
        raise BadCallError(f"there is no order {number}")
    return ORDERS[number]


def refund_order(arguments: object) -> Order:
    order, cents = find_order(arguments), positive_integer(arguments, "cents")
    left_cents = order.paid_cents - order.refunded_cents
    if cents > left_cents:
        raise BadCallError(f"only {left_cents} cents are left to refund")
    order.refunded_cents += cents
    print(f"refunded {cents} cents for the {order.item}", flush=True)
    return order


TOOLS = {"/orders/find": find_order, "/orders/refund": refund_order}


class Handler(BaseHTTPRequestHandler):
    # Calls are served one at a time, so a silent client must not hold the server.
    timeout = 10

    def do_POST(self) -> None:
        try:
            if self.path not in TOOLS:
                raise BadCallError("there is no such tool")
            order = TOOLS[self.path](self.read_arguments())
        except BadCallError as error:
            self.respond(HTTPStatus.BAD_REQUEST, str(error))
        else:
            self.respond(HTTPStatus.OK, json.dumps(asdict(order)))

    def read_arguments(self) -> object:
        try:
            length = int(self.headers.get("Content-Length", "0"))
            if not 0 <= length <= MAX_BODY_BYTES:
                raise BadCallError(f"the body must be {MAX_BODY_BYTES} bytes at most")
            return json.loads(self.rfile.read(length))
        except (ValueError, RecursionError) as error:
            raise BadCallError("the body must be JSON") from error

    def respond(self, status: HTTPStatus, text: str) -> None:
        body = text.encode()
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--port", type=int, default=9000, help="0 takes a free port")
    with HTTPServer(("127.0.0.1", parser.parse_args().port), Handler) as server:
        print(f"The shop is at http://127.0.0.1:{server.server_port}", file=sys.stderr)
        with contextlib.suppress(KeyboardInterrupt):
            server.serve_forever()


if __name__ == "__main__":
    main()
