import asyncio
import signal

import grpc
import pytest
from processes import Service, lose_first_receipt, wait_for

import rewake


def test_retried_interrupt_spares_a_later_turn(client, model, gate, monkeypatch):
    model.script("go", ["First", gate], ["Second", gate])
    session = client.session()
    first = session.prompt("go")
    next(iter(first))

    def start_another():
        with pytest.raises(rewake.TurnError):
            first.result()
        next(iter(session.prompt("again", input_id="spared")))

    lose_first_receipt(client, monkeypatch, "Interrupt", start_another)
    session.interrupt()
    gate.set()
    assert session.turn("spared").result().text == "Second"


def test_retried_resume_starts_no_later_turn(client, model, monkeypatch):
    model.script("go", ["Done."])
    session = client.session()
    turn = session.prompt("go", resume=False)
    lose_first_receipt(client, monkeypatch, "Resume", turn.result)
    session.resume()
    assert sum(event.HasField("resumed") for event in session.events()) == 1


def admission_with(cluster, tmp_path, setting):
    config = tmp_path / "rewake.toml"
    config.write_text(cluster.config.read_text().replace("[admission]", f"[admission]\n{setting}"))
    return Service("admission", config, cluster.database_url)


def test_rate_limit_is_sat_out(cluster, client, tmp_path):
    session_id = client.session().id
    with (
        admission_with(cluster, tmp_path, "max_requests_per_second = 1") as admission,
        rewake.Client(admission.url, outage_timeout=0) as impatient,
        rewake.Client(admission.url) as patient,
    ):
        with pytest.raises(rewake.RateLimitedError):
            wait_for(lambda: not impatient.attach(session_id).get())
        assert [patient.attach(session_id).get().id for _ in range(2)] == [session_id] * 2


def test_full_count_is_raised_without_a_retry(cluster, tmp_path, monkeypatch):
    with (
        admission_with(cluster, tmp_path, "max_pending_inputs = 1") as admission,
        rewake.Client(admission.url) as client,
    ):
        session = client.session()
        session.prompt("a", resume=False)
        send, sent = client._stub.Prompt, []

        def once(request, **options):
            assert not sent
            sent.append(request)
            return send(request, **options)

        monkeypatch.setattr(client._stub, "Prompt", once)
        with pytest.raises(rewake.LimitReachedError, match="LIMIT_REACHED"):
            session.prompt("b", resume=False)


@pytest.fixture
def thaw_on_resubscribe(cluster, monkeypatch):
    """Records a client's subscriptions, and lets a stopped Admission go on at each."""
    process = cluster.admission.process

    def spy(client):
        subscribe, cursors, streams = client._stub.Subscribe, [], []

        def recorded(request, **options):
            process.send_signal(signal.SIGCONT)
            cursors.append(request.after_seq)
            streams.append(subscribe(request, **options))
            return streams[-1]

        monkeypatch.setattr(client._stub, "Subscribe", recorded)
        return cursors, streams

    yield spy
    process.send_signal(signal.SIGCONT)


def test_silent_subscription_resumes_from_its_cursor(cluster, client, thaw_on_resubscribe):
    cursors, streams = thaw_on_resubscribe(client)
    items = client.session().subscribe()
    assert [next(items).WhichOneof("kind") for _ in range(2)] == ["event", "caught_up"]
    cluster.admission.process.send_signal(signal.SIGSTOP)
    assert next(items).HasField("caught_up")
    # gRPC's own pings would have ended it with UNAVAILABLE.
    assert (cursors, streams[0].code()) == ([0, 1], grpc.StatusCode.CANCELLED)


def test_silent_async_subscription_resumes_from_its_cursor(cluster, thaw_on_resubscribe):
    async def main():
        async with rewake.AsyncClient(cluster.admission.url) as client:
            cursors, streams = thaw_on_resubscribe(client)
            items = (await client.session()).subscribe()
            assert [(await anext(items)).WhichOneof("kind") for _ in range(2)] == ["event", "caught_up"]
            cluster.admission.process.send_signal(signal.SIGSTOP)
            assert (await anext(items)).HasField("caught_up")
            assert (cursors, await streams[0].code()) == ([0, 1], grpc.StatusCode.CANCELLED)

    asyncio.run(main())
