import asyncio
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest
from model import Call
from processes import add_key, sql, wait_for

import rewake

SHORT = timedelta(seconds=2)


@pytest.fixture
def backend(keyed):
    with rewake.Client(keyed.url, api_key=keyed.key) as backend:
        yield backend


def test_token_reaches_only_its_subject_and_its_agents(keyed, backend, model, monkeypatch):
    monkeypatch.setenv("REWAKE_API_KEY", keyed.key)
    model.script("go", ["Done."])
    others = backend.session(subject="bob")
    made = backend.create_token("ida", agents=["default"], lifetime=timedelta(hours=1))
    assert 3500 < made.expire_time.seconds - time.time() <= 3601
    with rewake.Client(keyed.url, token=made.token) as client:
        session = client.session(lazy=True)
        assert session.ask("go") == "Done."
        assert [(it.id, it.subject) for it in client.sessions(by_activity=True)] == [(session.id, "ida")]
        assert [message.text for message in next(iter(session.watch())).messages] == ["go", "Done."]
        with pytest.raises(rewake.NotFoundError):
            client.attach(others.id).get()
        with pytest.raises(rewake.PermissionDeniedError):
            client.session(agent="lead", lazy=True).prompt("go")


def test_stream_goes_on_with_a_new_token(keyed, backend, model, gate):
    model.script("go", ["One ", gate, "two"])
    tokens, deltas = [], []

    def new_token():
        # Text that has not been read yet would be merged with the rest.
        if deltas:
            gate.set()
        tokens.append(backend.create_token("ann", lifetime=SHORT).token)
        return tokens[-1]

    with rewake.Client(keyed.url, token=new_token, outage_timeout=0) as client:
        for update in client.session().prompt("go"):
            deltas.append(update.delta)
    assert deltas == ["One ", "two"]
    assert len(tokens) >= 2


def test_async_views_share_each_new_token(keyed, backend):
    tokens = []

    async def main():
        renewed = asyncio.Event()

        async def new_token():
            lifetime = timedelta(hours=1) if tokens else SHORT
            tokens.append((await asyncio.to_thread(backend.create_token, "ann", lifetime=lifetime)).token)
            if len(tokens) == 2:
                renewed.set()
            return tokens[-1]

        async def first_pending(session):
            async for view in session.watch():
                if view.pending:
                    return view.pending[0].text

        async with rewake.AsyncClient(keyed.url, token=new_token) as client:
            session = await client.session()
            readers = asyncio.gather(*(first_pending(session) for _ in range(3)))
            await renewed.wait()
            await session.prompt("later", resume=False)
            return await readers

    assert asyncio.run(main()) == ["later"] * 3
    assert len(tokens) == 2


def test_call_keeps_its_claim_past_its_token_though_nobody_reads(keyed, backend, model):
    tokens = []

    def new_token():
        tokens.append(backend.create_token("ann", lifetime=SHORT).token)
        return tokens[-1]

    def slow() -> str:
        # Three whole lifetimes outlast the claim's lease.
        enough = len(tokens) + 4
        wait_for(lambda: len(tokens) >= enough)
        return "kept"

    model.script("go", [Call("slow", {})], ["Done."])
    # Without `parallel`, the reader is inside the tool, so only the heartbeat finds that a token has ended.
    with rewake.Client(keyed.url, token=new_token) as client:
        assert client.session(tools=[slow], parallel=False).ask("go") == "Done."
    assert model.tool_results() == ["kept"]


def test_token_that_cannot_be_renewed_raises(keyed, backend):
    token = backend.create_token("ann", lifetime=SHORT).token
    with (
        rewake.Client(keyed.url, token=token) as client,
        pytest.raises(rewake.UnauthenticatedError) as raised,
    ):
        list(client.session().watch())
    assert raised.value.reason == "TOKEN_EXPIRED"
    for callback, kind, complaint in [
        (lambda: token, rewake.UnauthenticatedError, "TOKEN_EXPIRED"),
        (lambda: None, TypeError, "not NoneType"),
        (lambda: {}["signed out"], KeyError, "signed out"),
    ]:
        with rewake.Client(keyed.url, token=callback) as client, pytest.raises(kind, match=complaint):
            client.session()


def test_bad_token_options_are_refused(keyed, backend):
    async def waits(): ...

    for attempt, complaint in [
        (lambda: rewake.Client(keyed.url, token=waits), "need AsyncClient"),
        (lambda: rewake.Client(keyed.url, token="t", api_key="k"), "either api_key or token"),
        (lambda: backend.create_token("ann", agents="default"), "list of names"),
        (lambda: backend.create_token("ann", lifetime=60), "timedelta"),
    ]:
        with pytest.raises((TypeError, ValueError), match=complaint):
            attempt()


def test_client_gets_a_new_token_when_the_key_of_its_old_one_is_revoked(cluster, keyed, backend):
    with rewake.Client(keyed.url, api_key=add_key(cluster.database_url, "read", "manage")) as retired:
        tokens = [backend.create_token("una").token, retired.create_token("una").token]
        key_id = retired.call(rewake.pb.GetIdentityRequest(), rewake.pb.Identity).key_id
    with rewake.Client(keyed.url, token=tokens.pop) as client:
        assert list(client.sessions()) == []
        sql(cluster.database_url, f"UPDATE api_keys SET revoked_at = now() WHERE id = '{key_id}'")
        wait_for(lambda: list(client.sessions()) == [] and not tokens)


def test_batch_waits_for_the_turns_that_an_end_user_may_have(keyed, backend, model, gate, monkeypatch):
    model.script("queued", *[[gate, "Done."]] * 12)
    put_back = rewake._batch._NoRoomError.__init__
    monkeypatch.setattr(rewake._batch._NoRoomError, "__init__", lambda error: gate.set() or put_back(error))
    with rewake.Client(keyed.url, token=backend.create_token("bea").token) as client:
        assert [result.error or result.answer for result in client.batch(["queued"] * 12)] == ["Done."] * 12


def test_view_has_no_blank_for_what_rewake_tells_the_model(keyed, backend, model):
    model.script("count", ["many"], ["{}"])
    with rewake.Client(keyed.url, token=backend.create_token("cyd").token) as client:
        session = client.session()
        session.prompt("count", output_schema={"type": "object"}).result()
        assert [message.text for message in next(iter(session.watch())).messages] == ["count", "many", "{}"]
    assert len(next(iter(backend.attach(session.id).watch())).messages) == 4


def test_batch_and_reply_wait_while_other_sessions_have_the_turns(keyed, backend, model, gate, monkeypatch):
    model.script("pay", [Call("question", {"question": "Sure?"})], ["Paid."])
    model.script("hold", *[[gate, "Held."]] * 5)
    model.script("late", ["Done."])
    refused, delays = set(), rewake._flow.delays

    def noted_delays():
        refused.add(threading.get_ident())
        yield from delays()

    with rewake.Client(keyed.url, token=backend.create_token("dot").token) as client:
        paying = client.session().prompt("pay")
        [request] = wait_for(lambda: list(client.requests()))
        for _ in range(5):
            client.session().prompt("hold")
        monkeypatch.setattr(rewake._flow, "delays", noted_delays)
        with ThreadPoolExecutor() as pool:
            results = pool.submit(list, client.batch(["late"]))
            reply = pool.submit(client.reply, request, rewake.answer("Yes."))
            wait_for(lambda: len(refused) == 2)
            gate.set()
        assert [result.answer for result in results.result()] == ["Done."]
        assert reply.result().state == rewake.pb.REQUEST_STATE_ANSWERED
        assert paying.result().text == "Paid."
