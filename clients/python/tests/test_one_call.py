import asyncio

import pytest
from model import Call
from processes import Service, add_key, record_calls, wait_for

import rewake
from rewake import pb


def test_new_session_and_its_answer_are_one_call(client, model):
    model.script("go", ["One"], ["Two"])
    calls = record_calls(client)
    session = client.session(lazy=True, subject="ann")
    assert [update.text for update in session.prompt("go")] == ["One"]
    assert session.ask("again") == "Two"
    assert calls == ["PromptAndSubscribe"] * 2
    assert session.get().subject == "ann"


def test_async_prompt_is_one_call(cluster, model):
    model.script("go", ["One"])

    async def main():
        async with rewake.AsyncClient(cluster.admission.url) as client:
            calls = record_calls(client)
            turn = await (await client.session(lazy=True)).prompt("go")
            return (await asyncio.create_task(turn.result())).text, calls

    assert asyncio.run(main()) == ("One", ["PromptAndSubscribe"])


def test_turn_that_waits_for_somebody_else_does_not_poll(client, model):
    model.script("go", [Call("refund", {"order": 1})], ["Done."])
    session, send = client.session(), client._stub.Subscribe

    def reply_once_it_waits(request, **options):
        if not request.until_outcome:
            client.reply(next(client.requests(session_id=session.id)), rewake.approve())
        return send(request, **options)

    client._stub.Subscribe = reply_once_it_waits
    calls = record_calls(client)
    assert session.ask("go") == "Done."
    assert calls.count("Subscribe") == 3


def test_held_turn_is_waited_for_until_it_is_armed(client, model):
    model.script("go", ["Done."])
    session, send = client.session(), client._stub.Subscribe

    def resume_once_it_waits(request, **options):
        if not request.until_outcome:
            session.resume()
        return send(request, **options)

    client._stub.Subscribe = resume_once_it_waits
    assert session.ask("go", resume=False) == "Done."


def test_turn_that_was_stopped_and_resumed_before_it_is_read_has_its_answer(client, model, gate):
    model.script("go", ["First", gate], ["Second"])
    session = client.session()
    first = session.prompt("go")
    next(iter(first))
    queued = session.prompt("more", delivery=pb.DELIVERY_QUEUE)
    session.interrupt()
    with pytest.raises(rewake.TurnError):
        first.result()
    session.resume()
    assert queued.result().text == "Second"


def test_unread_turns_hold_few_streams(client, model, gate):
    model.script("go", [gate, "First"], ["Rest"])
    session = client.session()
    session.prompt("go")
    wait_for(lambda: model.requests)
    calls = record_calls(client)
    turns = [session.prompt(f"more {number}") for number in range(10)]
    assert calls == ["PromptAndSubscribe"] * 8 + ["Prompt"] * 2
    gate.set()
    assert {turn.result().text for turn in turns} == {"Rest"}


def test_prompt_needs_no_stream_and_a_dropped_turn_frees_its_own(cluster, model, gate, tmp_path):
    model.script("go", [gate], [gate])
    config = tmp_path / "rewake.toml"
    config.write_text(cluster.config.read_text().replace("[admission]", "[admission]\nmax_subscriptions = 1"))
    with (
        Service("admission", config, cluster.database_url) as admission,
        rewake.Client(admission.url) as client,
    ):
        first, second = client.session(), client.session(lazy=True)
        turns = [first.prompt("go"), second.prompt("go")]
        assert [found.id for found in second.inputs()] == [turns[1].input_id]

        def can_subscribe():
            try:
                return next(first.subscribe())
            except rewake.LimitReachedError:
                return False

        assert not can_subscribe()
        turns.clear()
        wait_for(can_subscribe)
        wait_for(lambda: len(model.requests) == 2)
        first.delete()
        second.delete()


def test_key_that_may_not_read_can_prompt(cluster, keyed, model):
    model.script("go", ["Done."])
    with rewake.Client(keyed.url, api_key=add_key(cluster.database_url, "prompt")) as writer:
        session = writer.session(lazy=True)
        turn = session.prompt("go")
    with rewake.Client(keyed.url, api_key=keyed.key) as reader:
        assert reader.attach(session.id).turn(turn.input_id).result().text == "Done."
