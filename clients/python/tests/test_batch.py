import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor

import pydantic
import pytest
from model import PATIENCE_SECONDS, Call, Usage, task
from processes import Service, sql, wait_for

import rewake
from rewake import Job, pb


def answers(results):
    return {result.key: result.error or result.answer for result in results}


@pytest.fixture
def in_background():
    """Reads a batch in another thread. Returns a function that waits for its results."""
    pool = ThreadPoolExecutor()

    def read(batch):
        future = pool.submit(list, batch)
        return lambda: future.result(PATIENCE_SECONDS)

    yield read
    pool.shutdown(wait=False)


@pytest.fixture(autouse=True)
def only_notices(monkeypatch):
    """The look at silent jobs must not cover up for a notice that was missed."""
    monkeypatch.setattr(rewake._batch, "RECHECK_SECONDS", 10 * PATIENCE_SECONDS)


def test_results_come_as_jobs_end_over_one_stream_with_a_bound_in_flight(cluster, model, gate, tmp_path):
    model.script("slow", [gate, "Slow."])
    model.script("quick", *[["Quick."]] * 20)
    taken = []

    def jobs():
        for text in ["slow"] + ["quick"] * 20:
            taken.append(text)
            yield text

    config = tmp_path / "rewake.toml"
    config.write_text(cluster.config.read_text().replace("[admission]", "[admission]\nmax_subscriptions = 1"))
    with (
        Service("admission", config, cluster.database_url) as admission,
        rewake.Client(admission.url) as client,
    ):
        results = client.batch(jobs(), max_in_flight=3)
        for given in range(20):
            assert next(results).answer == "Quick."
            assert len(taken) - given <= 3
        gate.set()
        assert answers(results) == {"0": "Slow."}


def test_batch_goes_on_through_a_restart_and_a_second_run_redoes_nothing(cluster, client, model, gate):
    model.script("slow", [gate, "Slow."])
    model.script("quick", ["Quick."])
    first = client.batch(["slow", "quick"], name="twice")
    assert next(first).answer == "Quick."
    second = client.batch(["slow", "quick"], name="twice")
    assert next(second) == rewake.JobResult("1", "twice-1", "Quick.")
    cluster.admission.kill()
    gate.set()
    cluster.admission.start()
    assert answers(first) == answers(second) == {"0": "Slow."}
    assert len(model.requests) == 2


class Even(pydantic.BaseModel):
    number: int

    @pydantic.field_validator("number")
    @classmethod
    def is_even(cls, number):
        assert number % 2 == 0
        return number


def test_async_batch_has_typed_answers_and_an_error_for_each_job_without(cluster, model):
    model.script("two", [Call("refund", {"order": 1})], ['{"number": 2}'])
    model.script("three", ['{"number": 3}'])
    jobs = [Job("two", key="a", session={"subject": "kim"}), "three", "unscripted", ""]

    async def approve(_):
        return rewake.approve()

    async def main():
        async with rewake.AsyncClient(cluster.admission.url) as client:
            batch = client.batch(jobs, Even, name="typed", labels={"a": "b"}, on_approval=approve)
            return answers([result async for result in batch]), await client.attach("typed-a").get()

    found, session = asyncio.run(main())
    assert (found.pop("a"), session.subject, session.labels) == (Even(number=2), "kim", {"a": "b"})
    assert {key: error.reason for key, error in found.items()} == {
        "1": "INVALID_OUTPUT",
        "2": "MODEL_REJECTED",
        "3": "INVALID_ARGUMENT",
    }


@pytest.mark.parametrize("agent", ["helper", "lead"])
def test_request_with_no_reply_is_a_result_and_a_later_run_has_the_answer(client, model, agent):
    model.script("lead", [task("helper", "helper")], ["Done."])
    model.script("helper", [Call("refund", {"order": 1})], ["Done."])
    for _ in range(2):
        (result,) = client.batch([agent], name=f"asks-{agent}", agent=agent)
        assert (result.error.outcome, [request.tool for request in result.requests]) == (
            "NEEDS_REPLY",
            ["refund"],
        )
    client.reply(result.requests[0], rewake.approve())
    assert answers(client.batch([agent], name=f"asks-{agent}", agent=agent)) == {"0": "Done."}


