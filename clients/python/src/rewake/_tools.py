"""The tools of sessions and pools, made from plain functions."""

import functools
import inspect
import json
import typing
from collections.abc import Callable, Iterable
from typing import Annotated, Any, TypeVar, cast

import pydantic
import pydantic_core

from rewake import pb
from rewake._call import Call
from rewake._flow import Flow, Run
from rewake._log import log

F = TypeVar("F", bound=Callable[..., object])

# Rewake cuts a result far sooner, and says so. This only keeps the request within its size limit.
MAX_RESULT_CHARACTERS = 8 << 20

_IDEMPOTENT = "_rewake_idempotent"


def idempotent(function: F) -> F:
    """Declares a tool safe to run again: if its process dies in mid-call, the call is offered again."""

    def plain(*args: object, **kwargs: object) -> Any:
        return function(*args, **kwargs)

    async def awaited(*args: object, **kwargs: object) -> object:
        return await plain(*args, **kwargs)

    # A wrapper, since a bound method takes no attribute.
    marked = functools.wraps(function)(awaited if inspect.iscoroutinefunction(function) else plain)
    setattr(marked, _IDEMPOTENT, True)
    return cast(F, marked)


def _is_hint_for(kind: type, hint: object) -> bool:
    if typing.get_origin(hint) is Annotated:
        return _is_hint_for(kind, typing.get_args(hint)[0])
    return hint in (kind, kind | None)


class Tool:
    def __init__(self, function: Callable[..., object]) -> None:
        self.function = function
        self.idempotent = hasattr(function, _IDEMPOTENT)
        name = getattr(function, "__name__", None)
        if name is None:
            raise TypeError(f"a tool must be a function or a method, not {function!r}")
        hints = typing.get_type_hints(function, include_extras=True)
        self._request_parameters: list[str] = []
        self._call_parameters: list[str] = []
        self._parameters: dict[str, str] = {}
        fields: dict[str, Any] = {}
        for key, parameter in inspect.signature(function).parameters.items():
            if parameter.kind not in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
                raise TypeError(f"tool {name}: the parameter {key} cannot be passed by name")
            if key not in hints:
                raise TypeError(f"tool {name}: the parameter {key} needs a type hint")
            if _is_hint_for(Call, hints[key]):
                self._call_parameters.append(key)
                continue
            if _is_hint_for(pb.Request, hints[key]):
                self._request_parameters.append(key)
                continue
            # An alias allows names that pydantic reserves, such as "json" and "schema".
            field = f"field{len(fields)}"
            default = ... if parameter.default is parameter.empty else parameter.default
            fields[field] = (Annotated[hints[key], pydantic.Field(alias=key)], default)
            self._parameters[field] = key
        self._arguments = pydantic.create_model(
            name, __config__=pydantic.ConfigDict(extra="forbid"), **fields
        )
        self.declaration = pb.ClientTool(
            name=name,
            description=inspect.getdoc(function) or "",
            input_schema=json.dumps(self._arguments.model_json_schema()),
        )

    def run(self, request: pb.Request, call: Call) -> Flow[pb.Reply]:
        try:
            parsed = self._arguments.model_validate_json(request.arguments)
            arguments = {key: getattr(parsed, field) for field, key in self._parameters.items()}
            arguments |= dict.fromkeys(self._request_parameters, request)
            arguments |= dict.fromkeys(self._call_parameters, call)
            result = yield Run(functools.partial(self.function, **arguments), call)
            text = result if isinstance(result, str) else pydantic_core.to_json(result, fallback=str).decode()
        except Exception as error:
            if not call.cancelled:
                log.warning("the tool %s failed", self.declaration.name, exc_info=True)
            return pb.Reply(error=_sendable(f"{type(error).__name__}: {error}"))
        return pb.Reply(output=_sendable(text))


def _sendable(text: str) -> str:
    # Protobuf refuses the lone surrogates that Python uses for undecodable file names.
    return text[:MAX_RESULT_CHARACTERS].encode(errors="replace").decode()


def by_name(functions: Iterable[Callable[..., object]]) -> dict[str, Tool]:
    tools: dict[str, Tool] = {}
    for tool in map(Tool, functions):
        if tools.setdefault(tool.declaration.name, tool) is not tool:
            raise ValueError(f"two tools are named {tool.declaration.name}")
    return tools
