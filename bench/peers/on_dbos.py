"""A turn as a DBOS workflow, with a step for each model request and each tool call.

DBOS stores a workflow's input and each step's output, and advises keeping both small. So the input is only the prompt,
and each message is stored once, by the step that made it. The earlier turns are in memory, as a runner has them.
"""

from functools import partial

from agent import Message, Workload, ask_model, call_tool
from dbos import DBOS, SetWorkflowID

STREAM = "tokens"


class Dbos:
    def __init__(self, database_url: str, name: str, streams_tokens: bool, workload: Workload) -> None:
        self.streams_tokens, self.workload = streams_tokens, workload
        self.histories: dict[str, list[Message]] = {}
        tool_step = DBOS.step()(call_tool)

        @DBOS.step()
        def model_step(messages: list[Message]) -> Message:
            return ask_model(workload, messages, partial(DBOS.write_stream, STREAM) if streams_tokens else None)

        @DBOS.workflow()
        def agent(session: str, prompt: str) -> str:
            messages = [*self.histories.pop(session, ()), {"role": "user", "content": prompt}]
            while True:
                completion = model_step(messages)
                messages += [completion, *map(tool_step, completion["tool_calls"])]
                if not completion["tool_calls"]:
                    self.histories[session] = messages
                    return str(completion["content"])

        self.agent = agent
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

    def turn(self, session: str, number: int) -> str:
        with SetWorkflowID(f"{session}-{number}"):
            answer = self.agent(session, self.workload["prompt"])
        if number + 1 == self.workload["turns_per_session"]:
            del self.histories[session]
        return answer

    def stored(self, session: str) -> list[Message]:
        workflows = (f"{session}-{number}" for number in range(self.workload["turns_per_session"]))
        return [message for workflow in workflows for message in self.stored_turn(workflow)]

    def stored_turn(self, workflow: str) -> list[Message]:
        status = DBOS.get_workflow_status(workflow)
        if not status or status.status != "SUCCESS":
            raise RuntimeError(f"workflow {workflow} is not stored as a success")
        messages: list[Message] = [step["output"] or {} for step in DBOS.list_workflow_steps(workflow)]
        text = "".join(message["content"] for message in messages if message["role"] == "assistant")
        if self.streams_tokens and "".join(DBOS.read_stream(workflow, STREAM)) != text:
            raise RuntimeError(f"the stream of workflow {workflow} lacks tokens")
        return messages
