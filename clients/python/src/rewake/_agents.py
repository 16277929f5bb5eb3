"""Puts a tenant's own agent, with its skills."""

import codecs
import contextlib
import os
import tomllib
from collections.abc import Iterator
from pathlib import Path

from rewake import pb
from rewake._flow import Flow, Link, Run

MAX_FILES = 10_000
MAX_FILE_BYTES = 1 << 20
MAX_TEXT_BYTES = 4 << 20
_LITTER = ("node_modules", "__pycache__", "__MACOSX")
_NOT_TEXT = b"\0"


def put(
    link: Link, name: str, definition: str, skills: str | os.PathLike[str] | None, expected: int | None
) -> Flow[pb.AgentRevision]:
    request = pb.PutAgentRequest(name=name, definition=definition, expected_revision=expected)
    if skills is not None:
        request.skill_files.extend((yield Run(lambda: _read_skills(Path(skills)))))
    else:
        # The server says what is wrong with malformed TOML.
        with contextlib.suppress(tomllib.TOMLDecodeError):
            if tomllib.loads(definition).get("skills"):
                raise ValueError("the key `skills` uploads nothing: pass the folder as skills=")
    return (yield from link.call(request, pb.AgentRevision))


def _read_skills(folder: Path) -> list[pb.SkillFile]:
    files, size = [], 0
    for path in _wanted_files(folder):
        files.append(pb.SkillFile(path=path.relative_to(folder).as_posix(), data=_text_of(path)))
        size += len(files[-1].data)
        if len(files) > MAX_FILES or size > MAX_TEXT_BYTES:
            raise ValueError(f"{folder}: expected at most {MAX_FILES} files, {MAX_TEXT_BYTES} bytes of text")
    if not files:
        raise ValueError(f"{folder}: expected a skill, as NAME/SKILL.md")
    return files


def _wanted_files(folder: Path) -> Iterator[Path]:
    """Neither a hidden file, such as `.env`, nor one outside the folder is meant for the model."""

    def wanted(names: list[str]) -> list[str]:
        return sorted(name for name in names if not name.startswith(".") and name not in _LITTER)

    def fail(error: OSError) -> None:
        raise error

    inside = folder.resolve()
    for parent, folders, names in os.walk(folder, onerror=fail):
        folders[:] = wanted(folders)
        paths = (Path(parent, name) for name in wanted(names))
        yield from (path for path in paths if path.is_file() and path.resolve().is_relative_to(inside))


def _text_of(path: Path) -> bytes:
    """The server keeps only the path of any other file, so its content need not travel."""
    with path.open("rb") as file:
        data = file.read(MAX_FILE_BYTES + 1)
    encoding = "utf-16" if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) else "utf-8"
    with contextlib.suppress(UnicodeDecodeError):
        if len(data) <= MAX_FILE_BYTES and "\0" not in data.decode(encoding):
            return data
    return _NOT_TEXT
