import asyncio
import contextvars
import datetime
import json
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from model import Call
from processes import wait_for

import rewake


def test_hints_make_the_schema_and_convert_the_arguments(client, model):
    def book(day: datetime.date, schema: int = 2) -> dict[str, object]:
        """Books a table."""
        return {"weekday": day.isoweekday(), "schema": schema}

    model.script("go", [Call("book", {"day": "2030-01-01"})], ["Done."])
    client.session(tools=[book]).ask("go")
    (offered,) = [
        tool["function"] for tool in model.requests[0]["tools"] if tool["function"]["name"] == "book"
    ]
    assert offered["description"] == "Books a table."
    assert offered["parameters"]["required"] == ["day"]
    assert offered["parameters"]["properties"]["schema"]["type"] == "integer"
    assert json.loads(model.tool_results()[0]) == {"weekday": 2, "schema": 2}


def test_exceptions_and_awkward_results_reach_the_model(client, model):
    def odd(case: int) -> object:
        if case == 5:
            sys.exit(2)
        return ["a\udcffb", "", None, "x" * (50 << 20)][case]

    model.script("go", [Call("odd", {"case": case}) for case in range(6)], ["Done."])
    assert client.session(tools=[odd]).ask("go") == "Done."
    surrogate, _, nothing, huge, failure, exited = model.tool_results()
    assert (surrogate, nothing) == ("a?b", "null")
    assert huge.startswith("xxx") and len(huge) < 1 << 20
    assert "IndexError: list index out of range" in failure
    assert "SystemExit(2)" in exited


def test_logged_exception_cannot_drive_the_terminal(client, model, caplog):
    def find(city: str) -> None:
        raise LookupError(city)

    model.script("go", [Call("find", {"city": "\x1b[2J"})], ["Done."])
    client.session(tools=[find]).ask("go")
    assert "LookupError: \\x1b[2J" in caplog.text and "\x1b" not in caplog.text


def test_function_gets_its_call_and_the_model_does_not_see_that(client, model):
    seen = []

    class Shop:
        def look(self, request: rewake.pb.Request, call: rewake.Call | None = None) -> None:
            seen.extend([request, call, tenant.get()])

    model.script("go", [Call("look", {})], ["Done."])
    tenant = contextvars.ContextVar("tenant")
    tenant.set("acme")
    session = client.session(tools=[rewake.idempotent(Shop().look)], subject="ann", context={"shop": "7"})
    session.ask("go")
    request, call, variable = seen
    assert (call.session_id, call.subject, call.context) == (session.id, "ann", {"shop": "7"})
    assert call.call_id == request.call_id != ""
    assert (variable, call.cancelled) == ("acme", False)
    (offered,) = [tool for tool in model.requests[0]["tools"] if tool["function"]["name"] == "look"]
    assert offered["function"]["parameters"]["properties"] == {}


def test_function_runs_once_with_several_readers_and_an_outage(cluster, client, model):
    runs = []

    def charge() -> str:
        runs.append(1)
        cluster.admission.restart()
        return "charged"

    model.script("go", [Call("charge", {})], ["Done."])
    session = client.session(tools=[charge])
    input_id = session.prompt("go").input_id
    with ThreadPoolExecutor() as pool:
        assert list(pool.map(lambda _: session.turn(input_id).result().text, range(3))) == ["Done."] * 3
    assert (runs, model.tool_results()) == ([1], ["charged"])


def test_result_that_could_not_be_delivered_is_kept(cluster, client, model):
    runs = []

    def charge() -> str:
        runs.append(1)
        cluster.admission.kill()
        return "charged"

    model.script("go", [Call("charge", {})], ["Done."])
    with rewake.Client(cluster.admission.url, outage_timeout=0) as impatient:
        session = impatient.session(tools=[charge])
        turn = session.prompt("go")
        with pytest.raises(rewake.UnavailableError):
            turn.result()
        wait_for(lambda: cluster.admission.process.poll())
        cluster.admission.start()
        assert client.session(session.id, tools=[charge]).turn(turn.input_id).result().text == "Done."
    assert (runs, model.tool_results()) == ([1], ["charged"])


def test_new_prompt_serves_the_call_that_its_session_is_parked_on(client, model):
    def look() -> str:
        return "seen"

    model.script("go", [Call("look", {})], ["Done."])
    session = client.session(tools=[look])
    session.prompt("go")
    wait_for(lambda: list(client.requests(session_id=session.id)))
    assert session.ask("and then?") == "Done."
    assert model.tool_results() == ["seen"]


def test_cancelled_async_function_is_not_run_again(cluster, model):
    model.script("go", [Call("slow", {})], [Call("plain", {})], ["Done."])

    async def main():
        runs = asyncio.Queue()

        async def slow() -> None:
            runs.put_nowait(1)
            await asyncio.Event().wait()

        def plain() -> int:
            return 7

        async with rewake.AsyncClient(cluster.admission.url) as client:
            turn = await (await client.session(tools=[slow, plain])).prompt("go")
            reader = asyncio.create_task(turn.result())
            await runs.get()
            reader.cancel()
            assert (await asyncio.wait_for(turn.result(), 60)).text == "Done."
            assert runs.empty()

    asyncio.run(main())
    cut_short, plain = model.tool_results()
    assert "may or may not" in cut_short
    assert plain == "7"


def test_unfit_functions_are_refused_by_name(client):
    def unhinted(city): ...
    def variadic(*cities: str): ...
    async def waits(): ...
    def fine(): ...

    for tools, complaint in [
        ([unhinted], "city needs a type hint"),
        ([variadic], "cities cannot be passed by name"),
        ([waits], "need AsyncClient"),
        ([rewake.idempotent(waits)], "need AsyncClient"),
        ([fine, fine], "two tools are named fine"),
    ]:
        with pytest.raises((TypeError, ValueError), match=complaint):
            client.session(tools=tools)
        with pytest.raises((TypeError, ValueError), match=complaint):
            client.worker("box", tools=tools)
