import asyncio
import contextlib
import logging
import multiprocessing
import queue
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from model import PATIENCE_SECONDS, Call
from processes import Service, add_key, finish, read_line, wait_for, wait_for_workers
from proxy import Proxy

import rewake
from rewake import pb
from rewake._signals import on_stop_signals

TRACE_ID = "4bf92f3577b34da6a3ce929d0e0e4736"


@contextlib.contextmanager
def running(worker):
    with ThreadPoolExecutor() as threads:
        run = threads.submit(worker.run)
        try:
            yield run
        finally:
            worker.stop(cancel=True)
        run.result()


def echo(text: str) -> str:
    return text


def test_turn_proceeds_with_no_reader_and_the_function_gets_its_call(client, model, pool):
    calls = queue.Queue()

    def look(call: rewake.Call) -> str:
        calls.put(call)
        return "seen"

    model.script("go", [Call("look", {})], ["Done."])
    with running(client.worker(pool, tools=[look])):
        wait_for_workers(client, pool)
        session = client.session(agent=pool, subject="ann", context={"shop": "7"})
        prompt = pb.PromptRequest(session_id=session.id, prompt=pb.Prompt(text="go"))
        client._stub.Prompt(prompt, metadata=[("traceparent", f"00-{TRACE_ID}-00f067aa0ba902b7-01")])
        ended = client.call(pb.WaitRequest(session_id=session.id), pb.WaitResponse)
    assert (ended.outcome, model.tool_results()) == (pb.OUTCOME_ANSWERED, ["seen"])
    call = calls.get_nowait()
    (request,) = client.requests(session_id=session.id, state=pb.REQUEST_STATE_ANSWERED)
    assert (call.session_id, call.call_id) == (session.id, request.call_id)
    assert (call.subject, call.context) == ("ann", {"shop": "7"})
    assert call.traceparent.startswith(f"00-{TRACE_ID}-")


def test_handler_approves_a_call_and_the_worker_runs_it(client, model):
    asked = []

    def on_approval(request):
        asked.append(request.kind)
        return rewake.approve()

    model.script("go", [Call("echo", {"text": "hi"})], ["Done."])
    with running(client.worker("careful", tools=[echo])):
        wait_for_workers(client, "careful")
        assert client.session(agent="careful", on_approval=on_approval).ask("go") == "Done."
    assert (asked, model.tool_results()) == ([pb.REQUEST_KIND_APPROVAL], ["hi"])


def test_limit_of_calls_holds_across_a_reconnect(cluster, client, model, pool, gate, caplog):
    caplog.set_level(logging.INFO, "rewake")
    inside, most = set(), []

    def hold(number: int) -> int:
        inside.add(number)
        most.append(len(inside))
        gate.wait(PATIENCE_SECONDS)
        inside.remove(number)
        return number

    model.script("go", [Call("hold", {"number": number}) for number in range(6)], ["Done."])
    with running(client.worker(pool, tools=[hold], max_calls=2)):
        wait_for_workers(client, pool)
        session = client.session(agent=pool)
        turn = session.prompt("go")
        wait_for(lambda: len(inside) == 2)
        cluster.admission.kill()
        joins = caplog.text.count("serving pool")
        cluster.admission.start()
        wait_for(lambda: caplog.text.count("serving pool") > joins)
        assert sorted(call.claimed for call in session.get().pool_calls) == [False] * 4 + [True] * 2
        gate.set()
        assert turn.result().text == "Done."
    assert (max(most), len(most)) == (2, 6)
    assert model.tool_results() == [str(number) for number in range(6)]


def test_silent_stream_is_opened_again(cluster, client, model, pool, caplog):
    caplog.set_level(logging.INFO, "rewake")
    model.script("go", [Call("echo", {"text": "hi"})], ["Done."])
    with (
        Proxy(cluster.admission.address) as proxy,
        rewake.Client(proxy.url) as unlucky,
        running(unlucky.worker(pool, tools=[echo])),
    ):
        wait_for(lambda: "serving pool" in caplog.text)
        proxy.deafen_all()
        assert client.session(agent=pool).ask("go") == "Done."
    assert "silent" in caplog.text
    assert model.tool_results() == ["hi"]


