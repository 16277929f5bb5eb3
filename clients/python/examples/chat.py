"""A streaming chat: each line of stdin is a message. Name a session to go on with it."""

import sys

import rewake

with rewake.Client() as client:
    session = client.session(sys.argv[1] if len(sys.argv) > 1 else None, lazy=True)
    print(f"session {session.id}", file=sys.stderr)
    for line in filter(None, map(str.strip, sys.stdin)):
        try:
            for update in session.prompt(line):
                # A model must not be able to send escape sequences to the terminal.
                print("".join(c for c in update.delta if c.isprintable() or c in "\n\t"), end="", flush=True)
        except rewake.TurnError as error:
            print(f"no answer: {error.reason or error.outcome}", file=sys.stderr)
        print()
