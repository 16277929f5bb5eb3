"""Lets agents search and read the Markdown files of a folder."""

import argparse
import itertools
from pathlib import Path

import rewake

MAX_MATCHES = 30

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("folder", type=Path)
folder: Path = parser.parse_args().folder
# Read at the start, so that no name from a model is ever used as a path.
documents = {path.name: path.read_text("utf-8", "replace") for path in sorted(folder.glob("*.md"))}
if not documents:
    parser.error(f"{folder} has no .md files")


@rewake.idempotent
def search(phrase: str) -> str:
    """Finds the lines that have a word or a phrase, with the names of their documents."""
    matches = (
        f"{name}:{number}: {line}"
        for name, text in documents.items()
        for number, line in enumerate(text.splitlines(), 1)
        if phrase.casefold() in line.casefold()
    )
    return "\n".join(itertools.islice(matches, MAX_MATCHES)) or "No line has that."


@rewake.idempotent
def read(name: str) -> str:
    """Returns a whole document."""
    if name not in documents:
        raise ValueError(f"there is no document {name!r}; search gives their names")
    return documents[name]


with rewake.Client() as client:
    client.worker("library", tools=[search, read]).run()