def test_call_goes_to_the_version_that_has_its_tool(client, model, pool):
    def old() -> str:
        return "from old"

    def new() -> str:
        return "from new"

    model.script("go", [Call("old", {}), Call("new", {}), Call("echo", {"text": "both"})], ["Done."])
    with running(client.worker(pool, tools=[echo, old])), running(client.worker(pool, tools=[echo, new])):
        wait_for_workers(client, pool, 2)
        assert client.session(agent=pool).ask("go") == "Done."
    assert model.tool_results() == ["from old", "from new", "both"]


WAITS_FOR_A_LINE = """
import asyncio, sys, rewake

def charge(order: int) -> str:
    print(order, flush=True)
    return sys.stdin.buffer.raw.readline().decode().strip()

async def two_workers(client):
    await asyncio.gather(client.worker(pool, tools=[charge]).run(), client.worker(pool, tools=[charge]).run())

pool, kind = sys.argv[1:]
if kind == "async":
    asyncio.run(two_workers(rewake.AsyncClient()))
else:
    rewake.Client().worker(pool, tools=[rewake.idempotent(charge) if kind == "idempotent" else charge]).run()
"""


@pytest.mark.parametrize(("kind", "workers"), [("blocking", 1), ("async", 2)])
def test_sigterm_finishes_the_running_call_and_takes_no_other(client, model, start, pool, kind, workers):
    for order in (1, 2):
        model.script(f"order {order}", [Call("charge", {"order": order})], ["Done."])
    worker = start(WAITS_FOR_A_LINE, pool, kind)
    wait_for_workers(client, pool, workers)
    first, second = client.session(agent=pool).prompt("order 1"), client.session(agent=pool)
    assert read_line(worker) == "1"
    worker.terminate()
    wait_for_workers(client, pool, 0)
    worker.terminate()
    second.prompt("order 2")
    wait_for(lambda: second.get().pool_calls)
    assert finish(worker, "charged\n") == ""
    assert (first.result().text, model.tool_results()) == ("Done.", ["charged"])
    assert [call.claimed for call in second.get().pool_calls] == [False]
    second.delete()


def test_forked_child_of_a_worker_ends_on_sigterm():
    fork = multiprocessing.get_context("fork")
    started = fork.Event()
    with on_stop_signals(lambda _: None):
        child = fork.Process(target=lambda: (started.set(), threading.Event().wait(PATIENCE_SECONDS)))
        child.start()
        started.wait(PATIENCE_SECONDS)
        child.terminate()
        child.join()
    assert child.exitcode == -signal.SIGTERM


def test_second_ctrl_c_cancels_the_running_call(client, model, start, pool):
    model.script("go", [Call("charge", {"order": 1})], ["Done."])
    worker = start(WAITS_FOR_A_LINE, pool, "blocking")
    wait_for_workers(client, pool)
    turn = client.session(agent=pool).prompt("go")
    read_line(worker)
    worker.send_signal(signal.SIGINT)
    wait_for_workers(client, pool, 0)
    worker.send_signal(signal.SIGINT)
    assert (worker.wait(PATIENCE_SECONDS), turn.result().text) == (0, "Done.")
    assert "The client stopped" in model.tool_results()[0]


@pytest.mark.parametrize(("kind", "told"), [("blocking", "unknown"), ("idempotent", "second try")])
def test_call_of_a_killed_worker_runs_again_only_if_idempotent(
    client, model, start, pool, short_lease, kind, told
):
    def charge(order: int) -> str:
        return "second try"

    model.script("go", [Call("charge", {"order": 1})], ["Done."])
    worker = start(WAITS_FOR_A_LINE, pool, kind, url=short_lease.url)
    wait_for_workers(client, pool)
    turn = client.session(agent=pool).prompt("go")
    read_line(worker)
    worker.kill()
    with running(client.worker(pool, tools=[charge])):
        assert turn.result().text == "Done."
    assert told in model.tool_results()[0]


