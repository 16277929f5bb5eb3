"""A session's own tools: each call runs at most once, with the others of its step, until it is cancelled."""

import asyncio
import contextlib
import signal
import sqlite3
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from model import PATIENCE_SECONDS, Call
from processes import finish, read_line, wait_for
from proxy import Proxy

import rewake
from rewake import pb

LONGER_THAN_THE_SHORT_LEASE_SECONDS = 5

SERVES_A_BATCH = """
import asyncio, os, sys, rewake
from concurrent.futures import ThreadPoolExecutor

def charge(order: int) -> str:
    os.write(1, b"%d\\n" % order)
    return "charged"

def blocking(name):
    return client.session(name, tools=[charge]).ask(name, input_id=name)

async def awaiting(name):
    return await (await client.session(name, tools=[charge])).ask(name, input_id=name)

async def gather(names):
    return await asyncio.gather(*map(awaiting, names))

client = rewake.AsyncClient() if sys.argv[1] == "async" else rewake.Client()
print("ready", flush=True)
names = input().split()
answers = asyncio.run(gather(names)) if sys.argv[1] == "async" else ThreadPoolExecutor().map(blocking, names)
assert set(answers) == {"Paid."}
"""


def test_two_processes_on_one_batch_run_each_call_once(model, start):
    names = [f"batch-{number:02}" for number in range(20)]
    for number, name in enumerate(names):
        model.script(name, [Call("charge", {"order": 3 * number + n}) for n in range(3)], ["Paid."])
    programs = [start(SERVES_A_BATCH, kind) for kind in ("blocking", "async")]
    assert [read_line(program) for program in programs] == ["ready"] * 2
    for program in programs:
        program.stdin.write(f"{' '.join(names)}\n".encode())
    assert sorted(int(order) for program in programs for order in finish(program).split()) == list(range(60))


HANGS_IN_ITS_TOOL = """
import sys, time, rewake
def charge(call: rewake.Call) -> str:
    print(call.call_id, flush=True)
    time.sleep(600)
tool = rewake.idempotent(charge) if sys.argv[2] == "True" else charge
with rewake.Client() as client:
    client.session(sys.argv[1], tools=[tool]).ask("charge", input_id=sys.argv[1])
"""


@pytest.mark.parametrize("idempotent", [False, True])
def test_call_of_a_killed_process_runs_again_only_if_idempotent(
    client, model, start, short_lease, idempotent
):
    runs = []

    def charge(call: rewake.Call) -> str:
        runs.append(call.call_id)
        return "charged"

    model.script("charge", [Call("charge", {})], ["Done."])
    name = f"killed-{idempotent}"
    program = start(HANGS_IN_ITS_TOOL, name, str(idempotent), url=short_lease.url)
    call_id = read_line(program)
    program.kill()
    assert client.session(name, tools=[charge]).turn(name).result().text == "Done."
    assert runs == ([call_id] if idempotent else [])
    assert ("charged" if idempotent else "unknown") in model.tool_results()[0]


GETS_CTRL_C_IN_ITS_TOOL = """
import signal, sys, threading, time, rewake
def charge() -> str:
    main = threading.main_thread().ident
    # gRPC can leave a lock held if Ctrl-C strikes it anywhere but in its wait, and the claim then lapses.
    while sys._current_frames()[main].f_code.co_name != "wait":
        time.sleep(0.01)
    signal.pthread_kill(main, signal.SIGINT)
    time.sleep(600)
with rewake.Client() as client:
    client.session("ctrl-c", tools=[charge]).ask("charge", input_id="ctrl-c")
"""


def test_ctrl_c_ends_a_program_whose_tool_is_stuck_and_tells_the_model(client, model, start):
    model.script("charge", [Call("charge", {})], ["Done."])
    program = start(GETS_CTRL_C_IN_ITS_TOOL)
    assert program.wait(PATIENCE_SECONDS) == -signal.SIGINT
    assert client.attach("ctrl-c").turn("ctrl-c").result().text == "Done."
    assert "The client stopped" in model.tool_results()[0]


@pytest.mark.parametrize("lost_seconds", [0, LONGER_THAN_THE_SHORT_LEASE_SECONDS])
def test_claim_whose_acknowledgement_is_lost_is_found_again(client, model, short_lease, lost_seconds):
    runs = []

    def charge() -> str:
        runs.append(1)
        return "charged"

    model.script("go", [Call("charge", {})], ["Done."])
    with Proxy(short_lease.address, b"claim_") as proxy, rewake.Client(proxy.url) as unlucky:
        session = unlucky.session(tools=[charge])
        with ThreadPoolExecutor() as threads:
            answer = threads.submit(session.ask, "go")
            wait_for(lambda: any(request.claimed for request in client.requests(session_id=session.id)))
            time.sleep(lost_seconds)
            assert proxy.deaf and not runs
            proxy.cut_the_deaf()
            assert answer.result(PATIENCE_SECONDS) == "Done."
    assert (runs, model.tool_results()) == ([1], ["charged"])


