import asyncio
import socket
from datetime import UTC

import pytest
import trustme
from model import Call
from processes import Service, add_key, wait_for

import rewake
from rewake import pb


def test_lists_are_paged(client):
    ids = [client.session(labels={"test": "paging"}).id for _ in range(5)]
    query = pb.ListSessionsRequest(labels={"test": "paging"}, page_size=2)
    assert [session.id for session in client.items(query, pb.Session)] == ids[::-1]
    assert query.page_token == ""
    assert [session.id for session in client.sessions(labels={"test": "paging"})] == ids[::-1]


def test_sessions_are_found_by_text_agent_wait_and_time(cluster, model):
    model.script("Snow?", [Call("question", {"question": "Where?"})])
    with rewake.Client(cluster.admission.url, tenant="finding") as client:

        def found(**filters):
            return [it.id for it in client.sessions(**filters)]

        client.session("first", title="Rain", agent="lead")
        second = client.session("second")
        second.prompt("Snow?")
        wait_for(lambda: found(waits_for=pb.WAIT_REASON_REPLY) == ["second"])
        prompted = second.get().active_time.ToDatetime(UTC)
        assert found(search="rAI") == found(agent="lead") == found(active_end_time=prompted) == ["first"]
        assert found(active_start_time=prompted) == ["second"]
        assert [len(hour) for hour in client.usage_by("hour")] == [len("2030-01-31T09")]


def test_only_a_key_for_any_tenant_names_another(cluster, keyed, monkeypatch):
    staff = add_key(cluster.database_url, "read", "prompt", "any-tenant")
    with rewake.Client(keyed.url, api_key=staff, tenant="Åse & Co") as client:
        made = client.session().id
    monkeypatch.setenv("REWAKE_TENANT", "Åse & Co")
    with rewake.Client(keyed.url, api_key=staff) as client:
        assert [it.id for it in client.sessions()] == [made]
        assert client.call(pb.GetIdentityRequest(), pb.Identity).tenant == "Åse & Co"
    with rewake.Client(keyed.url, api_key=keyed.key) as client, pytest.raises(rewake.PermissionDeniedError):
        client.session()


def test_session_is_forked_read_and_deleted(client, model):
    model.script("go", ['{"a": 1}'])
    session = client.session()
    result = session.prompt("go", output_schema={"type": "object"}).result()
    assert result.output == {"a": 1}
    assert len(list(client.usage(session_id=session.id))) == 1
    assert client.sum_usage(session_id=session.id).requests == 1
    fork = client.attach(session.id).fork(message_id=result.message_id)
    assert [event.seq for event in fork.events(page_size=2)] == list(range(1, fork.get().last_seq + 1))
    session.delete()
    session.delete()
    with pytest.raises(rewake.NotFoundError):
        session.get()
    assert len(list(fork.messages())) == 2


def test_errors_are_typed_and_carry_their_reason(cluster, client):
    session = client.session(subject="ann")
    for call, kind, reason in [
        (lambda: client.session(session.id, subject="bob"), rewake.ConflictError, "SESSION_CONFLICT"),
        (lambda: client.session(agent="none"), rewake.InvalidArgumentError, "UNKNOWN_AGENT"),
        (lambda: session.turn("none"), rewake.NotFoundError, "INPUT_NOT_FOUND"),
        (lambda: next(session.subscribe(after_seq=99)), rewake.InvalidArgumentError, "CURSOR_OUT_OF_RANGE"),
    ]:
        with pytest.raises(kind) as raised:
            call()
        assert raised.value.reason == reason

    async def main():
        async with rewake.AsyncClient(cluster.admission.url) as client:
            await anext((await client.session()).subscribe(after_seq=99))

    with pytest.raises(rewake.InvalidArgumentError, match="CURSOR_OUT_OF_RANGE"):
        asyncio.run(main())


def test_address_that_never_answered_is_given_up_on():
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{unheard.getsockname()[1]}"
        with rewake.Client(url, connect_timeout=0.1) as client, pytest.raises(rewake.UnavailableError):
            client.session()


def test_bad_settings_are_refused(cluster):
    url = cluster.admission.url
    for target, options, complaint in [
        (cluster.admission.address, {}, "http://HOST:PORT"),
        (url, {"api_key": "a\nb"}, "printable ASCII"),
        (url, {"ca_file": "ca.pem"}, "https://"),
        (url, {"apikey": "k"}, "unknown options: apikey"),
    ]:
        with pytest.raises((TypeError, ValueError), match=complaint):
            rewake.Client(target, **options)


def test_key_and_actor_travel_over_mutual_tls(cluster, tmp_path):
    authority, ca, pem = trustme.CA(), tmp_path / "ca.pem", tmp_path / "leaf.pem"
    authority.cert_pem.write_to_path(ca)
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(pem)
    config = tmp_path / "rewake.toml"
    config.write_text(
        f"{cluster.config.read_text()}\n[auth]\nrequired = true\n"
        f"[tls]\ncert_file = '{pem}'\nkey_file = '{pem}'\nca_file = '{ca}'\nclient_ca_file = '{ca}'\n"
    )
    key = add_key(cluster.database_url, "read", "prompt")
    tls = {"ca_file": ca, "cert_file": pem, "key_file": pem}

    async def first_event(url):
        async with rewake.AsyncClient(url, api_key=key, actor="Åse 100%", **tls) as client:
            return await anext((await client.session()).events())

    with Service("admission", config, cluster.database_url) as admission:
        assert asyncio.run(first_event(admission.url)).author.actor == "Åse 100%"
        with rewake.Client(admission.url, api_key=key, **tls) as client:
            session = client.session()
            assert next(session.events()).author.key_id
            with pytest.raises(rewake.PermissionDeniedError):
                client.call(pb.DeleteSessionRequest(session_id=session.id), pb.DeleteSessionResponse)
        with rewake.Client(admission.url, **tls) as client, pytest.raises(rewake.UnauthenticatedError):
            client.session()
        distrustful = rewake.Client(
            admission.url, api_key=key, cert_file=pem, key_file=pem, connect_timeout=0
        )
        with distrustful, pytest.raises(rewake.UnavailableError, match=r"(?i)certificate"):
            distrustful.session()
