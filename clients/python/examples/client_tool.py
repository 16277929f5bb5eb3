"""A tool that runs in this process, with an effect that must not happen twice."""

from typing import Literal

import rewake

# In a real program, a table with the call's id as a unique key.
tickets: dict[str, tuple[str, str]] = {}


def open_ticket(title: str, priority: Literal["low", "high"], request: rewake.pb.Request) -> dict[str, str]:
    """Opens a support ticket."""
    tickets.setdefault(request.call_id, (title, priority))
    return {"status": "opened"}


with rewake.Client() as client:
    print(client.session(tools=[open_ticket]).ask("The printer is on fire. Open a ticket."))
    print(list(tickets.values()))
