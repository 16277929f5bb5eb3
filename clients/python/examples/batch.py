"""Classifies each line of stdin, eight at a time. Run it again with the same NAME and nothing is redone."""

import asyncio
import json
import sys
from dataclasses import asdict, dataclass
from typing import Literal

import rewake


@dataclass
class Review:
    product: str
    sentiment: Literal["good", "bad"]


async def main(name: str, lines: list[str]) -> None:
    slots = asyncio.Semaphore(8)
    async with rewake.AsyncClient() as client:

        async def classify(key: str, line: str) -> dict[str, str]:
            async with slots:
                session = await client.session(key)
                try:
                    return asdict(await session.ask(f"Classify this review: {line}", Review, input_id=key))
                except rewake.TurnError as error:
                    return {"error": error.reason or error.outcome}

        for row in await asyncio.gather(*(classify(f"{name}-{n}", line) for n, line in enumerate(lines))):
            print(json.dumps(row))


if len(sys.argv) != 2:
    sys.exit("usage: batch.py NAME < reviews.txt")
asyncio.run(main(sys.argv[1], sys.stdin.read().splitlines()))