def test_one_heartbeat_keeps_all_claims_though_the_event_loop_is_blocked(model, short_lease, monkeypatch):
    renewals, renew = [], rewake._heartbeat.Heartbeat._renew

    def counted(heartbeat, channel, held):
        renewals.append(len(held))
        renew(heartbeat, channel, held)

    monkeypatch.setattr(rewake._heartbeat.Heartbeat, "_renew", counted)
    model.script("go", [Call("block", {"number": number}) for number in range(3)], ["Done."])

    async def main():
        together = asyncio.Barrier(3)

        async def block(number: int) -> int:
            await together.wait()
            if number == 0:
                renewals.clear()
                time.sleep(LONGER_THAN_THE_SHORT_LEASE_SECONDS)  # noqa: ASYNC251
            await together.wait()
            return number

        async with rewake.AsyncClient(short_lease.url) as client, asyncio.timeout(PATIENCE_SECONDS):
            await (await client.session(tools=[block])).ask("go")

    asyncio.run(main())
    assert model.tool_results() == ["0", "1", "2"]
    assert renewals[:2] == [3, 3]


@pytest.mark.parametrize("kind", ["blocking", "async"])
def test_plain_functions_of_a_step_run_at_the_same_time(cluster, client, model, kind):
    together = threading.Barrier(40, timeout=PATIENCE_SECONDS)

    def meet(number: int) -> int:
        together.wait()
        return number

    async def main():
        async with rewake.AsyncClient(cluster.admission.url) as client:
            return await (await client.session(tools=[meet])).ask("go")

    model.script("go", [Call("meet", {"number": number}) for number in range(40)], ["Done."])
    assert (asyncio.run(main()) if kind == "async" else client.session(tools=[meet]).ask("go")) == "Done."
    assert model.tool_results() == [str(number) for number in range(40)]


def test_calls_that_are_not_parallel_run_in_the_thread_of_the_reader(client, model):
    model.script("go", [Call("double", {"number": number}) for number in (1, 2)], ["Done."])
    with contextlib.closing(sqlite3.connect(":memory:")) as database:

        def double(number: int) -> int:
            return database.execute("SELECT 2 * ?", [number]).fetchone()[0]

        client.session(tools=[double], parallel=False).ask("go")
    assert model.tool_results() == ["2", "4"]


def test_call_outlives_its_reader_and_close_waits_for_it(cluster, client, model):
    closing = threading.Event()

    def charge() -> str:
        closing.wait(PATIENCE_SECONDS)
        return "charged"

    def on_question(request):
        raise LookupError("the reader has had enough")

    model.script("go", [Call("question", {"question": "Sure?"}), Call("charge", {})], ["Done."])
    with rewake.Client(cluster.admission.url) as leaving:
        session = leaving.session(tools=[charge], on_question=on_question)
        turn = session.prompt("go")
        wait_for(lambda: len(list(client.requests(session_id=session.id))) == 2)
        with pytest.raises(LookupError):
            turn.result()
        threading.Timer(0.2, closing.set).start()
    assert [request.tool for request in client.requests(session_id=session.id)] == ["question"]
    client.attach(session.id, on_question=lambda _: rewake.answer("yes")).turn(turn.input_id).result()
    assert model.tool_results() == ["yes", "charged"]


def test_request_that_nobody_claimed_takes_a_reply_by_hand(client, model):
    def look() -> str: ...

    model.script("go", [Call("look", {})], ["Done."])
    session = client.session(tools=[look])
    turn = session.prompt("go")
    (request,) = wait_for(lambda: list(client.requests(session_id=session.id)))
    client.reply(request, pb.Reply(output="by hand"))
    assert (turn.result().text, model.tool_results()) == ("Done.", ["by hand"])


@pytest.mark.parametrize("kind", ["blocking", "async"])
@pytest.mark.parametrize("cause", ["interrupt", "timeout", "delete"])
def test_function_is_cancelled(cluster, client, model, cause, kind):
    started, cancelled = threading.Event(), threading.Event()
    session_id = client.session(agent="hasty" if cause == "timeout" else "default").id

    def blocking(call: rewake.Call) -> None:
        with subprocess.Popen(["sleep", str(2 * PATIENCE_SECONDS)]) as process:
            call.on_cancel(process.kill)
            started.set()
        if call.cancelled and call.wait():
            cancelled.set()

    async def awaiting() -> None:
        started.set()
        try:
            await asyncio.sleep(2 * PATIENCE_SECONDS)
        except asyncio.CancelledError:
            cancelled.set()
            raise

    async def ask_async():
        async with rewake.AsyncClient(cluster.admission.url) as client:
            try:
                return await (await client.session(session_id, tools=[awaiting])).ask("go")
            finally:
                # Closing the client would cancel it too.
                assert await asyncio.to_thread(cancelled.wait, PATIENCE_SECONDS)

    def ask():
        if kind == "async":
            return asyncio.run(ask_async())
        return client.session(session_id, tools=[blocking]).ask("go")

    model.script("go", [Call("awaiting" if kind == "async" else "blocking", {})], ["Done."])
    with ThreadPoolExecutor() as threads:
        answer = threads.submit(ask)
        assert started.wait(PATIENCE_SECONDS)
        if cause == "timeout":
            assert answer.result() == "Done."
        else:
            getattr(client.attach(session_id), cause)()
            assert isinstance(answer.exception(), rewake.RewakeError)
        assert cancelled.wait(PATIENCE_SECONDS)
