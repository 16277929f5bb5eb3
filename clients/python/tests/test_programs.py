"""The README's snippet and the examples, each as a program outside the checkout."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from model import PATIENCE_SECONDS, Call
from processes import wait_for

import rewake

ROOT = Path(__file__).parent.parent
(SNIPPET,) = re.findall(r"```python\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)


@pytest.fixture
def start(cluster, tmp_path):
    python = os.environ.get("REWAKE_WHEEL_PYTHON")
    env = os.environ | {
        "REWAKE_URL": cluster.admission.url,
        "PYTHONPATH": "" if python else str(ROOT / "src"),
    }
    started = []

    def start(source, *arguments):
        (tmp_path / "program.py").write_text(source)
        command = [python or sys.executable, "program.py", *arguments]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        started.append(subprocess.Popen(command, cwd=tmp_path, env=env, bufsize=0, **pipes))
        return started[-1]

    yield start
    for program in started:
        program.kill()
        program.wait()


def finish(program, stdin=""):
    output, _ = program.communicate(stdin.encode(), timeout=PATIENCE_SECONDS)
    assert program.returncode == 0
    return output.decode()


def example(name):
    return (ROOT / "examples" / name).read_text()


def test_readme_snippet_prints_the_reply_once_though_admission_and_runner_are_killed(
    cluster, model, start, gate
):
    call = Call("weather", {"city": "Oslo"})
    model.script("umbrella", [call], ["Y", gate], ["Y", "es, ", "take one."])
    program = start(SNIPPET)
    assert program.stdout.read(1) == b"Y"
    cluster.admission.kill()
    cluster.runner.restart()
    cluster.admission.start()
    assert finish(program) == "es, take one."
    assert model.tool_results() == ["Rain in Oslo"]


def test_chat_keeps_its_history_and_drops_escapes(model, start):
    model.script("Hello", ["Hi", "\x1b!"], ["Bye."])
    assert finish(start(example("chat.py")), "Hello\n\nLater\nUnscripted\n") == "Hi!\nBye.\n\n"


def test_client_tool_example_opens_one_ticket(model, start):
    model.script("printer", [Call("open_ticket", {"title": "Fire", "priority": "high"})], ["Opened."])
    assert finish(start(example("client_tool.py"))) == "Opened.\n[('Fire', 'high')]\n"
    assert model.tool_results() == ['{"status":"opened"}']


def test_inbox_example_approves_and_declines(client, model, start):
    turns = []
    for order in (1, 2):
        model.script(f"order {order}", [Call("refund", {"order": order})], ["Done."])
        session = client.session()
        turns.append(session.prompt(f"order {order}"))
        wait_for(lambda session=session: list(client.requests(session_id=session.id)))
    assert finish(start(example("approval_inbox.py")), "yes\ntoo old\n").count("refund '") == 2
    assert [turn.result().text for turn in turns] == ["Done.", "Done."]
    assert model.refunds == [{"order": 1}]


def test_batch_example_redoes_nothing_when_run_again(model, start):
    rows = [{"product": "kettle", "sentiment": "good"}, {"product": "teapot", "sentiment": "bad"}]
    model.script("kettle", ["not JSON"], [json.dumps(rows[0])])
    model.script("teapot", [json.dumps(rows[1])])
    for _ in range(2):
        output = finish(start(example("batch.py"), "reviews"), "Fine kettle\nSad teapot\nUnscripted\n")
        assert [json.loads(line) for line in output.splitlines()] == [*rows, {"error": "MODEL_REJECTED"}]
    assert len(model.requests) == 4


DIES_IN_ITS_TOOL = """
import os, rewake
def charge(request: rewake.pb.Request) -> str:
    print(request.call_id, end="", flush=True)
    os._exit(0)
rewake.Client().session("dies", tools=[charge]).ask("charge", input_id="dies-1")
"""


def test_call_of_a_client_that_died_runs_again_with_the_same_id(client, model, start):
    def charge(request: rewake.pb.Request) -> str:
        return request.call_id

    model.script("charge", [Call("charge", {})], ["Paid."])
    call_id = finish(start(DIES_IN_ITS_TOOL))
    assert client.session("dies", tools=[charge]).turn("dies-1").result().text == "Paid."
    assert model.tool_results() == [call_id]
