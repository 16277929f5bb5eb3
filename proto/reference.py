"""Writes the API reference from the protos' comments, and fails if an element has none.

usage: buf build --exclude-imports -o -#format=json | python3 proto/reference.py > docs/api.md
"""

import json
import sys
from collections.abc import Iterator
from typing import Any

Node = dict[str, Any]
Path = tuple[int, ...]

# Field numbers of descriptor.proto, which make up the paths of comments.
MESSAGES, ENUMS, SERVICES, MEMBERS = 4, 5, 6, 2
PACKAGE = ".rewake.v1."
FILES = ["admission", "recovery", "runner", "session", "message", "request", "event", "error"]
HEADER = """# API reference

The package is `rewake.v1`. `proto/generate` writes this page from the comments in [the protos](../proto/rewake/v1).
"""


class File:
    def __init__(self, descriptor: Node) -> None:
        self.descriptor = descriptor
        locations = descriptor["sourceCodeInfo"]["location"]
        self.comments = {tuple(place.get("path", ())): place.get("leadingComments", "") for place in locations}

    def comment(self, path: Path, name: str, required: bool = True) -> str:
        text = "\n".join(line.strip() for line in self.comments.get(path, "").strip().splitlines())
        if required and not text:
            sys.exit(f"{self.descriptor['name']}: {name} has no comment")
        return text

    def cell(self, path: Path, name: str, required: bool = True) -> str:
        return " ".join(self.comment(path, name, required).split()).replace("|", "\\|")

    def sections(self) -> Iterator[str]:
        for kind, key, render in [
            (SERVICES, "service", self.service),
            (MESSAGES, "messageType", self.message),
            (ENUMS, "enumType", self.enum),
        ]:
            for index, node in enumerate(self.descriptor.get(key, [])):
                # An RPC's own comment describes its request and its response.
                required = not node["name"].endswith(("Request", "Response"))
                blocks = [f"### {node['name']}", self.comment((kind, index), node["name"], required)]
                blocks.append("\n".join(render(node, (kind, index, MEMBERS))))
                yield "\n\n".join(block for block in blocks if block) + "\n"

    def service(self, service: Node, path: Path) -> Iterator[str]:
        yield "| RPC | Takes | Returns | Meaning |\n|---|---|---|---|"
        for index, rpc in enumerate(service["method"]):
            takes = "stream of " * rpc.get("clientStreaming", False) + link(rpc["inputType"])
            returns = "stream of " * rpc.get("serverStreaming", False) + link(rpc["outputType"])
            yield f"| `{rpc['name']}` | {takes} | {returns} | {self.cell((*path, index), rpc['name'])} |"

    def message(self, message: Node, path: Path) -> Iterator[str]:
        if "field" in message:
            yield "| Field | Type | Meaning |\n|---|---|---|"
        for index, field in enumerate(message.get("field", [])):
            # An event's kind is described by its own message.
            is_event = message["name"] == "Event" and "oneofIndex" in field
            meaning = self.cell((*path, index), f"{message['name']}.{field['name']}", not is_event)
            yield f"| `{field['name']}` | {field_type(message, field)} | {meaning} |"

    def enum(self, enum: Node, path: Path) -> Iterator[str]:
        yield "| Value | Meaning |\n|---|---|"
        for index, value in enumerate(enum["value"]):
            if meaning := self.cell((*path, index), value["name"], index > 0):
                yield f"| `{value['name']}` | {meaning} |"


def link(type_name: str) -> str:
    name = type_name.rsplit(".", 1)[-1]
    return f"[{name}](#{name.lower()})" if type_name.startswith(PACKAGE) else name


def field_type(message: Node, field: Node) -> str:
    if field.get("typeName", "").startswith(f"{PACKAGE}{message['name']}."):
        return "map of strings"
    name = link(field["typeName"]) if "typeName" in field else str(field["type"]).removeprefix("TYPE_").lower()
    if field.get("proto3Optional"):
        return f"optional {name}"
    if "oneofIndex" in field:
        return f"{name}, as `{message['oneofDecl'][field['oneofIndex']]['name']}`"
    return f"list of {name}" if field["label"] == "LABEL_REPEATED" else name


def main() -> None:
    files = {file["name"].rsplit("/", 1)[-1].removesuffix(".proto"): file for file in json.load(sys.stdin)["file"]}
    page = [HEADER]
    for name in FILES + sorted(files.keys() - FILES):
        page += [f"## {name}.proto\n", *File(files[name]).sections()]
    print("\n".join(page), end="")


if __name__ == "__main__":
    main()
