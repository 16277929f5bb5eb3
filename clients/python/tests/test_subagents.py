import asyncio
from decimal import Decimal

import pytest
from model import Call, Usage, task
from processes import wait_for

import rewake
from rewake import pb

USED = Usage(1000, 100)


def test_requests_from_any_depth_reach_the_handlers_and_the_tree_adds_up(client, model):
    model.script("go", ["Hm.", task("helper", "left"), task("helper", "right"), USED], ["Done.", USED])
    model.script("left", [Call("question", {"question": "Which?"}), USED], ["Left.", USED])
    model.script("right", [task("default", "deep"), USED], ["Right.", USED])
    model.script("deep", [Call("refund", {"order": 1}), USED], ["Deep.", USED])
    askers = []

    def handle(request):
        askers.append(request.session_id)
        return rewake.approve() if request.tool == "refund" else rewake.answer("blue")

    session = client.session(agent="lead", subject="family", on_approval=handle, on_question=handle)
    assert list(session.prompt("go"))[-1].text == "Hm.\n\nDone."
    assert [result.splitlines()[0] for result in model.tool_results()] == ["Left.", "Right."]
    assert model.refunds == [{"order": 1}]

    tree = session.tree()
    left, right = sorted(tree.children, key=lambda child: len(child.children))
    (deep,) = right.children
    assert (tree.session.id, deep.session.agent, deep.children) == (session.id, "default", [])
    assert sorted(askers) == sorted([left.session.id, deep.session.id])
    assert client.attach(right.session.id).tree().children[0].session.id == deep.session.id
    assert [len(list(client.sessions(subject="family", include_children=it))) for it in (False, True)] == [
        1,
        4,
    ]
    assert session.total_usage() == rewake.UsageTotals(8, 8000, 800, Decimal("0.027"), 2)
    assert client.sum_usage(session_id=left.session.id).requests == 2
    with pytest.raises(rewake.InvalidArgumentError, match=session.id):
        client.attach(left.session.id).total_usage()


def test_async_reader_serves_a_child_though_the_runner_is_killed(cluster, model):
    model.script("go", [task("helper", "pay")], ["Done."])
    model.script("pay", [Call("refund", {"order": 2})], ["Paid."])

    async def on_approval(_):
        await asyncio.to_thread(cluster.runner.restart)
        return rewake.approve()

    async def main():
        async with rewake.AsyncClient(cluster.admission.url) as client:
            session = await client.session(agent="lead", on_approval=on_approval)
            answer = await session.ask("go")
            return answer, len((await session.tree()).children), (await session.total_usage()).requests

    assert asyncio.run(main()) == ("Done.", 1, 4)
    assert model.refunds == [{"order": 2}]


def test_childs_request_waits_for_a_reply_from_elsewhere(client, model):
    model.script("go", [task("helper", "pay")], ["Done."])
    model.script("pay", [Call("refund", {"order": 3})], ["Paid."])
    session = client.session(agent="lead")
    turn = session.prompt("go")
    (request,) = wait_for(lambda: list(client.requests(session_id=session.id)))
    client.reply(request, rewake.approve())
    assert turn.result().text == "Done."
    assert model.refunds == [{"order": 3}]


def test_child_that_is_deleted_under_its_handler_fails_only_its_call(client, model):
    model.script("go", [task("helper", "pay")], ["Done."])
    model.script("pay", [Call("refund", {"order": 4}), Call("refund", {"order": 5})])

    def on_approval(request):
        client.attach(request.session_id).delete()
        return rewake.approve()

    assert client.session(agent="lead", on_approval=on_approval).ask("go") == "Done."
    assert model.refunds == []


def test_reader_that_waits_for_tasks_serves_a_background_child(client, model, gate):
    model.script("go", [task("helper", "pay", background=True)], ["Started."], ["Finished."])
    model.script("pay", [gate, Call("refund", {"order": 6})], ["Paid."])
    session = client.session(agent="lead", on_approval=lambda _: rewake.approve())
    turn = session.prompt("go", wait_for_tasks=True)
    assert session.turn(turn.input_id).result().text == "Started."
    updates = iter(turn)
    assert next(updates).text == "Started."
    gate.set()
    assert [update.delta for update in updates] == ["\n\nFinished."]
    assert turn.result().text == "Finished."
    assert model.refunds == [{"order": 6}]
    assert list(session.turn(turn.input_id, wait_for_tasks=True))[-1].text == "Started.\n\nFinished."


def test_waiting_for_tasks_ends_when_there_are_none_or_they_are_stopped(client, model, gate):
    model.script("go", ["Alone."], [task("helper", "slow", background=True)], ["Started."])
    model.script("slow", [gate])
    session = client.session(agent="lead")
    assert session.ask("go", wait_for_tasks=True) == "Alone."
    turn = session.prompt("again", wait_for_tasks=True)
    session.turn(turn.input_id).result()
    wait_for(lambda: session.get().status == pb.SESSION_STATUS_IDLE)
    session.interrupt()
    assert turn.result().text == "Started."
    assert not session.get().tasks
    with pytest.raises(ValueError, match="output schema"):
        session.ask("more", int, wait_for_tasks=True)
