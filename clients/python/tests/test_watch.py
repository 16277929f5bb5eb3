"""What a chat's window and sidebar need: views, edits, titles and lists."""

import asyncio
from datetime import UTC, datetime

import pytest
from model import BREAK, OVERLOADED, Call, task
from processes import record_calls, wait_for

import rewake
from rewake import pb


def until(views, condition):
    return next(filter(condition, views))


def idle(view):
    return not view.is_busy


def texts(view):
    return [message.text for message in view.messages]


def states(view):
    return [(waiting.text, waiting.state) for waiting in view.pending]


def test_view_starts_from_the_last_messages_and_loads_earlier_ones(client, model):
    model.script("q0", *[[f"a{number}"] for number in range(4)])
    session = client.session()
    for number in range(3):
        session.ask(f"q{number}")
    watch = session.watch(last=4)
    views = iter(watch)
    first = next(views)
    assert (texts(first), first.has_earlier, first.is_busy) == (["q1", "a1", "q2", "a2"], True, False)
    earlier = watch.load_earlier()
    assert (texts(earlier)[:3], earlier.has_earlier) == (["q0", "a0", "q1"], False)
    assert watch.load_earlier() == earlier
    session.prompt("q3")
    live = until(views, lambda view: idle(view) and "a3" in texts(view))
    assert live.messages == next(iter(session.watch())).messages
    assert len(live.messages) == 8


def test_pending_inputs_show_at_once_and_after_stop(client, model, gate):
    model.script("go", ["Part", gate], ["Rest"], ["Last"])
    session = client.session(lazy=True)
    views = iter(session.watch())
    assert next(views).messages == ()
    session.prompt("go")
    until(views, lambda view: texts(view) == ["go", "Part"])
    session.prompt("next", delivery=pb.DELIVERY_QUEUE)
    assert states(next(views)) == [("next", "armed")]
    reloaded = until(session.watch(), lambda view: texts(view) == ["go", "Part"])
    assert (states(reloaded), reloaded.is_busy) == ([("next", "armed")], True)

    session.interrupt()
    for stopped in (until(views, idle), until(session.watch(), idle)):
        assert (texts(stopped), states(stopped)) == (["go", "Part"], [("next", "disarmed")])
        assert stopped.error.outcome == "INTERRUPTED"
    held = session.prompt("later", resume=False)
    assert states(next(views))[-1] == ("later", "held")
    session.cancel_input(held.input_id)
    assert states(next(views)) == [("next", "disarmed")]
    session.resume()
    done = until(views, idle)
    assert (texts(done), done.pending, done.error) == (["go", "Part", "next", "Rest"], (), None)


def test_input_that_runs_while_the_view_is_loaded_is_shown(client, model):
    model.script("go", ["Done."])
    session = client.session()
    turn = session.prompt("go", resume=False)
    send = client._stub.ListInputs

    def run_it_first(request, **options):
        session.resume()
        turn.result()
        return send(request, **options)

    client._stub.ListInputs = run_it_first
    calls = record_calls(client)
    view = next(iter(session.watch()))
    assert (texts(view), view.pending, view.is_busy) == (["go", "Done."], (), False)
    assert "GetInput" in calls


def test_view_has_times_files_and_calls_and_serves_tools(client, model):
    def look() -> str:
        return "seen"

    model.script("go", [Call("look", {}), Call("refund", {"order": 1})], ["Done."])
    session = client.session(tools=[look])
    views = iter(session.watch())
    next(views)
    session.prompt("go", files=[pb.File(name="a.txt", data=b"hello")])
    assert next(views).pending[0].files[0].name == "a.txt"
    asking = until(views, lambda view: [request.tool for request in view.requests] == ["refund"])
    client.reply(asking.requests[0], rewake.approve())
    done = until(views, idle)
    asked, called, _ = done.messages
    assert session.read_attachment(asked.files[0].attachment_id) == b"hello"
    assert abs(datetime.now(UTC) - asked.create_time).total_seconds() < 60
    assert [call.result.output for call in called.tool_calls] == ["seen", "refunded"]
    assert not asking.messages[1].tool_calls[1].HasField("result")
    assert done == next(iter(session.watch()))


