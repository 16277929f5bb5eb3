import asyncio
import base64
import queue
import secrets
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import pytest
from google.protobuf.json_format import ParseDict
from model import PATIENCE_SECONDS
from processes import Service, add_key, wait_for
from proxy import Proxy
from standardwebhooks import Webhook, WebhookVerificationError

import rewake
from rewake import pb

ENDED, DELETED = pb.NOTICE_KIND_INPUT_ENDED, pb.NOTICE_KIND_SESSION_DELETED


def deleted(client, **options):
    """Leaves one notice, and returns its session's id."""
    session = client.session(**options)
    session.delete()
    return session.id


def ids(notices):
    return [notice.session_id for notice in notices]


def test_feed_is_paged_and_filtered(client, model):
    model.script("go", ["Done."])
    start = client.feed_end()
    answered = client.session(subject="fay", labels={"team": "red"})
    answered.ask("go")
    gone = [deleted(client, subject="gus") for _ in range(5)]

    def read(**options):
        return ids(client.feed(start, page_size=2, **options))

    wait_for(lambda: gone[-1] in read())
    assert read(kinds=[DELETED], subject="gus") == gone
    assert read(subject="fay") == read(labels={"team": "red"}) == [answered.id]
    assert read(kinds=[ENDED], subject="gus") == []


def test_feed_reads_on_from_its_cursor(client):
    feed = client.feed(client.feed_end(), subject="hal")
    gone = [deleted(client, subject="hal") for _ in range(3)]
    wait_for(lambda: ids(client.feed(feed.cursor, subject="hal")) == gone)
    assert next(iter(feed)).session_id == gone[0]
    assert next(feed.follow()).session_id == gone[1]
    assert ids(client.feed(feed.cursor, subject="hal")) == ids(feed) == gone[2:]
    before = feed.cursor
    deleted(client, subject="somebody else")
    wait_for(lambda: ids(feed) == [] and feed.cursor != before)


def test_follower_gets_each_notice_once_through_a_restart(cluster, client):
    notices = client.feed(client.feed_end(), subject="ida").follow()
    gone = [deleted(client, subject="ida") for _ in range(2)]
    assert next(notices).session_id == gone[0]
    cluster.admission.restart()
    deleted(client, subject="somebody else")
    gone.append(deleted(client, subject="ida"))
    assert [next(notices).session_id for _ in range(2)] == gone[1:]


def test_silent_follower_opens_another_stream_from_its_cursor(cluster, client, monkeypatch):
    with Proxy(cluster.admission.address) as proxy, rewake.Client(proxy.url) as reader:
        notices = reader.feed(client.feed_end(), subject="ivo").follow()
        first = deleted(client, subject="ivo")
        assert next(notices).session_id == first
        proxy.deafen_all()
        follow, began = reader._stub.FollowFeed, time.monotonic()

        def on_a_new_connection(request, **options):
            # gRPC's own pings would have taken 20 seconds.
            assert time.monotonic() - began < 15
            proxy.cut_the_deaf()
            return follow(request, **options)

        monkeypatch.setattr(reader._stub, "FollowFeed", on_a_new_connection)
        second = deleted(client, subject="ivo")
        assert next(notices).session_id == second


def test_async_feed_is_followed_through_a_restart_and_listed(cluster, client):
    async def main():
        async with rewake.AsyncClient(cluster.admission.url) as reader:
            start = await reader.feed_end()
            notices = reader.feed(start, subject="jo").follow()
            gone = [deleted(client, subject="jo")]
            assert (await anext(notices)).session_id == gone[0]
            cluster.admission.restart()
            gone.append(deleted(client, subject="jo"))
            assert (last := await anext(notices)).session_id == gone[1]
            listed = [notice async for notice in reader.feed(start, subject="jo", page_size=1)]
            assert (ids(listed), listed[-1]) == (gone, last)

    asyncio.run(main())


def test_expired_cursor_is_raised_and_stays(apart):
    client = apart('[retention]\nnotices = "1s"\n', "recovery")
    feed = client.feed(start := client.feed_end())
    deleted(client)
    with pytest.raises(rewake.CursorExpiredError):
        wait_for(lambda: list(client.feed(start)) is None)
    with pytest.raises(rewake.CursorExpiredError):
        next(feed.follow())
    assert feed.cursor == start


def test_bad_queries_are_refused(client):
    with pytest.raises(TypeError, match="unknown options: kind"):
        client.feed(kind=ENDED)
    for read in (iter, rewake.Feed.follow):
        with pytest.raises(rewake.InvalidArgumentError, match="cursor"):
            next(read(client.feed("not a cursor")))


@pytest.fixture
def endpoint():
    """Returns a URL, a queue of the bodies and headers that it has taken, and a switch to refuse them."""
    posts, refusing = queue.Queue(), threading.Event()

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["Content-Length"]))
            if not (refused := refusing.is_set()):
                posts.put((body, dict(self.headers)))
            self.send_response(503 if refused else 204)
            self.end_headers()

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/hook", posts, refusing
        server.shutdown()