def test_handlers_serve_one_request_of_a_child_after_another(client, model):
    model.script("go", [task("helper", "dig")], ["Done."])
    model.script("dig", [Call("refund", {"order": 1})], [Call("refund", {"order": 2})], ["Dug."])
    assert answers(client.batch(["go"], agent="lead", on_approval=lambda _: rewake.approve())) == {
        "0": "Done."
    }
    assert model.refunds == [{"order": 1}, {"order": 2}]


def test_request_of_a_background_task_does_not_end_the_job(client, model, gate):
    model.script("go", [task("helper", "dig", background=True)], [gate, "Started."])
    model.script("dig", [Call("refund", {"order": 1})])
    (result,) = client.batch(
        ["go"], agent="lead", on_approval=lambda _: threading.Timer(0.3, gate.set).start()
    )
    assert result.answer == "Started."
    client.attach(result.session_id).delete()


def test_disarmed_input_is_a_result(apart, in_background):
    # With no runner, the input stays pending.
    client = apart("")
    results = in_background(client.batch(["go"], name="idle"))
    wait_for(lambda: list(client.sessions(status=pb.SESSION_STATUS_DUE)))
    client.attach("idle-0").interrupt()
    assert [result.error.outcome for result in results()] == ["INTERRUPTED"]
    assert next(client.attach("idle-0").inputs()).state == pb.INPUT_STATE_DISARMED


def test_deleted_session_is_a_result_in_this_run_and_the_next(client, model, gate, in_background):
    model.script("go", [gate])
    results = in_background(client.batch(["go"], name="gone"))
    wait_for(lambda: model.requests)
    client.attach("gone-0").delete()
    assert [result.error.reason for result in results()] == ["SESSION_NOT_FOUND"]
    assert [result.error.reason for result in client.batch(["go"], name="gone")] == ["SESSION_DELETED"]


def test_quarantined_session_is_a_result_in_this_run_and_the_next(
    cluster, client, model, gate, in_background
):
    model.script("go", [gate])
    results = in_background(client.batch(["go"], name="broken"))
    wait_for(lambda: model.requests)
    # Recovery would otherwise take the dead runner's claim before it is damaged.
    cluster.recovery.kill()
    cluster.runner.kill()
    sql(cluster.database_url, "UPDATE executions SET phase = 'bogus' WHERE session_id = 'broken-0'")
    cluster.recovery.start()
    cluster.runner.start()
    assert [result.error.outcome for result in results()] == ["QUARANTINED"]
    assert [result.error.reason for result in client.batch(["go"], name="broken")] == ["SESSION_QUARANTINED"]
    client.attach("broken-0").delete()


def test_job_whose_notice_is_lost_is_found_by_a_later_look(client, model, gate, monkeypatch, in_background):
    monkeypatch.setattr(rewake._batch, "RECHECK_SECONDS", 0.1)
    monkeypatch.setattr(rewake._batch, "_KINDS", [pb.NOTICE_KIND_SCHEDULE_SKIPPED])
    model.script("go", [gate])
    results = in_background(client.batch(["go"], subject="lou"))
    wait_for(lambda: model.requests)
    client.erase_subject("lou")
    assert [result.error.reason for result in results()] == ["SESSION_NOT_FOUND"]


def test_spent_budget_holds_a_running_job_and_refuses_a_new_one(client, model, in_background):
    model.script("go", [Call("refund", {"order": 1}), Usage(1000, 100)], ["Done."])
    client.set_budget("subject", "max", tokens=1100)
    feed = client.feed(client.feed_end(), kinds=[pb.NOTICE_KIND_SESSION_PAUSED], subject="max")
    results = in_background(client.batch(["go"], subject="max", on_approval=lambda _: rewake.approve()))
    next(feed.follow())
    (refused,) = client.batch(["go"], subject="max")
    assert isinstance(refused.error, rewake.BudgetSpentError)
    client.delete_budget("subject", "max")
    assert answers(results()) == {"0": "Done."}


def test_empty_batch_ends_and_bad_ones_are_refused(client):
    assert list(client.batch([])) == []
    for jobs, options, complaint in [
        ("go", {}, "not one string"),
        ([None], {}, "not NoneType"),
        (["go"], {"max_in_flight": 0}, "at least 1"),
        (["go"], {"tools": []}, "unknown options: tools"),
        ([Job("unscripted", key="a")] * 2, {}, "two jobs have the key 'a'"),
    ]:
        with pytest.raises((TypeError, ValueError), match=complaint):
            list(client.batch(jobs, name="bad", **options))
    client.attach("bad-a").delete()