def test_childs_request_comes_and_goes(client, model, gate):
    model.script("go", [task("helper", "pay")], ["Done."])
    model.script("pay", [Call("refund", {"order": 1})], [gate, "Paid."])
    session = client.session(agent="lead")
    session.prompt("go")
    views = iter(session.watch())
    (request,) = until(views, lambda view: view.requests).requests
    client.reply(request, rewake.approve())
    assert until(views, lambda view: not view.requests).is_busy
    gate.set()
    assert texts(until(views, idle))[-1] == "Done."


def test_view_that_joins_in_mid_reply_drops_withdrawn_text_through_an_outage(cluster, client, model, gate):
    model.script("go", ["Lost", gate, BREAK], ["Found"])
    session = client.session()
    next(iter(session.prompt("go")))
    views = iter(session.watch())
    until(views, lambda view: texts(view) == ["go", "Lost"])
    cluster.admission.restart()
    gate.set()
    assert texts(until(views, idle)) == ["go", "Found"]


def test_view_says_that_the_provider_is_down(client, model):
    model.script("go", OVERLOADED)
    session = client.session()
    next(iter(session.prompt("go")))
    views = iter(session.watch())
    waiting = next(views)
    assert (waiting.outage.error.reason, waiting.is_busy) == (pb.ERROR_REASON_MODEL_UNAVAILABLE, True)
    session.interrupt()
    assert until(views, idle).outage is None


def test_async_view_follows_an_edit_and_another_answer(cluster, model):
    model.script("one", ["A"], ["B"], ["C"], ["D"])

    async def main():
        async with rewake.AsyncClient(cluster.admission.url) as client:
            session = await client.session()
            await session.ask("one")
            await session.ask("two", input_id=f"{session.id}-two")
            watch = session.watch(last=1)
            views = aiter(watch)
            assert texts(await anext(views)) == ["B"]
            edited = await (await session.edit(f"{session.id}-two", "three")).result()
            assert (await (await session.regenerate(edited.message_id)).result()).text == "D"
            async for view in views:
                if idle(view) and "D" in texts(view):
                    break
            assert texts(view) == ["three", "D"]
            while view.has_earlier:
                view = await watch.load_earlier()
            assert texts(view) == ["one", "A", "three", "D"]
            return [event.part_finished.part.text async for event in session.events()]

    assert "".join(asyncio.run(main())) == "ABCD"
    said = [message["content"] for message in model.requests[-1]["messages"] if message["role"] != "system"]
    assert said == ["one", "A", "three"]


def test_edit_is_refused_while_the_session_runs(client, model, gate):
    model.script("go", ["Part", gate], ["Again"], ["Edited"])
    session = client.session()
    turn = session.prompt("go")
    next(iter(turn))
    with pytest.raises(rewake.FailedPreconditionError, match="SESSION_BUSY"):
        session.regenerate(turn.input_id)
    with pytest.raises(ValueError, match="message_id"):
        session.edit("", "go on")
    session.interrupt()
    wait_for(lambda: session.get().status == pb.SESSION_STATUS_IDLE)
    again = [session.regenerate(turn.input_id, input_id=f"{session.id}-again") for _ in range(2)]
    assert [it.result().text for it in again] == ["Again"] * 2
    assert session.edit(again[0].input_id, "go on").result().text == "Edited"
    assert texts(next(iter(session.watch()))) == ["go on", "Edited"]


def test_titles_labels_and_the_list_by_activity(client, model):
    model.script("Plan", ["Yes."])
    older = client.session(subject="sidebar", labels={"a": "1", "b": "2"})
    client.session(subject="sidebar", title="Named")
    older.ask("Plan a trip")
    assert [it.title for it in client.sessions(subject="sidebar")] == ["Named", "Plan a trip"]
    assert [it.title for it in client.sessions(subject="sidebar", by_activity=True)] == [
        "Plan a trip",
        "Named",
    ]
    changed = older.update(set_labels={"c": "3"}, remove_labels=["a"])
    assert (changed.title, dict(changed.labels)) == ("Plan a trip", {"b": "2", "c": "3"})
    assert older.update(title="Oslo").title == "Oslo"
    with pytest.raises(TypeError, match="list of keys"):
        older.update(remove_labels="b")
