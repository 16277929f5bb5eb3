"""A tool that runs in this process. Its call's id makes it safe to run again after a crash."""

from typing import Literal

import rewake

# In a real program, a table with the call's id as a unique key.
tickets: dict[str, tuple[str, str]] = {}


@rewake.idempotent
def open_ticket(title: str, priority: Literal["low", "high"], call: rewake.Call) -> dict[str, str]:
    """Opens a support ticket."""
    tickets.setdefault(call.call_id, (title, priority))
    return {"status": "opened"}


with rewake.Client() as client:
    print(client.session(tools=[open_ticket]).ask("The printer is on fire. Open a ticket."))
    print(list(tickets.values()))
