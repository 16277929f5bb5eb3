"""The standard turn as a LangGraph graph of a model node and a tool node, checkpointed before each step."""

import operator
import threading
from typing import Annotated, TypedDict

from agent import PROMPT, Message, ask_model, call_tool
from langgraph.checkpoint.postgres import PostgresSaver
from langgraph.graph import END, START, StateGraph
from psycopg import Connection
from psycopg.rows import dict_row


class State(TypedDict):
    messages: Annotated[list[Message], operator.add]


def model(state: State) -> State:
    return {"messages": [ask_model(state["messages"])]}


def tools(state: State) -> State:
    return {"messages": [call_tool(call) for call in state["messages"][-1]["tool_calls"]]}


def after_model(state: State) -> str:
    return "tools" if state["messages"][-1]["tool_calls"] else END


builder = StateGraph(State).add_node(model).add_node(tools)
builder.add_edge(START, "model").add_conditional_edges("model", after_model).add_edge("tools", "model")


class LangGraph(threading.local):
    """A saver does one thing at a time, even over a pool, so each thread has its own."""

    def __init__(self, database_url: str) -> None:
        connection = Connection.connect(database_url, autocommit=True, prepare_threshold=0, row_factory=dict_row)
        saver = PostgresSaver(connection)
        saver.setup()
        self.graph = builder.compile(checkpointer=saver)

    def turn(self, session: str) -> str:
        prompt: State = {"messages": [PROMPT]}
        state = self.graph.invoke(prompt, {"configurable": {"thread_id": session}}, durability="sync")
        return str(state["messages"][-1]["content"])

    def stored(self, session: str) -> list[Message]:
        state = self.graph.get_state({"configurable": {"thread_id": session}})
        if state.next:
            raise RuntimeError(f"thread {session} is stored as unfinished")
        return list(state.values["messages"][1:])
