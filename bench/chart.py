#!/usr/bin/env python3
"""Draws the turns a second of a comparison. usage: bench/run | bench/chart.py > docs/throughput.svg"""

import json
import sys
from collections.abc import Iterator

SYSTEMS = {"rewake": "Rewake", "dbos": "DBOS", "langgraph": "LangGraph"}
TURNS = {"": "Standard turn", "working_": "Working turn"}
WIDTH, MARGIN, BAR_START, LONGEST_BAR, ROW = 640, 20, 110, 450, 28
PANEL = ROW * (len(SYSTEMS) + 1) + MARGIN


def panel(top: int, title: str, rates: dict[str, float]) -> Iterator[str]:
    yield f'<text x="{MARGIN}" y="{top + 14}" font-weight="600">{title}</text>'
    for row, (name, rate) in enumerate(rates.items(), start=1):
        y, length = top + row * ROW, round(LONGEST_BAR * rate / max(rates.values()))
        colour = "#2f6fde" if name == "Rewake" else "#9aa3af"
        yield f'<text x="{MARGIN}" y="{y + 15}">{name}</text>'
        yield f'<rect x="{BAR_START}" y="{y}" width="{length}" height="20" rx="3" fill="{colour}"/>'
        yield f'<text x="{BAR_START + length + 8}" y="{y + 15}">{rate:,.0f}</text>'


def main() -> None:
    try:
        report = json.loads(sys.stdin.readlines()[-1])
        panels = {
            f"{turn}: turns a second with {report['users']} users": {
                name: report[prefix + system]["together"]["turns_per_second"] for system, name in SYSTEMS.items()
            }
            for prefix, turn in TURNS.items()
        }
    except (IndexError, KeyError, TypeError, ValueError) as error:
        sys.exit(f"chart: the input must end with the JSON of a whole comparison ({error!r})")
    size = f'width="{WIDTH}" height="{MARGIN + PANEL * len(panels)}"'
    print(f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="14" fill="#1f2328">')
    print(f'<rect {size} rx="8" fill="#fff"/>')
    for index, (title, rates) in enumerate(panels.items()):
        print(*panel(MARGIN + index * PANEL, title, rates), sep="\n")
    print("</svg>")


if __name__ == "__main__":
    main()