def test_webhook_delivery_is_verified_by_standardwebhooks_with_either_secret(
    apart, model, endpoint, monkeypatch
):
    new, old, other = (f"whsec_{base64.b64encode(secrets.token_bytes(32)).decode()}" for _ in range(3))
    monkeypatch.setenv("HOOK_SECRET", new)
    monkeypatch.setenv("OLD_HOOK_SECRET", old)
    url, posts, _ = endpoint
    hook = f'[webhooks.app]\nurl = "{url}"\nsecret_env = "HOOK_SECRET"\nold_secret_env = "OLD_HOOK_SECRET"\n'
    client = apart(hook, "runner", "recovery")
    model.script("go", ["Done."])
    client.session(subject="Åse").ask("go")

    body, headers = posts.get(timeout=PATIENCE_SECONDS)
    payload = Webhook(new).verify(body, headers)
    assert Webhook(old).verify(body, headers) == payload
    (notice,) = client.feed()
    assert (payload["type"], ParseDict(payload["data"], pb.Notice())) == ("input.ended", notice)
    assert headers["webhook-id"] == notice.cursor
    for secret, sent in [(other, body), (new, body + b" ")]:
        with pytest.raises(WebhookVerificationError):
            Webhook(secret).verify(sent, headers)


@pytest.fixture
def refused(apart, services_apart, endpoint, monkeypatch):
    """Three notices that an endpoint refuses. The webhook `app` gives them up, and `patient` waits."""
    url, posts, refusing = endpoint
    refusing.set()
    monkeypatch.setenv("HOOK_SECRET", f"whsec_{base64.b64encode(secrets.token_bytes(32)).decode()}")
    common = f'url = "{url}"\nsecret_env = "HOOK_SECRET"\n'
    client = apart(
        f'[webhooks.app]\n{common}first_delay = "100ms"\ngive_up_after = "1s"\n'
        f'[webhooks.patient]\n{common}first_delay = "1h"\n',
        "recovery",
    )
    gone = [deleted(client) for _ in range(3)]
    with rewake.RecoveryClient(services_apart["recovery"].url) as recovery:
        wait_for(lambda: backlog(recovery.status()) == {"app": (0, 3), "patient": (3, 0)})
        wait_for(lambda: all(delivery.error for delivery in recovery.deliveries("patient")))
    return SimpleNamespace(
        recovery_url=services_apart["recovery"].url,
        session_ids=gone,
        mend=refusing.clear,
        arrival=lambda: posts.get(timeout=PATIENCE_SECONDS)[1]["webhook-id"],
    )


def backlog(status):
    return {webhook.name: (webhook.waiting, webhook.failed) for webhook in status.webhooks}


def test_failed_deliveries_are_listed_over_pages_and_sent_again(refused):
    with rewake.RecoveryClient(refused.recovery_url) as recovery:
        failed = list(recovery.deliveries("app", failed=True, page_size=2))
        assert ids(delivery.notice for delivery in failed) == refused.session_ids
        assert "503" in failed[0].error
        assert list(recovery.deliveries("app")) == []
        assert ids(delivery.notice for delivery in recovery.deliveries("patient")) == refused.session_ids

        refused.mend()
        one, *others = (delivery.notice.cursor for delivery in failed)
        assert recovery.retry_deliveries("app", id=one) == 1
        assert refused.arrival() == one
        wait_for(lambda: backlog(recovery.status())["app"] == (0, 2))
        assert recovery.retry_deliveries("app", id=one) == 0
        assert recovery.retry_deliveries("app") == 2
        assert {refused.arrival() for _ in others} == set(others)

        with pytest.raises(rewake.InvalidArgumentError, match="nobody"):
            next(recovery.deliveries("nobody"))
        with pytest.raises(rewake.InvalidArgumentError, match="nobody"):
            recovery.retry_deliveries("nobody")


def test_async_failed_deliveries_are_listed_over_pages_and_sent_again(refused):
    async def main():
        async with rewake.AsyncRecoveryClient(refused.recovery_url) as recovery:
            assert backlog(await recovery.status())["app"] == (0, 3)
            failed = [found.notice async for found in recovery.deliveries("app", failed=True, page_size=2)]
            assert ids(failed) == refused.session_ids
            refused.mend()
            assert await recovery.retry_deliveries("app", id=failed[1].cursor) == 1
            assert refused.arrival() == failed[1].cursor
            assert await recovery.retry_deliveries("patient") == 3
            assert {refused.arrival() for _ in failed} == {notice.cursor for notice in failed}
            with pytest.raises(rewake.InvalidArgumentError, match="nobody"):
                await recovery.retry_deliveries("nobody")

    asyncio.run(main())


def test_recovery_is_found_by_its_variable_and_needs_an_operators_key(cluster, tmp_path, monkeypatch):
    config = tmp_path / "rewake.toml"
    config.write_text(f"{cluster.config.read_text()}\n[auth]\nrequired = true\n")
    with Service("recovery", config, cluster.database_url) as service:
        monkeypatch.setenv("REWAKE_RECOVERY_URL", service.url)
        monkeypatch.setenv("REWAKE_URL", cluster.admission.url)
        monkeypatch.setenv("REWAKE_TENANT", "another")
        monkeypatch.setenv("REWAKE_API_KEY", add_key(cluster.database_url, "operator"))
        with rewake.RecoveryClient() as recovery:
            assert backlog(recovery.status()) == {}
        key = add_key(cluster.database_url, "manage")
        with rewake.RecoveryClient(api_key=key) as recovery, pytest.raises(rewake.PermissionDeniedError):
            recovery.status()
        with pytest.raises(TypeError, match="unknown options: tenant"):
            rewake.RecoveryClient(tenant="acme")
