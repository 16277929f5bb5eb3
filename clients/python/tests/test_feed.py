import asyncio
import base64
import queue
import secrets
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from google.protobuf.json_format import ParseDict
from model import PATIENCE_SECONDS
from processes import wait_for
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
    """Returns a URL, and a queue of the bodies and headers that are posted to it."""
    posts = queue.Queue()

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            posts.put((self.rfile.read(int(self.headers["Content-Length"])), dict(self.headers)))
            self.send_response(204)
            self.end_headers()

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/hook", posts
        server.shutdown()


def test_webhook_delivery_is_verified_by_standardwebhooks_with_either_secret(
    apart, model, endpoint, monkeypatch
):
    new, old, other = (f"whsec_{base64.b64encode(secrets.token_bytes(32)).decode()}" for _ in range(3))
    monkeypatch.setenv("HOOK_SECRET", new)
    monkeypatch.setenv("OLD_HOOK_SECRET", old)
    url, posts = endpoint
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