@pytest.mark.parametrize("cause", ["interrupt", "delete", "task"])
def test_async_worker_cancels_its_function(cluster, client, model, pool, cause):
    model.script("go", [Call("hang", {})], ["Done."])

    async def main():
        started, cancelled = asyncio.Event(), asyncio.Event()

        async def hang() -> None:
            started.set()
            try:
                await asyncio.Event().wait()
            finally:
                cancelled.set()

        async with rewake.AsyncClient(cluster.admission.url) as own, asyncio.timeout(PATIENCE_SECONDS):
            run = asyncio.create_task(own.worker(pool, tools=[hang]).run(handle_signals=False))
            await asyncio.to_thread(wait_for_workers, client, pool)
            session = await own.session(agent=pool)
            turn = await session.prompt("go")
            await started.wait()
            if cause == "task":
                run.cancel()
                await turn.result()
                assert "The client stopped" in model.tool_results()[0]
            else:
                await getattr(session, cause)()
            await cancelled.wait()
        await asyncio.wait([run], timeout=PATIENCE_SECONDS)
        assert run.cancelled() if cause == "task" else run.result() is None

    asyncio.run(main())


def test_cancelled_function_is_told_and_its_slot_is_used_again(client, model, pool):
    started = threading.Event()

    def hang(call: rewake.Call) -> None:
        started.set()
        call.wait()

    model.script("first", [Call("hang", {})])
    model.script("second", [Call("echo", {"text": "hi"})], ["Done."])
    with running(client.worker(pool, tools=[hang, echo], max_calls=1)):
        wait_for_workers(client, pool)
        session = client.session(agent=pool)
        session.prompt("first")
        assert started.wait(PATIENCE_SECONDS)
        session.interrupt()
        assert client.session(agent=pool).ask("second") == "Done."


def test_worker_needs_the_scope_work_and_no_other(cluster, model, pool, tmp_path):
    def large() -> str:
        return "x" * (50 << 20)

    config = tmp_path / "rewake.toml"
    config.write_text(f"{cluster.config.read_text()}\n[auth]\nrequired = true\n")
    work, other = add_key(cluster.database_url, "work"), add_key(cluster.database_url, "read", "prompt")
    model.script("go", [Call("large", {})], ["Done."])
    with (
        Service("admission", config, cluster.database_url) as admission,
        rewake.Client(admission.url, api_key=work) as working,
        rewake.Client(admission.url, api_key=other) as backend,
    ):
        with pytest.raises(rewake.PermissionDeniedError, match="work"):
            backend.worker(pool, tools=[large]).run()
        with running(working.worker(pool, tools=[large])):
            wait_for_workers(backend, pool)
            assert backend.session(agent=pool).ask("go") == "Done."
    assert model.tool_results()[0].startswith("xxx")


def test_mistakes_are_named(cluster, client, pool, caplog):
    def refund() -> None: ...

    handler = signal.getsignal(signal.SIGINT)
    with pytest.raises(rewake.InvalidArgumentError, match=r"TOOL_NAME_CLASH.*refund"):
        client.worker(pool, tools=[refund]).run()
    with pytest.raises(rewake.InvalidArgumentError, match="pool"):
        asyncio.run(rewake.AsyncClient(cluster.admission.url).worker("a b", tools=[echo]).run())
    assert signal.getsignal(signal.SIGINT) is handler
    with pytest.raises(ValueError, match="max_calls"):
        client.worker(pool, tools=[echo], max_calls=0)
    with pytest.raises(ValueError, match="at least one tool"):
        client.worker(pool, tools=[])
    with running(client.worker("mistyped", tools=[echo])):
        wait_for(lambda: "no agent lists the pool 'mistyped'" in caplog.text)
