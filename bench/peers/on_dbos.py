"""The standard turn as a DBOS workflow, with a step for each model request and each tool call."""

from functools import partial

from agent import PROMPT, Message, ask_model, call_tool
from dbos import DBOS, SetWorkflowID

STREAM = "tokens"


@DBOS.step()
def model_step(messages: list[Message], streams_tokens: bool) -> Message:
    return ask_model(messages, partial(DBOS.write_stream, STREAM) if streams_tokens else None)


@DBOS.step()
def tool_step(call: Message) -> Message:
    return call_tool(call)


@DBOS.workflow()
def agent(prompt: Message, streams_tokens: bool) -> str:
    messages = [prompt]
    while True:
        completion = model_step(messages, streams_tokens)
        if not completion["tool_calls"]:
            return str(completion["content"])
        messages += [completion, *map(tool_step, completion["tool_calls"])]


class Dbos:
    def __init__(self, database_url: str, name: str, streams_tokens: bool) -> None:
        self.streams_tokens = streams_tokens
        DBOS(
            config={
                "name": "bench",
                "system_database_url": database_url,
                "executor_id": name,
                "log_level": "WARNING",
                "sys_db_pool_size": 32,
                "db_engine_kwargs": {"pool_pre_ping": False, "pool_use_lifo": True},
            }
        )
        DBOS.launch()

    def turn(self, session: str) -> str:
        with SetWorkflowID(session):
            return agent(PROMPT, self.streams_tokens)

    def stored(self, session: str) -> list[Message]:
        status = DBOS.get_workflow_status(session)
        if not status or status.status != "SUCCESS":
            raise RuntimeError(f"workflow {session} is not stored as a success")
        messages: list[Message] = [step["output"] or {} for step in DBOS.list_workflow_steps(session)]
        text = "".join(message["content"] for message in messages if message["role"] == "assistant")
        if self.streams_tokens and "".join(DBOS.read_stream(session, STREAM)) != text:
            raise RuntimeError(f"the stream of workflow {session} lacks tokens")
        return messages
