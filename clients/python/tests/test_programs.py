"""The README's snippets and the examples, each as a program outside the checkout."""

import json
import re
import shutil
import signal
from decimal import Decimal
from pathlib import Path

import pytest
from model import Call, Usage
from processes import finish, read_line, wait_for, wait_for_workers

ROOT = Path(__file__).parent.parent
(
    SNIPPET,
    WATCH_SNIPPET,
    TOKEN_SNIPPET,
    TOOL_SNIPPET,
    WORKER_SNIPPET,
    AGENT_SNIPPET,
    BUDGET_SNIPPET,
    BATCH_SNIPPET,
    FEED_SNIPPET,
    SCHEDULE_SNIPPET,
) = re.findall(r"```python\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)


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


# gRPC's own thread holds a stream's lock while it handles an event. Here it does so until the exit.
SLOW_GRPC = """
import time, grpc._channel
handle = grpc._channel._handle_event
grpc._channel._handle_event = lambda *arguments: time.sleep(0.2) or handle(*arguments)
"""
UNREAD = """
with rewake.Client() as client:
    turn = client.session().prompt("linger")
"""
INTERRUPTED = """
signal.signal(signal.SIGALRM, signal.default_int_handler)
with rewake.Client() as client:
    try:
        for update in client.session().prompt("linger"):
            signal.setitimer(signal.ITIMER_REAL, 0.1)
    except KeyboardInterrupt as interrupt:
        kept = interrupt
"""


@pytest.mark.parametrize("ending", [UNREAD, INTERRUPTED], ids=["unread", "interrupted"])
def test_a_program_exits_though_it_still_refers_to_a_stream(model, start, gate, tmp_path, ending):
    model.script("linger", ["So far", gate])
    (tmp_path / "slow_grpc.py").write_text(SLOW_GRPC)
    assert finish(start(f"import signal, rewake, slow_grpc{ending}print('bye')")) == "bye\n"
    # An unread turn that asked the model later would take the next test's reply.
    wait_for(lambda: not model.scripts["linger"])


def test_readme_watch_prints_the_conversation(model, start):
    model.script("pack", ["Wool."])
    lines = finish(start(WATCH_SNIPPET)).splitlines()
    assert [line[len("12:00 ") :] for line in lines] == ["user: What should I pack?", "assistant: Wool."]


def test_readme_token_is_made_and_used(keyed, model, start, monkeypatch):
    model.script("rain", ["Drip."])
    monkeypatch.setenv("REWAKE_API_KEY", keyed.key)
    assert finish(start(TOKEN_SNIPPET, url=keyed.url)) == "Drip.\n"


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
        by_line = {row.pop("line"): row for row in map(json.loads, output.splitlines())}
        assert by_line.pop(3)["error"].startswith("MODEL_REJECTED")
        assert by_line == {1: rows[0], 2: rows[1]}
    assert len(model.requests) == 4


def test_readme_batch_prints_each_answer(model, start):
    for city in ("Oslo", "Lima", "Pune"):
        model.script(city, [f"{city} is fine."])
    lines = sorted(finish(start(BATCH_SNIPPET)).splitlines())
    assert lines == ["0 Oslo is fine.", "1 Lima is fine.", "2 Pune is fine."]


def test_readme_feed_prints_a_new_request(client, model, start):
    program = start(FEED_SNIPPET.replace("    for ", "    print(flush=True)\n    for "))
    read_line(program)
    model.script("go", [Call("refund", {"order": 1})])
    session = client.session()
    session.prompt("go")
    assert read_line(program) == f"{session.id} refund"
    session.delete()


def test_readme_schedule_is_put_and_run(client, model, start):
    model.script("orders", ["None."])
    assert finish(start(SCHEDULE_SNIPPET)) == "None.\n"
    assert client.get_schedule("digest").time_zone == "Europe/Berlin"
    client.delete_schedule("digest")


def test_readme_worker_serves_its_pool_until_sigterm(client, model, start, pool):
    model.script("go", [Call("reindex", {"table": "orders"})], ["Done."])
    worker = start(TOOL_SNIPPET + WORKER_SNIPPET.replace('"box"', repr(pool)))
    wait_for_workers(client, pool)
    assert client.session(agent=pool, subject="ann").ask("go") == "Done."
    assert model.tool_results() == ["Reindexed orders for ann"]
    worker.terminate()
    finish(worker)


def test_readme_agent_is_put_with_its_skills(cluster, model, start, tmp_path):
    shutil.copytree(cluster.config.with_name("skills"), tmp_path / "skills")
    model.script("rain", ["Drip."])
    assert finish(start(AGENT_SNIPPET)) == "Drip.\n"
    assert "Writes haiku." in str(model.requests)


def test_readme_budget_is_set_and_the_cost_printed(model, start):
    model.script("rain", ["Drip.", Usage(1000, 100)])
    source = BUDGET_SNIPPET.replace("session(", 'session(agent="lead", ').replace("ann", "reader")
    *words, cost = finish(start(source)).split()
    assert (words, Decimal(cost)) == (["Drip.", "local/priced"], Decimal("0.0045"))


def test_worker_example_counts_words(client, model, start, pool):
    model.script("go", [Call("count_words", {"text": "a b c"}), Call("pause", {"seconds": 0})], ["Done."])
    worker = start(example("worker.py"), pool)
    wait_for_workers(client, pool)
    assert client.session(agent=pool).ask("go") == "Done."
    assert model.tool_results() == ["3", "The time is up."]
    worker.send_signal(signal.SIGINT)
    finish(worker)
