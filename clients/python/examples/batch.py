"""Classifies each line of stdin, and prints the results as they come. The same NAME again redoes nothing."""

import json
import sys
from dataclasses import asdict, dataclass
from typing import Literal

import rewake


@dataclass
class Review:
    product: str
    sentiment: Literal["good", "bad"]


if len(sys.argv) != 2:
    sys.exit("usage: batch.py NAME < reviews.txt")

with rewake.Client() as client:
    prompts = (f"Classify this review: {line}" for line in sys.stdin.read().splitlines())
    for result in client.batch(prompts, Review, name=sys.argv[1], max_in_flight=8):
        row: dict[str, object] = {"line": int(result.key) + 1}
        if result.answer is not None:
            row |= asdict(result.answer)
        else:
            row["error"] = str(result.error)
        print(json.dumps(row), flush=True)
