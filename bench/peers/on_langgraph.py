"""A turn as a LangGraph graph of a model node and a tool node, checkpointed before each step."""

import operator
import threading
from collections.abc import Sequence
from typing import Annotated, TypedDict

from agent import Message, Workload, ask_model, call_tool
from langgraph.channels.delta import DeltaChannel
from langgraph.checkpoint.postgres import PostgresSaver
from langgraph.graph import END, START, StateGraph
from psycopg import Connection
from psycopg.rows import dict_row


class Entry(TypedDict):
    """A `DeltaChannel` would turn a bare message into one of LangChain's, which costs more."""

    sent: Message


def extended(messages: list[Entry], writes: Sequence[list[Entry]]) -> list[Entry]:
    return [*messages, *(message for write in writes for message in write)]


class State(TypedDict):
    messages: Annotated[list[Entry], operator.add]


class LongState(TypedDict):
    """Its checkpoints have only the new messages."""

    messages: Annotated[list[Entry], DeltaChannel(extended)]


def tools(state: State) -> State:
    return {"messages": [{"sent": call_tool(call)} for call in state["messages"][-1]["sent"]["tool_calls"]]}


def after_model(state: State) -> str:
    return "tools" if state["messages"][-1]["sent"]["tool_calls"] else END


class LangGraph(threading.local):
    """A saver does one thing at a time, even over a pool, so each thread has its own."""

    def __init__(self, database_url: str, workload: Workload) -> None:
        def model(state: State) -> State:
            return {"messages": [{"sent": ask_model(workload, [entry["sent"] for entry in state["messages"]])}]}

        schema = LongState if workload["turns_per_session"] > 1 else State
        builder = StateGraph(schema).add_node(model, input_schema=schema).add_node(tools, input_schema=schema)
        builder.add_edge(START, "model").add_edge("tools", "model")
        builder.add_conditional_edges("model", lambda state: after_model(state))
        connection = Connection.connect(database_url, autocommit=True, prepare_threshold=0, row_factory=dict_row)
        saver = PostgresSaver(connection)
        saver.setup()
        self.graph = builder.compile(checkpointer=saver)
        self.prompt: State = {"messages": [{"sent": {"role": "user", "content": workload["prompt"]}}]}

    def turn(self, session: str, number: int) -> str:
        state = self.graph.invoke(self.prompt, {"configurable": {"thread_id": session}}, durability="sync")
        return str(state["messages"][-1]["sent"]["content"])

    def stored(self, session: str) -> list[Message]:
        state = self.graph.get_state({"configurable": {"thread_id": session}})
        if state.next:
            raise RuntimeError(f"thread {session} is stored as unfinished")
        return [entry["sent"] for entry in state.values["messages"] if entry["sent"]["role"] != "user"]
