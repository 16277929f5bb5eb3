"""Researches a question with several readers at once, under a budget."""

import argparse
import shlex
import sys
from decimal import Decimal, InvalidOperation
from pathlib import Path

import rewake


def amount(text: str) -> Decimal:
    try:
        return Decimal(text)
    except InvalidOperation:
        raise argparse.ArgumentTypeError("expected an amount such as 0.50") from None


def show_turn(turn: rewake.Turn, session_id: str) -> None:
    waiting = False
    for update in turn:
        # A model must not be able to send escape sequences to the terminal.
        print("".join(c for c in update.delta if c.isprintable() or c in "\n\t"), end="", flush=True)
        if update.over_budget and not waiting:
            command = f"rewake budgets set --session {shlex.quote(session_id)} --cost AMOUNT"
            print(f"[the budget is spent; to go on: {command}]", flush=True)
        waiting = update.over_budget
    print()


def show_tree(tree: rewake.Tree, indent: str = "") -> None:
    print(f"{indent}{tree.session.id}: {tree.session.agent}")
    for child in tree.children:
        show_tree(child, indent + "  ")


def research(client: rewake.Client, session_id: str, question: str, budget: Decimal) -> None:
    client.put_agent("researcher", Path(__file__).with_name("researcher.toml").read_text("utf-8"))
    client.set_budget("session", session_id, cost=budget)
    session = client.session(session_id, agent="researcher")
    # With a fixed id, a second run finds the first one's turn and pays for nothing twice.
    show_turn(session.prompt(question, input_id=f"{session_id}-question", wait_for_tasks=True), session_id)
    show_tree(session.tree())
    used = session.total_usage()
    unknown = f", without {used.unknown_cost_requests} of unknown cost" if used.unknown_cost_requests else ""
    print(f"{used.requests} requests cost {used.cost:.4f}{unknown}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--budget", type=amount, default="0.50", help="for the researcher and all its readers"
    )
    parser.add_argument("session", help="a name for this piece of research")
    parser.add_argument("question")
    arguments = parser.parse_args()
    try:
        with rewake.Client() as client:
            research(client, arguments.session, arguments.question, arguments.budget)
    except rewake.RewakeError as error:
        sys.exit(ascii(str(error)))


if __name__ == "__main__":
    main()
